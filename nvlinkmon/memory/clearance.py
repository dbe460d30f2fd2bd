"""The end of some failures, after which their old evidence must not bring them back."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Clearance:
    wall: float
    """What was seen before this time no longer counts."""
    devices: tuple[str, ...] | None
    """The bus ids of the GPUs and switches that it covers. None means the whole machine."""
    repaired: bool
    """An operator says so. A test only shows that the part works now."""

    def covers(self, pci_bus_id: str | None) -> bool:
        return self.devices is None or pci_bus_id in self.devices
