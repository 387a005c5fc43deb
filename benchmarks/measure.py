"""Measures the time and the memory of a call. The memory figures need Linux."""

import re
import time
from pathlib import Path


def resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_memory(run):
    """Return the call's result, and the peak that it added to the process's resident memory."""
    Path("/proc/self/clear_refs").write_text("5")  # This resets the high-water mark.
    before = resident("VmRSS")
    result = run()
    return result, resident("VmHWM") - before


def best_time(run, budget: float = 3.0, clock=time.perf_counter) -> float:
    """Return the shortest time among as many runs as fit in the budget of seconds, up to 500."""
    times = []
    while sum(times) < budget and len(times) < 500:
        began = clock()
        run()
        times.append(clock() - began)
    return min(times)


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]) + "\n"
