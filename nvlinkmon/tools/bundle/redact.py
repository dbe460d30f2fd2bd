"""Replaces serial numbers, UUIDs, GUIDs and host names, each by one stand-in everywhere."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from os.path import commonprefix
from pathlib import PurePath

from nvlinkmon.common.groups import grouped

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_UUID_START = r"(?<=GPU-)[0-9a-f][0-9a-f-]{3,34}"  # as people give to --gpus
_NO_UUID = "00000000-0000-0000-0000-000000000000"  # the cluster of a GPU that has joined none
_STRING = r'"([^"\\\n]{1,253})"'
_TO_VALUE = r"[ \t:=>]{1,80}"  # from a label to its value, in nvidia-smi's text or XML, or in a log
_SERIAL = re.compile(
    rf'serial": ?{_STRING}|'
    rf"serial(?:[ _]?number)?{_TO_VALUE}((?=[\w-]{{0,63}}[0-9])\w[\w-]{{3,63}})",
    re.IGNORECASE,
)
_PLACEHOLDERS = ("none", "unknown")
# Without a label, a GUID is any 64-bit number but a small one or a kernel address.
_GUID = re.compile(
    rf"(?:guid|pdi){_TO_VALUE}(?:0x)?([0-9a-f]{{9,16}})\b|0x(?!0000|ffff)([0-9a-f]{{16}})\b",
    re.IGNORECASE,
)
_HOST = re.compile(rf'"(?:\w+_)?host(?:name)?": ?{_STRING}')
_LABELLED_HOST = re.compile(r"(?im)host ?name *[:=] *([\w.-]{1,253}) *(?:,|\r?$)")
_HOST_LIST = re.compile(r'"hosts": ?\[([^]]*)')
_SYSLOG_HOST = re.compile(
    r":[0-9]{2}:[0-9]{2}\S{0,20} ([\w.-]{1,253}) (?:kernel|[\w.-]{1,64}\[[0-9]+\]):"
)
_HOST_COLUMN = re.compile(r"(?:\w+_)?host(?:name)?")
_LEAST_SERIAL = 4  # some boards report the serial number 0

# These match whole words only, also after an escape such as JSON's \n.
_BEFORE, _AFTER = r"(?:(?<![a-z0-9])|(?<=\\[nrt]))", r"(?![a-z0-9])"
_DOMAIN = r"(?:(?:\.[a-z][a-z0-9-]*){2,})?"
_VOCABULARY = re.compile(
    r'"(?:kind|source|state|scope|code|remote_type|test|path|mode|op|[0-9]+)": ?"$'
)
"""What comes before a JSON value that is one of our own words."""


class Redactor:
    def __init__(self, hosts: Iterable[str], texts: Sequence[str]) -> None:
        """Serial numbers, GUIDs and more hosts are learnt from `texts`, even of other machines."""
        self._names: dict[str, str] = {}
        self._uuids = {_NO_UUID: _NO_UUID}
        self._uuid_starts: dict[str, str] = {}
        machines: dict[str, str] = {}
        for host in (*hosts, *(host for text in texts for host in _hosts_in(text))):
            if host := host.strip():
                numeric = host.replace(".", "").isdigit()
                short = host if numeric else host.partition(".")[0] or host
                stand_in = machines.setdefault(short.lower(), f"redacted-host-{len(machines) + 1}")
                self._names |= {host: stand_in, short: stand_in}
        serials = dict.fromkeys(serial for text in texts for serial in _serials_in(text))
        self._names |= {serial: f"redacted-serial-{n}" for n, serial in enumerate(serials, 1)}
        guids = dict.fromkeys(guid for text in texts for guid in _guids_in(text))
        for number, guid in enumerate(guids, 1):
            self._names |= dict.fromkeys(_spellings(guid), f"redacted-guid-{number}")
        self._in_any_case = {name.lower(): stand_in for name, stand_in in self._names.items()}
        # A name of letters only must match in case too: a host called gpu is not "GPU 3".
        any_case = _any_of({_lowered(name) for name in self._names if not name.isalpha()})
        same_case = _any_of({name for name in self._names if name.isalpha()})
        self._pattern = re.compile(
            f"(?P<uuid>{_UUID}|{_UUID_START})|"
            f"{_BEFORE}(?P<name>{any_case}|(?-i:{same_case})){_DOMAIN}{_AFTER}",
            re.IGNORECASE | re.ASCII,
        )
        for text in texts:
            for uuid in re.findall(_UUID, text, re.IGNORECASE):
                self._uuid(uuid.lower())

    def text(self, text: str) -> str:
        return self._pattern.sub(self._stand_in, text)

    def file_name(self, name: str) -> str:
        suffix = PurePath(name).suffix
        if self.text(name) == self.text(name.removesuffix(suffix)) + suffix:
            return self.text(name)
        # The suffix was taken for a part of a domain, or is itself a name.
        ending = self.text(suffix) if name not in self._names else ""
        return self.text(name.removesuffix(suffix) if ending else name) + ending

    def _stand_in(self, found: re.Match[str]) -> str:
        if found["uuid"]:
            return self._uuid(found["uuid"].lower())
        return found[0] if _is_syntax(found) else self._in_any_case[found["name"].lower()]

    def _uuid(self, text: str) -> str:
        """The start of a UUID gets the start of its stand-in."""
        if known := self._uuids.get(text) or self._uuid_starts.get(text):
            return known
        stand_in = f"{len(self._uuids):08x}{_NO_UUID[8:]}"[: len(text)]
        self._uuids[text] = stand_in
        for length in range(len(text)):
            self._uuid_starts.setdefault(text[:length], stand_in[:length])
        return stand_in


def _any_of(words: Collection[str]) -> str:
    """Return a pattern for the longest word that fits.

    Words that start alike share a branch. A plain `a|b|c` would try every word at every place.
    """
    if not words:
        return "(?!)"
    start = commonprefix([*words])  # noqa: RUF071 - these are no paths
    if len(words) == 1:
        return re.escape(start)
    rests = [word[len(start) :] for word in words]
    branches = grouped(filter(None, rests), lambda rest: rest[0]).values()
    return f"{re.escape(start)}(?:{'|'.join(map(_any_of, branches))}){'?' * ('' in rests)}"


def _lowered(name: str) -> str:
    return "".join(char.lower() if char.isascii() else char for char in name)


def _is_syntax(found: re.Match[str]) -> bool:
    """Whether a name is a part of JSON that only looks like one: a key, a kind or a count."""
    word, text = found[0], found.string
    before = text[max(0, found.start() - 40) : found.start()]
    after = text[found.end() : found.end() + 40]
    if word.isdigit():
        return bool(re.search(r'(?:": ?[0-9.]*|[0-9]\.)$', before)) and "serial" not in before[-10:]
    if not word.isalpha():
        return False
    is_key = re.search(r'"[a-z_]*$', before) and re.match(r'[a-z_]*":', after)
    return bool(is_key or (_VOCABULARY.search(before) and re.match(r'[a-z_]*"', after)))


def _serials_in(text: str) -> Iterator[str]:
    found = (quoted or plain for quoted, plain in _SERIAL.findall(text))
    for serial in found:
        if len(serial.strip()) >= _LEAST_SERIAL and serial.lower() not in _PLACEHOLDERS:
            yield serial


def _guids_in(text: str) -> Iterator[int]:
    numbers = (int(labelled or bare, 16) for labelled, bare in _GUID.findall(text))
    return filter(None, numbers)  # 0 stands for none


def _spellings(guid: int) -> Iterator[str]:
    """The ways in which nvidia-smi, the fabric manager and InfiniBand's tools write a GUID."""
    digits = f"{guid:016x}"
    quarters = [digits[start : start + 4] for start in range(0, 16, 4)]
    for bare in (digits, f"{guid:x}") if guid >= 2**32 else (digits,):
        yield from (bare, f"0x{bare}")
    yield ":".join(quarters)
    yield ":".join(f"{int(quarter, 16):x}" for quarter in quarters)


def _hosts_in(text: str) -> Iterator[str]:
    # A verdict on a recording or the demo has that word for its host.
    yield from (host for host in _HOST.findall(text) if host not in ("demo", "replay"))
    for listed in _HOST_LIST.findall(text):
        yield from re.findall(rf"{_STRING}(?=\s*(?:,|$))", listed.partition("{")[0])
    yield from _SYSLOG_HOST.findall(text)
    yield from (host for host in _LABELLED_HOST.findall(text) if host.lower() not in _PLACEHOLDERS)
    with suppress(csv.Error):
        heading = next(csv.reader([text[:10_000].lstrip("\ufeff").partition("\n")[0]]), [])
        columns = [n for n, name in enumerate(heading) if _HOST_COLUMN.fullmatch(name)]
        for row in csv.reader(text.splitlines()[1:] if columns else ()):
            yield from (row[n] for n in columns if n < len(row) and row[n] != heading[n])
