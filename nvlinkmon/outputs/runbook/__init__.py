"""The runbook as web pages, for alerts to link to. The files here are links into docs/."""

import posixpath
import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it.token import Token

_FOLDER = Path(__file__).parent
PAGES = {f"/docs/{path.relative_to(_FOLDER)}": path for path in _FOLDER.rglob("*.md")}
"""The file for each route."""

_HEAD = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<title>nvlinkmon</title>
<style>
body { font: 1rem/1.5 sans-serif; max-width: 50rem; margin: auto; padding: 1rem }
pre { overflow-x: auto }
td, th { padding-right: 1rem; text-align: left; vertical-align: top }
:target { background: #fe9 }
</style>
"""


@cache
def page(route: str) -> bytes:
    from markdown_it import MarkdownIt  # It takes memory, and few monitors are ever asked.

    markdown = MarkdownIt("commonmark").enable("table")
    tokens = markdown.parse(PAGES[route].read_text("utf-8"))
    for token, following in pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", _anchor(following.content))
        _spell_out_links(token.children or [], route)
    html: str = markdown.renderer.render(tokens, markdown.options, {})
    return (_HEAD + html).encode()


def _anchor(heading: str) -> str:
    """A git host makes the same anchor, so a site's own copy takes the same links."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _spell_out_links(tokens: list["Token"], route: str) -> None:
    """A link to a page that is not served becomes its text, followed by that page's path."""
    starts = [token for token in tokens if token.type == "link_open"]
    ends = [token for token in tokens if token.type == "link_close"]
    for start, end in zip(starts, ends, strict=True):
        path = str(start.attrGet("href")).partition("#")[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(route), path))
        if path and "://" not in path and target not in PAGES:
            start.type = end.type = "text"
            end.content = f" ({target.lstrip('/')})"
