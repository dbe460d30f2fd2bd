"""Monitor NVLink traffic, state and errors through NVML."""

__version__ = "0.2.0"
