"""What stands out in a profile, and what must not."""

from dataclasses import replace

import pytest

from nvlinkmon.hardware.model import LinkStatus, PcieTraffic, Thermals
from nvlinkmon.health.verdict import Severity
from nvlinkmon.profile.tables import as_text
from nvlinkmon.sources.readings import Users
from tests.unit.made_machines import gpu, mesh, switched
from tests.unit.nvlinkmon.profile.made_job import START, MadeJob, steady

BUSY, PCIE = steady(100e9), steady(10e9)
HOT = Thermals(88, 690.0, 700.0, ("power_cap", "software_thermal"))
WORKING = Users((4242,), strangers=())


def codes(job):
    return [finding.code for finding in job.profile().findings]


def test_nothing_stands_out_in_a_healthy_job():
    capped = Thermals(70, 700.0, 700.0, ("power_cap",))
    profile = MadeJob(1, switched(8), BUSY, PCIE, PCIE, thermals={2: capped}).profile()
    assert (profile.findings, profile.mentions) == ((), ())
    assert (profile.gpus[2].throttled_by, profile.gpus[2].throttled_share) == (("power_cap",), 0)


def test_a_fallback_names_the_settings_in_force():
    job = MadeJob(1, switched(8), steady(18e6), PCIE, PCIE, nccl={"NCCL_P2P_DISABLE": "1"})
    [finding] = job.profile().findings
    assert (finding.code, len(finding.ends)) == ("pcie_fallback", 8)
    assert "NCCL_P2P_DISABLE=1" in finding.message
    assert "NCCL_DEBUG=INFO" in finding.action


def test_input_from_the_host_is_no_fallback():
    profile = MadeJob(1, switched(8), pcie_tx=steady(0.6e9), pcie_rx=PCIE).profile()
    assert profile.findings == ()
    assert "from or for the host" in profile.mentions[0]


def test_one_gpu_falls_back_only_if_its_peer_may_be_unwatched():
    def only_gpu_0(readings):
        return (r for r in readings if r.gpu != 1 or not isinstance(r.value, PcieTraffic))

    assert MadeJob(1, switched(2), pcie_tx=PCIE, pcie_rx=PCIE).profile(only_gpu_0).findings == ()
    assert codes(MadeJob(1, switched(1), pcie_tx=PCIE)) == []
    assert codes(MadeJob(1, switched(1), pcie_tx=PCIE, pcie_rx=PCIE)) == ["pcie_fallback"]


def test_a_gpu_without_links_cannot_fall_back():
    job = MadeJob(1, [gpu(0, name="NVIDIA L40S")], pcie_tx=PCIE, pcie_rx=PCIE)
    assert (codes(job), job.profile().mentions) == ([], ("GPU 0: no NVLink is active.",))


def test_a_gpu_behind_comes_with_its_heat():
    [finding] = (
        MadeJob(1, switched(8), BUSY, weights={5: 0.5}, thermals={5: HOT}).profile().findings
    )
    assert (finding.code, finding.ends[0].gpu) == ("gpu_behind", 5)
    assert finding.message == (
        "GPU 5 moved 50% of the NVLink bytes of its siblings. It was throttled by power cap, "
        "software thermal. It reached 88 C, and the others 50 C."
    )


def test_a_hot_gpu_that_holds_the_others_back_is_named():
    [finding] = MadeJob(1, switched(8), BUSY, thermals={5: HOT}).profile().findings
    assert (finding.code, finding.evidence["reasons"]) == ("throttled", ["software_thermal"])


def test_an_idle_gpu_is_behind_only_if_it_has_a_process():
    job = MadeJob(1, switched(8), BUSY, weights={6: 0, 7: 0})
    assert codes(job) == []
    assert codes(replace(job, users=WORKING)) == ["gpu_behind"] * 2
    assert codes(replace(job, users=Users((7,), strangers=(7,)))) == []


def test_the_root_of_a_broadcast_leaves_nobody_behind():
    assert codes(MadeJob(1, switched(8), steady(40e9), weights={0: 7})) == []


@pytest.mark.parametrize(("weight", "words"), [(0.6, "60% of"), (0, "next to nothing")])
def test_an_uneven_link(weight, words):
    [finding] = MadeJob(1, switched(8), BUSY, weights={(3, 7): weight}).profile().findings
    assert (finding.code, finding.ends[0].gpu, finding.ends[0].link) == ("link_uneven", 3, 7)
    assert words in finding.message


def test_a_mesh_is_uneven_between_peers_by_design():
    weights = {(index, link): 0.1 for index in range(4) for link in range(4)}
    assert codes(MadeJob(1, mesh(), BUSY, weights=weights)) == []


def test_idle_links_are_not_compared():
    assert codes(MadeJob(1, switched(8), steady(18e6), weights={(3, 7): 0})) == []


def test_a_failure_of_the_rules_is_only_a_hint():
    def with_errors(readings):
        for reading in readings:
            if isinstance(reading.value, LinkStatus) and reading.gpu == 1:
                reading.value.errors[4, "crc"] = 5000 * (reading.time > START + 1)
            yield reading

    [finding] = MadeJob(3, switched(8), BUSY).profile(with_errors).findings
    assert (finding.code, finding.severity) == ("link_errors", Severity.WARN)
    assert "nvlinkmon health" in finding.action
    assert "Drain" not in finding.action


@pytest.mark.parametrize(
    ("users", "others", "words"),
    [
        (Users((7, 8), strangers=(8,)), (8,), "shared with other processes (8)"),
        (Users((7,)), None, "could not be told from the job's"),
    ],
)
def test_other_processes_are_mentioned(users, others, words):
    profile = MadeJob(3, switched(8), BUSY, users=users).profile()
    assert profile.gpus[0].other_processes == others
    assert words in profile.mentions[0]


def test_many_hints_of_one_kind_are_summed_up():
    job = MadeJob(1, switched(8), BUSY, weights={(index, 7): 0.5 for index in range(8)})
    text = as_text(job.profile())
    assert (text.count("hint:"), text.count("next:")) == (2, 1)
    assert "6 more are like that, on GPUs 2-7." in text
