"""Stability selection: find the variables that are among the first to enter the path in most halves of the rows.

The method and its bound on false selections are those of Meinshausen and Bühlmann (2010). The halves come in
complementary pairs, as in Shah and Samworth (2013), whose form of the bound needs no exchangeability. The penalty
correction for variables with many columns is ours.

A candidate is what gets selected as a unit: a variable, an interaction, or a set of those that `groups` ties together.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.backends.in_memory import MemoryTraining
from lambdapath.errors import Argument, InputError, NoOptimumError, Use
from lambdapath.evaluation.tasks import run_tasks, solve_in_task, warn_of_unconverged
from lambdapath.inputs.column_rules import named_groups
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.options import Options, StabilityOptions
from lambdapath.losses import RowSample
from lambdapath.problem.solution import Solution, StopReason
from lambdapath.problem.specification import ColumnRules
from lambdapath.selection.folds import FoldPlan, Splitter, StratumCounts
from lambdapath.training import TrainingProblem

THRESHOLD = 0.75  # A variable is selected if at least this fraction of the halves keep it.
MIN_RAREST_OUTCOME = 4  # Each half needs two rows, events, or rows of the rarest class.
BATCH_SIZE = 16  # Only the start of a path is needed, so this many λ are solved at a time.
REFINEMENTS = 2  # A grid step in which too many candidates enter is subdivided up to this many times.
REFINED_POINTS = 8
# A term's steps are highly correlated, and most unstandardized levels are too rare to enter. So such columns together
# count as at most this many independent chances for their variable to enter the path.
MAX_UNSTANDARDIZED_CHANCES = 4
# A missing-value indicator may add this fraction to its variable's probability of entering by chance.
INDICATOR_CHANCE = 0.1
NO_CANDIDATE = -1
MAX_GRAM_COLUMNS = 200  # With more columns, forming the whole Gram matrix is wasteful, since few of them enter.


@dataclass(frozen=True)
class SelectionFrequencies:
    """The fraction of the halves that kept each variable. The public `Stability` is a view of it."""

    names: list[str]
    frequencies: Floats
    forced: list[str]  # the unpenalized variables, which are in every model and so are not candidates
    n_candidates: int
    max_selected: int  # the number of candidates that each half may keep, which is q in the papers
    kept: list[int]  # the number that each half did keep
    grouped: bool  # whether any candidate has several variables
    groups: list[str | None]  # the label of each variable's group, or an empty list if the user labelled none

    @property
    def n_halves(self) -> int:
        return len(self.kept)

    @property
    def selected(self) -> Mask:
        return self.frequencies >= THRESHOLD

    @property
    def bound(self) -> float:
        """The bound q² / ((2π − 1) p) on the expected number of false selections, for the threshold π."""
        return self.max_selected**2 / ((2 * THRESHOLD - 1) * self.n_candidates)


def stability_selection(whole: MemoryTraining, options: Options, settings: StabilityOptions) -> SelectionFrequencies:
    """Fit the start of the path on both halves of many random splits, and count what enters first."""
    dataset, encoder = whole.dataset, whole.encoder
    count, what = dataset.family._rarest_outcome(dataset.outcome.y[whole.rows], dataset.outcome.classes)
    problem = _problem(whole, options)
    if count < MIN_RAREST_OUTCOME:
        raise InputError(
            f"There are too few {what} (only {count}) to cut in halves: stability selection needs "
            f"{MIN_RAREST_OUTCOME} at the very least. Find more, or merge what is so rare with something else."
        )
    candidate_of = _candidates(encoder, problem.rules.groups)
    factor = np.ones(encoder.width) if callable(options.per_column.penalty_factor) else problem.rules.factor
    penalized = (factor > 0) & (factor < np.inf)
    # A variable whose values are unpenalized is in every model, even if the column for its missing values is not.
    forced = np.setdiff1d(encoder.column_terms[factor == 0], encoder.column_terms[penalized & ~encoder.marks_missing])
    candidate_of[forced] = NO_CANDIDATE
    penalized &= ~np.isin(encoder.column_terms, forced)
    movable = (problem.deviations > 0) & (problem.rules.lower < problem.rules.upper)
    n_candidates = len(np.unique(candidate_of[encoder.column_terms[penalized & movable]]))
    # A half can fit its rows exactly with one variable fewer than it has rows, and any that enter later are noise.
    max_selected = min(_max_selected(settings.false_selections, n_candidates), max(len(whole.rows) // 2 - 1, 1))

    plan = FoldPlan(2, None, False, settings.fold_groups is not None, 1, None)
    stratum_counts = StratumCounts.of(plan, dataset, dataset.family, dataset.outcome.weights > 0)
    if plan.grouped and len(stratum_counts.units) < 2:
        raise InputError(Argument("fold_groups"), " has only one group, which cannot be cut in two. Give a finer one.")
    runtime.require_memory(
        200.0 * max_selected * settings.pairs, f"Keeping the selections of {settings.pairs:,} pairs", "Use fewer."
    )
    seeds = np.random.default_rng(settings.seed).integers(2**63, size=settings.pairs).tolist()

    def pair(number: int) -> list[tuple[list[int], bool]]:
        sides = Splitter(replace(plan, seed=seeds[number]), [stratum_counts]).assign_folds(dataset)[0]
        return [
            _fit_half(whole, np.flatnonzero(sides == side), options, candidate_of, max_selected, n_candidates)
            for side in (0, 1)
        ]

    halves = [half for both in run_tasks(pair, range(settings.pairs), whole.full_matrix()) for half in both]
    warn_of_unconverged(sum(not converged for _, converged in halves), "halves' paths")
    counts = np.bincount([candidate for kept, _ in halves for candidate in kept], minlength=len(candidate_of))
    listed = np.unique(encoder.column_terms[penalized])
    return SelectionFrequencies(
        names=[encoder.term_name(term) for term in listed.tolist()],
        frequencies=counts[candidate_of[listed]] / len(halves),
        forced=[encoder.term_name(term) for term in forced.tolist()],
        n_candidates=n_candidates,
        max_selected=max_selected,
        kept=[len(kept) for kept, _ in halves],
        grouped=len(np.unique(candidate_of[listed])) < len(listed),
        groups=_group_names(options, encoder, listed),
    )


def _group_names(options: Options, encoder: Encoder, terms: Ints) -> list[str | None]:
    """Name the user's group of each term, or its groups if its columns are in several."""
    labels: dict[int, list[str]] = {}
    for label, columns in named_groups(options, encoder, encoder).items():
        for term in set(encoder.column_terms[columns].tolist()):
            labels.setdefault(term, []).append(label)
    return [", ".join(labels[term]) if term in labels else None for term in terms.tolist()] if labels else []


