"""Nested cross-validation: repeat the whole search for λ in each outer fold, and score it on the rows left out.

The best score on a cross-validation curve is optimistic, because the same rows chose λ. The outer folds remove that
selection bias (Stone, 1974; Varma and Simon, 2006).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.backends.base import row_values
from lambdapath.backends.in_memory import MemoryFolded, MemoryTraining, make_folds
from lambdapath.errors import Argument, InputError, InputErrorGroup, MessagePart, Use
from lambdapath.evaluation.assessment import (
    AssessmentRecord,
    HeldOutPredictions,
    collect_assessment,
    describe_choice,
    with_null,
)
from lambdapath.evaluation.censoring import check_subjects
from lambdapath.evaluation.groupings import read_by
from lambdapath.families.cox import check_follow_up, longest_follow_up
from lambdapath.inputs.dataset import Dataset
from lambdapath.inputs.options import AssessOptions, FoldOptions, Options
from lambdapath.results.model import FittedModel, PredictionRequest
from lambdapath.results.records import Fit, Validation
from lambdapath.results.resolver import Resolver, warn_if_unconverged
from lambdapath.selection.folds import FoldPlan, Folds, is_count
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import RULES
from lambdapath.selection.search import cross_validate, fit_all_rows

OUTER_FOLDS = 5  # the default when `folds` is a number


@dataclass(frozen=True)
class FittingProcedure:
    """The steps from training rows to one model: fit the paths, cross-validate them, and apply a rule.

    `inner` is None when `at` needs no cross-validation, as for a fixed λ or an information criterion.
    """

    options: Options
    l1_ratios: list[float]
    metric: Metric
    inner: FoldPlan | None
    stop_early: bool | None
    at: str | float
    gamma: float | None

    @property
    def expected_points(self) -> int:
        """An estimate of the number of λ to solve, for the progress bar. Each search corrects it."""
        plan = self.inner
        folds = 0 if plan is None else 1 if plan.is_holdout else (plan.count or FoldOptions.folds) * plan.repeats
        return (1 + folds) * len(self.l1_ratios) * self.options.grid.length

    def search(self, training: MemoryTraining) -> tuple[Resolver, Validation | None, dict[str, Fit]]:
        """Fit and cross-validate. Also return every solved path, keyed by a description of its fold."""
        if self.inner is None:
            training.check_memory(self.options)
            resolver = fit_all_rows(training, self.options)
            return resolver, None, {"": resolver.fit}
        plan = self.inner
        if hasattr(plan.splitter, "split"):
            plan = replace(plan, splitter=_InnerSplitter(plan.splitter, training.dataset))
        folded = MemoryFolded(training, plan, self.options, len(self.l1_ratios), self.stop_early)
        search, validation, fits = cross_validate(folded, self.options, self.l1_ratios, self.metric, self.stop_early)
        return search.completed(), validation, fits

    def choose_point(self, resolver: Resolver, validation: Validation | None) -> tuple[float, float]:
        """Return the λ and γ that `at` selects."""
        if not isinstance(self.at, str):
            return self.at, 1.0 if self.gamma is None else self.gamma
        fit = resolver.fit
        index = RULES[self.at].choose(resolver, validation)
        return fit.lambdas.item(index.lam), fit.gammas[index.gamma] if self.gamma is None else self.gamma


@dataclass(frozen=True)
class _InnerSplitter:
    """A wrapper that shows the user's splitter only an outer fold's training rows, as if they were all the data."""

    splitter: Any
    dataset: Dataset

    def split(self, X: Any, y: Array, groups: Array | None) -> Iterator[tuple[Ints, Ints]]:
        rows = np.flatnonzero(self.dataset.usable)
        X_train = self.dataset.original_rows(rows)[0]
        for train, test in self.splitter.split(X_train, y[rows], None if groups is None else groups[rows]):
            if max(np.max(train, initial=0), np.max(test, initial=0)) >= len(rows):
                message = " is a splitter for a fixed number of rows. Give each row's fold as a label instead."
                raise InputError(Argument("folds"), message)
            yield rows[train], rows[test]


def with_default_outer_folds(assess_options: AssessOptions, fold_options: FoldOptions) -> AssessOptions:
    """Make the outer folds follow the inner ones by default, so that both keep the same rows apart."""
    if assess_options.outer is not None:
        return assess_options
    plan = FoldPlan.read(fold_options)
    if plan.count or plan.share:
        return replace(assess_options, outer=OUTER_FOLDS)
    if plan.marked:
        raise _needs_outer("marks one fixed split").renaming("folds", "holdout")
    # A list of splits, or scikit-learn's PredefinedSplit, cannot divide an outer fold's training rows again.
    if not plan.labelled and (not hasattr(plan.splitter, "split") or hasattr(plan.splitter, "test_fold")):
        raise _needs_outer("is a fixed list of splits")
    return replace(assess_options, outer=fold_options.folds)


def _needs_outer(reason: str) -> InputError:
    return InputError(
        Argument("folds"), f" {reason}, so the outer folds cannot follow it. Give ", Argument("outer"),
        " too, in a way that keeps the same rows apart.",
    )  # fmt: skip


def read_fold_plans(
    assess_options: AssessOptions, fold_options: FoldOptions, searches: bool
) -> tuple[FoldPlan, FoldPlan | None]:
    """Return the plan of the outer folds, and of the inner folds if each outer fold `searches` for λ.

    A plan that does not shuffle rejects a seed. So if only one of the two shuffles, only that one gets the seed.
    """
    shuffles_outer = is_count(assess_options.outer)
    shuffles_inner = searches and is_count(fold_options.folds)
    if fold_options.forward is not None and not (shuffles_outer or searches):
        raise InputError(Argument("forward"), " has no folds to make, since ", Argument("outer"), " gives them all.")
    unseeded = replace(fold_options, seed=FoldOptions.seed)
    for_outer = unseeded if shuffles_inner and not shuffles_outer else fold_options
    for_inner = unseeded if shuffles_outer and not shuffles_inner else fold_options
    inner = FoldPlan.read(for_inner) if searches else None
    forward = fold_options.forward if shuffles_outer else None
    try:
        outer = replace(for_outer, folds=assess_options.outer, holdout=None, repeats=1, forward=forward)
        return FoldPlan.read(outer), inner
    except InputError as error:
        raise error.renaming("folds", "outer") from None


def assess(
    X: Any,
    y: Any,
    procedure: FittingProcedure,
    outer: FoldPlan,
    fold_options: FoldOptions,
    assess_options: AssessOptions,
    times: Floats | None,
) -> AssessmentRecord:
    """Run the procedure in each outer fold, and pool the held-out scores and predictions."""
    import pandas as pd

    values = row_values(y, procedure.options, fold_options, procedure.inner)
    values |= {"fold_groups": fold_options.fold_groups, "outer": assess_options.outer if outer.labelled else None}
    values |= {"subjects": assess_options.subjects, "forward": fold_options.forward}
    whole = MemoryTraining.read(X, values, procedure.options)
    dataset = whole.dataset
    by = read_by(assess_options.by, X, procedure.options.encoding.covariates, dataset.schema, len(dataset.usable))
    folds = _outer_folds(dataset, outer)
    if outer.labelled and assess_options.outer is fold_options.folds and len(folds) < 3:
        raise _needs_outer("has only two labels, and nesting needs three")
    weighted = dataset.outcome.weights > 0
    if outer.forward and procedure.inner:
        _check_first_period(dataset, folds.train(0, weighted), procedure.inner.count or 1)
    if times is not None:
        check_subjects(dataset, dataset.outcome)
        given = dataset.outcome.take(dataset.rows)
        strata = given.stratum_codes
        check_follow_up(times, longest_follow_up(given.y[:, 1], strata), strata, "the given rows")

    progress = runtime.current().progress
    exposure = dataset.numbers("exposure")
    progress.expect(len(folds) * procedure.expected_points)
    total = np.zeros((len(weighted), dataset.family._n_predictions(dataset.outcome.y)))
    count = np.zeros((len(weighted), 1))
    parts, choices = [], []
    unconverged: dict[str, Fit] = {}
    for f, test in enumerate(folds.tests):
        name = f"outer {folds.names[f]}"
        train = folds.train(f, weighted)
        _check_fold(dataset, train, test[weighted[test]], name, times)
        progress.expect(-procedure.expected_points)
        training = whole.restricted(train)
        try:
            resolver, validation, fits = procedure.search(training)
            model = resolver.model(*procedure.choose_point(resolver, validation))
        except InputErrorGroup:  # These errors are about missing values in all the rows, not about this fold.
            raise
        except InputError as error:
            raise error.within(f"the training rows of {name}") from None
        for where, fit in fits.items():
            if _has_unconverged(fit):
                unconverged[f"{where} of {name}" if where else name] = fit
        held_values, outcome = dataset.take(test)
        eta = model.linear_predictor(held_values)
        scored = np.flatnonzero(outcome.weights)
        if not np.isfinite(eta).all():
            dataset.check_finite(whole.encoded()[0].summary(dataset.outcome.weights[whole.rows]))
        both = with_null(resolver.fit, model, eta, held_values)[:, scored]
        part = HeldOutPredictions.of(resolver, model, test[scored], outcome.take(scored), both, times)
        if not dataset.family._sums_over_rows:
            part = replace(part, deviance=_added_deviance(dataset, train, part.rows, resolver.fit, model))
        parts.append(part)
        choices.append(describe_choice(resolver.fit, model))
        held_exposure = None if exposure is None else exposure[test]
        predicted = model.from_linear(eta, outcome.offset, held_exposure, PredictionRequest())
        total[test] += predicted.reshape(len(test), -1)
        count[test] += 1
        training.release()
    if unconverged:
        warn_if_unconverged(unconverged)
    mean = total / np.where(count > 0, count, np.nan)
    table = pd.DataFrame(choices, pd.RangeIndex(len(choices), name="fold"))
    rule = procedure.at if isinstance(procedure.at, str) else None
    predictions = mean[:, 0] if mean.shape[1] == 1 else mean
    return collect_assessment(resolver.fit, parts, folds.repeat, times, rule, table, predictions, by, outer.forward)


def _added_deviance(dataset: Dataset, train: Ints, test: Ints, fit: Fit, model: FittedModel) -> Floats:
    """Return the held-out deviance of a Cox model and of the null model, per unit of held-out weight.

    The partial likelihood is not a sum over rows. So, as in `cv_path`, a fold's deviance is that of all rows minus that
    of the training rows (Verweij and van Houwelingen, 1993).
    """

    def total(rows: Ints) -> Floats:
        values, outcome = dataset.take(rows)
        eta = with_null(fit, model, model.linear_predictor(values), values)
        scorer = Metric("deviance").scorer(model.family, outcome)
        return scorer(np.stack(list(eta), axis=2)) * outcome.weights.sum()

    return (total(np.union1d(train, test)) - total(train)) / dataset.outcome.weights[test].sum()


def _outer_folds(dataset: Dataset, plan: FoldPlan) -> Folds:
    outcome = dataset.outcome
    if plan.labelled:
        dataset = dataset.with_role("folds", dataset.per_row["outer"])
    count, what = dataset.family._rarest_outcome(outcome.y[dataset.rows], outcome.classes)
    if plan.count and 0 < count < plan.count:
        message = f"There are too few {what} (only {count}) for each of {plan.count} outer folds to hold one out. "
        if count > 2:
            raise InputError(message, "Use fewer, such as ", Use(outer=count), ".")
        raise InputError(message, "Find more, or merge what is so rare.")
    try:
        return make_folds(dataset, plan)
    except InputError as error:
        raise error.renaming("folds", "outer") from None


def _check_first_period(dataset: Dataset, train: Ints, n_inner: int) -> None:
    """Raise unless the earliest outer fold trains on enough distinct times for its own forward folds."""
    times = dataset.per_row["forward"]
    if (n_first := len(np.unique(times[train]))) > n_inner:
        return
    remedy: list[MessagePart] = ["Use fewer inner folds, such as ", Use(folds=n_first - 1), "."]
    if n_first < 3:
        remedy = [
            "Use fewer ",
            Argument("outer"),
            " and ",
            Argument("folds"),
            ", or a rule that needs no inner folds, ",
        ]
        remedy += ["such as ", Use(at="aicc"), "."]
    raise InputError(
        dataset.argument("forward"), f" has {len(np.unique(times[dataset.rows])):,} distinct times. The first outer "
        f"fold trains on only {n_first:,} of them, and its search for λ needs {n_inner + 1:,}. ", *remedy,
    )  # fmt: skip


def _check_fold(dataset: Dataset, train: Ints, test: Ints, name: str, times: Floats | None) -> None:
    if not (len(train) and len(test)):
        raise InputError(f"{name.capitalize()} has no held-out rows, or no training rows, with weight.")
    strata, labels = dataset.outcome.strata, dataset.schema.strata
    if times is None or strata is None or labels is None:
        return
    if len(unseen := np.setdiff1d(strata[test], strata[train])):
        raise InputError(
            f"{name.capitalize()} holds out all of stratum {labels.item(unseen[0])!r}, so its baseline hazard is not "
            "known. Leave out ", Argument("times"), ", or let the folds cut across the strata.",
        )  # fmt: skip


def _has_unconverged(fit: Fit) -> bool:
    return not (fit.solution.converged.all() and (fit.refits is None or fit.refits.converged.all()))
