"""Findings and tests on the made-up machines."""

from itertools import combinations

from nvlinkmon.health import catalogue
from nvlinkmon.health.verdict import End, Scope, Verdict
from nvlinkmon.memory import ledger
from nvlinkmon.memory.load_test import LoadTest
from nvlinkmon.memory.model import Failure
from tests.unit.made_machines import switched

MACHINE = switched(4)
PASS = Verdict(covered=("all",))


def link_down(gpu=1, link=7, machine=MACHINE, kind=catalogue.LINK_DOWN):
    return kind.finding(Scope.LINK, [End.of(machine[gpu], link)], f"GPU {gpu} link {link} is down.")


def load_test(machine=MACHINE, gpus=None, verdict=PASS, burn=None):
    gpus = range(len(machine)) if gpus is None else gpus
    pairs = set(map(frozenset, combinations(gpus, 2)))
    return LoadTest(100.0, 200.0, verdict, machine, set(gpus), pairs, burn, copy_bytes=64)


def add(memory, findings, wall, boot_id):
    return ledger.add_failures(memory, [Failure(finding, wall, boot_id) for finding in findings])
