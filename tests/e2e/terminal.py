"""`nvlinkmon top` in a real terminal, which is a pane of tmux."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.doubles import wait_until
from tests.doubles.build import ROOT

# It says when the terminal's modes are as they were, then keeps the pane open.
WRAPPER = (
    'trap : INT; before=$(stty -g); echo earlier; "$@"; code=$?; '
    '[ "$before" = "$(stty -g)" ] && echo "restored $code"; read _'
)


class Terminal:
    def __init__(self, m, folder, args, size, env):
        self._m, self._socket, self._log = m, Path(folder, "tmux"), Path(folder, "kernel")
        self._log.touch()
        top = (sys.executable, "-m", "nvlinkmon", "top", "-i", 0.2, "--kernel-log", self._log)
        session = ("new-session", "-d", "-x", size[0], "-y", size[1], "-c", ROOT)
        self.tmux(*session, "env", "-u", "NO_COLOR", *env, "sh", "-c", WRAPPER, "sh", *top, *args)

    def tmux(self, *args):
        command = ("tmux", "-u", "-f", os.devnull, "-S", self._socket, *args)
        return self._m.run(*command, env={"LC_ALL": "C.UTF-8"}, encoding="utf-8").stdout

    def shows(self, *patterns):
        def screen():
            self.last = self.tmux("capture-pane", "-p")
            return all(re.search(text, self.last, re.MULTILINE) for text in patterns) and self.last

        try:
            return wait_until(screen)
        except TimeoutError:
            pytest.fail(f"{patterns} are not all in:\n{self.last}")

    def quits_on(self, key):
        self.tmux("send-keys", key)
        screen = self.shows("restored")
        assert screen.split() == ["earlier", "restored", "0"], screen
        assert self.tmux("display", "-p", "#{cursor_flag} #{alternate_on}").split() == ["1", "0"]


def load_evenly(gpus, rate):
    """The doubles' own traffic differs on every link, which `top` marks."""
    for gpu in gpus:
        for link in gpu.links:
            link.tx.rate = link.rx.rate = rate
