"""Which rows each fold holds out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Ints, Mask
from lambdapath._support.vectors import codes_of, distinct
from lambdapath.inputs.arguments import whole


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
    grouped: bool
    repeats: int
    seed: int | None

    @classmethod
    def read(cls, folds: Any, grouped: bool, repeats: Any, seed: Any) -> "FoldPlan":
        repeats, seed = whole(repeats, "repeats", 1), None if seed is None else whole(seed, "seed", 0)
        folds = list(folds) if isinstance(folds, Iterator) else folds
        if not (hasattr(folds, "split") or hasattr(folds, "__len__")):
            return cls(whole(folds, "folds", 2), None, False, grouped, repeats, seed)
        if repeats > 1 or seed != 0:
            raise ValueError("repeats and seed shuffle the default folds, so they go with a number of folds only.")
        pairs = isinstance(folds, list) and len(folds) > 0 and isinstance(folds[0], tuple)
        splitter = folds if pairs or (hasattr(folds, "split") and not isinstance(folds, str)) else None
        return cls(None, splitter, splitter is None, grouped, 1, seed)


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
            raise ValueError(
                f"folds puts rows of fold_groups {groups.item(split[0])!r} on both sides of {folds.names[f]}."
            )


def members(codes: Ints, count: int) -> list[Ints]:
    """The rows with each code. -1 is no code."""
    order = np.argsort(codes.astype(np.int16) if count < 2**15 else codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes + 1, minlength=count + 1))[:-1])[1:]
