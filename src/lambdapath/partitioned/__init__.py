"""Rows in Dask partitions. Each pass sends coefficients to the workers, and only sums come back."""

from typing import Any


def is_partitioned(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")
