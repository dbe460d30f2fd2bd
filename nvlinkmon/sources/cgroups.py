"""The job, pod or container that a process belongs to."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nvlinkmon.hardware.model import Workload
from nvlinkmon.sources.readings import Users

_SLURM_JOB = re.compile(r"slurm[^\n]*?/job_([0-9]+)\b")
# The systemd cgroup driver spells the UID's dashes as underscores. A static pod's UID has none.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})\b")
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_CONFINED_BY = (
    *("container", "KUBERNETES_SERVICE_HOST", "NVIDIA_VISIBLE_DEVICES", "APPTAINER_CONTAINER"),
    *_JOB_VARIABLES,
)


def workload_in(cgroups: str) -> Workload | None:
    """Find the job or pod in the text of /proc/PID/cgroup, version 1 or 2."""
    job, pod = _SLURM_JOB.search(cgroups), _POD.search(cgroups)
    if not job and not pod:
        return None
    return Workload(job[1] if job else None, pod[1].replace("_", "-") if pod else None)


def confined() -> bool:
    """Return whether this process is in a container or a job, and may see only some GPUs."""
    marked = any(Path(name).exists() for name in ("/.dockerenv", "/run/.containerenv"))
    return marked or any(name in os.environ for name in _CONFINED_BY)


def in_job() -> bool:
    """Return whether this process is in a batch job, which may be shown only its own GPUs."""
    in_cgroup = any(workload.slurm_job for workload in users_of([os.getpid()]).workloads)
    return in_cgroup or any(name in os.environ for name in _JOB_VARIABLES)


def users_of(pids: Sequence[int]) -> Users:
    found = []
    for pid in pids:
        with suppress(OSError):  # the process has ended, or is in another PID namespace
            found.append(workload_in(Path(f"/proc/{pid}/cgroup").read_text(errors="replace")))
    return Users(tuple(pids), tuple(dict.fromkeys(filter(None, found))), bool(pids and not found))
