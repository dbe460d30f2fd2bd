"""The memory as the service holds it, for its metrics and its status."""

from dataclasses import dataclass

from nvlinkmon.health.verdict import Verdict
from nvlinkmon.memory.model import CHECK_OUTCOMES, Memory
from nvlinkmon.memory.standing import in_doubt, with_standing


@dataclass(frozen=True)
class Remembered:
    memory: Memory | None = None
    """None if the file has not been read."""
    written: bool = False
    """Whether the file has all of it."""

    @property
    def up(self) -> bool:
        return self.written and bool(self.memory and self.memory.damaged is None)

    @property
    def checks(self) -> dict[str, int]:
        memory = self.memory
        return {name: memory.check_counts[name] for name in CHECK_OUTCOMES} if memory else {}

    def added_to(self, verdict: Verdict) -> Verdict:
        if self.memory:
            verdict = with_standing(verdict, self.memory)
        return verdict if self.written else in_doubt(verdict, "the memory cannot be written")
