import ast

import pytest

from nvlinkmon.health import catalogue
from nvlinkmon.health.catalogue import ENTRIES, codes_of, lookup
from nvlinkmon.health.causes import fold
from nvlinkmon.health.findings_page import findings_page
from nvlinkmon.health.kinds import FindingKind
from nvlinkmon.health.steps import Step
from nvlinkmon.health.verdict import End, Finding, Scope, Severity
from tests.doubles.build import ROOT


def test_every_released_code_has_an_entry():
    released = (ROOT / "tests/stored/schema-1/finding-codes.txt").read_text().split()
    assert released
    assert [code for code in released if lookup(code) is None] == []


def test_no_two_entries_share_a_code():
    codes = [kind.code for kind in vars(catalogue).values() if isinstance(kind, FindingKind)]
    assert sorted(codes) == sorted(code for entry in ENTRIES for code in codes_of(entry))


def test_a_synonym_shares_its_entry_and_keeps_its_spelling():
    assert lookup("corrupt_data") is lookup("wrong_data") is catalogue.WRONG_DATA
    assert codes_of(catalogue.CUDA_ERROR) == ["cuda_error", "gpu_error", "nvlink_error"]
    assert catalogue.CORRUPT_DATA.finding(Scope.GPU, (), "Wrong.").code == "corrupt_data"


def test_a_code_from_a_newer_release_has_no_entry():
    assert lookup("from_the_future") is None


@pytest.mark.parametrize(
    ("severity", "scope", "step"),
    [
        (Severity.FAIL, Scope.LINK, Step.RESET),
        (Severity.FAIL, Scope.SWITCH, Step.READ_SXIDS),
        (Severity.WARN, Scope.SWITCH, Step.LOAD_LINKS),
    ],
)
def test_the_steps_follow_the_severity_and_the_scope(severity, scope, step):
    action = catalogue.LINK_ERRORS.finding(scope, (), "Errors.", severity=severity).action
    assert step.value in action
    assert (Step.DRAIN.value in action) == (severity is Severity.FAIL)


def test_the_page_is_up_to_date():
    command = "python -m nvlinkmon.health.findings_page > docs/findings.md"
    assert (ROOT / "docs/findings.md").read_text() == findings_page(), f"Run: {command}"


def test_no_rule_builds_a_finding_without_the_catalogue():
    sources = [*ROOT.glob("nvlinkmon/**/*.py"), *ROOT.glob("bwtest/**/*.py")]
    builders = {
        str(path.relative_to(ROOT))
        for path in sources
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("Finding", "FindingKind")
    }
    builders.remove("nvlinkmon/memory/codec.py")  # It reads stored findings.
    assert builders == {"nvlinkmon/health/catalogue.py", "nvlinkmon/health/kinds.py"}


def test_folding_follows_synonyms_and_keeps_unknown_codes():
    ends = (End(3),)
    slow = catalogue.SLOW.finding(Scope.GPU, ends, "Slow.")
    hung = catalogue.WORKER_HUNG.finding(Scope.GPU, ends, "Hung.")
    unknown = Finding(Severity.WARN, "from_the_future", Scope.GPU, (End(4),), "New.", "Look.")
    cause, rest = fold([unknown, slow, hung])
    assert (cause.code, rest) == ("worker_hung", unknown)
    assert cause.evidence["explains"] == [{"code": "slow", "message": "Slow."}]
