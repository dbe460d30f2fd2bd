import os
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.doubles import Host, Machine

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

NVLINK_TESTS = Path(__file__).with_name("nvlink")
# The tests of these folders get the folder's name as a marker, and run only where -m names it.
# The first loads every GPU, and the second needs root. Each has a time limit of its own.
ON_REQUEST = {
    NVLINK_TESTS: pytest.mark.timeout(300),  # the first to need a measurement makes it
    Path(__file__).with_name("system"): pytest.mark.timeout(900, func_only=True),
}


def asks_for(folder, config):
    return bool(re.search(rf"(?<!not )\b{folder.name}\b", config.option.markexpr))


@pytest.hookimpl(wrapper=True)  # before xdist reads -n
def pytest_cmdline_main(config):
    """Those tests would disturb each other, so they run one at a time whatever -n says."""
    if any(asks_for(folder, config) for folder in ON_REQUEST):
        config.option.numprocesses = 0
    return (yield)


def pytest_ignore_collect(collection_path, config):
    """`pytest -m nvlink` imports no other test, so it needs none of their tools."""
    others = collection_path.parent == NVLINK_TESTS.parent and collection_path != NVLINK_TESTS
    return (others and config.option.markexpr == "nvlink") or None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """`-n auto` starts two workers for each core, because a test waits for half of its time."""
    return 2 * len(os.sched_getaffinity(0))


@pytest.hookimpl(tryfirst=True)  # before -m selects by marker
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "real_gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
        if item.path.parent in ON_REQUEST:
            item.add_marker(item.path.parent.name)
            item.add_marker(ON_REQUEST[item.path.parent])
    unasked = [folder for folder in ON_REQUEST if not asks_for(folder, config)]
    config.hook.pytest_deselected(items=[item for item in items if item.path.parent in unasked])
    items[:] = [item for item in items if item.path.parent not in unasked]


@pytest.fixture
def machine():
    """Makes machines from scenarios: machine("h100_switch", gpu_count=2)."""
    with ExitStack() as stack:
        yield lambda name, **overrides: stack.enter_context(Machine(name, **overrides))


@pytest.fixture
def real_gpu():
    """This computer, with its own driver."""
    with Host() as host:
        yield host


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def one_gpu(request, machine):
    """The captured GPU's double, and under `pytest -m gpu` the real one."""
    if request.param == "real":
        return request.getfixturevalue("real_gpu")
    return machine("captured_h100")
