"""The three steps of double selection, for each target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lambdapath._support.caching import cached_property
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath._support.vectors import codes_of, distinct
from lambdapath.backends.memory.training import MemoryTraining
from lambdapath.errors import Argument, InputError, Part
from lambdapath.families import Dispersion, Gaussian, Outcome
from lambdapath.inputs.column_rules import ColumnRules, read_rules
from lambdapath.inputs.options import Options
from lambdapath.judging.inference.columns import Columns
from lambdapath.judging.inference.controls import Choice, choose
from lambdapath.judging.inference.final import Final
from lambdapath.judging.inference.refit import Refit
from lambdapath.judging.inference.sandwich import jackknife
from lambdapath.judging.inference.targets import Target, constant_error, read_targets
from lambdapath.judging.jobs import each, warn_of_unconverged

# Controls that are this few are all kept. That costs little precision, and omits nothing, however weak.
ROWS_FOR_A_CONTROL = 8  # in least squares, which many columns do not bias
EVENTS_FOR_A_CONTROL = 20  # in the other families
CLUSTERS_FOR_A_CONTROL = 4
MOST_KEPT_ENTRIES = 2 * 10**7  # since the refit's columns are written out
MOST_COMPONENTS = 8
LEAST_CURVATURE = 1e-11  # of the greatest: every row needs some weight in a lasso
MOST_UNSEEN = 0.05  # of an estimate's noise, where residuals cannot show it


@dataclass(frozen=True)
class Estimate:
    """One coefficient. Its error over `se` is taken to follow Student's t with `freedom` degrees."""

    feature: str
    value: float
    se: float
    freedom: float
    base: str | None  # the level that it is compared with
    controls: list[str]
    components: int  # principal components that are controls too
    rows: int  # that it rests on
    clusters: int | None
    converged: bool


def estimate_effects(training: MemoryTraining, on: Any, options: Options) -> list[Estimate]:
    """A target's estimate does not depend on which others are named: to it, they are controls like any other."""
    encoder = training.encoder
    targets, shown = read_targets(on, encoder)
    rules = read_rules(options, encoder, encoder, 1)
    for basis in encoder.bases:
        if basis.sign:
            words = f"The term of {basis.name!r} is monotone, and the refit behind an interval has no limits."
            raise InputError(words, " Leave monotone out.", column=basis.name)
    everyone = _Rows(training, np.ones(len(training.rows), bool), rules, options)
    tasks = [(target, _rows_for(target, everyone)) for target in targets]
    found = each(lambda task: task[1].estimates(task[0]), tasks, everyone.columns.matrix)
    by_column = {column: estimate for own in found for column, estimate in own.items()}
    warn_of_unconverged(sum(not by_column[column].converged for column in shown), "searches for controls")
    return [by_column[column] for column in shown]


def _rows_for(target: Target, everyone: "_Rows") -> "_Rows":
    """A filled value says nothing of its own variable's effect, so rows that lack a numeric target are left out."""
    dataset = everyone.training.dataset
    values = dataset.values.take(everyone.training.rows)
    known = np.ones(len(values), bool)
    for position in np.intersect1d(target.positions, values.numbers_with_gaps()).tolist():
        known &= ~np.isnan(values.number(position))
    if not known.any():
        raise constant_error(target.name)
    return everyone if known.all() else _Rows(everyone.training, known, everyone.rules, everyone.options)


