"""`nvlinkmon bundle`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from nvlinkmon.cli import options
from nvlinkmon.cli.commands import _shared
from nvlinkmon.common.delivery import check_targets
from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.files import replace_file, write_stdout
from nvlinkmon.common.groups import grouped
from nvlinkmon.common.help import epilog
from nvlinkmon.common.options import StateDirOption, file_option
from nvlinkmon.memory.location import state_folder

EPILOG = epilog(
    "nvlinkmon bundle",
    "nvlinkmon bundle --redact -o ticket.tar.gz check.json",
    done="written, whatever the evidence shows",
)


def command(
    files: Annotated[list[Path] | None, Argument(metavar="FILE", hidden=True)] = None,
    gpus: options.Gpus = None,
    seconds: options.Seconds = None,
    output: Annotated[
        Path | None,
        file_option("-o", "--output", help="Write FILE, not nvlinkmon-bundle-TIME.tar.gz."),
    ] = None,
    redact: Annotated[
        bool, Option("--redact", help="Replace serial numbers, UUIDs, GUIDs and host names.")
    ] = False,
    redact_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Like --redact, and replace NAME too. It may be repeated."),
    ] = None,
    baseline: options.Baseline = None,
    state_dir: StateDirOption = None,
    kernel_log: options.KernelLog = None,
    fabric_log: Annotated[
        Path, file_option("--fabric-log", help="Take the fabric manager's log from FILE.")
    ] = Path("/var/log/fabricmanager.log"),
    timeout: options.Timeout = options.DRIVER_SECONDS,
    demo: options.Demo = None,
    config: options.Config = None,
) -> None:
    """Pack the evidence for a vendor's ticket into one archive.

    The archive has the verdict, the service's events, topology, serial and part numbers, counters,
    a short recording, the output of doctor and nvidia-smi, the fabric manager's log and the
    driver's kernel messages. It lists any part that could not be collected.

    Each FILE is a saved result or a recording to add.
    """
    from nvlinkmon.hardware.baseline import baseline_gpus
    from nvlinkmon.memory.store import Store
    from nvlinkmon.tools.bundle import Bundle
    from nvlinkmon.tools.bundle.given import read_given

    settings, in_use = _shared.settings_for(
        config, gpus, demo, baseline=baseline, kernel_log=kernel_log, state_dir=state_dir
    )
    if settings.replay:
        raise UsageError(
            "bundle reads a live machine. Unset replay, and give the recording as FILE."
        )
    seconds = _shared.watch_seconds(seconds, settings)
    hosts_to_redact = (redact_host or []) if redact or redact_host else None
    bundle = Bundle(settings)
    target = output or Path(f"{bundle.name}.tar.gz")
    if folder := state_folder(settings.state_dir):
        in_use.append(Store(folder).path)
    in_use += [settings.baseline, settings.kernel_log, fabric_log, *(files or ())]
    check_targets({"-o": target}, in_use)
    expected = baseline_gpus(settings.baseline, "demo" if settings.demo else "nvml")
    inputs = filter(None, (*(files or ()), settings.baseline))
    given = [
        read_given(path, to_redact=hosts_to_redact is not None) for path in dict.fromkeys(inputs)
    ]

    bundle.collect(seconds, timeout, expected, fabric_log)
    for reason, parts in grouped(bundle.missing, bundle.missing.__getitem__).items():
        _shared.say("warning", f"the bundle lacks {', '.join(parts)}: {reason}")
    replace_file(target, bundle.archive(given, hosts_to_redact))
    if output is None:
        write_stdout(f"{target}\n")
    raise typer.Exit(bundle.interrupted)