def _max_selected(false_selections: float, n_candidates: int) -> int:
    """Return the largest q for which the bound on false selections is at most `false_selections`."""
    if not n_candidates:
        raise InputError("No variable can be selected: each is constant, unpenalized or left out.")
    margin = (2 * THRESHOLD - 1) * n_candidates
    max_selected = math.floor(math.sqrt(false_selections * margin) + 1e-9)
    if max_selected < 1:
        raise InputError(
            f"With {n_candidates:,} to choose from, a bound of {false_selections:g} lets a half keep less than one "
            "variable. Allow at least ", Use(false_selections=math.ceil(1e4 / margin) / 1e4), ".",
        )  # fmt: skip
    return min(max_selected, n_candidates)


def _candidates(encoder: Encoder, groups: Ints | None) -> Ints:
    """Return the candidate to which each term belongs. Terms that share a group form one candidate."""
    n_terms = int(encoder.column_terms.max()) + 1
    if groups is None:
        return np.arange(n_terms)
    from scipy.sparse.csgraph import connected_components

    size = n_terms + encoder.width
    links = sp.coo_array((np.ones(encoder.width), (encoder.column_terms, n_terms + groups)), shape=(size, size))
    return np.unique(connected_components(links, directed=False)[1][:n_terms], return_inverse=True)[1]


def _problem(training: MemoryTraining, options: Options) -> TrainingProblem:
    if training.encoder.width <= MAX_GRAM_COLUMNS:
        return training.problem(options, training.sample())
    matrix, outcome = training.encoded()
    sample = RowSample(matrix, training.family, outcome)
    training.dataset.check_finite(sample.summary)
    return training.problem(options, sample)


def _fit_half(
    whole: MemoryTraining, rows: Ints, options: Options, candidate_of: Ints, max_selected: int, n_candidates: int
) -> tuple[list[int], bool]:
    """Return the first candidates to enter the path of these rows, and whether its fits converged."""
    training = whole.subset(lambda: rows)
    try:
        problem = _problem(training, options)
    except NoOptimumError as error:
        raise error.within("a half of the rows").adding(" Each half needs some rows of every kind.") from None
    candidates = candidate_of[training.encoder.column_terms]
    indicators = training.encoder.missing_indicators
    multipliers = _penalty_multipliers(problem.rules, candidates, indicators, max_selected / n_candidates)
    if (multipliers > 1).any():
        rules = replace(problem.rules, factor=problem.rules.factor * multipliers)
        problem = training.problem(options, problem.sample, rules)
    order = _EntryOrder(problem, candidates, min(max_selected, max(len(rows) - 1, 1)))
    return order.find(), order.converged


