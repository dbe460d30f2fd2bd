"""The monitor's settings, and the combinations of them that make no sense."""

import os
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.formats import Format
from nvlinkmon.config.values import Address
from nvlinkmon.hardware.selection import Selector
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.sources.kernel_log import KMSG


@dataclass(frozen=True)
class Settings:
    """Each field has the name of its long option."""

    interval: float = 1.0
    once: bool = False
    count: int | None = None
    gpus: tuple[Selector, ...] = ()
    verbose: bool = False
    quiet: bool = False
    output: Path | None = None
    format: Format = Format.TEXT
    log_interval: float | None = None
    listen: Address | None = None
    textfile: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    baseline: Path | None = None
    workloads: bool = False
    compact_metrics: bool = False
    state_dir: Path | None = None
    kernel_log: Path = KMSG
    demo: bool = False
    record: Path | None = None
    replay: Path | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)

    @property
    def log_to_read(self) -> Path | None:
        """The kernel log, unless it is this machine's and the GPUs are the demo's."""
        return None if self.demo and self.kernel_log == KMSG else self.kernel_log

    def __post_init__(self) -> None:
        if (self.tls_cert or self.tls_key or self.tls_client_ca) and not (
            self.tls_cert and self.tls_key
        ):
            raise UsageError(
                "TLS needs both tls-cert and tls-key. Give both, or no tls option for plain HTTP."
            )
        if self.replay and (self.demo or self.record):
            raise UsageError("replay takes its readings from a file. Leave out demo and record.")
        names = ("output", "textfile", "record", "replay", "baseline")
        files = {name: os.path.realpath(path) for name in names if (path := getattr(self, name))}
        for first, second in combinations(files, 2):
            if files[first] == files[second] != os.devnull:
                raise UsageError(f"{first} and {second} name the same file. Give each its own.")
