"""The resources of one run, which is one call such as `fit_path`: threads, memory, Ctrl-C and the progress bar.

A public function opens a run with `running`. The code below it finds the run through a context variable, so nothing
has to be passed down.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from lambdapath._support import machine
from lambdapath.errors import TooLargeError

Item = TypeVar("Item")
Result = TypeVar("Result")

ALWAYS_AVAILABLE = 2**28  # Up to this many bytes are allocated without asking the system how much is free.
HANDOVER_FLOPS = 4e7  # A smaller job costs less than waking another thread for it.
POLL_SECONDS = 0.1  # Every wait has this timeout, because on Windows Ctrl-C cannot end an untimed one.
PROGRESS_DELAY_SECONDS = 1.0  # By default the progress bar appears only once a run has lasted this long.

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Python 3.11's version shares one lock among all instances, which would make the folds' threads take turns."""

        def __init__(self, compute):
            self.compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.compute.__name__] = self.compute(instance)
            return value


class Progress:
    """The progress bar, which counts finished λ values and may be updated from any thread.

    `wanted` is True to show it at once, False to never show it, and None to show it on a terminal if the run is slow.
    Rich is not imported until the bar appears.
    """

    def __init__(self, wanted: bool | None) -> None:
        self._wanted = wanted
        self._due = {None: time.monotonic() + PROGRESS_DELAY_SECONDS, True: 0.0, False: math.inf}[wanted]
        self._lock = threading.Lock()
        self._bar: Any = None
        self._total = self._done = self._passes = 0
        self._place = ""

    def expect(self, points: int) -> None:
        """Add to the number of λ values that the run will solve."""
        self._update(total=points)

    def advance(self, points: int) -> None:
        self._update(done=points)

    def describe(self, place: Callable[[], str]) -> None:
        """Say beside the bar where the path is. Early λ are far quicker than late ones, so their count says little."""
        if self._bar:
            self._place = place()

    def count_pass(self) -> None:
        """Count one pass over Dask partitions or genotypes, which is shown beside the bar."""
        self._update(passes=1)

    def show_if_due(self) -> None:
        if time.monotonic() < self._due:
            return
        with self._lock:
            if self._due < math.inf:
                self._due = math.inf
                self._open()
        self._update()

    def close(self) -> None:
        self._due = math.inf
        if self._bar:
            self._bar.stop()

    def _open(self) -> None:
        from rich import progress
        from rich.console import Console

        class LastingConsole(Console):
            def on_broken_pipe(self) -> None:
                self.quiet = True  # Rich would end the program, and the fit with it.

        console = LastingConsole(stderr=True)
        if self._wanted or console.is_terminal or console.is_jupyter:
            # Rich's first three columns are the label, the bar and the percentage.
            columns = (*progress.Progress.get_default_columns()[:3], progress.TimeElapsedColumn())
            bar = progress.Progress(*columns, console=console, transient=not self._wanted, redirect_stdout=False)
            self._task = bar.add_task("")
            bar.start()
            self._bar = bar

    def _update(self, total: int = 0, done: int = 0, passes: int = 0) -> None:
        with self._lock:
            self._total += total
            self._done += done
            self._passes += passes
            if self._bar:
                details = ", ".join(filter(None, [self._place, f"pass {self._passes}" if self._passes else ""]))
                label = ("Fitting" if self._total else "Reading the data") + (details and f": {details}")
                self._bar.update(self._task, description=label, total=self._total or None, completed=self._done)


class Cancelled(BaseException):
    """Raised in a worker thread to unwind it, when its run has been interrupted or has failed."""


