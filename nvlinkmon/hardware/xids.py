"""What the driver's Xid numbers mean, and the form of an error in the kernel log.

NVML reports only an Xid's number, which fails no node. Some are harmless, and others depend on a
sub-code that only the kernel log has.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

EARLIER_SECONDS = 3600.0
"""How long before a watch an error is still worth a mention. The limit is ours: it covers the end
of the last job, and leaves out faults that were repaired long ago."""

MOST_KINDS = 256
"""How many different errors of each grade are kept. Eight GPUs of 18 links stay well below it."""

LINK_XIDS = {
    45: "work was cleaned up after an earlier error",
    74: "an NVLink error",
    79: "the GPU has fallen off the bus",
    121: "corrected errors on the C2C link to the CPU",
    136: "an NVLink failed to train",
    137: "an NVLink access was not permitted, usually a program's bad peer access",
    144: "an NVLink 5 error in the SAW unit",
    145: "an NVLink 5 error in the RLW unit",
    146: "an NVLink 5 error in the TLW unit",
    147: "an NVLink 5 error in the TREX unit",
    148: "an NVLink 5 error in the NVLPW control unit",
    149: "an NVLink 5 error in the NETIR unit, often a link going down",
    150: "an NVLink 5 error in the MSE unit",
    154: "the driver's advice on recovery has changed",
    155: "software took an NVLink down",
    166: "encrypted traffic reached an NVLink before it was set up for that",
    170: "an interrupt in confidential computing mode",
    173: "the C2C link to the CPU has failed",
}
"""The Xids about links, and those that accompany them. Their metrics start at 0."""

NOT_IN_STORMS = frozenset((13, 31, 43, 45, 137, 154))
"""A program that crashes can cause hundreds of these, or they only follow another Xid."""

_OTHER_XIDS = {
    13: "a graphics engine exception, usually a program's fault",
    31: "a memory page fault, usually a program's fault",
    43: "a program's work was stopped after its own fault",
    48: "a double-bit memory error",
    63: "a memory row is to be remapped",
    64: "a memory row could not be remapped",
    92: "a high rate of corrected memory errors",
    94: "a contained memory error",
    95: "an uncontained memory error",
    119: "the GPU's system processor timed out",
    120: "an error of the GPU's system processor",
}


def meaning(code: int) -> str:
    return LINK_XIDS.get(code) or _OTHER_XIDS.get(code) or "see NVIDIA's Xid catalogue"


class Grade(NamedTuple):
    """What the text of an error's line says. `LoggedError` explains the fields."""

    fatal: bool
    meaning: str
    link: int | None = None
    secondary: bool = False


@dataclass(frozen=True)
class LoggedError:
    """An Xid or an SXid in the kernel log, with its repeats.

    An entry without a bus id is no error. Its text says what part of the log was not read.
    """

    pci_bus_id: str
    """In NVML's spelling."""
    code: int
    fatal: bool
    """Whether the line shows a fault of the hardware. Not every line that prints `Fatal` does."""
    text: str
    """What follows the number in the first such line."""
    switch: bool = True
    link: int | None = None
    """The GPU's link, or the switch's port."""
    count: int = 1
    earlier: bool = False
    """Whether the log already held it when the watch began."""
    age: float | None = None
    """For an earlier error: the seconds from its last line to the watch, if the log tells."""
    meaning: str = ""
    secondary: bool = False
    """Whether a fault of another device commonly causes it."""

    @classmethod
    def unread(cls, sentence: str) -> "LoggedError":
        return cls("", 0, False, sentence, switch=False, earlier=True, meaning=sentence)

    @property
    def name(self) -> str:
        return f"{'SXid' if self.switch else 'Xid'} {self.code}"


class FoldedErrors:
    """Adds up the repeats of each error in bounded memory, in the order of their first lines."""

    def __init__(self) -> None:
        self._errors: dict[LoggedError, LoggedError] = {}
        self._kinds: Counter[tuple[bool, bool]] = Counter()

    def add(self, error: LoggedError) -> None:
        kind = replace(error, text="", count=1, age=None if error.age is None else 0.0)
        if first := self._errors.get(kind):
            age = None if first.age is None or error.age is None else min(first.age, error.age)
            self._errors[kind] = replace(first, count=first.count + error.count, age=age)
        # Each grade has its own room, so that no storm of lesser errors crowds out a fatal one.
        elif self._kinds[error.fatal, error.earlier] < MOST_KINDS or not error.pci_bus_id:
            self._kinds[error.fatal, error.earlier] += 1
            self._errors[kind] = error
        else:
            self.add(_TOO_MANY)

    def errors(self) -> list[LoggedError]:
        return list(self._errors.values())


_TOO_MANY = LoggedError.unread("The kernel log holds too many different errors to list them all.")


def fold_errors(errors: Iterable[LoggedError]) -> list[LoggedError]:
    folded = FoldedErrors()
    for error in errors:
        folded.add(error)
    return folded.errors()
