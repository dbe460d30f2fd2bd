"""A shortcut gives what the long way gives, or nothing."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nvlinkmon.hardware.model import (
    Condition,
    Gpu,
    LinkState,
    LinkStatus,
    PcieTraffic,
    Thermals,
    Traffic,
)
from nvlinkmon.recording.codec import decode, encode
from nvlinkmon.recording.shortcuts import decode_usual
from nvlinkmon.sources.readings import JobEnd, PcieErrors, Reading, Sample, Sums, Users

KEYS = ((0, "tx"), (1, "tx"), (0, "rx"), (11, "rx"))
VALUES = [
    Sample({0: Traffic(1.5, KEYS, [0, 7, 2**64 - 1, 9], 1024), 3: Traffic(2.0, (), [], 1)}, 0.1, 2),
    Sums({0: (1.25, 2**70, 0), 7: (1.5, 3, 4)}, {7: (2.0, 5, 6)}),
    LinkStatus(1.5, {0: LinkState.ACTIVE, 1: LinkState.SLEEP}, {(0, "crc"): 4, (1, "crc"): 0}),
    PcieTraffic(0.125, 1e17, 0.0),
    Thermals(61, 350.5, None, ("power_cap",)),
    Condition(bit_error_rates={2: 1e-12}),
    PcieErrors({"replay": 1}),
    Users((12,)),
    Gpu(1, name="H100"),
    JobEnd(0),
]
READINGS = [Reading(12.5, 1.7e9, number or None, value) for number, value in enumerate(VALUES)]
TOKEN = re.compile(r'"[^"]*"|[\w.+-]+|.', re.DOTALL)
NUMBERS = ["0", "-0", "-1", "01", "1.0", "1.", "1e3", "1e999", "NaN", "100000000000.5", str(2**64)]
WORDS = [
    '"0"',
    '"00"',
    '"1"',
    '"-1"',
    '" 1"',
    '"1_0"',
    '"\u0663"',
    '"tx"',
    '"time"',
    '"\\ud800"',
    '"é"',
]
OTHERS = ["", " ", "true", "null", "{}", "[]", "{", "}", ",", "\0", str(2**74), "9" * 5000]
KEYS_MORE = [
    ',"new":NaN}',
    ',"new":1}',
    ',"time":3.5}',
    ',"ti\\u006de":-1}',
    ',"gpu":5}',
    ',"0":1}',
]
ODD = NUMBERS + WORDS + OTHERS + KEYS_MORE


def check(tokens):
    line = "".join(tokens).encode()
    if reading := decode_usual(line):
        assert repr(reading) == repr(decode(json.loads(line), ""))


@pytest.mark.parametrize("reading", READINGS, ids=lambda reading: type(reading.value).__name__)
def test_what_is_written_takes_the_shortcut_and_no_odd_token_misleads_it(reading):
    line = encode(reading)
    assert repr(decode_usual(line.encode())) == repr(reading)
    tokens = TOKEN.findall(line)
    for place in range(len(tokens)):
        for odd in ODD:
            check([*tokens[:place], odd, *tokens[place + 1 :]])


@settings(max_examples=300)
@given(
    st.sampled_from(READINGS),
    st.lists(st.tuples(st.integers(0), st.sampled_from(ODD) | st.floats(0).map(repr)), max_size=3),
)
def test_several_changes_do_not_mislead_it(reading, changes):
    tokens = TOKEN.findall(encode(reading))
    for place, token in changes:
        tokens[place % len(tokens)] = token
    check(tokens)


def test_the_first_releases_recording_takes_the_shortcut():
    stored = Path(__file__).parents[3] / "stored/schema-1/recording.jsonl"
    lines = [line for line in stored.read_bytes().splitlines(True)[1:] if b"driver_up" not in line]
    assert list(map(decode_usual, lines)) == [decode(json.loads(line), "") for line in lines]
