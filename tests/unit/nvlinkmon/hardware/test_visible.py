"""Which GPUs CUDA_VISIBLE_DEVICES shows a job."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.hardware.selection import VisibleDevices
from tests.unit.made_machines import gpu

ALLOWED = [gpu(index) for index in (2, 3, 6, 7)]
"""A job's cgroup lets it open these, and CUDA numbers them from 0."""


@pytest.mark.parametrize(
    ("listed", "indices"),
    [
        ("1,0", (3, 2)),
        (" 2, 3", (6, 7)),
        ("0,9,1", (2,)),
        ("0,-1,1", (2,)),
        ("GPU-00000006,0", (6, 2)),
        ("MIG-5c89852c-d268-5ff1-9f04-ba6b3d2a1f11", ()),
    ],
)
def test_entries(listed, indices):
    assert VisibleDevices(listed, False).among(ALLOWED) == indices


@pytest.mark.parametrize("listed", ["", "-1", "4", "GPU-0", "NoDevFiles"])
def test_a_job_that_sees_no_gpu(listed):
    with pytest.raises(UnavailableError, match="shows the job no GPU"):
        VisibleDevices(listed, False).among(ALLOWED)


def test_the_numbers_of_unlike_gpus_count_only_in_the_order_of_the_bus():
    unlike = [gpu(0, name="NVIDIA T400"), gpu(1)]
    environment = {"CUDA_VISIBLE_DEVICES": "0"}
    assert VisibleDevices.of(environment).among(unlike) == ()
    assert VisibleDevices.of(environment | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).among(unlike) == (
        0,
    )
    assert VisibleDevices.of({}) is None


@given(st.text("0123,- GPU²"))
def test_any_text_gives_allowed_gpus_or_a_clear_error(listed):
    try:
        assert set(VisibleDevices(listed, False).among(ALLOWED)) <= {2, 3, 6, 7}
    except UnavailableError:
        assert not listed.startswith("0,")
