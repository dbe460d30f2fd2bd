"""The standing verdict as `nvlinkmon status` writes it."""

import socket
import time

from nvlinkmon import __version__
from nvlinkmon.common.text import timestamp
from nvlinkmon.health.document import HealthDocument
from nvlinkmon.health.naming import headline
from nvlinkmon.health.verdict import Verdict
from nvlinkmon.memory.model import Memory


def as_text(verdict: Verdict) -> str:
    return f"{headline(verdict)}\n{verdict.as_text()}"


def as_json(verdict: Verdict, memory: Memory | None) -> str:
    """It is the document of `health`, so that `compare --fleet` and `report` read it."""
    report, host = (memory.service or memory.check) if memory else None, socket.gethostname()
    return HealthDocument(
        **vars(verdict.document(host)),
        source="nvml",
        time=timestamp(time.time()),
        elapsed_seconds=0,
        host=host,
        version=__version__,
        driver=report.driver if report else None,
        gpus=memory.gpus if memory else (),
    ).as_json()
