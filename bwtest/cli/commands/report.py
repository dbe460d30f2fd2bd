"""`nvlink-bw report`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from nvlinkmon.common.delivery import Delivery
from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.formats import Format
from nvlinkmon.common.help import epilog
from nvlinkmon.common.options import OutputOption, format_option

if TYPE_CHECKING:
    from bwtest.page.blocks import Page

_MOST_SIDE_BY_SIDE = 12


EPILOG = epilog(
    "nvlink-bw report matrix.json -o matrix.html",
    "nvlink-bw report --fleet checks/*.json -o fleet.md",
    "nvlink-bw report profile.json -o timeline.html",
    done="written, whatever the results say",
)


def command(
    files: Annotated[list[Path], Argument(metavar="FILE...", hidden=True)],
    fleet: Annotated[
        bool,
        Option(
            "--fleet",
            help=f"Draw `compare --fleet`. More than {_MOST_SIDE_BY_SIDE} files imply this.",
        ),
    ] = False,
    report_format: Annotated[
        Format | None,
        format_option(
            (Format.HTML, Format.MARKDOWN),
            help="The format of the page. By default html, unless -o ends in .md.",
        ),
    ] = None,
    output: OutputOption = None,
) -> None:
    """Write saved results as one page that works offline, or as Markdown.

    Each FILE is a measurement, a check, a burn, a health verdict or a comparison of machines that
    was written by --save or by -f json.

    A profile from `nvlinkmon run` or `nvlinkmon summary` is drawn as a timeline. Several profiles
    share their scales, and do not mix with other files.
    """
    from bwtest.page.html import as_html
    from bwtest.page.markdown import as_markdown

    files = list(dict.fromkeys(files))
    named_markdown = output is not None and output.suffix.lower() in (".md", ".markdown")
    default_format = Format.MARKDOWN if named_markdown else Format.HTML
    delivery = Delivery(report_format or default_format, output, inputs=files)
    page = _fleet_page(files, fleet) if fleet or len(files) > _MOST_SIDE_BY_SIDE else _page(files)
    renderers = {Format.HTML: partial(as_html, page), Format.MARKDOWN: partial(as_markdown, page)}
    raise Exit(delivery.write(renderers))


def _page(files: list[Path]) -> "Page":
    from bwtest.compare.fleet import Fleet
    from bwtest.compare.loading import load_side_by_side
    from bwtest.page.contents import page_of_fleet, page_of_runs
    from bwtest.page.profiles import page_of_profiles

    saved = load_side_by_side(files)
    if isinstance(saved, Fleet):
        return page_of_fleet(saved)
    return page_of_profiles(saved) if isinstance(saved, dict) else page_of_runs(saved)


def _fleet_page(files: list[Path], asked_for: bool) -> "Page":
    from bwtest.compare.fleet import Fleet, compare_fleet
    from bwtest.compare.loading import load, load_runs
    from bwtest.page.contents import page_of_fleet

    single = load(files[0]) if len(files) == 1 else None
    if isinstance(single, Fleet):
        return page_of_fleet(single)
    runs, unread = ([single], []) if single else load_runs(files)
    if not asked_for and len({run.host for run in runs}) == 1:
        raise UsageError(
            f"a report takes at most {_MOST_SIDE_BY_SIDE} files of one machine. Give fewer."
        )
    return page_of_fleet(compare_fleet(runs, unread), runs)
