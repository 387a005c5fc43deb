"""Finding the factors in a sparse X: runs of indicator columns of which each row has at most one."""

from typing import NamedTuple

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Floats, Ints

MOST_WASTE = 1.3  # codes and dense entries for each stored entry
MOST_LEVELS = 2**14  # so that 16 bits can number them, and their combinations
MOST_COMBINATIONS = 600  # of a bundle's levels, so that their table stays in cache


class Coded(NamedTuple):
    """X as codes and dense columns. Each factor's levels are numbered in a run, after a first that means "none".

    Products read fewer codes: one for each bundle of small factors, which stands for a row of `combinations`.
    """

    codes: Array  # (rows, factors)
    bundles: Array  # (rows, bundles)
    combinations: Ints
    dense: Floats
    factor_of_level: Ints
    slot: Ints  # each column's level; or its place in `dense`, counting on from the levels


def as_factors(kernel: native.Sparse, shape: tuple[int, int], entries: int) -> Coded | None:
    """None where X is not of that kind."""
    n_rows, n_columns = shape
    rival, indicator = np.full(n_columns, -1), np.ones(n_columns, bool)
    kernel.find_rivals(n_rows, rival, indicator)
    columns, firsts = np.flatnonzero(indicator), [-1]
    if not 0 < len(columns) <= MOST_LEVELS:
        return None
    for column, clash in zip(columns.tolist(), rival[columns].tolist(), strict=True):
        if clash >= firsts[-1]:
            firsts.append(column)
    n_factors, n_dense = len(firsts) - 1, n_columns - len(columns)
    if n_factors + n_dense > MOST_WASTE * entries / n_rows + 5:
        return None

    factor = np.searchsorted(firsts[1:], columns, "right") - 1
    sizes = 1 + np.bincount(factor)
    nones, slot = sizes.cumsum() - sizes, sizes.sum() - 1 + np.cumsum(~indicator)
    slot[columns] = np.arange(len(columns)) + factor + 1
    dense = np.zeros((n_rows, n_dense))

    def written(starts: Ints, part: Ints, steps: Ints) -> Array:
        codes, place = np.tile(starts.astype(np.uint16), (n_rows, 1)), slot - sizes.sum()
        step = np.zeros(n_columns, np.int64)
        place[columns], step[columns] = part[factor], steps[factor] * (slot[columns] - nones[factor])
        kernel.write_codes(place, step, codes, dense)
        return codes

    bundle, steps, starts, combinations = _bundle(
        sizes, min(MOST_COMBINATIONS, n_rows // 50, 2 * MOST_LEVELS // n_factors)
    )
    codes = written(nones, np.arange(n_factors), np.ones(n_factors, np.int64))
    return Coded(codes, written(starts, bundle, steps), combinations, dense, np.arange(n_factors).repeat(sizes), slot)


def _bundle(sizes: Ints, most: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Each factor's bundle and its place value there; each bundle's first code; and each code's levels.

    Short bundles are filled up with level 0, which no column has.
    """
    bundle, steps = np.zeros((2, len(sizes)), np.int64)
    products: list[int] = []
    for f in np.argsort(-sizes, kind="stable"):
        bundle[f] = next((b for b, product in enumerate(products) if product * sizes[f] <= most), len(products))
        products += [1] * int(bundle[f] == len(products))
        steps[f] = products[bundle[f]]
        products[bundle[f]] *= sizes[f]
    starts, nones = np.cumsum(products) - products, sizes.cumsum() - sizes
    combinations = np.zeros((sum(products), np.bincount(bundle).max()), np.int64)
    for f, b in enumerate(bundle):
        own = np.arange(products[b])
        combinations[starts[b] + own, np.count_nonzero(bundle[:f] == b)] = nones[f] + own // steps[f] % sizes[f]
    return bundle, steps, starts, combinations
