"""Where the rows live. Nothing outside this package asks which backend it has."""

from typing import Any

from lambdapath.backends.base import Backend
from lambdapath.backends.memory import InMemory

__all__ = ["Backend", "backend_for"]

_IN_MEMORY = InMemory()


def backend_for(X: Any) -> Backend:
    if hasattr(X, "__dask_graph__"):
        from lambdapath.backends.dask import OnDask

        return OnDask()
    return _IN_MEMORY
