"""Which rows each fold holds out.

`FoldPlan` is what the caller asked for. `Splitter` makes shuffled and labelled folds, and `from_splitter` reads those
of a scikit-learn splitter. A hold-out is a single fold. Forward folds are periods, each of which trains on the earlier
rows (the rolling origin of Tashman, 2000). A row's fold follows from counts alone, so that the same rows get the same
folds in memory and on Dask, however they are partitioned.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath._support.vectors import distinct_labels, label_codes
from lambdapath.errors import Argument, InputError, MessagePart, Use
from lambdapath.families import Family
from lambdapath.inputs.arguments import fraction, integer
from lambdapath.inputs.dataset import Dataset
from lambdapath.inputs.options import FoldOptions

BYTES_PER_FOLD = 10_000  # a lower bound for the objects of one fold's path
BYTES_PER_ROW = 24  # in each repeat, for a row's fold and its position among that fold's rows
MARKS = {"false": 0, "0": 0, "true": 1, "1": 1}
MIN_HELD_OUT = 2  # a standard error needs this many rows
FEISTEL_ROUNDS = 6  # four give a permutation that looks random, and two more cost little


@dataclass(frozen=True)
class Folds:
    """The folds of rows that are in memory."""

    tests: list[Ints]  # each fold's held-out rows
    repeat: Ints  # the repeat that each fold belongs to
    names: list[str]
    ids: Array  # each row's fold, (rows,) or (repeats, rows)
    trains: list[Ints] | None = None  # None if each fold trains on all the rows that it does not hold out
    is_forward: bool = False  # whether each fold trains instead on the rows whose `ids` are below its own

    def __len__(self) -> int:
        return len(self.tests)

    def train(self, fold: int, weighted: Mask) -> Ints:
        """Return a fold's training rows, leaving out those without weight."""
        if self.trains is not None:
            return self.trains[fold][weighted[self.trains[fold]]]
        if self.is_forward:
            return np.flatnonzero(weighted & (self.ids < fold))
        kept = weighted.copy()
        kept[self.tests[fold]] = False
        return np.flatnonzero(kept)


@dataclass(frozen=True)
class FoldPlan:
    """How the caller wants the rows divided. One of `count`, `splitter`, `labelled`, `share` and `marked` is set."""

    count: int | None  # the number of shuffled or forward folds
    splitter: Any  # a scikit-learn splitter, or a list of (train, test) pairs
    labelled: bool  # whether `folds` gives each row's fold
    grouped: bool  # whether `fold_groups` is given
    repeats: int
    seed: int | None
    share: float | None = None  # the share of the rows that a shuffled or forward hold-out takes
    marked: bool = False  # whether `holdout` says of each row whether it is held out
    forward: bool = False  # whether the rows are cut in order of time, and not shuffled

    @property
    def is_holdout(self) -> bool:
        return self.marked or self.share is not None

    @property
    def fixed_by(self) -> str | None:
        """The argument that gives each row's fold, if one does."""
        return "folds" if self.labelled else "holdout" if self.marked else "forward" if self.forward else None

    @classmethod
    def read(cls, options: FoldOptions) -> "FoldPlan":
        folds = options.folds
        grouped = options.fold_groups is not None
        if options.forward is not None:
            return cls._read_forward(options)
        if options.holdout is not None:
            return cls._read_holdout(options, grouped)
        folds = list(folds) if isinstance(folds, Iterator) else folds
        if not (hasattr(folds, "split") or hasattr(folds, "__len__")):
            return cls(integer(folds, "folds", 2), None, False, grouped, options.repeats, options.seed)
        if options.repeats != FoldOptions.repeats or options.seed != FoldOptions.seed:
            message = " shuffle the default folds, so they go with a number of folds only."
            raise InputError(Argument("repeats"), " and ", Argument("seed"), message)
        splits = _is_pairs(folds) or (hasattr(folds, "split") and not isinstance(folds, str))
        if splits and not grouped and _wants_groups(folds):
            raise InputError(
                f"{type(folds).__name__} needs each row's group. Give them as ", Argument("fold_groups"), "."
            )
        return cls(None, folds if splits else None, not splits, grouped, 1, options.seed)

    @classmethod
    def _read_forward(cls, options: FoldOptions) -> "FoldPlan":
        opening = Argument("forward"), " cuts the rows in order of time, so "
        if is_marked(options.holdout):
            raise InputError(*opening, Argument("holdout"), " must be the share of the latest rows.")
        if not is_count(options.folds):
            raise InputError(*opening, Argument("folds"), " must be a number.")
        for name in ("repeats", "seed") if options.holdout is None else ("repeats",):
            if getattr(options, name) != getattr(FoldOptions, name):
                raise InputError(*opening, "nothing is shuffled. Leave out ", Argument(name), ".")
        return replace(cls.read(replace(options, forward=None)), forward=True)

    @classmethod
    def _read_holdout(cls, options: FoldOptions, grouped: bool) -> "FoldPlan":
        for name in ("folds", "repeats"):
            if not (isinstance(value := getattr(options, name), Integral) and value == getattr(FoldOptions, name)):
                raise InputError(
                    Argument("holdout"), " is one split in place of folds, so leave out ", Argument(name), "."
                )
        marked = is_marked(options.holdout)
        share = None if marked else fraction(options.holdout, "holdout")
        return cls(None, None, False, grouped, 1, options.seed, share, marked)


