"""Running passes on Dask's scheduler, and letting the folds share them."""

from contextlib import suppress
from typing import Any

import dask

from lambdapath._support import runtime

FAN_IN = 4  # results added by one task


def compute(lazy: list[Any]) -> list[Any]:
    """One pass: on the user's Client if there is one, and else on Dask's local scheduler."""
    run = runtime.current()
    client = _client()
    runtime.checkpoint()
    run.progress.count_pass()
    if client is None:
        after_each_task = (None, None, None, lambda *_: runtime.checkpoint(), None)
        callbacks = [*dask.callbacks.Callback.active, after_each_task]
        return list(dask.compute(*lazy, num_workers=run.cores, callbacks=callbacks))
    import distributed

    future = client.compute(dask.delayed(list)(lazy))
    try:
        while not future.done():
            # Waiting is apart from the result, because a task's own TimeoutError would look like the wait's.
            with suppress(TimeoutError):
                distributed.wait(future, timeout=runtime.POLL_SECONDS)
            runtime.checkpoint()
        return list(future.result())
    finally:
        future.cancel()  # on an interrupt or an error, this drops whatever has not run


def total(lazy: list[Any]) -> Any:
    """Adds the partitions' results on the workers, always in the same order."""
    while len(lazy) > 1:
        lazy = [dask.delayed(add)(*lazy[first : first + FAN_IN]) for first in range(0, len(lazy), FAN_IN)]
    return compute(lazy)[0]


def add(*parts: Any) -> Any:
    """Sums numbers, arrays and moments, inside lists, tuples and dicts. None counts as nothing."""
    present = [part for part in parts if part is not None]
    if len(present) < 2:
        return present[0] if present else None
    if isinstance(present[0], dict):
        return {key: add(*(part[key] for part in present)) for key in present[0]}
    if isinstance(present[0], list | tuple):
        return [add(*items) for items in zip(*present, strict=True)]
    return sum(present[1:], present[0])


def _client() -> Any:
    scheduler = dask.base.get_scheduler()
    return client if hasattr(client := getattr(scheduler, "__self__", None), "scheduler_info") else None
