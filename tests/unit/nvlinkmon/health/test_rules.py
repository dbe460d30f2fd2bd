from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvlinkmon.hardware.model import Condition, Fabric, Gpu, LinkState, LinkStatus
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.health.judge import judge
from nvlinkmon.health.observation import Observation, observe
from nvlinkmon.health.thresholds import Thresholds
from tests.unit.made_machines import all_ports, bus, gpu, mesh, switched, with_state

SWITCH_1 = {(index, number) for index in range(8) for number in range(4, 9)}


def status(time, each, rises=(), old=0):
    errors = {(link.number, "crc"): old for link in each.links}
    errors |= {(number, name): old for index, number, name in rises if index == each.index}
    if time:
        errors |= {(n, name): old + rises[i, n, name] for i, n, name in rises if i == each.index}
    return LinkStatus(time, {link.number: link.state for link in each.links}, errors)


def seen(machine, rises=(), seconds=1.0, old=0, conditions=()):
    """Two readings of each GPU. `rises` are by GPU, link and type."""
    return [
        observe(
            each,
            [status(time, each, rises, old) for time in (0, seconds)],
            condition=dict(conditions).get(each.index),
        )
        for each in machine
    ]


def verdict_on(observations, others=(), **criteria):
    return judge(observations, Criteria(**criteria), others=others)


def found(observations, **options):
    return [
        (f.severity.value, f.code, f.scope.value, {(e.gpu, e.link) for e in f.ends if e.uuid})
        for f in verdict_on(observations, **options).findings
    ]


def gaps(observations, **options):
    return " ".join(f"{g.what}: {g.reason}" for g in verdict_on(observations, **options).not_judged)


@pytest.mark.parametrize("machine", [switched(), switched(hidden=True), mesh()])
@pytest.mark.parametrize("state", [LinkState.ACTIVE, LinkState.SLEEP])
def test_links_awake_or_asleep_with_old_errors_pass(machine, state):
    verdict = verdict_on(seen(with_state(machine, all_ports(machine), state), old=72))
    assert (verdict.outcome, verdict.not_judged) == ("pass", ())
    assert verdict.links_judged == len(all_ports(machine))


@pytest.mark.parametrize("state", [LinkState.INACTIVE, LinkState.TRAFFIC_DISABLED])
def test_a_link_that_is_down_fails_and_its_switch_is_named(state):
    observations = seen(with_state(switched(), {(3, 7)}, state))
    assert found(observations) == [("fail", "link_down", "link", {(3, 7)})]
    assert verdict_on(observations).findings[0].ends[1].pci_bus_id == bus(1)


def test_a_link_has_to_be_down_in_two_readings():
    (up,) = switched(1)
    (down,) = with_state([up], {(0, 7)})

    def after(*views):
        return found([observe(up, [status(time, view) for time, view in enumerate(views)])])

    assert after(up, down) == after(up, down, up) == [("warn", "link_dropped", "link", {(0, 7)})]
    assert after(up, down, down) == [("fail", "link_down", "link", {(0, 7)})]
    assert after(down, up) == after(down) == []


def test_one_reading_or_unknown_states_never_pass_for_the_links():
    (each,) = switched(1)
    assert verdict_on([observe(each, [status(0, each)])]).outcome == "unknown"
    machine = with_state(switched(2), all_ports(switched(2)), LinkState.UNKNOWN)
    assert verdict_on(seen(machine)).outcome == "unknown"
    assert "the driver does not report them" in gaps(seen(machine))


def test_missing_error_counters_are_said_and_are_not_zero():
    verdict = verdict_on([Observation(each, seconds=1) for each in switched(2)])
    assert verdict.covered == ("the states of 36 links",)
    assert verdict.not_judged[0].what == "link errors of GPUs 0-1"


@pytest.mark.parametrize("ports", [{(0, 5), (2, 1)}, {(0, 5)}, {(2, 1)}])
@pytest.mark.parametrize("baseline", [(), mesh()])
def test_a_mesh_link_is_one_finding_with_both_ends(ports, baseline):
    assert found(seen(with_state(mesh(), ports)), baseline=baseline) == [
        ("fail", "link_down", "link", {(0, 5), (2, 1)})
    ]


def test_all_links_of_a_pair_are_one_finding():
    ports = {(index, number) for index in (0, 1) for number in range(4)}
    assert found(seen(with_state(mesh(), ports))) == [("fail", "link_down", "pair", ports)]
    cards = mesh(2, 4, "NVIDIA RTX A6000")
    unbridged = seen(with_state(cards, ports))
    assert found(unbridged) == []
    assert found(unbridged, baseline=cards) == [("fail", "link_down", "pair", ports)]


def test_two_links_behind_switches_stay_two_findings():
    assert len(found(seen(with_state(switched(hidden=True), {(0, 1), (5, 1)})))) == 2


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("saved", [False, True])
def test_a_lost_switch_is_one_finding(hidden, saved):
    machine = switched(hidden=hidden)
    options = {"baseline": machine * saved}
    observations = seen(with_state(machine, SWITCH_1))
    assert found(observations, **options) == [("fail", "switch_lost", "switch", SWITCH_1)]
    assert (bus(1) in verdict_on(observations, **options).findings[0].message) == (
        saved and not hidden
    )