def expected_folds(options: FoldOptions) -> int:
    """Guess the number of folds without reading any rows, for a progress bar."""
    count = int(options.folds) if isinstance(options.folds, Integral) else FoldOptions.folds
    return count * options.repeats if options.holdout is None else 1


def is_count(folds: Any) -> bool:
    """Return whether `folds` is a number of folds, and not their labels, their splits or a splitter."""
    return not (hasattr(folds, "split") or np.iterable(folds))


def is_marked(holdout: Any) -> bool:
    """Return whether `holdout` is a value for each row, or the name of their column, and not a share."""
    return hasattr(holdout, "__len__")


def _is_pairs(folds: Any) -> bool:
    if not isinstance(folds, list | tuple) or not folds or not isinstance(folds[0], list | tuple | np.ndarray):
        return False
    return len(folds[0]) == 2 and all(np.ndim(part) == 1 for part in folds[0])


def _wants_groups(splitter: Any) -> bool:
    routing = getattr(splitter, "get_metadata_routing", None)
    return bool(routing and routing().consumes("split", ["groups"]))


def from_splitter(splitter: Any, X: Any, y: Array, groups: Array | None, usable: Mask) -> Folds:
    """Make folds from a scikit-learn splitter, or from (train, test) pairs.

    The splitter sees every row that the caller gave. Rows that are not `usable` are then removed from its splits.
    """
    rows = np.flatnonzero(usable)
    all_rows = np.arange(len(usable))
    splits = []
    for f, pair in enumerate(splitter if _is_pairs(splitter) else splitter.split(X, y, groups)):
        try:
            train, test = (all_rows[np.asarray(part)] if len(part) else rows[:0] for part in pair)
        except IndexError:
            message = f" must hold row numbers below {len(usable)}, and split {f} does not."
            raise InputError(Argument("folds"), message) from None
        if usable[test].any() or not len(test):
            splits.append((train[usable[train]], test[usable[test]]))
    if len(splits) < 2:
        raise InputError(Argument("folds"), " must give at least two splits.")
    trains, tests = ([np.sort(part) for part in side] for side in zip(*splits, strict=True))
    for f, (train, test) in enumerate(zip(trains, tests, strict=True)):
        if len(np.unique(np.concatenate([train, test]))) < len(train) + len(test):
            raise InputError(
                Argument("folds"), f" has a row twice in split {f}; training and held-out rows must be distinct."
            )

    # Recognize repeats: runs of splits that each hold out every row once.
    repeat = np.concatenate([[0], np.cumsum([len(test) for test in tests[:-1]])]) // len(rows)
    ids = np.full((repeat[-1] + 1, len(usable)), -1)
    for f, test in enumerate(tests):
        ids[repeat[f], test] = f - np.searchsorted(repeat, repeat[f])
    has_whole_repeats = (ids[:, rows] >= 0).all() and sum(map(len, tests)) == len(ids) * len(rows)
    names = [f"fold {f}" for f in range(len(tests))]
    trains_on_rest = all(len(train) + len(test) == len(rows) for train, test in zip(trains, tests, strict=True))
    if has_whole_repeats and trains_on_rest:
        return Folds(tests, repeat, names, ids if len(ids) > 1 else ids[0])
    last = np.full(len(usable), -1)
    for f, test in enumerate(tests):
        last[test] = f
    return Folds(tests, np.zeros(len(tests), np.int64), names, last, trains)


