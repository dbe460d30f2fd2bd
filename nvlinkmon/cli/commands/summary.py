"""`nvlinkmon summary`."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from nvlinkmon.cli import options
from nvlinkmon.cli.commands import _shared
from nvlinkmon.common.delivery import Delivery, check_distinct
from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.formats import Format
from nvlinkmon.common.help import epilog
from nvlinkmon.common.options import (
    DocumentFormatOption,
    NoteOption,
    OutputOption,
    SaveOption,
    TesterOption,
)
from nvlinkmon.common.signals import stop_on_signals
from nvlinkmon.hardware.selection import parse_gpus

EPILOG = epilog(
    "nvlinkmon summary job.jsonl",
    "nvlinkmon summary job.jsonl.gz --trace merged.json --merge torch.json",
    done="written, whatever stands out",
    unavailable="the recording has no such GPU, or a file could not be written",
)


def command(
    recording: Annotated[Path, Argument(metavar="RECORDING", hidden=True)],
    gpus: options.Gpus = None,
    format: DocumentFormatOption = Format.TEXT,
    output: OutputOption = None,
    save: SaveOption = None,
    trace: options.Trace = None,
    merge: options.Merge = None,
    tester: TesterOption = None,
    note: NoteOption = None,
) -> None:
    """Say what the GPUs moved in a recording, as `run` does for a job.

    RECORDING was written by --record. It may be packed with gzip, and `-` is stdin.
    """
    from nvlinkmon.profile.tables import as_text
    from nvlinkmon.profile.torch_trace import TorchTrace
    from nvlinkmon.profile.trace import Trace
    from nvlinkmon.recording.player import Player
    from nvlinkmon.sampler import Control
    from nvlinkmon.tools.summary import Summarizer

    stop_on_signals()
    _shared.check_merge(trace, merge)
    check_distinct({"-o": output, "--save": save, "--merge": merge})
    source = Path("/dev/stdin") if str(recording) == "-" else recording
    delivery = Delivery(format, output, save, extra_files={"--trace": trace}, inputs=[source])
    torch_trace = TorchTrace.read(merge) if merge else None
    player = Player(recording, () if gpus is None else parse_gpus(gpus), Control())
    with ExitStack() as stack:
        tracks = stack.enter_context(closing(Trace(trace, player.name))) if trace else None
        summary = Summarizer(player.name, tracks)
        player.run(summary.take)
        profile = replace(summary.finish(), tester=tester, note=note)
        if not profile.gpus:
            raise UsageError(
                "the recording describes no GPU, so its first lines are missing or damaged.",
                "Give a whole file.",
            )
        status = delivery.write(
            {Format.TEXT: partial(as_text, profile), Format.JSON: profile.as_json}
        )
        if tracks:
            tracks.check_overlap(torch_trace)
            for problem in tracks.write(torch_trace):
                _shared.say("warning", problem)
    raise Exit(status)