class _Rows:
    """Some rows, and what their targets share."""

    def __init__(self, training: MemoryTraining, kept: Mask, rules: ColumnRules, options: Options) -> None:
        self.training = training
        self.rules = rules
        self.options = options
        self.family = options.family
        self.rows = training.rows[kept]
        matrix, self.outcome = training.encoded()
        if not kept.all():
            matrix = matrix.take(np.flatnonzero(kept))
            self.outcome = self.outcome.take(np.flatnonzero(kept))
        summary = matrix.summary(self.outcome.weights)
        training.dataset.check_finite(summary)
        self.columns = Columns(
            matrix, self.outcome.weights, summary, self._read_clusters(), training.encoder, rules, options
        )
        self.forced = self.columns.usable & (rules.factor == 0)

        y, weights = self.outcome.y, self.outcome.weights
        self.family.start(weights @ y / weights.sum() if np.ptp(y) else y[0], self.outcome.classes)
        if not np.ptp(y) and self.outcome.offset is None:
            raise InputError(Argument("y"), " is constant, so there is no effect to estimate.")
        scarce = self.family.scarcest(y, self.outcome.classes)[0]
        room = scarce / (ROWS_FOR_A_CONTROL if self.family.least_squares else EVENTS_FOR_A_CONTROL)
        if self.columns.clusters is not None:
            room = min(room, self.columns.n_clusters / CLUSTERS_FOR_A_CONTROL)
        self.few = min(room, MOST_KEPT_ENTRIES / len(y))

    @cached_property
    def for_y(self) -> Choice:
        return choose(self.columns, self.family, self.outcome, self.columns.usable, self.forced)

    @cached_property
    def directions(self) -> Floats:
        return self.columns.pervasive_directions(int(min(self.few, MOST_COMPONENTS)))

    def estimates(self, target: Target) -> dict[int, Estimate]:
        columns, names = self.columns, self.columns.encoder.feature_names
        for column in target.columns.tolist():
            if self.rules.factor[column] == np.inf:
                words = f" names {names[column]!r}, which "
                raise InputError(Argument("on"), words, Argument("penalty_factor"), " leaves out.")
            if not columns.usable[column]:
                raise constant_error(names[column])
        controls, components, converged = self._controls(target)
        final = Final(
            target.name,
            [names[j] for j in controls],
            [names[j] for j in target.columns],
            columns.written(controls),
            components,
            columns.written(target.columns)[:, 1:],
        )
        fit, basis, influence = final.fitted(self.family, self.outcome)

        root = np.sqrt(fit.curvature)
        clusters = None if columns.clusters is None else columns.clusters[fit.rows]
        spread = jackknife(basis, influence, fit.scores / root, clusters)
        n_clusters = None if clusters is None else len(np.unique(clusters))
        if spread.unseen.max() > MOST_UNSEEN:
            raise _rests_on_one(final.target_names[spread.unseen.argmax()], clusters is not None)
        freedom = np.minimum(spread.clusters, min(len(basis) - basis.shape[1], (n_clusters or len(basis)) - 1))
        units = columns.deviations[target.columns]
        values = influence.T @ (root * fit.eta) / units
        se = np.sqrt(np.maximum(spread.variance, self._model_variance(influence, fit))) / units
        shared = target.base, final.control_names, components.shape[1], len(fit.rows), n_clusters, converged
        return {
            column: Estimate(names[column], values.item(k), se.item(k), freedom.item(k), *shared)
            for k, column in enumerate(target.columns.tolist())
        }

    def _controls(self, target: Target) -> tuple[Ints, Floats, bool]:
        """The columns, the values of any principal components of them all, and whether the lassos converged."""
        columns = self.columns
        allowed = columns.usable.copy()
        allowed[target.columns] = allowed[target.redundant] = False
        forced = self.forced.copy()
        forced[target.companions] = True
        forced &= allowed
        if np.count_nonzero(columns.usable) <= self.few or not (allowed & ~forced).any():
            return np.flatnonzero(allowed), np.empty((len(self.rows), 0)), True
        choices = [self.for_y]
        if (curvature := self.for_y.curvature).any():
            weights = np.maximum(curvature, LEAST_CURVATURE * curvature.max())
            for column in columns.written(target.columns).T[1:]:
                choices.append(choose(columns, Gaussian(), Outcome(column[:, None].copy(), weights), allowed, forced))
        chosen = forced | np.any([choice.chosen for choice in choices], axis=0)
        components = columns.combined(np.flatnonzero(allowed), self.directions)
        return np.flatnonzero(chosen & allowed), components, all(choice.converged for choice in choices)

    def _model_variance(self, influence: Floats, fit: Refit) -> Any:
        """What the family itself implies for counts. With few events, the residuals alone would understate it."""
        dataset, rows = self.training.dataset, self.rows[fit.rows]
        if self.family.dispersion is not Dispersion.FIXED or dataset.weighing(self.rows).has_fractions:
            return 0.0
        return dataset.given_weights(rows) @ np.square(influence)

    def _read_clusters(self) -> Ints | None:
        roles = self.training.dataset.roles
        if "cluster" not in roles.values:
            return None
        given = roles.values["cluster"][self.rows]
        labels = distinct(given, "cluster")
        if len(labels) < 2:
            raise InputError(
                roles.argument("cluster"),
                f" has only one cluster, {labels.item(0)!r}, and a standard error comes from how clusters differ. "
                "Give a finer grouping, or leave it out if the rows are independent.",
            )
        return codes_of(given, labels, "cluster")


def _rests_on_one(name: str, clustered: bool) -> InputError:
    unit = "cluster" if clustered else "row"
    words = f"The effect of {name!r} rests on a single {unit}, so the data cannot show how much it would vary. "
    remedy: list[Part] = ["Merge so rare a level with another"]
    if clustered:
        remedy += [", or give a finer ", Argument("cluster")]
    return InputError(words, *remedy, ".", column=name)
