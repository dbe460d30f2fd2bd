"""`nvlinkmon health`."""

from functools import partial

import typer

from nvlinkmon.cli import options
from nvlinkmon.cli.commands import _shared
from nvlinkmon.common.delivery import Delivery
from nvlinkmon.common.formats import Format
from nvlinkmon.common.help import epilog
from nvlinkmon.common.options import (
    DocumentFormatOption,
    NoteOption,
    OutputOption,
    SaveOption,
    StateDirOption,
    TesterOption,
)
from nvlinkmon.common.remarks import Remarks

EPILOG = epilog(
    "nvlinkmon health",
    "nvlinkmon health -t 1m --baseline good.json --save health.json",
    done="a pass or a warning",
    failed="the hardware failed",
    unavailable="nothing could be judged, or a file could not be written",
)


def command(
    gpus: options.Gpus = None,
    seconds: options.Seconds = None,
    format: DocumentFormatOption = Format.TEXT,
    output: OutputOption = None,
    save: SaveOption = None,
    baseline: options.Baseline = None,
    state_dir: StateDirOption = None,
    kernel_log: options.KernelLog = None,
    replay: options.Replay = None,
    demo: options.Demo = None,
    config: options.Config = None,
    tester: TesterOption = None,
    note: NoteOption = None,
) -> None:
    """Watch for a few seconds, with no load, and give a verdict."""
    from nvlinkmon.hardware.baseline import baseline_gpus
    from nvlinkmon.tools import health
    from nvlinkmon.tools.watch import Watch

    settings, in_use = _shared.settings_for(
        config,
        gpus,
        demo,
        replay=replay,
        baseline=baseline,
        kernel_log=kernel_log,
        state_dir=state_dir,
    )
    seconds = _shared.watch_seconds(seconds, settings)
    remarks = Remarks(tester, note)
    delivery = Delivery(format, output, save, inputs=[*in_use, settings.baseline])
    watch = Watch(settings, judge_silence=True, remember=True)
    source = watch.feed.name
    review = watch.run(seconds, baseline_gpus(settings.baseline, source))
    renderers = {
        Format.TEXT: partial(health.as_text, review, source, remarks),
        Format.JSON: partial(health.as_json, review, source, watch.host, remarks),
    }
    raise typer.Exit(delivery.write(renderers, watch.interrupted or review.verdict.exit_code))
