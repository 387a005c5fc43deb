"""Whether a collection's rows can be paired by position: with other values, and from one read to the next."""

import re
from typing import Any, NamedTuple

import numpy as np
from dask.utils import key_split

from lambdapath.errors import InputError

# These shuffles give each partition the same rows every time, but in the order in which they happened to arrive.
# They are known by the tasks that move the rows, since persisted results keep the shuffle's own name.
_UNORDERED_SHUFFLE = re.compile(r"zpartd|shuffle-transfer|hash-join-transfer")
WORD = 2**64


def is_shuffled(collection: Any) -> bool:
    graph = collection.__dask_graph__()
    names = {key[0] if isinstance(key, tuple) else key for key in graph}
    return any(_UNORDERED_SHUFFLE.search(key_split(name).lower()) for name in names)


def unordered(what: str, remedy: str) -> InputError:
    return InputError(
        "These Dask rows come from a merge, a sort or another shuffle, so their order can differ from one read to the "
        f"next, and {what}. {remedy}"
    )


def are_columns_of_one_frame(X: Any, value: Any) -> bool:
    if not (hasattr(X, "columns") and hasattr(value, "divisions")):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(are_co_aligned(X.expr, value.expr))


def in_fixed_order(frame: Any) -> Any:
    """A partition, sorted by its contents."""
    import pandas as pd

    return frame.iloc[np.argsort(pd.util.hash_pandas_object(frame, index=False).to_numpy(), kind="stable")]


class IndexMark(NamedTuple):
    """Sums of the hashes of an index's labels: plain, and each times its position. Those of partitions add up."""

    rows: int
    labels: int
    order: int

    @classmethod
    def of(cls, index: Any) -> "IndexMark":
        import pandas as pd

        hashes = pd.util.hash_pandas_object(index).to_numpy()
        return cls(len(hashes), int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64)))

    @classmethod
    def joined(cls, marks: list["IndexMark"]) -> "IndexMark":
        rows = labels = order = 0
        for mark in marks:
            order += mark.order + rows * mark.labels
            labels += mark.labels
            rows += mark.rows
        return cls(rows, labels % WORD, order % WORD)

    def is_reordering_of(self, other: "IndexMark") -> bool:
        return (self.rows, self.labels) == (other.rows, other.labels) and self.order != other.order
