"""What the machine's monitor and tests remember across restarts: events and standing failures."""
