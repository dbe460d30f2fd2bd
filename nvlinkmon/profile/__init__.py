"""Turns readings into the profile of a job: its bytes, bursts and phases, and what stands out."""

INTERVAL = 0.01
"""The default time between two samples of a job."""
SHORTEST_INTERVAL = 0.001
LONGEST_INTERVAL = 1.0
"""A job waits for two samples before it starts, and for three after it ends."""
