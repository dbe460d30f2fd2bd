"""Runs a command as if we were not there: with our streams, terminal, signals and exit status."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from nvlinkmon.common.errors import NvlinkmonError
from nvlinkmon.common.signals import STOP_SIGNALS

_ALL_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_JOB_CONTROL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_ANY_CHANGE = os.WNOHANG | os.WUNTRACED | os.WCONTINUED
_SWEEP_SECONDS = 0.05
"""How long Slurm or systemd may take to signal each process of a job in turn."""


class CommandError(NvlinkmonError):
    """The command cannot be started. The exit codes are a shell's."""

    def __init__(self, name: str, error: OSError) -> None:
        super().__init__(f"cannot run {name!r}: {error.strerror}.", "Check the command after `--`.")
        self.exit_code = 127 if error.errno == errno.ENOENT else 126


class _Witness:
    """An idle process beside the job. A signal that it got as well went to the whole group.

    The job is in that group, and must not get the signal again: a second Ctrl-C or SIGTERM often
    cuts a checkpoint short. The witness inherits our blocked signals, so they stay pending there.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):  # Without it, we pass every signal on.
            self._process = subprocess.Popen(
                ["/bin/cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
            )

    def pending(self) -> set[int]:
        with suppress(OSError):
            if self._process:
                status = Path(f"/proc/{self._process.pid}/status").read_text()
                mask = int(status.partition("ShdPnd:")[2].partition("\n")[0] or "0", 16)
                return {number for number in _ALL_SIGNALS if mask >> (number - 1) & 1}
        return set()

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()


class Job:
    """From its start on, our signals are blocked. This process must have only one thread."""

    def __init__(self, command: Sequence[str]) -> None:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
        self._on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._witness = _Witness()
        try:
            self._process = self._start(command)
        except OSError as error:
            self._witness.close()
            raise CommandError(command[0], error) from None

    def wait(self) -> int:
        """Return the exit status, or minus the number of the signal that killed it."""
        stopped = False
        while True:
            changed, status = os.waitpid(self._process.pid, _ANY_CHANGE)
            if changed:
                stopped = os.WIFSTOPPED(status)
                if not (stopped or os.WIFCONTINUED(status)):
                    break
                # The shell watches us, and not the job. But whoever sends the job a SIGSTOP will
                # send the SIGCONT only to the job, so then we stop only on Ctrl-Z.
                if stopped and os.WSTOPSIG(status) in _JOB_CONTROL:
                    _raise(os.WSTOPSIG(status))
            elif (number := signal.sigwait(_ALL_SIGNALS)) != signal.SIGCHLD:
                self._pass_on(number)
                if stopped and number == signal.SIGTSTP:
                    _raise(number)
        self._witness.close()
        while signal.sigtimedwait(_ALL_SIGNALS, 0):  # These were meant for the job.
            pass
        self._process.returncode = os.waitstatus_to_exitcode(status)
        return self._process.returncode

    def _start(self, command: Sequence[str]) -> "subprocess.Popen[bytes]":
        def start(*arguments: str) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                arguments, env=_first_environment(), close_fds=False, preexec_fn=self._restore
            )

        try:
            return start(*command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        return start("/bin/sh", "-c", 'exec "$@"', "sh", *command)  # a script without `#!`

    def _restore(self) -> None:
        """In the child, undo what we changed. Python would keep a signal for its own handler."""
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, self._on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        for descriptor, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__)):
            if stream is None:  # It was closed, as by `>&-`.
                os.close(descriptor)

    def _pass_on(self, first: int) -> None:
        time.sleep(_SWEEP_SECONDS)
        numbers = [first]
        while more := signal.sigtimedwait(_ALL_SIGNALS - {signal.SIGCHLD}, 0):
            numbers.append(more.si_signo)
        earlier, self._witness = self._witness, _Witness()
        to_group = earlier.pending()
        earlier.close()
        # What reached the group in the meantime is pending here too.
        while to_group and signal.sigtimedwait(to_group - {signal.SIGCHLD}, 0):
            pass
        in_group = os.getpgid(self._process.pid) == os.getpgrp()
        for number in dict.fromkeys(numbers):
            if not (in_group and number in to_group):
                with suppress(PermissionError):  # The job has changed its user, as sudo does.
                    os.kill(self._process.pid, number)


def asked_to_stop() -> bool:
    """Return whether Ctrl-C or the like has come since the job ended."""
    return not signal.sigpending().isdisjoint(STOP_SIGNALS)


def die_by(number: int) -> NoReturn:
    """End as the job did, so that a shell or a scheduler sees the signal. Leave no second core."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    _raise(number)
    os._exit(128 + number)  # The first process of a container cannot signal itself.


def _raise(number: int) -> None:
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _first_environment() -> dict[bytes, bytes] | None:
    """Return the variables that we were given. In the C locale, Python sets LC_CTYPE."""
    with suppress(OSError):
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        return {name: value for name, _, value in (e.partition(b"=") for e in entries) if name}
    return None
