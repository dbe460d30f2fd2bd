"""Stores a burn in the machine's memory."""

import time
from collections.abc import Sequence
from dataclasses import replace

from bwtest.burn.model import BurnSettings
from bwtest.burn.verdict import BurnStatus, BurnVerdict
from bwtest.hardware.model import OVER_NVLINK
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.memory.load_test import LoadTest
from nvlinkmon.memory.model import BurnLoad
from nvlinkmon.memory.recall import Recall
from nvlinkmon.memory.updates import remember_test


def remembered(
    verdict: BurnVerdict,
    recall: Recall,
    settings: BurnSettings,
    machine: Sequence[Gpu],
    started: float,
) -> BurnVerdict:
    """Return the verdict with the failures that still stand on the burnt GPUs."""
    passed = [
        outcome.record
        for outcome in verdict.gpus
        if outcome.status is BurnStatus.OK and not outcome.record.shared
    ]
    test = LoadTest(
        started=started,
        ended=time.time(),
        verdict=verdict,
        machine=machine,
        tested={record.gpu.index for record in passed},
        linked_pairs={
            frozenset((record.gpu.index, hop.far.gpu.index))
            for record in passed
            for hop in record.hops
            if hop.far and hop.path in OVER_NVLINK
        },
        burn=BurnLoad(settings.seconds, settings.load.computes, settings.load.copies),
    )
    selected = [outcome.record.gpu for outcome in verdict.gpus]
    whole = remember_test(recall, test, selected if len(selected) < len(machine) else None)
    return replace(verdict, **vars(whole))
