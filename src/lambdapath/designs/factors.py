"""Finding the factors in a sparse X: runs of indicator columns of which each row has at most one."""

from typing import NamedTuple

import numpy as np

from lambdapath import _native
from lambdapath._types import Array, Floats, Ints

MOST_WASTE = 3  # codes and dense entries for each stored entry


class Coded(NamedTuple):
    """X as codes and dense columns. The codes number all levels, and then "none" for each factor."""

    codes: Array  # (rows, factors)
    dense: Floats
    n_levels: int
    slot: Ints  # each column's code, or its place in `dense` plus `n_levels`
    factor_of_code: Ints


def as_factors(kernel: _native.Sparse, shape: tuple[int, int], entries: int) -> Coded | None:
    """None where X is not of that kind."""
    n_rows, n_columns = shape
    rival, indicator = np.full(n_columns, -1), np.ones(n_columns, bool)
    kernel.find_rivals(n_rows, rival, indicator)
    most = MOST_WASTE * entries / n_rows - np.count_nonzero(~indicator)
    levels, firsts = np.flatnonzero(indicator), [-1]
    for column, clash in zip(levels.tolist(), rival[levels].tolist(), strict=True):
        if clash >= firsts[-1]:
            firsts.append(column)
    n_factors = len(firsts) - 1
    n_levels = len(levels) + n_factors
    if not 0 < n_factors <= most or n_levels > 2**16:
        return None
    factor = np.searchsorted(firsts[1:], np.arange(n_columns), "right") - 1
    slot = np.where(indicator, np.cumsum(indicator), n_levels + np.cumsum(~indicator)) - 1
    codes = np.tile(np.arange(len(levels), n_levels).astype(np.uint16), (n_rows, 1))
    dense = np.zeros((n_rows, n_columns - len(levels)))
    kernel.write_codes(factor, slot, n_levels, codes, dense)
    return Coded(codes, dense, n_levels, slot, np.concatenate([factor[levels], np.arange(n_factors)]))
