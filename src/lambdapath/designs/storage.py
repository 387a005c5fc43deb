"""A sparse matrix in both orders, each made when first needed."""

from functools import cached_property
from typing import Any

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints

_ONES_ONLY = np.zeros(1, np.int64), np.zeros(1), np.ones(1)


class Storage:
    shape: tuple[int, int]

    def __init__(self, values: Any) -> None:
        """`values` is a CSR or CSC array of doubles without duplicate entries."""
        self.values = values
        self.shape = values.shape

    @cached_property
    def by_row(self) -> Any:
        return self.values.tocsr()

    @cached_property
    def by_column(self) -> Any:
        return self.values.tocsc()

    @cached_property
    def counts(self) -> Ints:
        """Each column's stored entries. `summary` finds them on its way."""
        return np.bincount(self.by_row.indices, minlength=self.shape[1])

    @property
    def tall(self) -> bool:
        return self.shape[0] > 4 * self.shape[1]

    @property
    def entries(self) -> int:
        return self.values.nnz


def arrays(values: Any) -> tuple[Floats, Any, Ints]:
    return values.data, values.indices.astype(np.int32, copy=False), values.indptr.astype(np.int64, copy=False)


def kernel_of(values: Any, *columns: Any) -> native.Sparse:
    """`columns` are a design's source, centre and factor, which only products need."""
    return native.Sparse(*arrays(values), values.format == "csr", values.shape[1], *columns or _ONES_ONLY)
