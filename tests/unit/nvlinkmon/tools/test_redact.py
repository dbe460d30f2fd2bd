import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvlinkmon.tools.bundle.redact import Redactor

UUID = "bf428e1d-f221-55de-a77f-a61755a4d727"


def redact(text, *hosts):
    return Redactor(hosts, [text]).text(text)


@given(st.lists(st.uuids().map(str), min_size=1, max_size=6))
def test_uuids_stay_equal_where_they_were_and_only_there(uuids):
    typed = [*uuids, *(uuid.upper() for uuid in uuids)]
    after = redact(" ".join(f"GPU-{uuid}" for uuid in typed)).split()
    assert [after.index(each) for each in after] == [uuids.index(each.lower()) for each in typed]
    assert all(each.endswith("-0000-000000000000") for each in after)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("node1 node10 anode1", "redacted-host-1 node10 anode1"),
        ("NODE1:0 node1-ib node1_a", "redacted-host-1:0 redacted-host-1-ib redacted-host-1_a"),
        ("node1.lab.example.org, node1.other.net", "redacted-host-1, redacted-host-1"),
        (r'"a\nnode1"', r'"a\nredacted-host-1"'),
    ],
)
def test_a_host_is_found_in_each_spelling(text, expected):
    assert redact(text, "node1.lab.example.org") == expected


@pytest.mark.parametrize("host", ["gpu", "switch", "active", "time", "links", "1650"])
def test_a_host_named_like_a_word_of_the_format_spoils_no_recording(host):
    line = {"kind": "gpu", "time": 0.165, "gpu": 1650, "states": {"0": "active"}}
    line |= {"links": [{"remote_type": "switch"}], "links_up": 1, "uuid": "GPU 3"}
    after = json.loads(redact(json.dumps(line | {"host": host, "command": f"ssh {host}"}), host))
    assert after == line | {"host": "redacted-host-1", "command": "ssh redacted-host-1"}


@pytest.mark.parametrize(
    "text",
    [
        '{"src_host": "far7"} far7',
        '{"hosts": [\n "near1",\n "far7"\n]}',
        "\ufeffhost,gpu\r\nfar7,0\r\n",
        "2026-12-25T10:00:00+00:00 far7 kernel: NVRM",
    ],
)
def test_other_machines_are_learnt_from_the_files(text):
    assert "far7" not in redact(text)
    assert "redacted-host-" in redact(text)


def test_serials_go_and_a_placeholder_takes_no_zero_with_it():
    text = '{"serial": "1650123456789"} {"serial": "0"} board 1650123456789 link 0'
    assert (
        redact(text)
        == '{"serial": "redacted-serial-1"} {"serial": "0"} board redacted-serial-1 link 0'
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("node1.json", "redacted-host-1.json"),
        ("node1.lab.example.org.csv", "redacted-host-1.csv"),
        ("node1.lab.example.org", "redacted-host-1"),
        ("burn.node1", "burn.redacted-host-1"),
        (f"{UUID}.txt", "00000001-0000-0000-0000-000000000000.txt"),
    ],
)
def test_a_file_keeps_its_kind(name, expected):
    assert Redactor(["node1.lab.example.org"], []).file_name(name) == expected


def test_nvidia_smis_placeholders_and_the_kernels_numbers_stay():
    text = (
        "Serial Number   : N/A\nHostname   : N/A\nGPU Fabric GUID   : 0x0000000000000000\n"
        "ClusterUUID   : 00000000-0000-0000-0000-000000000000\nGPU Recovery Action   : None\n"
        '{"serial": "None"} Xid 119, 0x0000000020800a4c at 0xffffffffc0a1b2c3, serial console\n'
    )
    assert redact(text) == text


def test_a_guid_has_one_stand_in_however_it_is_written():
    text = "0x0002C903003F3BF8 0x2c903003f3bf8 0002c903003f3bf8 0002:c903:003f:3bf8 2:c903:3f:3bf8"
    assert redact(text).split() == ["redacted-guid-1"] * 5


# Each kind of name, and the lines from which it can be learnt.
NAMES = {
    st.from_regex(r"[g-k]{1,2}-?[1-9]{1,3}", fullmatch=True): (
        '{{"host": "{}"}}',
        "Dec 25 10:00:00 {} nv-fabricmanager[29]: started",
        "    Hostname      : {}",
    ),
    st.from_regex(r"Q?16[0-9]{11}", fullmatch=True): (
        '{{"serial": "{}"}}',
        "    Chassis Serial Number                 : {}",
        "<chassis_serial_number>{}</chassis_serial_number>",
    ),
    st.integers(2**60, 2**63).map("{:x}".format): ("GPU PDI   : 0x{}", "gpuGuid {},", "-g 0x{}"),
    st.uuids(version=4).map(str): ("(UUID: GPU-{})", "ClusterUUID   : {}", "pod {}"),
}
MENTIONS = ("{}", "({}),", "/logs/{}_1.txt", r'"a\n{}"', "{}:0", "x={};")


@st.composite
def evidence(draw):
    """Files whose lines are in any order, and the names in them. Many names start alike."""
    names, lines = [], []
    for kind, labels in NAMES.items():
        for name in draw(st.lists(kind, min_size=1, max_size=8)):
            names.append(name)
            lines.append(draw(st.sampled_from(labels)).format(name))
            spelt = draw(st.sampled_from([name, name.upper(), name.lower()]))
            lines.append(draw(st.sampled_from(MENTIONS)).format(spelt))
    lines = draw(st.permutations(lines))
    return ["\n".join(lines[start::3]) for start in range(3)], names


@given(evidence())
def test_no_name_is_left_in_any_file_and_no_two_share_a_stand_in(case):
    texts, names = case
    redactor = Redactor([], texts)
    redacted = "\n".join(map(redactor.text, texts)).lower()
    assert [name for name in names if name.lower() in redacted] == []
    assert len(set(map(redactor.text, names))) == len(set(names))