@pytest.mark.parametrize(
    ("down", "reference"),
    [
        (SWITCH_1, "a GPU that no longer answers had 18."),
        ({(0, 4)}, "the other GPUs have 18."),
    ],
)
def test_a_lost_gpus_last_links_are_not_given_as_present(down, reference):
    *answering, last = switched(hidden=True)
    observations = [*seen(with_state(answering, down)), Observation(last, lost="no answer")]
    (finding,) = (each for each in verdict_on(observations).findings if each.code != "gpu_lost")
    assert finding.message.endswith(reference)


def test_a_lost_switch_does_not_hide_another_link():
    assert found(seen(with_state(switched(), SWITCH_1 | {(2, 0)}))) == [
        ("fail", "switch_lost", "switch", SWITCH_1),
        ("fail", "link_down", "link", {(2, 0)}),
    ]


def test_unselected_gpus_are_witnesses_and_are_not_judged():
    first, *others = with_state(switched(), SWITCH_1)
    assert found(seen([first]), others=others)[0][1] == "switch_lost"
    first, *others = with_state(switched(), {(3, 7)})
    assert found(seen([first]), others=others) == []


@pytest.mark.parametrize("machine", [switched(), mesh()])
def test_a_gpu_without_links_among_linked_gpus_is_one_finding(machine):
    facing = {
        (each.index, link.number)
        for each in machine
        for link in each.links
        if link.remote_pci_bus_id == machine[2].pci_bus_id
    }
    broken = with_state(machine, all_ports(machine, [2]) | facing)
    assert found(seen(broken)) == [("fail", "links_missing", "gpu", {(2, None)})]
    lost = Observation(Gpu(2), lost="it has fallen off the bus")
    assert [each[1] for each in found([*seen(broken[:2] + broken[3:]), lost])] == ["gpu_lost"]


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ([gpu(0, in_vm=True)], []),
        ([gpu(n, name="NVIDIA H100 PCIe") for n in range(2)], []),
        ([gpu(n, mig=True) for n in range(2)], []),
        ([*switched(2), gpu(2, mig=True)], []),
        ([gpu(n) for n in range(2)], [("fail", "no_links")]),
        ([gpu(n, in_vm=True) for n in range(2)], [("warn", "no_links")]),
    ],
)
def test_gpus_with_no_active_link(machine, expected):
    assert [each[:2] for each in found(seen(machine))] == expected


def test_no_link_where_the_baseline_had_them_fails():
    assert found(seen([gpu(0)]), baseline=switched(1))[0][:2] == ("fail", "links_missing")
    assert [f[1] for f in found(seen([gpu(0), gpu(1)]), baseline=switched(2))] == ["no_links"]


def test_an_unknown_board_and_a_baseline_of_other_gpus_are_said():
    assert "the board is unknown" in gaps(seen(switched(1, "X1")))
    assert found(seen(mesh()), baseline=switched()) == []
    assert "the baseline" in gaps(seen(mesh()), baseline=switched())


def test_lost_gpus_and_one_that_is_no_longer_listed():
    machine = switched(3)
    lost = [Observation(each, lost="no answer") for each in machine]
    assert found([lost[0], *seen(machine[1:])]) == [("fail", "gpu_lost", "gpu", {(0, None)})]
    assert [each[1:3] for each in found(lost)] == [("driver_fault", "host")]
    renumbered = with_state([machine[0], replace(machine[2], index=1)], {(1, 3)})
    codes = [each[1] for each in found(seen(renumbered), baseline=machine)]
    assert codes == ["gpu_missing", "link_down"]


@pytest.mark.parametrize(
    ("name", "rise", "seconds", "severity"),
    [
        ("replay", 1, 1, "warn"),
        ("replay", 99, 1, "warn"),
        ("replay", 100, 1, "fail"),
        ("recovery", 9, 1, "warn"),
        ("recovery", 10, 60, "fail"),
        ("recovery", 50, 3600, "warn"),
        ("transmit_discard", 10**6, 1, "warn"),
        ("recovery_successful", 1, 1, "warn"),
        ("effective", 1, 1, "warn"),
        ("recovery_failed", 1, 1, "fail"),
        ("crc", 99, 1, "warn"),
        ("crc", 100, 1, "fail"),
        ("crc_flit", 1000, 10, "fail"),
        ("crc", 999, 10, "warn"),
        ("crc", 50, 0.01, "warn"),
        ("symbol", 1, 1, "warn"),
        ("symbol", 10**6, 1, "fail"),
        ("effective", 10**6, 1, "fail"),
        ("crc", -500, 1, None),
    ],
)
def test_what_a_rise_of_errors_means(name, rise, seconds, severity):
    observations = seen(switched(2), {(1, 3, name): rise}, seconds, old=500)
    assert found(observations) == [(severity, "link_errors", "link", {(1, 3)})] * bool(severity)


