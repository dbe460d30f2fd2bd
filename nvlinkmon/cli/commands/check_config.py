"""`nvlinkmon check-config`."""

import json
import os.path
from dataclasses import asdict, fields
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from nvlinkmon.cli.commands import _shared
from nvlinkmon.common.delivery import Delivery
from nvlinkmon.common.documents import with_kind
from nvlinkmon.common.errors import UnavailableError, UsageError
from nvlinkmon.common.formats import Format
from nvlinkmon.common.help import epilog
from nvlinkmon.common.options import DocumentFormatOption, SaveOption
from nvlinkmon.common.text import printable
from nvlinkmon.config import Address, Settings, read_config

EPILOG = epilog(
    "nvlinkmon check-config /etc/nvlinkmon/nvlinkmon.yaml",
    done="the config is good",
    unavailable="the result could not be written",
)


def command(
    config: Annotated[Path, Argument(metavar="FILE", hidden=True)],
    format: DocumentFormatOption = Format.TEXT,
    save: SaveOption = None,
) -> None:
    """Check a config, and show how it is read.

    FILE is the config. The baseline, recording and certificates that it names are checked too.
    The command needs no driver, opens no port, and writes none of the config's files.
    """
    settings = read_config(config)
    try:
        _check_inputs(settings)
    except (UsageError, UnavailableError) as error:
        raise UsageError(f"{config}: {error}") from None
    for name in ("output", "textfile", "record"):
        path = getattr(settings, name)
        if path and os.path.isdir(path):  # noqa: PTH112 - Path raises where it may not look
            raise UsageError(f"{config}: {name}: {str(path)!r} is a folder. Name a file in it.")
        # This is only a warning, because systemd makes the folders when it starts the service.
        if path and not os.path.isdir(path.parent):  # noqa: PTH112
            _shared.say("warning", f"{name}: the folder {str(path.parent)!r} does not exist.")
    named_files = [value for value in vars(settings).values() if isinstance(value, Path)]
    delivery = Delivery(format, save=save, inputs=[config, *named_files])
    by_key = _by_key(settings)
    document = with_kind("config", {"settings": by_key})
    heading = printable(f"# {config} is good. With the defaults, it reads:")
    renderers = {
        Format.TEXT: lambda: f"{heading}\n{_as_yaml(by_key)}",
        Format.JSON: lambda: json.dumps(document, indent=2) + "\n",
    }
    raise Exit(delivery.write(renderers))


def _check_inputs(settings: Settings) -> None:
    from nvlinkmon.hardware.baseline import baseline_gpus
    from nvlinkmon.outputs.tls import Certificates
    from nvlinkmon.recording.file import STDIN
    from nvlinkmon.recording.player import Player
    from nvlinkmon.sampler import Control

    source = "demo" if settings.demo else "nvml"
    if settings.replay and settings.replay != STDIN:
        source = Player(settings.replay, (), Control()).name
    baseline_gpus(settings.baseline, source)
    if settings.tls_cert and settings.tls_key:
        Certificates(settings.tls_cert, settings.tls_key, settings.tls_client_ca)


def _by_key(settings: Settings) -> dict[str, Any]:
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    values |= {"gpus": list(settings.gpus) or "all", "thresholds": asdict(settings.thresholds)}
    return _plain(values)  # type: ignore[no-any-return]


def _plain(value: object) -> Any:
    if isinstance(value, dict):
        return {name.replace("_", "-"): _plain(item) for name, item in value.items()}
    if isinstance(value, Enum):
        return value.value
    return str(value) if isinstance(value, Path | Address) else value


def _as_yaml(by_key: dict[str, Any]) -> str:
    import yaml

    given = {key: value for key, value in by_key.items() if value is not None}
    return yaml.safe_dump(given, sort_keys=False, allow_unicode=True)
