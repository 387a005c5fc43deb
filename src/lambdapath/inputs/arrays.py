"""X as an array of numbers."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.vectors import as_array, as_numbers
from lambdapath.designs import DenseMatrix, Matrix, SparseMatrix
from lambdapath.errors import InputError, InputTypeError

READ_IN_PLACE = (np.float64, np.float32, np.int64, np.int32, np.int16, np.int8, np.uint8)
LONGEST_SPARSE_SIDE = 2**31 - 1
LEAST_BYTES_FOR_A_ROW = 64  # in any use of X: its number, weight, y and η, with their copies
LEAST_BYTES_FOR_A_COLUMN = 120


def as_matrix(X: Any) -> Matrix:
    """Refers to the caller's data where the kernels can read them as they are. A backend may pass its own."""
    if isinstance(X, Matrix):
        return X
    X = X if sp.issparse(X) else as_array(X, "X")
    if X.ndim != 2:
        hint = " For one column use X.reshape(-1, 1), and for one row X.reshape(1, -1)." if X.ndim == 1 else ""
        raise InputError(f"X must have two dimensions, rows and columns, but has shape {X.shape}.{hint}")
    if not (X.shape[0] and X.shape[1]):
        raise InputError(f"X has shape {X.shape}, and needs at least one row and one column.")
    runtime.require_memory(
        LEAST_BYTES_FOR_A_ROW * X.shape[0], f"X with {X.shape[0]:,} rows", "Pass a Dask array instead."
    )
    if sp.issparse(X):
        return _as_sparse(X)
    if X.dtype == bool:
        X = X.view(np.uint8)
    if X.dtype not in READ_IN_PLACE or not X.flags.aligned:
        runtime.require_memory(8.0 * X.size, f"Converting X from {X.dtype}", "Pass float32 or float64 values.")
        X = as_numbers(X, "X")
    return DenseMatrix(X)


def _as_sparse(X: Any) -> SparseMatrix:
    if X.dtype.kind not in "fiub":
        raise InputTypeError(f"X must hold real numbers, not {X.dtype}.")
    if max(X.shape) > LONGEST_SPARSE_SIDE:
        raise InputError(
            f"X has shape {X.shape}; a sparse matrix may have {LONGEST_SPARSE_SIDE:,} rows and columns at most."
        )
    runtime.require_memory(
        LEAST_BYTES_FOR_A_COLUMN * X.shape[1], f"X with {X.shape[1]:,} columns", "Leave out the empty columns."
    )
    values = (sp.csr_array if X.format == "csr" else sp.csc_array)(X, dtype=float)
    values.check_format()  # the kernels trust the indices
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return SparseMatrix(values)
