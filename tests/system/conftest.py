import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest

from tests.doubles import Machine
from tests.system.node import Node, own_cgroup
from tests.system.root import debian_root

TOOLS = ("apt-get", "debootstrap", "findmnt", "git", "ip", "nsenter", "setpriv", "unshare")


@pytest.fixture(scope="session")
def booted():
    """For a fixture of a wider scope: `with booted("h100_switch", gpu_count=2) as node`."""
    if os.geteuid() != 0:
        pytest.fail("Booting a node needs root. See tests/system/README.md.", pytrace=False)
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        pytest.fail(f"Install {', '.join(missing)}. See tests/system/README.md.", pytrace=False)
    if not (cgroup := own_cgroup()) or not os.access(cgroup, os.W_OK):
        pytest.fail("Booting a node needs a cgroup2 tree that it may write.", pytrace=False)
    debian = debian_root()

    @contextmanager
    def booted(name="h100_switch", **overrides):
        with Machine(name, **overrides) as machine, Node(debian, machine) as node:
            yield node

    return booted


@pytest.fixture
def boot(booted):
    """Boots clean nodes for one test: boot("h100_switch", gpu_count=2)."""
    with ExitStack() as stack:
        yield lambda *name, **overrides: stack.enter_context(booted(*name, **overrides))
