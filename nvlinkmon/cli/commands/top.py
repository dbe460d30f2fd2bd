"""`nvlinkmon top`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from nvlinkmon.cli import options
from nvlinkmon.cli.commands import _shared
from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.help import epilog
from nvlinkmon.common.options import duration_option

EPILOG = epilog(
    "nvlinkmon top",
    "nvlinkmon top --demo -i 250ms",
    done="ended with q, Ctrl-C or SIGTERM",
    interruptible=False,
)


def command(
    gpus: options.Gpus = None,
    interval: Annotated[
        float, duration_option("-i", "--interval", shortest=0.1, help="Redraw this often.")
    ] = 1,
    baseline: options.Baseline = None,
    kernel_log: options.KernelLog = None,
    replay: options.Replay = None,
    demo: options.Demo = None,
    config: options.Config = None,
) -> None:
    """Show NVLink and PCIe traffic, errors, heat and processes, live.

    A link that carries much less than its parallel links is marked. Peaks are those of the last
    minute. A large terminal gets each link's rate, and whole findings with their steps.

    Press q to quit. Scroll with j and k, or with the arrow keys.
    """
    settings, _ = _shared.settings_for(
        config, gpus, demo, replay=replay, baseline=baseline, kernel_log=kernel_log
    )

    from nvlinkmon.recording.file import STDIN
    from nvlinkmon.tools.top import Top

    if settings.replay in (STDIN, Path("/dev/stdin")):
        raise UsageError(
            "top reads its keys from stdin, so it cannot read a recording there. Pass the "
            "recording's file, or a pipe such as `--replay <(ssh node cat job.jsonl)`."
        )
    dumb_terminal = os.environ.get("TERM", "").lower() in ("dumb", "unknown")
    if dumb_terminal or not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout)):
        raise UsageError(
            "top needs a terminal that it can draw on. Over ssh, pass -t. For a pipe or a file, "
            "`nvlinkmon -v` writes the same figures as lines."
        )
    Top(settings, interval).run()
