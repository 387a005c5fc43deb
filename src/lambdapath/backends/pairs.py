"""`interactions="auto"`: an additive pilot fit on one fit's own rows, whose residuals are then searched for pairs.

The pilot is a standardized lasso whatever the penalty is, so every l1_ratio of a search gets the same pairs.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats
from lambdapath.designs import Matrix
from lambdapath.families import Outcome
from lambdapath.inputs.column_rules import read_rules
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.encoding.pair_search import MAX_VARIABLES, find_pairs
from lambdapath.inputs.options import AccuracyOptions, AlgorithmOptions, ColumnOptions, ObjectiveOptions, Options
from lambdapath.problem.problem import Problem
from lambdapath.training import AdaptiveLasso

if TYPE_CHECKING:
    from lambdapath.backends.in_memory import MemoryTraining

PILOT_TOL = 1e-3
MAX_PILOT_FITS = 8
MIN_RATIO, SETTLED_RATIO = 0.03, 0.7  # Each of the pilot's λ is between these shares of the one before.
# The pilot's λ would admit at most this share of some columns of noise, and at most this many for each row.
MAX_NOISE_SHARE, NOISE_COLUMNS_PER_ROW = 0.3, 0.05


def with_found_pairs(additive: "MemoryTraining", whole: Encoder, options: Options) -> Encoder:
    """Return the encoder of `additive`, with the interactions that its fit lacks. That fit has any named pairs.

    The options refer to the columns of `whole`. A variable that they leave out is in no pair. Nor is one whose sign
    they constrain, since an interaction could reverse it.
    """
    encoder, given = additive.encoder, options.per_column
    lasso = replace(
        options,
        objective=ObjectiveOptions(options.family),
        per_column=ColumnOptions(),
        algorithm=AlgorithmOptions(),
        accuracy=AccuracyOptions(PILOT_TOL),
    )
    factor, learned = given.penalty_factor, None
    if callable(factor) or isinstance(factor, AdaptiveLasso):
        learned = additive.called_factors(factor) if callable(factor) else 1.0
    limits = ColumnOptions(factor, given.lower, given.upper)
    asked = read_rules(replace(lasso, per_column=limits), encoder, whole, 1, learned)
    terms, is_included = encoder.column_terms, asked.factor < np.inf
    has_sign = (asked.lower == 0) != (asked.upper == 0)
    eligible = np.setdiff1d(terms[is_included & ~encoder.missing_indicators], terms[has_sign])
    eligible = eligible[eligible < encoder.schema.n_variables]  # The other terms are the pairs that the user named.
    if len(eligible) < 2:
        return replace(encoder, n_found=0)

    matrix, outcome = additive.encoded()
    outcome = outcome.normalized()
    rules = read_rules(lasso, encoder, encoder, 1, np.where(is_included, 1.0, np.inf))
    with runtime.without_progress():
        problem = additive.problem(lasso, additive.sample(), rules)
        coefs, gradient, curvature = _pilot(problem, matrix, outcome)
    strength = np.zeros(terms.max() + 1)
    np.maximum.at(strength, terms, _column_strengths(problem, matrix, coefs * curvature.sum(), gradient))
    strongest = eligible[np.argsort(-strength[eligible], kind="stable")[:MAX_VARIABLES]]
    bases, values = encoder.margins(strongest.tolist(), additive), additive.dataset.values.take(additive.rows)
    found = find_pairs(bases, encoder.pairs, additive, values, outcome.weights, gradient, curvature)
    return replace(encoder.with_interactions(found, additive), n_found=len(found))


def _pilot(problem: Problem, matrix: Matrix, outcome: Outcome) -> tuple[Floats, Floats, Floats]:
    """Return the pilot's coefficients, and the loss's first and second derivatives in each row.

    Its λ is about the size of a noise column's gradient, which is found by iteration as in the scaled lasso (Sun and
    Zhang, 2012). On wide data it is larger, so that the pilot does not fit the noise.
    """
    from scipy.special import ndtri

    n_rows, width = matrix.shape[0], max(len(problem.scaling.columns), 1)
    z = -ndtri(min(NOISE_COLUMNS_PER_ROW * n_rows / width, MAX_NOISE_SHARE) / 2)
    likelihood, lam, point = problem.family._bind(outcome), problem.lambda_max, None
    for _ in range(MAX_PILOT_FITS):
        point = problem.solve(np.array([lam]), point)[0]
        eta = matrix.times(point.columns, point.coefs[0].T, point.intercepts[0])
        gradient = eta[:, :, None].copy()
        likelihood.evaluate(gradient, slice(0, n_rows))
        noise = z * float(np.linalg.norm(gradient))
        if noise >= SETTLED_RATIO * lam:
            break
        lam = max(noise, MIN_RATIO * lam)
    assert point
    return point.coefs_on(np.arange(matrix.shape[1])).ravel(), gradient.ravel(), likelihood.curvature(eta).diagonal[0]


def _column_strengths(problem: Problem, matrix: Matrix, curved_coefs: Floats, gradient: Floats) -> Floats:
    """Estimate the gradient that each standardized column would have if it alone were set to zero."""
    columns, strengths = problem.scaling.columns, np.zeros(matrix.shape[1])
    sd = problem.deviations[columns]
    design = matrix.design(columns, problem.means[columns], sd)
    slopes = design.transposed_times(1 + np.arange(len(columns)), gradient[:, None])[:, 0]
    strengths[columns] = np.abs(curved_coefs[columns] * sd - slopes)
    return strengths
