"""One run's share of the machine: threads, memory, cancellation and the progress bar."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from lambdapath._support.progress import Progress
from lambdapath.errors import TooLargeError

Item = TypeVar("Item")
Result = TypeVar("Result")

ALWAYS_AVAILABLE = 2**28  # bytes; smaller needs are not worth asking the system about


class Cancelled(BaseException):
    """Unwinds a worker thread whose run has been interrupted or has failed."""


@dataclass(frozen=True)
class Run:
    cores: int = 1
    threads: int = 1  # free for the present task, so 1 inside a worker
    pool: ThreadPoolExecutor | None = None
    progress: Progress = field(default_factory=lambda: Progress(False))
    cancelled: threading.Event = field(default_factory=threading.Event)


_IDLE = Run()
_current: ContextVar[Run] = ContextVar("lambdapath_run", default=_IDLE)


class _OneBlasThread:
    """Holds BLAS to one thread while any run is live: our threads split rows and folds, which scales better."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.controller: Any = None

    def __enter__(self) -> None:
        with self.lock:
            if self.controller is None:
                import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
                from threadpoolctl import ThreadpoolController

                self.controller = ThreadpoolController().select(user_api="blas")
            if not self.users:
                self.limit = self.controller.limit(limits=1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.limit.restore_original_limits()


_one_blas_thread = _OneBlasThread()


@contextmanager
def running(n_threads: int | None = None, progress: bool | None = False) -> Iterator[None]:
    """The context of every fit. Trial steps may overflow; the solver sees that in the objective."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = n_threads or cores
    run = Run(threads, threads, ThreadPoolExecutor(threads) if threads > 1 else None, Progress(progress))
    token = _current.set(run)
    try:
        with _one_blas_thread, np.errstate(all="ignore"):
            yield
    finally:
        run.cancelled.set()
        if run.pool:
            run.pool.shutdown(cancel_futures=True)
        run.progress.close()
        _current.reset(token)


def current() -> Run:
    return _current.get()


def checkpoint() -> None:
    """Call often. On the main thread, being called is what lets Python act on Ctrl-C."""
    run = _current.get()
    if run.cancelled.is_set():
        raise Cancelled
    run.progress.show_if_due()


def spread(
    function: Callable[[Item], Result], items: Sequence[Item], pool: ThreadPoolExecutor | None = None
) -> list[Result]:
    """Maps on the run's threads, or on the given pool. Work inside `function` stays on its thread."""
    run = _current.get()
    pool = pool or run.pool
    if pool is None or len(items) < 2:
        return [function(item) for item in items]

    def task(item: Item) -> Result:
        _current.set(replace(run, threads=1, pool=None))
        return function(item)

    futures: list[Future[Result]] = [pool.submit(copy_context().run, task, item) for item in items]
    for future in futures:
        while not wait([future], timeout=0.1).done:  # on Windows, Ctrl-C cannot end an untimed wait
            checkpoint()
        future.result()
    return [future.result() for future in futures]


def shares(items: Sequence[Item], work: float) -> list[Sequence[Item]]:
    """Splits items among the threads, where `work` flops would repay handing them over."""
    count = max(1, min(_current.get().threads, len(items), int(work / 4e7)))
    return [items[len(items) * k // count : len(items) * (k + 1) // count] for k in range(count)]


def fits_in_memory(size: float) -> bool:
    return size <= ALWAYS_AVAILABLE or size <= _available_memory()


def require_memory(size: float, what: str, remedy: str) -> None:
    if not fits_in_memory(size):
        raise TooLargeError(
            f"{what} needs about {size / 1e9:,.1f} GB of working memory, "
            f"and {_available_memory() / 1e9:,.1f} GB is free. {remedy}"
        )


def _available_memory() -> int:
    import psutil

    return psutil.virtual_memory().available
