"""Field queries that are prepared once and asked many times."""

import ctypes
import struct
import time
from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import pynvml

from nvlinkmon.sources.nvml._calls import REFUSED, ask, raise_if_lost
from nvlinkmon.sources.nvml._refusals import log_refused_call, log_refused_fields

Key = TypeVar("Key", bound=Hashable)
Query = tuple[int, int]
"""A field's id and its scope."""

# nvmlFieldValue_t as five 64-bit words: field and scope, timestamp, latency, type and
# return code, value.
_REQUEST = struct.Struct("=II32x")
_STATUSES, _VALUES = slice(3, None, 5), slice(4, None, 5)
_UNANSWERED = pynvml.NVML_ERROR_UNKNOWN << 32
_FUNCTION = "nvmlDeviceGetFieldValues"
_FORMATS = dict(enumerate("IQQqiH", start=1))
"""The struct format of each nvmlValueType_t.

Type 0, a double, is left out: a value that the driver has not filled in also has that type.
"""


class Batch(Generic[Key]):
    """Reads many fields in one call.

    pynvml's wrapper builds a new request each time. That costs thirty times as much as reusing
    one request and reading the answers in place.
    """

    def __init__(self, handle: object, queries: Mapping[Key, Query]) -> None:
        self.keys = tuple(queries)
        self._handle = handle
        self._queries = tuple(queries.values())
        self._blank = array("Q", b"".join(_REQUEST.pack(*query) for query in queries.values()))
        self._blank[_STATUSES] = array("Q", [_UNANSWERED]) * len(self.keys)
        self._buffer = self._blank[:]
        self._all_64_bit = array("Q", [pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG]) * len(self.keys)
        self._layout: tuple[list[int], tuple[Key, ...], struct.Struct] | None = None
        fields = (ctypes.c_uint64 * len(self._buffer)).from_buffer(self._buffer)
        self._arguments = (handle, len(self.keys), fields)
        self._function = ask(pynvml._nvmlGetFunctionPointer, _FUNCTION)
        self._code = pynvml.NVML_ERROR_FUNCTION_NOT_FOUND

    def read(self) -> tuple[tuple[Key, ...], Sequence[int]]:
        """The keys that answered, and their values."""
        if not self.keys or self._function is None:
            return (), ()
        self._buffer[:] = self._blank  # a value that the driver skips must not look fresh
        self._code = self._function(*self._arguments)
        if self._code:
            log_refused_call(_FUNCTION, [self._handle], self._code)
            raise_if_lost(self._code)
        if self._buffer[_STATUSES] == self._all_64_bit:
            return self.keys, self._buffer[_VALUES]  # an array touches less memory than a list
        statuses = self._buffer[_STATUSES].tolist()
        if self._layout is None or self._layout[0] != statuses:
            self._log_refusals(statuses)
            self._layout = (statuses, *self._lay_out(statuses))
        _, keys, layout = self._layout
        return keys, layout.unpack(self._buffer)

    def answers(self) -> dict[Key, int]:
        return dict(zip(*self.read(), strict=True))

    def failed(self, key: Key) -> bool:
        """Whether the last read of a field went wrong, rather than being answered or refused."""
        code = self._code or self._buffer[_STATUSES][self.keys.index(key)] >> 32
        return code not in (pynvml.NVML_SUCCESS, *REFUSED)

    def _log_refusals(self, statuses: list[int]) -> None:
        if not self._code:  # a call that fails as a whole has answered for no field
            answers = zip(self._queries, (status >> 32 for status in statuses), strict=True)
            log_refused_fields(self._handle, ((*query, code) for query, code in answers if code))

    def _lay_out(self, statuses: list[int]) -> tuple[tuple[Key, ...], struct.Struct]:
        """A format that picks out each good value by its type, and skips the rest."""
        keys, layout = [], "="
        for key, status in zip(self.keys, statuses, strict=True):
            raise_if_lost(status >> 32)
            if status in _FORMATS:  # success, and a type that we know
                keys.append(key)
                code = _FORMATS[status]
                layout += f"32x{code}{8 - struct.calcsize('=' + code)}x"
            else:
                layout += "40x"
        return tuple(keys), struct.Struct(layout)


class TimedBatch(Generic[Key]):
    """Counters, and the moment at which they were read."""

    def __init__(self, batch: Batch[Key], stall_seconds: float) -> None:
        self.keys = batch.keys
        self._batch = batch
        self._stall_seconds = stall_seconds
        self._seconds = 0.0

    def read(self) -> tuple[float, tuple[Key, ...], Sequence[int]]:
        for _ in range(2):
            start = time.monotonic()
            keys, values = self._batch.read()
            usual, self._seconds = self._seconds, time.monotonic() - start
            # After a stall, such as a suspended process, nobody knows when the counters were
            # read. A wrong time would show as a dip and then a spike, so ask again.
            if self._seconds < self._stall_seconds + 2 * usual:
                break
        return start + self._seconds / 2, keys, values


def probe(handle: object, queries: Mapping[Key, Query]) -> dict[Key, int]:
    """Read all fields. One refused query can fail a whole batch, so then ask one by one."""
    answers = Batch(handle, queries).answers()
    if not answers and len(queries) > 1:
        for key, query in queries.items():
            answers |= Batch(handle, {key: query}).answers()
    return answers


def answering(handle: object, queries: Mapping[Key, Query]) -> Batch[Key]:
    """A batch of only those queries that the driver answers."""
    answers = probe(handle, queries)
    return Batch(handle, {key: queries[key] for key in queries if key in answers})


def read_field(handle: object, field: int, scope: int = 0) -> int | None:
    return Batch(handle, {field: (field, scope)}).answers().get(field)


def read_each(handle: object, field: int, scopes: Iterable[int]) -> dict[int, int]:
    return probe(handle, {scope: (field, scope) for scope in scopes})
