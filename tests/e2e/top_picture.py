"""Draws the README's picture of `nvlinkmon top`, from the real command on the doubles.

It needs tmux, Pillow and the font DejaVu Sans Mono: python -m tests.e2e.top_picture
"""

import math
import tempfile
import time

from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.doubles import Machine
from tests.doubles.build import ROOT
from tests.e2e.terminal import Terminal, load_evenly

COLUMNS, LINES = 120, 28
CELL_WIDTH, CELL_HEIGHT, MARGIN = 9, 19, 10
COLOURS = ["000000", "f47067", "57ab5a", "e3b341", "539bf5", "b083f0", "39c5cf", "d1d7e0"]
THEME = TerminalTheme((22, 27, 34), (209, 215, 224), [tuple(bytes.fromhex(c)) for c in COLOURS])


def screen():
    """A job on GPUs 0-5, with a weak link and a hot GPU. The job on 6 and 7 goes by PCIe."""
    with Machine("h100_switch", traffic=None) as m, tempfile.TemporaryDirectory() as folder:
        for index, gpu in enumerate(m.gpus):
            pcie = 0.4e9 if index < 6 else 21e9
            gpu.pcie.tx.rate, gpu.pcie.rx.rate = pcie, pcie + 0.8e9
            gpu.temperature, gpu.power_mw = 61 + index, (640 if index < 6 else 310) * 1000
            gpu.processes = {4_300_000 + index: 2**30}
        m.gpus[1].temperature, m.gpus[1].clock_reasons = 89, 0x20
        top = Terminal(m, folder, ("-i", 0.5), (COLUMNS, LINES), ())
        try:
            for step in range(120):
                load_evenly(m.gpus[:6], 12e9 + 9e9 * math.sin(step / 6))
                m.gpus[3].links[7].tx.rate *= 0.6
                time.sleep(0.1)
            top.shows("GPU 3 link 7 sends 60%")
            return top.tmux("capture-pane", "-p", "-e")
        finally:
            top.tmux("kill-server")


def colours(style):
    ink = style.color.get_truecolor(THEME) if style.color else THEME.foreground_color
    paper = style.bgcolor.get_truecolor(THEME, False) if style.bgcolor else THEME.background_color
    if style.dim:
        ink = tuple((3 * a + 2 * b) // 5 for a, b in zip(ink, paper, strict=True))
    return (paper, ink) if style.reverse else (ink, paper)


def picture(ansi):
    fonts = [ImageFont.truetype(f"DejaVuSansMono{kind}.ttf", 15) for kind in ("", "-Bold")]
    size = (COLUMNS * CELL_WIDTH + 2 * MARGIN, LINES * CELL_HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, THEME.background_color)
    draw, console = ImageDraw.Draw(image), Console()
    for row, line in enumerate(Text.from_ansi(ansi).split()):
        for column, character in enumerate(line.plain):
            style = line.get_style_at_offset(console, column)
            ink, paper = colours(style)
            x, y = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
            draw.rectangle((x, y, x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1), paper)
            draw.text((x, y), character, ink, fonts[bool(style.bold)])
    return image.quantize(64, Image.Quantize.FASTOCTREE)


if __name__ == "__main__":
    picture(screen()).save(ROOT / "docs" / "top.png", optimize=True)
