"""The lasso that chooses controls. Its penalty comes from the size of the noise, so it needs no folds."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.designs import Design
from lambdapath.designs.base import WRITTEN_AT_ONCE, row_tiles
from lambdapath.families import Family, Outcome
from lambdapath.inputs.column_rules import ColumnRules
from lambdapath.judging.inference.columns import Columns
from lambdapath.judging.inference.refit import Refit, refit
from lambdapath.judging.jobs import solve_some
from lambdapath.losses import RowSample
from lambdapath.problem.problem import Problem
from lambdapath.problem.solution import Solution

# How many columns may pass the penalty by chance, on average. A stricter penalty misses more real controls, which
# shrinks a logistic effect towards zero; a much looser one lets the refit chase noise.
FALSE_ENTRIES = 0.25
MOST_PASSES = 4
APPROACH = np.array([8.0, 4.0, 2.0, 1.0])  # multiples of the penalty: warm starts, and places to stop short
MOST_SHARE_OF_ROWS = 0.25  # that one lasso's columns may number
# A forced control is penalized by this share of the others' penalty, so that it cannot take the lasso to infinity.
FORCED_SHARE = 1e-3
LEAST_NOISE = 1e-6  # of what the null model leaves: a fit that leaves less is exact, and ends the passes


@dataclass(frozen=True)
class Choice:
    chosen: Mask  # the forced columns among them
    curvature: Floats  # each row's, in their refit
    converged: bool = True


def choose(columns: Columns, family: Family, outcome: Outcome, allowed: Mask, forced: Mask) -> Choice:
    """Each pass sets a column's penalty from the noise in its score, as the last pass's refit shows that noise.

    The first takes the rows as independent and alike. A rare level, or any column among few clusters, could not enter
    otherwise: its own effect would count as its noise.
    """
    from scipy.special import ndtri

    n_rows = len(outcome.y)
    everyone = np.arange(len(outcome.y))
    chosen, converged = forced, True
    fit = refit(family, outcome, columns.written(np.flatnonzero(forced)))
    scores, curvature = _of_all_rows(fit, n_rows)
    candidates = np.flatnonzero(allowed | forced)
    if not (allowed & ~forced).any() or not scores.any():
        return Choice(chosen, curvature)
    sample = RowSample(columns.matrix, family, outcome)
    design = columns.matrix.design(candidates, sample.summary.mean[candidates], np.ones(len(candidates)))
    alike = np.sqrt(sample.summary.variance[candidates] * (scores @ scores)) / outcome.weights.sum()
    level = -ndtri(FALSE_ENTRIES / (2 * len(candidates)))
    shares = np.where(forced, FORCED_SHARE, columns.rules.factor)[candidates]
    most = int(np.count_nonzero(forced) + MOST_SHARE_OF_ROWS * n_rows)
    noise = alike
    for turn in range(MOST_PASSES):
        point = _lasso(columns, sample, candidates, level * shares * noise, most)
        if point is None:
            break
        found = forced.copy()
        found[point.columns] = True
        found = columns.with_groups(found) & (allowed | forced)
        converged = bool(point.converged[0])
        if turn and np.array_equal(found, chosen):
            break
        chosen = found
        fit = refit(family, outcome, columns.written(np.flatnonzero(chosen)))
        if not len(fit.rows):  # it separates every row, and so shows no noise; the lasso's own fit does
            eta = columns.matrix.times(point.columns, point.coefs[0].T, point.intercepts[0])[:, 0]
            fit = Refit.at(family, outcome, eta, everyone)
        scores, curvature = _of_all_rows(fit, n_rows)
        noise = _noise(design, scores / outcome.weights.sum(), columns.clusters)
        if (noise <= LEAST_NOISE * alike).all():
            break
        noise = np.maximum(noise, LEAST_NOISE * alike)
    return Choice(chosen, curvature, converged)


def _of_all_rows(fit: Refit, n_rows: int) -> tuple[Floats, Floats]:
    scores, curvature = np.zeros(n_rows), np.zeros(n_rows)
    scores[fit.rows] = fit.scores
    curvature[fit.rows] = fit.curvature
    return scores, curvature


def _lasso(columns: Columns, sample: RowSample, candidates: Ints, penalties: Floats, most: int) -> Solution | None:
    """With a penalty for each candidate in its own units. None if it cannot keep to `most` columns."""
    width, options = columns.matrix.shape[1], columns.options
    deviations = np.sqrt(sample.summary.variance[candidates])
    varies = deviations > 0
    if not varies.any():
        return None
    standardized = penalties[varies] / deviations[varies]
    lam = standardized.max()
    factor, endless = np.full(width, np.inf), np.full(width, np.inf)
    factor[candidates[varies]] = standardized / lam
    rules = ColumnRules(factor, -endless, endless, None, np.ones(width), np.full(width, np.nan), None)
    options = replace(options, objective=replace(options.objective, family=sample.family))
    solution = solve_some(Problem(sample, rules, options, columns.encoder.describe), lam * APPROACH, None, most)[0]
    return solution[len(solution) - 1] if len(solution) else None


def _noise(design: Design, scores: Floats, clusters: Ints | None) -> Floats:
    """The standard deviation of each column's score: the root of the sum of its clusters' squared totals."""
    columns = np.arange(1, design.n_columns)
    if clusters is None:
        return np.sqrt(np.maximum(design.diagonal(scores**2, columns), 0))
    totals = sp.csr_array((scores, (clusters, np.arange(len(scores)))))
    if design.has_columns and len(design.compressed(columns[:1]).places):
        return np.sqrt(np.maximum(_sparse_squares(design, columns, totals), 0))
    parts = row_tiles(len(columns), WRITTEN_AT_ONCE)
    return np.concatenate([np.linalg.norm(totals @ design.written(columns[part]), axis=0) for part in parts])


def _sparse_squares(design: Design, columns: Ints, totals: sp.csr_array) -> Floats:
    """Each column is a multiple of a stored one, plus a constant."""
    own = design.compressed(columns)
    stored = sp.csc_array((own.values, own.places, own.starts), shape=(design.n_rows, len(own.starts) - 1))
    sums = totals @ stored[:, own.stored]
    ones = totals.sum(axis=1)
    squares = own.multiplier**2 * sums.power(2).sum(axis=0)
    return squares + 2 * own.multiplier * own.shift * (ones @ sums) + own.shift**2 * (ones @ ones)
