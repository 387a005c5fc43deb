"""`Resolver`, which finds a fit's model at any λ, and the warnings about points that did not converge.

A point on the grid is looked up in the `Fit`. Anything else, such as a λ between grid points or the exact events, needs
the training data again. This is the only part of a result that goes back to them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats
from lambdapath.errors import (
    Argument,
    ConvergenceWarning,
    DataChangedError,
    InputError,
    MessagePart,
    NoOptimumError,
    Use,
    warn,
)
from lambdapath.families import FitTotals
from lambdapath.inputs.column_rules import named_groups
from lambdapath.inputs.histograms import Histograms
from lambdapath.inputs.options import AlgorithmOptions, Options
from lambdapath.losses import Sample
from lambdapath.problem.degrees_of_freedom import count_df, trace_df
from lambdapath.problem.events import Event, duplicate_columns, exact_events
from lambdapath.problem.problem import divergence_error
from lambdapath.problem.solution import Solution, Status, StopReason
from lambdapath.problem.specification import ColumnRules
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit, NullSummary, Settings
from lambdapath.training import Checksum, Training, TrainingProblem, specification_of

GRID_TOLERANCE = 1e-12  # a λ within this relative distance of a grid point is that point
MAX_LAMBDA = 1e300  # stands in for infinity, at which the ridge penalty could not be computed
MAX_HALVINGS = 13  # of λ, in the path from the grid to a λ far below it
MIN_LAST_RATIO = 1.5  # that path skips a λ that is within this factor of its target
MAX_CACHED_MODELS = 8
MAX_FITS_NAMED = 4  # in one warning


@dataclass(frozen=True)
class TrainingSource:
    """What is needed to set up a fit's problem again. The `checksum` is of all rows, even for a fold."""

    training: Training
    options: Options
    rules: ColumnRules
    checksum: Checksum

    @contextmanager
    def running(self, shows_progress: bool = False) -> Iterator[None]:
        """Run with the number of threads that the fit was given."""
        machine = self.options.machine
        with runtime.running(machine.n_threads, machine.progress if shows_progress else False):
            yield

    def check(self) -> Sample:
        """Raise `DataChangedError` unless the data are as they were, and return the sample of all rows."""
        changed = DataChangedError(
            "The training data have changed since this path was fitted. Fit it again, or use a λ on its grid."
        )
        whole = self.training.whole
        try:
            sample = whole.sample()
        except InputError as error:
            raise changed from error
        if not self.checksum.matches(whole.checksum(sample)):
            raise changed
        return sample

    def problem(self) -> TrainingProblem:
        """Set up the problem again, for the fast solver whichever solver the fit used."""
        sample = self.check()
        if self.training is not self.training.whole:
            sample = self.training.sample()
        return self.training.problem(replace(self.options, algorithm=AlgorithmOptions()), sample, self.rules)


