"""What to read, and how often."""

from dataclasses import dataclass
from pathlib import Path

from nvlinkmon.hardware.selection import Selector, VisibleDevices


@dataclass(frozen=True)
class SamplingPlan:
    interval: float = 1.0
    gpus: tuple[Selector, ...] = ()
    """An empty tuple selects every GPU."""
    wait_for_driver: bool = False
    """Keep trying, instead of raising, if there is no driver at the start."""
    slow_seconds: float = 10.0
    """The time between readings of PCIe errors, the fabric, bit error rates and processes."""
    users: bool = False
    """Read each GPU's processes too."""
    thermals: bool = False
    """Read each GPU's temperature, power and throttling too."""
    kernel_log: Path | None = None
    visible: VisibleDevices | None = None
    """Selects the GPUs, unless `gpus` does."""
    sums: bool = False
    """Read PCIe's byte counters too, and each GPU's sums if its links take too long."""
