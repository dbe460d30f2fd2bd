"""The options that several of the monitor's commands take.

Those that are settings arrive as text, because `nvlinkmon.config` parses them as it parses
variables and config files.
"""

from pathlib import Path
from typing import Annotated

from typer import Option

from nvlinkmon.common.options import duration_option, file_option

WATCH_SECONDS = 5
DRIVER_SECONDS = 30

Gpus = Annotated[
    str | None,
    Option("-g", "--gpus", metavar="LIST", help="Read only these GPUs: UUIDs, or 0,1 or 0-3."),
]
Config = Annotated[
    Path | None,
    file_option("--config", help="Read settings from YAML. Its keys are the long option names."),
]
Baseline = Annotated[
    str | None, file_option("--baseline", help="Expect the links of a saved baseline.")
]
Demo = Annotated[bool | None, Option("--demo", help="Use a made-up 8-GPU machine.")]
Replay = Annotated[str | None, file_option("--replay", help="Read a recording, not the driver.")]
KernelLog = Annotated[
    str | None,
    file_option("--kernel-log", help="Read the kernel's messages from FILE, not /dev/kmsg."),
]
Seconds = Annotated[
    float | None,
    duration_option(
        "-t", "--seconds", shortest=1, help=f"Watch for this long, {WATCH_SECONDS}s by default."
    ),
]
Timeout = Annotated[
    float, duration_option("--timeout", shortest=1, help="Wait this long for the driver to answer.")
]
Trace = Annotated[
    Path | None, file_option("--trace", help="Write counter tracks for Perfetto to FILE.")
]
Merge = Annotated[
    Path | None,
    file_option("--merge", help="Put this trace of PyTorch's profiler into the file of --trace."),
]
