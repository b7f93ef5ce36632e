"""How a memory limit is shared by the driver's Python, the JVM, and a Python worker for each core."""

from __future__ import annotations

from dataclasses import dataclass

from preproc.engines.placement import LEAST_TASK_BYTES, MOST_TASK_BYTES, PROCESS_BYTES

JVM_BYTES = 400_000_000  # beside the heap
REMOTE_TASK_BYTES = 400_000_000

_FIXED_BYTES = PROCESS_BYTES + JVM_BYTES
_LEAST_WORKER_BYTES = PROCESS_BYTES + LEAST_TASK_BYTES
_LEAST_HEAP_BYTES = 520_000_000  # Spark refuses much less
_MOST_HEAP_BYTES = 4_000_000_000
_LEAST_SQL_HEAP_BYTES = 700_000_000  # per core, as is the next
_MOST_SQL_HEAP_BYTES = 2_000_000_000


@dataclass(frozen=True)
class TaskMemory:
    """The JVM holds only tasks and their results, so the workers get nearly all."""

    limit: int
    LEAST_LIMIT = _FIXED_BYTES + _LEAST_HEAP_BYTES + _LEAST_WORKER_BYTES

    @property
    def most_cores(self) -> int:
        return (self.limit - _FIXED_BYTES - self.heap_bytes(1)) // _LEAST_WORKER_BYTES

    def heap_bytes(self, cores: int) -> int:
        return min(max(self.limit // 16, _LEAST_HEAP_BYTES), _MOST_HEAP_BYTES)

    def executor_heap_bytes(self, cores: int) -> int:
        return 2 * _LEAST_HEAP_BYTES

    def task_bytes(self, cores: int) -> int:
        share = (self.limit - _FIXED_BYTES - self.heap_bytes(cores)) // cores
        return min(max(share - PROCESS_BYTES, LEAST_TASK_BYTES), MOST_TASK_BYTES)


@dataclass(frozen=True)
class SqlMemory:
    """The JVM counts and joins, so its heap gets two thirds of what is spare."""

    limit: int
    LEAST_LIMIT = _FIXED_BYTES + _LEAST_SQL_HEAP_BYTES + _LEAST_WORKER_BYTES

    @property
    def most_cores(self) -> int:
        return (self.limit - _FIXED_BYTES) // (_LEAST_SQL_HEAP_BYTES + _LEAST_WORKER_BYTES)

    def heap_bytes(self, cores: int) -> int:
        return cores * min(_LEAST_SQL_HEAP_BYTES + self._spare_bytes(cores) * 2 // 3, _MOST_SQL_HEAP_BYTES)

    def executor_heap_bytes(self, cores: int) -> int:
        return cores * _MOST_SQL_HEAP_BYTES

    def task_bytes(self, cores: int) -> int:
        return min(LEAST_TASK_BYTES + self._spare_bytes(cores) // 3, MOST_TASK_BYTES)

    def _spare_bytes(self, cores: int) -> int:
        """A core's share of the limit, beyond the least that it needs."""
        return max((self.limit - _FIXED_BYTES) // cores - _LEAST_SQL_HEAP_BYTES - _LEAST_WORKER_BYTES, 0)