def check_groups_together(folds: Folds, groups: Array, weighted: Mask, argument: str) -> None:
    """Raise if any fold has rows of one group among both its training and its held-out rows."""
    codes = label_codes(groups, distinct_labels(groups, "fold_groups"), "fold_groups")
    for f, test in enumerate(folds.tests):
        split = test[np.isin(codes[test], codes[folds.train(f, weighted)])]
        if len(split):
            raise InputError(
                Argument(argument),
                f" puts rows of fold_groups {groups.item(split[0])!r} on both sides of {folds.names[f]}.",
            )


def rows_by_code(codes: Ints, count: int) -> list[Ints]:
    """Return the rows that have each code from 0 to `count` − 1. Rows with the code −1 are left out."""
    order = np.argsort(codes.astype(np.int16) if count < 2**15 else codes, kind="stable")  # int16 gets a radix sort.
    return np.split(order, np.cumsum(np.bincount(codes + 1, minlength=count + 1))[:-1])[1:]


@dataclass(frozen=True)
class StratumCounts:
    """How many of one partition's weighted rows fall in each unit and stratum.

    A unit is a set of rows that stay together: those with one fold label, group or time. Without these there is a
    single unit. A stratum is a set that is spread evenly over the folds, such as a class.
    """

    units: Array
    strata: Array
    counts: Ints  # (units, strata)

    @classmethod
    def plain(cls, rows: int) -> "StratumCounts":
        """Make the counts of a partition whose rows have no labels, groups or strata."""
        labels = np.zeros(min(rows, 1), int)
        return cls(labels, labels, np.full((len(labels),) * 2, rows))

    @classmethod
    def of(cls, plan: FoldPlan, dataset: Dataset, family: Family, weighted: Mask) -> "StratumCounts":
        columns = _units_and_strata(plan, dataset, family, np.flatnonzero(weighted))
        units, strata = (distinct_labels(column, "folds or fold_groups") for column in columns)
        cells = label_codes(columns[0], units, "") * len(strata) + label_codes(columns[1], strata, "")
        counts = np.bincount(cells, minlength=len(units) * len(strata))
        return cls(units, strata, counts.reshape(len(units), len(strata)))


def _units_and_strata(plan: FoldPlan, dataset: Dataset, family: Family, rows: Ints) -> tuple[Array, Array]:
    """Return the unit and the stratum of each of these rows."""
    zeros = np.zeros(len(rows), int)
    if plan.marked:
        return _read_marks(dataset, rows), zeros
    if plan.forward:
        times = dataset.per_row["forward"][rows]
        return times.astype(np.int64) if times.dtype.kind in "mM" else times, zeros
    units = dataset.per_row.get("folds" if plan.labelled else "fold_groups")
    strata = None if plan.labelled else family._fold_strata(dataset.per_row["y"][rows])
    return zeros if units is None else units[rows], zeros if strata is None else strata


def _read_marks(dataset: Dataset, rows: Ints) -> Ints:
    """Return 1 for each of these rows that `holdout` marks, and 0 for the others."""
    values = dataset.per_row["holdout"][rows]
    labels = distinct_labels(values, "holdout")
    words = [str(label).lower().removesuffix(".0") for label in labels.tolist()]
    for label, word in zip(labels.tolist(), words, strict=True):
        if word not in MARKS:
            message = f" must be true or false, or 1 or 0, in each row, but it has {label!r}."
            raise InputError(dataset.argument("holdout"), message)
    return np.array([MARKS[word] for word in words], np.int64)[label_codes(values, labels, "holdout")]