class Resolver:
    """A fit, with its training data if it still has them. Pickling drops them, and copying keeps them."""

    def __init__(self, fit: Fit, source: TrainingSource | None = None) -> None:
        self.fit = fit
        self.source = source
        self._events: list[Event] | None = None
        self._cached: dict[tuple[float, float], FittedModel] = {}

    @classmethod
    def of(
        cls, training: Training, problem: TrainingProblem, checksum: Checksum, solution: Solution, stop: StopReason
    ) -> "Resolver":
        """Record a path that has just been solved."""
        options, rules, objective = problem.options, problem.rules, problem.options.objective
        settings = Settings(
            l1_ratio=objective.l1_ratio,
            standardize=objective.standardize,
            scale_y=objective.divides_ridge,
            intercept=objective.intercept,
            tol=options.accuracy.tol,
            n_rows=problem.n_rows,
            response_sd=problem.response_sd,
        )
        penalized = rules.factor > 0
        selectable = penalized & (objective.l1_ratio > 0)
        is_ungrouped = problem.n_outputs == 1 and (rules.groups is None or np.bincount(rules.groups)[rules.groups] == 1)
        fit = Fit(
            family=problem.family,
            encoder=training.encoder,
            settings=settings,
            penalty=objective.penalty,
            solution=solution,
            refits=problem.refit(solution) if objective.relax and len(solution) else None,
            lambda_max=problem.lambda_max,
            stop_reason=stop.describe(options.grid.max_features),
            means=problem.means,
            deviations=problem.deviations,
            penalized=penalized,
            selectable=selectable,
            signed=selectable & is_ungrouped,
            null=_null_summary(training, problem),
            unpenalized=problem.unpenalized_model(),
            trace=problem.trace[: len(solution)] if options.algorithm.trace else None,
            route=problem.route,
        )
        return cls(fit, TrainingSource(training, options, rules, checksum))

    def completed(self, problem: TrainingProblem | None = None) -> "Resolver":
        """Add the summaries that the fit will need once its rows are gone. Folds skip this until they are asked for.

        Duplicate columns and histograms are found only if `problem`, the one that has just been solved, is given.
        """
        assert self.source
        fit, training = self.fit, self.source.training
        dropped, imputed = training.missing_row_counts()
        used = fit.encoder.variables_of(fit.solution.columns)
        used = used[used < fit.schema.n_codable]  # A variant's counts need no histogram.
        numbers = np.setdiff1d(used, list(fit.schema.factors)) if fit.schema.factors else used
        has_balance = fit.n_outputs == 1 and fit.family._may_be_off_balance(fit.settings.intercept)
        gammas = fit.gammas if fit.has_totals or has_balance else ()
        totals = {gamma: training.fit_totals(fit.blend(gamma)) for gamma in gammas}
        if fit.unpenalized and fit.family._predicts_survival:
            null = training.fit_totals(fit.unpenalized)["fitted"][0]
            totals = {gamma: sums | {"null": null} for gamma, sums in totals.items()}
        complete = replace(
            fit,
            settings=replace(fit.settings, n_dropped=dropped, n_filled=imputed),
            df=count_df(fit.solution, self.source.rules, specification_of(self.source.options)),
            totals=totals if fit.has_totals else {},
            balance=np.array(list(map(_balance, totals.values()))) if has_balance else None,
            duplicates=duplicate_columns(problem, fit.solution) if problem and fit.settings.l1_ratio == 1 else [],
            groups=named_groups(self.source.options, fit.encoder, training.whole.encoder),
            histograms=Histograms(training.subsample(numbers) if problem else {}),
            missing_counts=training.total(lambda values, _: values.missing_counts()) if fit.schema.imputes else None,
        )
        return Resolver(complete, self.source)

    def replace_fit(self, fit: Fit) -> None:
        """Put the same path with another schema in the fit's place, and forget the models that have the old one."""
        self.fit, self._cached = fit, {}

    def model(self, lam: float, gamma: float) -> FittedModel:
        """Return the model at this λ and γ, solving for it if λ is off the grid."""
        if known := self._cached.get((lam, gamma)):
            return known
        model = self._find_model(lam, gamma)
        if model.index is not None:  # Off the grid nothing is cached, so that each answer checks the data.
            kept = list(self._cached.items())[-(MAX_CACHED_MODELS - 1) :]
            self._cached = dict([*kept, ((lam, gamma), model)])
        return model

    def fit_totals(self, model: FittedModel) -> FitTotals:
        """Return a model's baseline hazard or level totals, computing them if they were not stored."""
        if model.index is not None and model.gamma in self.fit.totals:
            totals, index = self.fit.totals[model.gamma], model.index
        else:
            source = self.require_source(f"it keeps these sums only for gamma in {tuple(self.fit.totals)}")
            with source.running():
                source.check()
                totals = source.training.fit_totals(model.solution)
                index = 0
        return {**totals, "fitted": totals["fitted"][index]}

    def null_baseline(self, totals: FitTotals) -> FitTotals:
        """Return the null model's baseline hazard, given the `fit_totals` of any model."""
        return totals | {"fitted": self.fit.totals.get(1.0, totals)["null"]}

    def balance(self, model: FittedModel) -> float:
        """Return a model's fitted total over the observed one, in the training rows. It is 1 if that is not known."""
        fit = self.fit
        if fit.balance is not None and model.index is not None and model.gamma in fit.gammas:
            return fit.balance.item(fit.gammas.index(model.gamma), model.index)
        return 1.0 if fit.balance is None or self.source is None else _balance(self.fit_totals(model)).item()

    def exact_events(self) -> list[Event]:
        if self._events is None:
            source = self.require_source("events are located by solving between grid points")
            with source.running(shows_progress=True):
                self._events = exact_events(source.problem(), self.fit.solution)
        return self._events

    def df(self) -> Floats:
        """Return the degrees of freedom at each λ. Once computed they are kept in the fit, and so are saved with it."""
        if self.fit.df is None:
            source = self.require_source(
                "only a lasso without groups keeps its degrees of freedom, and not in a version 1 file. "
                "Choose λ before saving, and pass it as `at`"
            )
            with source.running(shows_progress=not runtime.is_running()):  # An enclosing run has its own bar.
                found = count_df(self.fit.solution, source.rules, specification_of(source.options))
                df = trace_df(source.problem(), self.fit.solution) if found is None else found
            self.fit = replace(self.fit, df=df)
        assert self.fit.df is not None
        return self.fit.df

    def require_source(self, why: str) -> TrainingSource:
        if self.source is None:
            raise InputError(f"This needs the training data, which a saved or pickled model leaves out: {why}.")
        return self.source

    def __reduce__(self) -> tuple[Any, ...]:
        return Resolver, (self.fit,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Resolver":
        return self

    def _find_model(self, lam: float, gamma: float) -> FittedModel:
        fit = self.fit
        if gamma < 1 and fit.refits is None:
            raise InputError("gamma blends a relaxed fit, so fit with ", Use(relax=True), ".")
        lam = min(lam, max(fit.lambda_max, fit.lambdas[0]), MAX_LAMBDA)  # Above lambda_max the fit is constant.
        nearest = int(np.abs(fit.lambdas - lam).argmin())
        if abs(fit.lambdas[nearest] - lam) <= GRID_TOLERANCE * lam:
            model = FittedModel.of(fit, fit.blend(gamma)[nearest], gamma, nearest)
            penalized_converged = bool(fit.solution.converged[nearest])
        else:
            point, penalized_converged = self._solve_off_grid(lam, gamma)
            model = FittedModel.of(fit, point, gamma, None)
        if penalized_converged and not model.solution.converged[0]:
            status = Status(model.solution.status[0])
            error = InputError if status in (Status.MAX_ITER, Status.STALLED) else NoOptimumError
            message = f"The unpenalized refit at λ={lam:.4g} {_refit_failure(status)}. Use a larger λ, or "
            raise error(message, Use(gamma=1), ".")
        return model

    def _solve_off_grid(self, lam: float, gamma: float) -> tuple[Solution, bool]:
        """Solve from the nearest grid point above λ. Also return whether the penalized fit converged."""
        fit = self.fit
        nearest = sorted(fit.lambdas[np.argsort(np.abs(fit.lambdas - lam))[:2]].tolist())
        listed = " and ".join(map(repr, nearest))
        source = self.require_source(f"λ={lam!r} is not on the grid. The nearest are {listed}")
        above = max(int(np.count_nonzero(fit.lambdas > lam)) - 1, 0)
        with source.running():
            problem = source.problem()
            steps, start = _halving_steps(fit.lambdas[above], lam), fit.solution[above]
            if not fit.penalty._is_convex:  # Its path takes its own steps, and can only be followed downwards.
                steps = steps[-1:]
            solved, stop = problem.solve(steps, start if fit.penalty._is_convex or lam < fit.lambdas[0] else None)
            if stop == StopReason.DIVERGED:
                raise divergence_error(lam)
            point = solved[len(solved) - 1]
            if not point.converged[0]:
                warn(ConvergenceWarning(*_describe_unconverged({"": point}, fit.settings.tol)))
            return point if gamma == 1 else point.blended(problem.refit(point), gamma), bool(point.converged[0])


def _balance(totals: FitTotals) -> Floats:
    return totals["fitted"][..., 0] / (totals["observed"][0] or np.nan)


def _null_summary(training: Training, problem: TrainingProblem) -> NullSummary:
    intercepts, loss = problem.null_model()
    response = problem.sample.response
    weight = response.weight / training.weight_unit()
    count = training.family._n_observations(problem.n_rows, weight, response.mean)
    thresholds = problem.sample.thresholds(np.empty(0, np.int64), np.empty((1, 1, 0)))
    return NullSummary(
        intercepts, float(2 * loss * weight), float(count), None if thresholds is None else thresholds[0]
    )


def _halving_steps(start: float, lam: float) -> Floats:
    """Return a short path from `start` down to `lam`. A few warm starts are cheaper than one long jump."""
    halved = start * 0.5 ** np.arange(1, MAX_HALVINGS + 1)
    return np.append(halved[halved > MIN_LAST_RATIO * lam], lam)


def warn_if_unconverged(fits: dict[str, Fit]) -> None:
    """Warn once for all unconverged points, and once for all failed refits.

    Each key describes its fit, such as "fold 2". The main fit's key is "".
    """
    tol = next(iter(fits.values())).settings.tol
    if unconverged := {where: fit.solution for where, fit in fits.items() if not fit.solution.converged.all()}:
        warn(ConvergenceWarning(*_describe_unconverged(unconverged, tol)))
    if failed := {where: fit.refits for where, fit in fits.items() if fit.refits and not fit.refits.converged.all()}:
        lambdas = {lam for refits in failed.values() for lam in refits.lambdas[~refits.converged]}
        statuses = {status for refits in failed.values() for status in refits.status[~refits.converged]}
        causes = sorted({_refit_failure(Status(status)) for status in statuses})
        message = (
            f"At {len(lambdas)} λ, from {max(lambdas):.4g} down, a relaxed refit {', or '.join(causes)}"
            f"{_name_fits(list(failed))}. Only gamma=1 is available there, and cross-validation selects no other."
        )
        warn(ConvergenceWarning(message))


def _describe_unconverged(unconverged: dict[str, Solution], tol: float) -> list[MessagePart]:
    """Explain the first unconverged point of the first of these paths, and name the other paths."""
    (where, solution), *others = unconverged.items()
    points = np.flatnonzero(~solution.converged)
    k = points[0]
    cause: list[MessagePart]
    if solution.status[k] == Status.NO_OPTIMUM:
        cause = ["the loss has no finite optimum without a penalty, as when classes can be separated. Use a λ above 0"]
    elif solution.status[k] == Status.MAX_ITER:
        message = (
            f"kkt was {solution.kkt[k]:.2g} against tol={tol:g} after max_iter={solution.n_iter[k]} iterations. Raise "
        )
        cause = [message, Argument("max_iter"), " or ", Argument("tol")]
    elif solution.status[k] == Status.ROUNDING:
        message = (
            f"rounding could put kkt as high as {solution.kkt[k]:.2g}, above tol={tol:g}. Double precision runs out "
            "when tol is very small, or when columns have far outliers or very different sizes. Raise "
        )
        cause = [message, Argument("tol"), " or λ, or rescale the columns"]
    else:
        message = (
            f"kkt stopped falling at {solution.kkt[k]:.2g}, above tol={tol:g}. That happens when columns are so nearly "
            "dependent, or so different in size, that rounding hides the next step. Raise "
        )
        cause = [message, Argument("tol"), " or λ"]
    also = f" Others missed too{_name_fits([name for name, _ in others])}." if others else ""
    return [
        f"{len(points)} of {len(solution)} λ did not converge{' in ' + where if where else ''}. ",
        f"At λ={solution.lambdas[k]:.4g}, ",
        *cause,
        f".{also} Such points have converged=False, and cross-validation never selects them.",
    ]


def _refit_failure(status: Status) -> str:
    if status == Status.NO_OPTIMUM:
        return "has no finite optimum, because its columns separate the rows"
    if status == Status.TOO_MANY_COLUMNS:
        return "has no single optimum, because its columns outnumber the rows"
    return "was not found" if status == Status.UNKNOWN else "did not converge"


def _name_fits(names: list[str]) -> str:
    if names == [""]:
        return ""
    named = [name or "the fit on all rows" for name in names[:MAX_FITS_NAMED]]
    more = len(names) - len(named)
    return f" (in {', '.join(named)}{f' and {more} more' if more else ''})"