def _penalty_multipliers(rules: ColumnRules, candidates: Ints, indicators: Mask, share: float) -> Floats:
    """Return multipliers of the columns' penalties that make each candidate about as likely to enter by chance.

    A factor enters as soon as any of its levels does, so a factor of pure noise would otherwise be selected. `share` is
    the fraction of the candidates that a half keeps. Each multiplier is the ratio by which the normal quantile for that
    probability grows under the correction of Šidák (1967).

    The columns in `indicators` mark missing values. They do not raise their variables' penalties, and get a larger
    penalty themselves instead.
    """
    from scipy.special import ndtri

    penalized = (rules.factor > 0) & (rules.factor < np.inf) & (candidates != NO_CANDIDATE)
    groups = np.arange(len(candidates)) if rules.groups is None else rules.groups
    lone_indicators = indicators & (np.bincount(groups)[groups] == 1)
    counted = np.flatnonzero(penalized & ~lone_indicators)
    counted = counted[np.unique(groups[counted], return_index=True)[1]]  # The columns of a group enter together.
    standardized = np.isnan(rules.scale[counted])
    chances, others = (
        np.bincount(candidates[counted], kind, candidates.max() + 1) for kind in (standardized, ~standardized)
    )
    chances = np.maximum(chances + others.clip(max=MAX_UNSTANDARDIZED_CHANCES), 1)[candidates]
    chances[candidates == NO_CANDIDATE] = 1
    beside_values = lone_indicators & np.isin(candidates, candidates[counted])
    chances[beside_values] = np.maximum(chances[beside_values], 1 / INDICATOR_CHANCE)
    share = min(share, 0.5)
    return np.where(chances > 1, ndtri((1 - (1 - share) ** (1 / chances)) / 2) / ndtri(share / 2), 1.0)


class _EntryOrder:
    """A search along one path for the first `limit` candidates to enter. `candidate_of` is by column."""

    def __init__(self, problem: TrainingProblem, candidate_of: Ints, limit: int) -> None:
        self._problem = problem
        self._candidate_of = np.where(problem.rules.factor > 0, candidate_of, NO_CANDIDATE)
        self._limit = limit
        self._entered: list[int] = []
        self.converged = True

    def find(self) -> list[int]:
        """Follow the path until enough candidates have entered or it ends, and return them in order."""
        grid = self._problem.grid()
        before = None
        for first in range(0, len(grid), BATCH_SIZE):
            batch, stop = solve_in_task(self._problem, grid[first : first + BATCH_SIZE], before, saturation=True)
            before, overfull = self._follow(batch, before)
            if overfull is not None:
                self._refine(before, overfull)
            if len(self._entered) == self._limit or stop != StopReason.END_OF_GRID:
                break
        return self._entered

    def _follow(self, batch: Solution, before: Solution | None) -> tuple[Solution | None, Solution | None]:
        """Add the candidates that enter at each point of a batch, unless they would exceed the limit.

        Return the last point that was within the limit, and the point that exceeded it, if any.
        """
        for k, coefs in enumerate(batch.coefs):
            self.converged &= bool(batch.converged[k])
            new = self._new_candidates(batch.columns[coefs.any(axis=0)])
            if len(self._entered) + len(new) > self._limit:
                return batch[k - 1] if k else before, batch[k]
            self._entered += new
            if len(self._entered) == self._limit:
                break
        return batch[len(batch) - 1], None

    def _refine(self, before: Solution | None, overfull: Solution) -> None:
        """Solve on a finer grid between two points at which too many entered. Ties go to the larger coefficient."""
        for _ in range(REFINEMENTS):
            top = self._problem.lambda_max if before is None else before.lambdas[0]
            finer = np.linspace(top, overfull.lambdas[0], REFINED_POINTS + 1)[1:]
            before, nearer = self._follow(solve_in_task(self._problem, finer, before)[0], before)
            if nearer is None:
                return
            overfull = nearer
        sizes = np.linalg.norm(overfull.coefs[0], axis=0) * self._problem.deviations[overfull.columns]
        new = self._new_candidates(overfull.columns[np.argsort(-sizes, kind="stable")])
        self._entered += new[: self._limit - len(self._entered)]

    def _new_candidates(self, columns: Ints) -> list[int]:
        known = {NO_CANDIDATE, *self._entered}
        return [found for found in dict.fromkeys(self._candidate_of[columns].tolist()) if found not in known]
