"""Penalty factors for the adaptive lasso."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.inputs.arguments import number
from lambdapath.inputs.column_rules import read_rules
from lambdapath.inputs.options import Accuracy, Grid, Options, Study
from lambdapath.inputs.schema import Schema
from lambdapath.losses import Sample
from lambdapath.problem.problem import Problem


@dataclass(frozen=True)
class AdaptiveLasso:
    """For `penalty_factor=`: charges each column 1 / |β| ** power, where β comes from a light ridge fit.

    That fit has the same family, weights and offset, and is made anew from each fold's training rows.
    """

    power: float = 1.0

    def __post_init__(self) -> None:
        number(self.power, "power", 0, math.inf)

    def factors(self, sample: Sample, options: Options, schema: Schema) -> Floats:
        objective = replace(options.objective, l1_ratio=0.0, scale_y=False)
        ridge = replace(
            options, objective=objective, grid=Grid(n_lambdas=8), study=Study(), accuracy=Accuracy(options.accuracy.tol)
        )
        rules = read_rules(ridge, None, schema, sample.n_outputs)
        pilot = Problem(sample, rules, ridge, schema.describe)
        last = pilot.solve(pilot.grid())[0][-1]
        squares = np.zeros(schema.width)
        squares[last.columns] = (last.coefs[0] ** 2).sum(axis=0)
        squares *= pilot.deviations**2 if options.objective.standardize else 1.0
        if rules.groups is not None:
            squares = (np.bincount(rules.groups, squares) / np.bincount(rules.groups))[rules.groups]
        return squares ** (-self.power / 2)
