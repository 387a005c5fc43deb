"""Penalty factors for the adaptive lasso."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lambdapath._types import Floats
from lambdapath.inputs.options import Options, number
from lambdapath.inputs.schema import Schema
from lambdapath.inputs.terms import read_terms
from lambdapath.losses import Sample
from lambdapath.problem import Problem


@dataclass(frozen=True)
class AdaptiveLasso:
    """For `penalty_factor=`: charges each column 1 / |β| ** power, where β comes from a light ridge fit.

    That fit has the same family, weights and offset, and is made anew from each fold's training rows.
    """

    power: float = 1.0

    def __post_init__(self) -> None:
        number(self.power, "power", 0, math.inf)

    def factors(self, sample: Sample, options: Options, schema: Schema) -> Floats:
        ridge = replace(
            options, l1_ratio=0.0, lambdas=None, n_lambdas=8, lambda_min_ratio=None, scale_y=False, init=None,
            solver="auto", warm_start=True, trace=False, max_iter=None,
        )  # fmt: skip
        terms = read_terms(ridge, None, schema, sample.n_outputs)
        pilot = Problem(sample, terms, ridge, schema)
        last = pilot.solve(pilot.grid())[0][-1]
        squares = np.zeros(schema.width)
        squares[last.columns] = (last.coefs[0] ** 2).sum(axis=0)
        squares *= pilot.deviations**2 if options.standardize else 1.0
        if terms.groups is not None:
            squares = (np.bincount(terms.groups, squares) / np.bincount(terms.groups))[terms.groups]
        return squares ** (-self.power / 2)