class Splitter:
    """Assigns rows to stratified folds. Given every partition's counts, it can assign any one partition on its own."""

    def __init__(self, plan: FoldPlan, partitions: list[StratumCounts]) -> None:
        self.plan = plan
        counted = [part for part in partitions if part.counts.size]
        self.units = np.unique(np.concatenate([part.units for part in counted]))
        self.strata = np.unique(np.concatenate([part.strata for part in counted]))
        counts = np.zeros((len(self.units), len(self.strata)), np.int64)
        self._earlier = []  # for each partition, how many rows of each stratum come before it
        for part in partitions:
            self._earlier.append(counts.sum(axis=0))
            if part.counts.size:
                cells = np.ix_(np.searchsorted(self.units, part.units), np.searchsorted(self.strata, part.strata))
                counts[cells] += part.counts
        self._totals = counts.sum(axis=0)
        generator = np.random.default_rng(plan.seed)
        self._by_unit: Ints | None = None  # each unit's fold in each repeat, unless single rows are shuffled
        if plan.is_holdout:
            self._plan_holdout(counts, generator)
        else:
            self._plan_folds(counts, generator, float(max(part.counts.sum() for part in partitions)))
        self.repeat = np.arange(plan.repeats).repeat(self.count)
        self._keys = generator.integers(2**63, size=(plan.repeats, len(self.strata), FEISTEL_ROUNDS), dtype=np.uint64)

    def _plan_folds(self, counts: Ints, generator: np.random.Generator, most_rows: float) -> None:
        plan = self.plan
        self.count = plan.count or len(self.units)
        if plan.forward:
            check_enough_times(len(self.units), self.count)
        available = len(self.units) if plan.labelled or plan.grouped else counts.sum()
        if self.count < 2:
            raise InputError(Argument("folds"), " must label at least two different folds.")
        if self.count > available:
            what = "fold_groups" if plan.grouped else "rows"
            remedy: list[MessagePart] = ["Use fewer, such as ", Use(folds=int(available)), "."] if available > 1 else []
            raise InputError(Argument("folds"), f" is {self.count}, but there are only {available} {what}. ", *remedy)
        needed = plan.repeats * (BYTES_PER_FOLD * self.count + BYTES_PER_ROW * most_rows)
        runtime.require_memory(needed, f"Making {plan.repeats:,} repeats of {self.count:,} folds", "Use fewer.")
        labels = self.units.tolist() if plan.labelled else range(self.count)
        repeats = [f" of repeat {r}" for r in range(plan.repeats)] if plan.repeats > 1 else [""]
        self.names = [f"fold {label!r}{of_repeat}" for of_repeat in repeats for label in labels]
        if plan.labelled:
            self._by_unit = np.arange(self.count)[None]
        elif plan.forward:
            self._by_unit = _cut_in_order(counts[:, 0], np.ones(self.count + 1))[None] - 1
        elif plan.grouped:
            shares, sizes = counts / self._totals, np.ones(self.count)
            self._by_unit = np.array([_assign_groups(shares, generator, sizes) for _ in range(plan.repeats)])

    def _plan_holdout(self, counts: Ints, generator: np.random.Generator) -> None:
        """Set up one fold. The rows that it trains on get −1, as rows that are never held out do."""
        share, total = self.plan.share, int(counts.sum())
        self.count, self.names = 1, ["the hold-out"]
        if share is None:
            self._by_unit = self.units[None] - 1
        elif self.plan.forward:
            check_enough_times(len(self.units), 1)
            self._by_unit = _cut_in_order(counts[:, 0], np.array([1 - share, share]))[None] - 1
        elif self.plan.grouped:
            self._by_unit = _assign_groups(counts / self._totals, generator, np.array([1 - share, share]))[None] - 1
        held = int(self._n_held_out(total) if self._by_unit is None else counts[self._by_unit[0] == 0].sum())
        if not MIN_HELD_OUT <= held < total:
            whole_groups = " in whole fold_groups" if share and self.plan.grouped else ""
            raise InputError(
                Argument("holdout"), f" takes {held:,} of the {total:,} rows to fit{whole_groups}. It must take at "
                f"least {MIN_HELD_OUT}, and leave some to train on.",
            )  # fmt: skip

    def _n_held_out(self, n_rows: Any) -> Any:
        """Return how many of the first `n_rows` shuffled rows a hold-out takes."""
        return np.floor(n_rows * self.plan.share + 0.5)

    def _fold_at(self, positions: Ints) -> Ints:
        """Deal out the shuffled rows: to the folds in rotation, or to a hold-out at even intervals."""
        if self.plan.share is None:
            return positions % self.count
        return np.where(self._n_held_out(positions + 1) > self._n_held_out(positions), 0, -1)

    def assign_folds(self, dataset: Dataset, partition: int = 0) -> Ints:
        """Return each row's fold in each repeat, (repeats, rows). A row without weight gets −1."""
        rows = dataset.rows
        units, strata = _units_and_strata(self.plan, dataset, dataset.family, rows)
        folds = np.full((self.plan.repeats, len(dataset.usable)), -1)
        if self._by_unit is not None:
            folds[:, rows] = self._by_unit[:, label_codes(units, self.units, "folds")]
            return folds
        # Shuffle each stratum, put the strata end to end, and deal out the rows.
        stratum = label_codes(strata, self.strata, "y")
        starts = np.cumsum(self._totals) - self._totals
        for k, total in enumerate(self._totals):
            members = rows[stratum == k]
            ranks = self._earlier[partition][k] + np.arange(len(members))
            for repeat, keys in enumerate(self._keys[:, k]):
                folds[repeat, members] = self._fold_at(starts[k] + _permute(ranks, total, keys))
        return folds

    def uses(self, folds: Ints, fold: int, held_out: bool) -> Mask:
        """Return which rows a fold holds out or else trains on, given each row's fold in that repeat."""
        return folds == fold if held_out else folds < fold if self.plan.forward else folds != fold