def test_an_effective_bit_error_rate_warns():
    observations = seen(switched(2), conditions={1: Condition(bit_error_rates={2: 2e-12, 3: 0})})
    assert found(observations) == [("warn", "bit_error_rate", "link", {(1, 2)})]


def test_thresholds_apply():
    observations = seen(switched(2), {(1, 3, "crc"): 9})
    assert found(observations, limits=Thresholds(errors_warn_count=10)) == []
    assert found(observations, limits=Thresholds(crc_fail_per_second=5))[0][0] == "fail"


def test_errors_at_both_ends_of_a_link_or_on_a_whole_switch_are_one_finding():
    assert found(seen(mesh(), {(0, 5, "crc"): 500, (2, 1, "replay"): 3})) == [
        ("fail", "link_errors", "link", {(0, 5), (2, 1)})
    ]
    rises = {(*port, "crc"): 3 for port in SWITCH_1}
    assert found(seen(switched(), rises)) == [("warn", "link_errors", "switch", SWITCH_1)]


def test_a_link_that_is_down_explains_its_errors_and_the_drivers_advice():
    conditions = {3: Condition(recovery_action="gpu_reset")}
    rises = {(3, 7, "recovery_failed"): 1, (3, 8, "replay"): 1}
    observations = seen(with_state(switched(), {(3, 7)}), rises, conditions=conditions)
    down, other = verdict_on(observations).findings
    assert [each["code"] for each in down.evidence["explains"]] == [
        "link_errors",
        "recovery_advised",
    ]
    assert "advises gpu reset" in down.message
    assert other.ends[0].link == 8


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (Condition(Fabric("completed"), {2: 1e-12}, "none"), None),
        (Condition(Fabric("completed", error="timeout")), ("fail", "fabric_broken")),
        (Condition(Fabric("completed", faults=("route_unhealthy",))), ("fail", "fabric_broken")),
        (Condition(Fabric("completed", faults=("route_recovery",))), ("warn", "fabric_degraded")),
        (Condition(Fabric("in_progress")), ("warn", "fabric_not_ready")),
        (Condition(recovery_action="node_reboot"), ("fail", "recovery_advised")),
        (Condition(recovery_action="drain_and_reset"), ("fail", "recovery_advised")),
        (Condition(recovery_action="drain_p2p"), ("warn", "recovery_advised")),
        (Condition(recovery_action="recover_imex_domain"), ("warn", "recovery_advised")),
        (Condition(Fabric("in_progress"), uptime_seconds=599), ("warn", "fabric_not_ready")),
        (Condition(Fabric("not_started"), uptime_seconds=600), ("fail", "fabric_not_ready")),
        (Condition(Fabric("completed", faults=("unhealthy",))), ("fail", "fabric_broken")),
        (
            Condition(Fabric("completed", faults=("no_partition",)), uptime_seconds=60),
            ("warn", "fabric_degraded"),
        ),
        (Condition(Fabric("completed", faults=("no_partition",))), ("fail", "fabric_broken")),
        (Condition(Fabric("completed", faults=("limited_capacity",))), ("warn", "fabric_degraded")),
    ],
)
@pytest.mark.parametrize("gpus", [[1], range(4)])
def test_the_drivers_own_view_is_one_finding_for_one_gpu_or_all(condition, expected, gpus):
    observations = seen(switched(4), conditions=dict.fromkeys(gpus, condition))
    assert [each[:2] for each in found(observations)] == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("after", "codes"),
    [
        ({"recovery": 900}, []),
        ({"replay": 33}, []),
        ({"replay": 34}, ["pcie_errors"]),
        ({"fatal": 1}, ["pcie_errors"]),
        ({"c2c_replay": 1}, ["c2c_errors"]),
    ],
)
def test_pcie_errors_warn_above_their_rate_and_recoveries_never(after, codes):
    before = {"recovery": 72, "replay": 2, "fatal": 0, "c2c_replay": 0}
    observation = observe(gpu(0), [status(0, gpu(0)), status(1, gpu(0))], [before, before | after])
    assert [each[1] for each in found([observation])] == codes


@given(st.data(), st.sampled_from([switched(4), switched(4, hidden=True), mesh()]), st.booleans())
def test_any_links_down_are_found_and_each_is_in_some_finding(data, machine, saved):
    ports = data.draw(st.sets(st.sampled_from(sorted(all_ports(machine))), min_size=1))
    verdict = verdict_on(seen(with_state(machine, ports)), baseline=machine * saved)
    ends = {(end.gpu, end.link) for finding in verdict.findings for end in finding.ends}
    whole = {index for index, link in ends if link is None}
    switches = machine[0].links[0].remote_type == "switch"
    assert verdict.outcome in (["fail"] if saved or switches else ["fail", "warn"])
    assert len(verdict.findings) <= len(ports)
    assert ports <= ends or whole
    assert verdict.document("host").as_json()
