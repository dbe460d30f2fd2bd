"""The limits of the rules that need no load. DCGM means its release 4.6."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    """What the config can set. A false failure costs an operator a node, so a few errors warn."""

    crc_fail_per_second: float = 100
    """The rate of CRC errors that fails a link. It is `DCGM_LIMIT_MAX_NVLINK_CRC_ERROR`."""
    errors_warn_count: int = 1
    """The least rise of a link's error counter that warns."""
    pcie_errors_warn_count: int = 1
    bit_error_rate_warn: float = 1e-12
    """The effective rate that DCGM allows (`IsEffectiveBerThresholdExceeded`)."""
    errors_fail_per_second: float = 100
    """The rate of replays and of NVLink 5's receive errors that fails a link. DCGM fails on one
    (DcgmHealthWatch.cpp). Each stands for a damaged packet, so we take its limit for CRC errors."""
    recoveries_fail_per_minute: float = 10
    """The recoveries in one minute that fail a link. DCGM fails on one. This looser limit is ours:
    each recovery retrains the link, and stops its traffic meanwhile."""


LEAST_SYMBOL_ERROR_RATE = 15e-238
"""The driver reports this rate or less where it has seen no symbol error
(`DCGM_SYMBOL_BER_FLOOR_EXP_AGGREGATED`)."""

FABRIC_START_SECONDS = 600
"""The time from the boot after which a GPU that has not joined the fabric fails, because CUDA does
not start without it (error 802 in cuda.h). The limit is ours. DCGM fails at once if registration
has not started, and only warns while it is in progress."""

LEAST_LINK_SPEED = 0.9
"""The share of its reference that a link's trained speed must reach. The limit is ours. Links train
at fixed rates, and the driver's two ways to state one rate differ by 6.25%."""

LOADED_BYTES_PER_SECOND = 100e6
"""A link that carries this much is in use. An idle GPU's links count about 1 MB/s."""

HISTORY_SECONDS = 1800
"""How long a link's drops and a GPU's Xids are counted."""
FLAPS_WARN = 2
FLAPS_FAIL = 4
"""The drops of one link in that time that warn and fail. The limits are ours. A healthy link never
drops, but each drop may have been seen in only one reading."""
STORM_XIDS = 100
"""The Xids of one GPU in that time that warn. The limit is ours, and far above the few that one
fault gives. An Xid's number alone does not show a fault, so a storm never fails."""

GPUS_ON_A_BASEBOARD = 8
GPUS_IN_A_TRAY = (2, 4)

_LANE_GIGABITS = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}


def pcie_errors_allowed(generation: int | None, width: int | None) -> int:
    """Return the correctable errors in a minute that a healthy PCIe link may have.

    PCIe allows one wrong bit in 10¹². DCGM's `GetExpectedPcieReplayRate` has the same limit. An
    unknown link gets that of generation 5 with 16 lanes, which is 31.
    """
    return math.ceil(pcie_line_rate(generation, width) * 8 * 60 / 1e12)


def pcie_line_rate(generation: int | None, width: int | None) -> float:
    """Return the bytes a second on the wire, one way."""
    return (
        _LANE_GIGABITS[min(max(generation or 5, 1), max(_LANE_GIGABITS))] * (width or 16) * 1e9 / 8
    )


def just_started(uptime_seconds: float | None) -> bool:
    return uptime_seconds is not None and uptime_seconds < FABRIC_START_SECONDS