def check_enough_times(n_times: int, n_folds: int) -> None:
    """Raise unless there is a distinct time for each forward fold, and an earlier one for the first to train on."""
    if n_times > n_folds:
        return
    found = f" has only {n_times:,} distinct time{'s' * (n_times > 1)}, and "
    needs = f"{n_folds:,} folds need {n_folds + 1:,}" if n_folds > 1 else "a hold-out needs 2"
    remedy: list[MessagePart] = ["Use fewer, such as ", Use(folds=n_times - 1), "."]
    if n_times < 3:
        remedy = ["Give finer times, or more periods."]
    raise InputError(Argument("forward"), found, needs, ", since the earliest rows are only trained on. ", *remedy)


def _cut_in_order(counts: Ints, sizes: Floats) -> Ints:
    """Return the block of each of some consecutive units that have these counts of rows. No block is empty.

    `sizes` are the blocks' intended relative sizes. Each takes its share of the rows that remain, so that one very
    common time does not starve the blocks after it.
    """
    before = np.append(0, counts.cumsum())
    shares = sizes / sizes[::-1].cumsum()[::-1]
    ends = [0]
    for block, share in enumerate(shares):
        wanted = before[ends[-1]] + share * (before[-1] - before[ends[-1]])
        end = int(before.searchsorted(wanted))
        end -= wanted - before[end - 1] < before[end] - wanted
        ends.append(min(max(end, ends[-1] + 1), len(counts) - (len(sizes) - 1 - block)))
    return np.arange(len(sizes)).repeat(np.diff(ends))


def _permute(ranks: Ints, total: Any, keys: Array) -> Ints:
    """Return where a keyed, pseudorandom permutation of range(total) sends these ranks, without forming the rest of it.

    A Feistel network permutes the cells of a square that just covers the range, and is applied again to any that land
    outside the range. This is the cycle walking of Black and Rogaway (2002).
    """
    side = np.uint64(np.ceil(np.sqrt(total)))
    positions = ranks.astype(np.uint64)
    pending = np.arange(len(ranks))
    while len(pending):
        left, right = np.divmod(positions[pending], side)
        for key in keys:
            # Hash the right half with two multiplications by odd constants, each followed by a shift.
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = ((mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(32)
            left, right = right, (left + mixed) % side
        positions[pending] = left * side + right
        pending = pending[positions[pending] >= np.uint64(total)]
    return positions.astype(np.int64)


def _assign_groups(shares: Floats, generator: np.random.Generator, sizes: Floats) -> Ints:
    """Give each group, the largest first, to the fold that has least of the group's strata so far, for its size.

    `shares` is each group's share of each stratum, (groups, strata). `sizes` are the folds' intended relative sizes.
    """
    count, are_equal = len(sizes), not np.ptp(sizes)
    order = generator.permutation(len(shares))
    size = np.floor(np.log2(shares.sum(axis=1)))  # Coarse sizes leave ties for the seed to break.
    filled = np.zeros((count, shares.shape[1]))
    fold = np.empty(len(shares), np.int64)
    for turn, group in enumerate(order[np.argsort(-size[order], kind="stable")]):
        if are_equal:
            # The first groups start one fold each. After that, the small constant breaks ties towards the emptiest.
            fold[group] = turn if turn < count else (filled @ (shares[group] + 1e-9)).argmin()
        else:
            # Counting half of the group keeps a large one out of a small fold. The last makes sure that none is empty.
            load = (filled + shares[group] / 2) @ shares[group] / sizes
            is_last_chance = turn == len(shares) - 1 and not filled.any(axis=1).all()
            fold[group] = filled.sum(axis=1).argmin() if is_last_chance else load.argmin()
        filled[fold[group]] += shares[group]
    return fold
