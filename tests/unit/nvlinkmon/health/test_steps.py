import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvlinkmon.health import catalogue
from nvlinkmon.health.steps import RESET_GPUS, Step, advice, advice_lines
from nvlinkmon.health.verdict import Scope, Severity, Verdict


def test_a_repair_is_numbered_commands_with_the_evidence_first():
    finding = catalogue.LINK_DOWN.finding(Scope.LINK, (), "Down.")
    lines = Verdict((finding,)).as_text().splitlines()[1:-1]
    assert [re.match(r" +(?:next: )?(\d)\. .*?`(.*?)`", line).groups() for line in lines] == [
        ("1", "sudo nvlinkmon bundle"),
        ("2", "sudo scontrol update nodename=NODE state=drain reason=nvlink"),
        ("3", "sudo systemctl kill -s SIGUSR1 nvlinkmon"),
        ("4", "sudo nvidia-smi --gpu-reset"),
        ("5", "sudo systemctl kill -s SIGUSR2 nvlinkmon"),
        ("6", "sudo nvlink-bw check"),
        ("7", "nvlinkmon bundle"),
    ]


@pytest.mark.parametrize("scope", [Scope.GPU, Scope.SWITCH])
@pytest.mark.parametrize("severity", Severity)
def test_every_reset_has_the_evidence_before_it_and_a_test_after_it(severity, scope):
    plans = [entry.steps_for(severity, scope) for entry in catalogue.ENTRIES]
    resets = [(steps, steps.index(Step.RESET)) for steps in plans if Step.RESET in steps]
    assert resets
    for steps, at in resets:
        assert {Step.SAVE_EVIDENCE, Step.DRAIN} <= set(steps[:at])
        assert steps[at - 1 : at + 2] == RESET_GPUS
        assert steps[at + 2] is Step.CHECK_REPAIR


@given(st.lists(st.sampled_from(Step), min_size=2, unique=True))
def test_each_step_gets_a_line_of_its_own(steps):
    lines = advice_lines("", advice(*steps))
    numbers, texts = zip(*(line.split(". ", 1) for line in lines), strict=True)
    assert list(map(int, numbers)) == list(range(1, len(steps) + 1))
    assert sorted(texts) == sorted(step.value for step in steps)
    assert Step.SAVE_EVIDENCE not in steps or texts[0] == Step.SAVE_EVIDENCE.value


@pytest.mark.parametrize("text", ["", Step.READ_XIDS.value, "Reset GPU 1. 2. Drain the node."])
def test_advice_without_numbers_stays_on_one_line(text):
    assert advice_lines("next: ", text) == [f"next: {text}"]
