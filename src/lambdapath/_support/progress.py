"""The progress bar. It costs nothing, not even an import, until a run has lasted long enough to need it."""

import math
import threading
import time
from typing import Any

PATIENCE = 1.0  # seconds


class Progress:
    """Counts a run's finished λ from any thread, and draws them if it is `wanted`; None means once the run is slow."""

    def __init__(self, wanted: bool | None) -> None:
        self._wanted = wanted
        self._due = {None: time.monotonic() + PATIENCE, True: 0.0, False: math.inf}[wanted]
        self._lock = threading.Lock()
        self._bar: Any = None
        self._total = self._done = self._passes = 0

    def expect(self, points: int) -> None:
        self._update(total=points)

    def advance(self, points: int) -> None:
        self._update(done=points)

    def count_pass(self) -> None:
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

        console = Console(stderr=True)
        if self._wanted or console.is_terminal or console.is_jupyter:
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
                label = f"Fitting: pass {self._passes}" if self._passes else "Fitting"
                self._bar.update(self._task, description=label, total=self._total or None, completed=self._done)
