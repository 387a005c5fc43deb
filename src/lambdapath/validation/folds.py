"""Which rows each fold holds out."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from lambdapath._types import Array, Ints, Mask
from lambdapath.inputs.options import whole
from lambdapath.vectors import codes_of, distinct


@dataclass(frozen=True)
class Folds:
    """Without `trains`, each repeat's folds divide the rows, and each fold trains on the others."""

    tests: list[Ints]
    repeat: Ints
    names: list[str]
    ids: Array
    trains: list[Ints] | None = None

    def __len__(self) -> int:
        return len(self.tests)

    def train(self, fold: int, weighted: Mask) -> Ints:
        if self.trains is not None:
            return self.trains[fold][weighted[self.trains[fold]]]
        kept = weighted.copy()
        kept[self.tests[fold]] = False
        return np.flatnonzero(kept)


@dataclass(frozen=True)
class FoldPlan:
    """The caller's wishes. Exactly one of `count`, `splitter` and `labelled` says how to divide the rows."""

    count: int | None
    splitter: Any
    labelled: bool
    repeats: int
    seed: int | None

    @classmethod
    def read(cls, folds: Any, repeats: Any, seed: Any) -> "FoldPlan":
        repeats, seed = whole(repeats, "repeats", 1), None if seed is None else whole(seed, "seed", 0)
        if isinstance(folds, Integral) or not (isinstance(folds, str) or hasattr(folds, "split") or hasattr(folds, "__len__")):
            return cls(whole(folds, "folds", 2), None, False, repeats, seed)
        if repeats > 1 or seed != 0:
            raise ValueError("repeats and seed shuffle the default folds, so they go with a number of folds only.")
        pairs = isinstance(folds, list) and len(folds) > 0 and isinstance(folds[0], tuple)
        splitter = folds if pairs or (hasattr(folds, "split") and not isinstance(folds, str)) else None
        return cls(None, splitter, splitter is None, 1, seed)


def shuffled(plan: FoldPlan, weighted: Mask, kinds: Array | None, groups: Array | None) -> Folds:
    """Deals the rows, or their groups, to the folds like cards, one kind after another."""
    assert plan.count
    rows, count, generator = np.flatnonzero(weighted), plan.count, np.random.default_rng(plan.seed)
    kind = np.zeros(len(rows), np.int64) if kinds is None else np.unique(kinds[rows], return_inverse=True)[1]
    unit = None if groups is None else codes_of(groups[rows], distinct(groups[rows], "fold_groups"), "fold_groups")
    units = len(rows) if unit is None else unit.max() + 1
    if count > units:
        raise ValueError(f"folds={count}, but there are only {units} {'rows' if unit is None else 'fold_groups'}. Use fewer folds.")
    ids = np.full((plan.repeats, len(weighted)), -1)
    for labels in ids:
        order = generator.permutation(units)
        if unit is None:
            labels[rows[order[np.argsort(kind[order], kind="stable")]]] = np.arange(units) % count
        else:
            labels[rows] = _deal_groups(unit, kind, order, count)[unit]
    tests = [test for labels in ids for test in _members(labels, count)]
    names = [f"fold {f}" + f" of repeat {r}" * (plan.repeats > 1) for r in range(plan.repeats) for f in range(count)]
    return Folds(tests, np.arange(plan.repeats).repeat(count), names, ids if plan.repeats > 1 else ids[0])


def _deal_groups(group: Ints, kind: Ints, order: Ints, count: int) -> Ints:
    """Each group, large ones first, goes to the fold that is furthest short of its kinds."""
    shares = np.zeros((len(order), kind.max() + 1))
    np.add.at(shares, (group, kind), 1 / np.bincount(kind)[kind])
    size = np.floor(np.log2(shares.sum(axis=1)))  # coarse, so that the seed still matters
    filled, fold = np.zeros((count, shares.shape[1])), np.empty(len(order), np.int64)
    for turn, g in enumerate(order[np.argsort(-size[order], kind="stable")]):
        fold[g] = turn if turn < count else (filled @ (shares[g] + 1e-9)).argmin()
        filled[fold[g]] += shares[g]
    return fold


def labelled(labels: Array, usable: Mask, weighted: Mask) -> Folds:
    names = distinct(labels[weighted], "folds")
    if len(names) < 2:
        raise ValueError("folds must label at least two different folds.")
    codes = np.full(len(labels), -1)
    known = usable & np.isin(labels, names) if not weighted.all() else weighted
    codes[known] = codes_of(labels[known], names, "folds")
    return Folds(_members(codes, len(names)), np.zeros(len(names), np.int64), [f"fold {name!r}" for name in names.tolist()], labels.copy())


def from_splitter(splitter: Any, usable: Mask, y: Array, groups: Array | None) -> Folds:
    """From a scikit-learn splitter, or a list of (train, test) pairs."""
    rows = np.flatnonzero(usable)
    if isinstance(splitter, list):
        everyone = np.arange(len(usable))
        splits = [tuple(everyone[part][usable[part]] for part in pair) for pair in splitter]
    else:
        found = splitter.split(np.zeros((len(rows), 1)), y[rows], None if groups is None else groups[rows])
        splits = [(rows[train], rows[test]) for train, test in found]
    if len(splits) < 2:
        raise ValueError("folds must give at least two splits.")
    trains, tests = ([np.sort(part) for part in side] for side in zip(*splits, strict=True))
    for f, (train, test) in enumerate(zip(trains, tests, strict=True)):
        if len(np.unique(np.concatenate([train, test]))) < len(train) + len(test):
            raise ValueError(f"folds has a row twice in split {f}; training and held-out rows must be distinct.")

    # Splits that go through all the rows, again and again, are repeats.
    repeat = np.concatenate([[0], np.cumsum([len(test) for test in tests[:-1]])]) // len(rows)
    ids = np.full((repeat[-1] + 1, len(usable)), -1)
    for f, test in enumerate(tests):
        ids[repeat[f], test] = f - np.searchsorted(repeat, repeat[f])
    divides = (ids[:, rows] >= 0).all() and sum(map(len, tests)) == len(ids) * len(rows)
    names = [f"fold {f}" for f in range(len(tests))]
    if divides and all(len(train) + len(test) == len(rows) for train, test in zip(trains, tests, strict=True)):
        return Folds(tests, repeat, names, ids if len(ids) > 1 else ids[0])
    last = np.full(len(usable), -1)
    for f, test in enumerate(tests):
        last[test] = f
    return Folds(tests, np.zeros(len(tests), np.int64), names, last, trains)


def check_groups_together(folds: Folds, groups: Array, weighted: Mask) -> None:
    codes = codes_of(groups, distinct(groups, "fold_groups"), "fold_groups")
    for f, test in enumerate(folds.tests):
        split = test[np.isin(codes[test], codes[folds.train(f, weighted)])]
        if len(split):
            raise ValueError(f"folds puts rows of fold_groups {groups.item(split[0])!r} on both sides of {folds.names[f]}.")


def _members(codes: Ints, count: int) -> list[Ints]:
    order = np.argsort(codes.astype(np.int16) if count < 2**15 else codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes + 1, minlength=count + 1))[:-1])[1:]
