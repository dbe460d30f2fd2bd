"""How the subcommands get their settings."""

from pathlib import Path

from nvlinkmon.cli.options import WATCH_SECONDS
from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.log import debug, log
from nvlinkmon.common.options import parse_value
from nvlinkmon.common.text import printable
from nvlinkmon.config import Settings, config_path, load_settings, values
from nvlinkmon.hardware.selection import parse_gpus
from nvlinkmon.memory.location import state_folder


def settings_for(
    config: Path | None,
    gpus: str | None,
    demo: bool | None,
    *,
    replay: str | None = None,
    baseline: str | None = None,
    kernel_log: str | None = None,
    state_dir: Path | None = None,
) -> tuple[Settings, list[Path | None]]:
    """Return a subcommand's settings, and the files that its output must not replace.

    From the config and the variables it takes only what to read and how to judge it. Their port,
    log and recording belong to the service, which may be running.
    """
    service = load_settings(config=config)
    source_was_typed = demo or replay is not None
    settings = Settings(
        gpus=service.gpus if gpus is None else parse_gpus(gpus),
        demo=bool(demo) if source_was_typed else service.demo,
        replay=parse_path("--replay", replay) if source_was_typed else service.replay,
        baseline=parse_path("--baseline", baseline) or service.baseline,
        kernel_log=parse_path("--kernel-log", kernel_log) or service.kernel_log,
        state_dir=state_dir or service.state_dir,
        thresholds=service.thresholds,
    )
    debug("settings in force for the subcommand: %s", settings)
    return settings, [config_path(config), settings.replay, service.output, service.record]


def memory_folder(state_dir: Path | None, config: Path | None) -> Path | None:
    return state_folder(state_dir or load_settings(config=config).state_dir)


def parse_path(flag: str, text: str | None) -> Path | None:
    return None if text is None else parse_value(values.path, flag, text)


def watch_seconds(typed: float | None, settings: Settings) -> float:
    if typed is not None and settings.replay:
        raise UsageError("a replay is judged from start to end. Leave out --seconds.")
    return typed or WATCH_SECONDS


def say(kind: str, text: str) -> None:
    log(f"{kind}: {printable(text)}")


def check_merge(trace: Path | None, merge: Path | None) -> None:
    if merge and not trace:
        raise UsageError("--merge needs --trace.", "Name the merged file with `--trace FILE`.")
