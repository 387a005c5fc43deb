"""A fitted path and its cross-validation, as plain records. They hold no rows, and are all that a saved model contains.

The fields of `Settings`, `NullSummary` and `CvCurve` are keys of the saved format, so they cannot be renamed freely.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.families import Family, FitTotals
from lambdapath.inputs.codebook import Codebook
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.histograms import Histograms
from lambdapath.inputs.schema import Schema
from lambdapath.penalties import PenaltyForm
from lambdapath.problem.solution import Solution
from lambdapath.solver.interfaces import Route

GAMMAS = (0.0, 0.25, 0.5, 0.75, 1.0)  # the blends of a relaxed fit that cross-validation tries


@dataclass(frozen=True)
class Settings:
    """The options and the counts of rows that summaries report. A version 1 file has None for the last two."""

    l1_ratio: float
    standardize: bool | str
    scale_y: bool  # whether the ridge term was divided by `response_sd`
    intercept: bool
    tol: float
    n_rows: int
    response_sd: float
    n_dropped: int | None = None  # rows left out for a missing value
    n_filled: int | None = None  # rows in which a missing value was imputed


@dataclass(frozen=True, eq=False)
class NullSummary:
    """The fit of the training rows without any predictor. Values that a version 1 file did not keep are NaN."""

    intercepts: Floats
    deviance: float  # the total over the rows, with the weights scaled to count observations
    n_observations: float  # the number of rows, or of binomial trials, or of events for Cox
    thresholds: Floats | None = None


@dataclass(frozen=True, eq=False)
class Fit:
    """One path on one set of rows. The means, standard deviations and masks have an entry for each column."""

    family: Family
    encoder: Encoder
    settings: Settings
    penalty: PenaltyForm
    solution: Solution
    refits: Solution | None  # the unpenalized refits of a relaxed fit
    lambda_max: float
    stop_reason: str
    means: Floats
    deviations: Floats
    penalized: Mask
    selectable: Mask  # the columns that the penalty can set to zero
    # The selectable columns that can change sign only by leaving the model. A member of a group can do so within it.
    signed: Mask
    null: NullSummary
    df: Floats | None = None  # the degrees of freedom; None until asked for, unless they are a simple count
    totals: dict[float, FitTotals] = field(default_factory=dict)  # the baseline hazard or level totals for each γ
    unpenalized: Solution | None = None  # the fit of the unpenalized columns alone, if there are any and it is known
    # The fitted total over the observed one, (gammas, lambdas), if they can differ and it is known.
    balance: Floats | None = None
    duplicates: list[list[int]] = field(default_factory=list)  # sets of identical columns
    groups: dict[str, list[int]] = field(default_factory=dict)  # the columns of each group that the user labelled
    histograms: Histograms = field(default_factory=lambda: Histograms({}))
    missing_counts: dict[int, int] | None = None  # how many values of each numeric variable were imputed, if known
    trace: list[Floats] | None = None
    file_options: dict[str, Any] = field(default_factory=dict)  # how the command line read the training file
    route: Route | None = None  # how the path was solved, which is not saved

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    @property
    def lambdas(self) -> Floats:
        return self.solution.lambdas

    @property
    def n_outputs(self) -> int:
        return self.solution.intercepts.shape[1]

    @property
    def gammas(self) -> tuple[float, ...]:
        return (1.0,) if self.refits is None else GAMMAS

    @property
    def output_labels(self) -> list[Any]:
        """A label for each output: the classes, or else the names or numbers of the responses."""
        if self.n_outputs > 1 and self.schema.classes is not None:
            return self.schema.classes.tolist()
        names = self.schema.roles["y"]
        return list(names) if names and len(names) == self.n_outputs else list(range(self.n_outputs))

    @property
    def prediction_labels(self) -> list[Any]:
        """A label for each column of the predictions. Ordered classes share one output, but have a column each."""
        classes = self.schema.classes
        return classes.tolist() if classes is not None and self.family._has_thresholds else self.output_labels

    @property
    def has_totals(self) -> bool:
        return self.family._has_fit_totals(has_levels=len(self.encoder.level_columns) > 0)

    def n_missing(self, position: int) -> float:
        """Return how many training values of a numeric variable were imputed, or NaN if that is not known."""
        if self.schema.is_variant(position):
            return np.nan
        if not self.schema.imputes:
            return 0
        return np.nan if self.missing_counts is None else self.missing_counts.get(position, 0)

    def blend(self, gamma: float) -> Solution:
        """Return the path of γ × the penalized fit + (1 − γ) × the refit."""
        return self.solution if self.refits is None else self.solution.blended(self.refits, gamma)

    def with_file_options(self, options: dict[str, Any]) -> "Fit":
        """Return this fit with these options, and with the codebook that they make."""
        roles = [name for names in self.schema.roles.values() for name in names or ()]
        columns = {*(self.schema.names or ()), *self.schema.covariates, *roles} if options.get("na") else ()
        schema = replace(self.schema, codebook=Codebook(options, columns))
        return replace(self, file_options=options, encoder=replace(self.encoder, schema=schema))

    def joined(self, later: "Fit") -> "Fit":
        """Return this path followed by the `later` points of the same problem."""
        refits = Solution.join([self.refits, later.refits]) if self.refits and later.refits else None
        return replace(later, solution=Solution.join([self.solution, later.solution]), refits=refits)

    def first(self, count: int) -> "Fit":
        """Return the first `count` points of a path that has not been completed with its summaries yet."""
        if count == len(self.solution):
            return self
        refits, trace = self.refits and self.refits[:count], self.trace and self.trace[:count]
        return replace(self, solution=self.solution[:count], refits=refits, trace=trace)

    def expand(self, solution: Solution) -> Floats:
        """Return the coefficients of all columns, zeros included: (lambdas, columns) or (lambdas, outputs, columns)."""
        coefs = np.zeros((len(solution), self.n_outputs, self.encoder.width))
        coefs[:, :, solution.columns] = solution.coefs
        return coefs[:, 0] if self.n_outputs == 1 else coefs


class GridIndex(NamedTuple):
    """A point of the search, as indices into the γ and the λ of a `CvCurve`."""

    gamma: int
    lam: int


@dataclass(frozen=True, eq=False)
class CvCurve:
    """The cross-validation curve at one l1_ratio. The last four fields have the shape (gammas, lambdas)."""

    l1_ratio: float
    lambdas: Floats
    gammas: Floats
    n_nonzero: Ints
    mean: Floats
    se: Floats
    eligible: Mask  # whether the point converged on all rows and in every fold, and has a finite score
    paired_se: Floats  # the standard error of the paired differences from the best point; NaN before format version 3

    def losses(self, higher_is_better: bool) -> Floats:
        """Return the mean scores signed so that lower is better, with infinity where a point is not eligible."""
        return np.where(self.eligible, -self.mean if higher_is_better else self.mean, np.inf)


class Holdout(NamedTuple):
    """The one split that took the place of folds."""

    n_rows: int  # the number of held-out rows
    n_parts: int | None  # how many parts of them gave the standard errors, or None if the rows' own losses did


@dataclass(frozen=True, eq=False)
class Validation:
    """The outcome of cross-validation: a curve for each l1_ratio that was tried, and the best of them."""

    metric: str
    curves: list[CvCurve]
    best: CvCurve
    fold_scores: Floats  # (folds, lambdas), at the best point's γ
    rule: str = "min"  # the default for `at`
    holdout: Holdout | None = None
    pair_folds: dict[str, int] = field(
        default_factory=dict
    )  # for each pair that was found, how many folds found it too