class _LazyThreadPool:
    """A thread pool that starts on first use, so that a small fit does not even spend time counting the cores."""

    def __init__(self, size: int | None) -> None:
        self._size = size
        self._executor: ThreadPoolExecutor | None = None

    @property
    def size(self) -> int:
        self._size = self._size or machine.usable_cores()
        return self._size

    @property
    def executor(self) -> ThreadPoolExecutor:
        self._executor = self._executor or ThreadPoolExecutor(self.size)
        return self._executor

    def shut_down(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class RunContext:
    """What the current task may use. Each task of `parallel_map` gets a context with its share of the threads."""

    pool: _LazyThreadPool = field(default_factory=lambda: _LazyThreadPool(1))
    progress: Progress = field(default_factory=lambda: Progress(False))
    cancelled: threading.Event = field(default_factory=threading.Event)
    parent: "RunContext | None" = None

    @property
    def cores(self) -> int:
        """The number of threads that the whole run may use."""
        return self.parent.cores if self.parent else self.pool.size

    @property
    def threads(self) -> int:
        """The number of threads that this task may use."""
        return self.pool.size


_IDLE = RunContext()
_current: ContextVar[RunContext] = ContextVar("lambdapath_run", default=_IDLE)


@contextmanager
def running(n_threads: int | None = None, progress: bool | None = False) -> Iterator[None]:
    """Open a run.

    BLAS is limited to one thread, because splitting the rows and the folds among threads scales better. NumPy's
    floating-point warnings are turned off, because a trial step may overflow, which shows in the objective.
    """
    run = RunContext(_LazyThreadPool(n_threads), Progress(progress))
    token = _current.set(run)
    try:
        with machine.one_blas_thread(), np.errstate(all="ignore"):
            yield
    finally:
        run.cancelled.set()
        run.pool.shut_down()
        run.progress.close()
        _current.reset(token)


@contextmanager
def without_progress() -> Iterator[None]:
    """Keep the λ of an auxiliary fit off the progress bar, which has not been told to expect them."""
    token = _current.set(replace(_current.get(), progress=Progress(False)))
    try:
        yield
    finally:
        _current.reset(token)


def current() -> RunContext:
    return _current.get()


def is_running() -> bool:
    return _current.get() is not _IDLE


def check_interrupt() -> None:
    """Raise `Cancelled` if the run has ended. Long loops call this often, including those in the kernels.

    On the main thread, merely returning to the interpreter is what lets Python act on Ctrl-C.
    """
    run = _current.get()
    if run.cancelled.is_set():
        raise Cancelled
    run.progress.show_if_due()


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], executor: ThreadPoolExecutor | None = None
) -> list[Result]:
    """Apply a function to each item on the run's threads, or on those of `executor`.

    If there are more threads than items, the tasks divide the spare ones for nested calls.
    """
    run = _current.get()
    if len(items) < 2 or (executor is None and run.threads == 1):
        return [function(item) for item in items]

    def task(item: Item) -> Result:
        pool = _LazyThreadPool(max(run.threads // len(items), 1))
        _current.set(replace(run, pool=pool, parent=run))
        try:
            return function(item)
        finally:
            pool.shut_down()

    executor = executor or run.pool.executor
    futures: list[Future[Result]] = [executor.submit(copy_context().run, task, item) for item in items]
    for future in futures:
        while not wait([future], timeout=POLL_SECONDS).done:
            check_interrupt()
        future.result()  # This raises a task's error without waiting for the later tasks.
    return [future.result() for future in futures]


def is_worth_threading(flops: float) -> bool:
    return flops >= 2 * HANDOVER_FLOPS


def split_work(items: Sequence[Item], flops: float) -> list[Sequence[Item]]:
    """Split the items into one consecutive part for each thread that a job of this many flops can keep busy."""
    count = min(len(items), int(flops / HANDOVER_FLOPS))
    count = min(count, _current.get().threads) if count > 1 else 1
    return [items[len(items) * k // count : len(items) * (k + 1) // count] for k in range(count)]


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= ALWAYS_AVAILABLE or n_bytes <= machine.free_memory()


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Raise `TooLargeError` unless this much memory is free. `what` is the subject of the message's sentence."""
    if not fits_in_memory(n_bytes):
        raise TooLargeError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of working memory, "
            f"and {machine.free_memory() / 1e9:,.1f} GB is free. {remedy}"
        )
