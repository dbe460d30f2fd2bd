from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvlinkmon.health import catalogue
from nvlinkmon.health.verdict import End, Scope, Severity, Verdict
from nvlinkmon.memory import ledger
from nvlinkmon.memory.model import BurnLoad, Clearance, Failure, Memory
from nvlinkmon.memory.standing import with_standing
from tests.unit.made_machines import bus, mesh, with_state
from tests.unit.nvlinkmon.memory.made_up import MACHINE, PASS, add, link_down, load_test


def codes(memory):
    return sorted(failure.finding.code for failure in memory.standing)


def failed(boot="a"):
    memory = Memory()
    add(memory, [link_down()], 1.0, boot)
    return memory


def test_warnings_and_passing_states_do_not_stand():
    memory = Memory()
    not_ready = catalogue.FABRIC_NOT_READY.about_gpu(MACHINE[0], "waits.")
    add(memory, [replace(link_down(), severity=Severity.WARN), not_ready], 1, "a")
    assert not memory.failures


@pytest.mark.parametrize(
    ("gone", "reset", "boot", "returned"),
    [
        (False, False, "a", False),
        (True, False, "a", False),
        (False, True, "a", False),
        (True, True, "a", True),
        (False, False, "b", True),
    ],
)
def test_a_return_needs_a_reboot_or_a_reset_that_seemed_to_help(gone, reset, boot, returned):
    memory = failed()
    if reset:
        ledger.note_reset(memory, "a reset")
    ledger.note_gone(memory, [] if gone else [link_down()])
    events = add(memory, [link_down()], 2.0, boot)
    assert [event.code for event in events] == ["failure_returned"] * returned
    assert ("failure_returned" in codes(memory)) == returned
    assert not add(memory, [link_down()], 3.0, boot)


def test_another_link_or_a_new_gpu_in_the_slot_is_no_return():
    replaced = [replace(gpu, uuid=f"GPU-new-{gpu.index}") for gpu in MACHINE]
    findings = [link_down(link=8), link_down(machine=replaced)]
    assert not add(failed(), findings, 2.0, "b")


def test_a_standing_failure_never_ages_and_an_ended_one_does():
    memory = failed()
    add(memory, [link_down(2)], 1.0, "a")
    ledger.end_failures(memory, memory.standing[:1], 2.0, Clearance(2.0, None, repaired=True))
    ledger.forget_old(memory, 3 + ledger.RETURN_SECONDS)
    assert [failure.finding for failure in memory.failures.values()] == [link_down(2)]


@given(st.lists(st.tuples(st.sampled_from("fgrbe"), st.integers(0, 3)), max_size=30))
def test_only_an_ending_takes_a_failure_away(steps):
    memory, boot, standing = Memory(), 0, set()
    for wall, (step, gpu) in enumerate(steps):
        if step == "f":
            add(memory, [link_down(gpu)], wall, str(boot))
            standing.add(gpu)
        elif step == "g":
            ledger.note_gone(memory, [])
        elif step == "r":
            ledger.note_reset(memory, "a reset")
        elif step == "b":
            boot += 1
        else:
            ending = [item for item in memory.standing if item.finding.ends[0].gpu == gpu]
            ledger.end_failures(memory, ending, wall, Clearance(wall, None, repaired=True))
            standing.discard(gpu)
        verdict = with_standing(PASS, memory)
        assert {finding.ends[0].gpu for finding in verdict.findings} == standing
        assert verdict.outcome == ("fail" if standing else "pass")


def ends(test, finding, **more):
    return test.disproves(Failure(finding, **{"wall": 1.0} | more))


def test_a_link_must_be_up_and_loaded():
    assert ends(load_test(), link_down())
    assert ends(load_test(gpus=[1, 3]), link_down())
    assert not ends(load_test(gpus=[1]), link_down())
    assert not ends(load_test(gpus=[0, 2]), link_down())
    assert not ends(load_test(with_state(MACHINE, {(1, 7)})), link_down())


def test_a_cable_is_loaded_only_by_its_own_pair():
    machine = mesh()
    to_gpu_1 = link_down(0, 0, machine)
    whole_gpu = catalogue.GPU_LOST.about_gpu(machine[0], "is lost.")
    assert [ends(load_test(machine, gpus), to_gpu_1) for gpus in ([0, 1], [0, 2])] == [True, False]
    assert [ends(load_test(machine, gpus), whole_gpu) for gpus in (None, [0, 1])] == [True, False]


def test_a_test_that_is_unfinished_older_or_in_doubt_ends_nothing():
    doubt = replace(link_down(kind=catalogue.LINK_ERRORS), severity=Severity.WARN)
    assert not ends(load_test(verdict=replace(PASS, conclusive=False)), link_down())
    assert not ends(load_test(), link_down(), wall=101.0)
    assert not ends(load_test(verdict=Verdict((doubt,))), link_down())
    assert ends(load_test(verdict=Verdict((link_down(2),))), link_down())


def test_a_new_gpu_that_passes_ends_the_old_ones_failure_and_an_absent_one_does_not():
    lost = catalogue.GPU_LOST.about_gpu(MACHINE[3], "is lost.")
    assert ends(load_test([replace(gpu, uuid=f"GPU-{gpu.index}") for gpu in MACHINE]), lost)
    assert not ends(load_test(MACHINE[:3]), lost)


def test_a_switch_needs_every_gpu():
    fatal = catalogue.SXID_FATAL.finding(Scope.SWITCH, [End(pci_bus_id=bus(0))], "Fatal.")
    assert [ends(load_test(gpus=gpus), fatal) for gpus in (None, [0, 1, 2])] == [True, False]


@pytest.mark.parametrize(
    ("burn", "ended"),
    [
        (None, False),
        (BurnLoad(599, True, True), False),
        (BurnLoad(600, False, True), False),
        (BurnLoad(600, True, False), True),
    ],
)
def test_wrong_results_need_a_burn_that_computes(burn, ended):
    wrong = catalogue.WRONG_RESULTS.about_gpu(MACHINE[1], "is wrong.")
    assert ends(load_test(burn=burn), wrong, burn=BurnLoad(3600, True, False)) == ended


def test_a_gpu_that_a_test_failed_needs_the_same_peers_and_as_large_copies():
    slow = catalogue.SLOW.about_gpu(MACHINE[1], "is slow.")
    (failure,) = replace(load_test(verdict=Verdict((slow,))), ended=50.0).failures(None)
    assert load_test().disproves(failure)
    assert not load_test(gpus=[0, 1]).disproves(failure)
    assert not replace(load_test(), copy_bytes=1).disproves(failure)


def test_a_failure_from_before_the_clock_was_set_back_can_end():
    assert ends(load_test(), link_down(), wall=30_000.0)


def test_links_that_may_be_training_do_not_stand():
    memory, lost = Memory(), catalogue.GPU_LOST.about_gpu(MACHINE[0], "is lost.")
    ledger.add_failures(memory, [Failure(link_down(), 1), Failure(lost, 1)], training=True)
    assert codes(memory) == ["gpu_lost"]
