"""What this process may use of the machine: cores, memory and BLAS's threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

# Where a container shows its limit on memory, under control groups of version 2 and 1.
MEMORY_LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def usable_cores() -> int:
    """joblib knows a container's quota and the affinity, and gives each of its workers a share as OMP_NUM_THREADS."""
    import joblib

    share = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    cores = joblib.cpu_count()
    return min(cores, int(share)) if share.isdecimal() and int(share) else cores


def free_memory() -> int:
    """In bytes. psutil sees only the host, and a container's limit may be lower."""
    import psutil

    free = psutil.virtual_memory().available
    for file in MEMORY_LIMIT_FILES:
        if file.exists() and (limit := file.read_text().strip()) != "max":
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return max(free, 0)


@cache
def _blas() -> tuple[Any, Any]:
    """BLAS's controller, and a snapshot of it at one thread."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    controller = ThreadpoolController().select(user_api="blas")
    with controller.limit(limits=1):
        return controller, controller.limit()


def _restore(snapshot: Any) -> None:
    """Leaving a limiter restores what it saw when it was made, and lets other threads set limits again."""
    with snapshot:
        pass


class _BlasThreads:
    """Runs may overlap and end in any order, so each restores what the first of them found."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs = 0
        self._found: Any = None

    @contextmanager
    def held_to_one(self) -> Iterator[None]:
        with self._lock:
            controller, serial = _blas()
            if not self._runs:
                is_serial = all(library.num_threads == 1 for library in controller.lib_controllers)
                self._found = None if is_serial else controller.limit()
            self._runs += 1
            if self._found:
                _restore(serial)
        try:
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if self._found:
                    _restore(self._found)


one_blas_thread = _BlasThreads().held_to_one
