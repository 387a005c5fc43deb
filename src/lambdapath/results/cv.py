"""The result of cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.inputs.arguments import choice
from lambdapath.present.explanation import Standing
from lambdapath.present.values import CurveView
from lambdapath.problem.solution import Solution
from lambdapath.results.model import At, Spot
from lambdapath.results.path import Path
from lambdapath.results.readable import Readable
from lambdapath.results.summary import cv_summary
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import Curve, choose

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Readable):
    """A path with its cross-validation curve. After a search, the attributes describe the best l1_ratio and γ."""

    path: Path
    metric: Metric
    curves: list[Curve]
    fold_scores: Floats  # (folds, lambdas)
    fold_paths: list[Path]  # a saved model has none, but keeps `saved_selections`
    fold_ids: Array | None = None
    predict_held_out: Callable[[list[Path], list[Solution], str], Array] | None = None
    saved_selections: Ints | None = None

    @property
    def curve(self) -> Curve:
        return next(curve for curve in self.curves if curve.l1_ratio == self.l1_ratio)

    @cached_property
    def choices(self) -> dict[str, tuple[int, int]]:
        return choose(self.curve.losses(self.metric.higher_is_better), self.curve.se)

    @property
    def lambdas(self) -> Floats:
        return self.path.lambdas

    @property
    def l1_ratio(self) -> float:
        return self.path.l1_ratio

    @property
    def mean(self) -> Floats:
        return self.curve.mean[self.choices["min"][0]].copy()

    @property
    def se(self) -> Floats:
        return self.curve.se[self.choices["min"][0]].copy()

    @property
    def lambda_min(self) -> float:
        return self._resolve("min", None)[0]

    @property
    def lambda_1se(self) -> float:
        return self._resolve("1se", None)[0]

    @property
    def gamma_min(self) -> float:
        return self._resolve("min", None)[1]

    @property
    def gamma_1se(self) -> float:
        return self._resolve("1se", None)[1]

    @property
    def selections(self) -> Ints:
        """How many folds have each of the path's columns nonzero: (lambdas, columns of `path.solution`)."""
        if self.saved_selections is not None:
            return self.saved_selections
        columns = self.path.solution.columns
        counts = np.zeros((len(self.lambdas), len(columns)), np.int64)
        for fold in self.fold_paths:
            _, ours, theirs = np.intersect1d(columns, fold.solution.columns, return_indices=True)
            counts[:, ours] += fold.solution.coefs[:, :, theirs].any(axis=1)
        return counts

    def results(self) -> "pd.DataFrame":
        """A row for each l1_ratio, γ and λ that was tried. Only `eligible` ones could be selected."""
        import pandas as pd

        def rows(curve: Curve) -> "pd.DataFrame":
            columns: dict[str, Any] = {
                "l1_ratio": curve.l1_ratio,
                "gamma": curve.gammas[:, None],
                "lambda": curve.lambdas,
            }
            columns |= {name: getattr(curve, name) for name in ("mean", "se", "n_nonzero", "eligible")}
            return pd.DataFrame(
                {name: np.broadcast_to(values, curve.mean.shape).ravel() for name, values in columns.items()}
            )

        return pd.concat(map(rows, self.curves), ignore_index=True)

    def out_of_fold(self, at: At = None, kind: str = "response", *, gamma: float | None = None) -> Array:
        """Each training row's prediction from the fit that left it out, averaged over repeats. NaN if it never was."""
        choice(kind, "kind", ("response", "link") if self.classes is None else ("response", "link", "class"))
        source = self.path.require_source("out-of-fold predictions are made from them")
        assert self.predict_held_out
        lam, gamma = self._resolve(at, gamma)
        with runtime.running(source.options.machine.n_threads):
            source.open()
            return self.predict_held_out(
                self.fold_paths, [fold._spot(lam, gamma).point for fold in self.fold_paths], kind
            )

    def plot_search(self, *, ax: Any = None) -> "Figure":
        """The cross-validation curve of each l1_ratio that was tried, and of each γ of a relaxed fit."""
        from lambdapath.present.figures import draw_search

        searches, best = {}, self.choices["min"][0]
        if len(self.curves) > 1 or self.path.refits is None:
            rows = [int(curve.losses(self.metric.higher_is_better).min(axis=1).argmin()) for curve in self.curves]
            searches["Search over l1_ratio"] = [
                self._view(curve, best if curve is self.curve else row, f"l1_ratio = {curve.l1_ratio:g}")
                for curve, row in zip(self.curves, rows, strict=True)
            ]
        if self.path.refits is not None:
            views = [self._view(self.curve, g, f"γ = {gamma:g}") for g, gamma in enumerate(self.curve.gammas)]
            searches[f"Search over γ, from the refit (0) to the penalized fit (1), at l1_ratio = {self.l1_ratio:g}"] = (
                views
            )
        return draw_search(searches, ax)

    def __repr__(self) -> str:
        return cv_summary(self)

    def __getstate__(self) -> dict[str, Any]:
        state = {item.name: getattr(self, item.name) for item in fields(self)}
        folds = [fold.without_data() for fold in self.fold_paths]
        return state | {"metric": Metric(self.metric.name), "predict_held_out": None, "fold_paths": folds}

    @property
    def _path(self) -> Path:
        return self.path

    def _view(self, curve: Curve, g: int, name: str = "") -> CurveView:
        won = curve is self.curve and g == self.choices["min"][0]
        chosen = {rule: k for rule, (_, k) in self.choices.items() if won}
        label = self.metric.label + f" (γ = {curve.gammas[g]:g})" * (len(curve.gammas) > 1 and not name)
        return CurveView(
            label,
            curve.lambdas,
            curve.mean[g],
            curve.se[g],
            curve.eligible[g],
            chosen,
            self.metric.higher_is_better,
            name,
        )

    def _curve(self) -> CurveView:
        return self._view(self.curve, self.choices["min"][0])

    def _standing(self, at: At, spot: Spot) -> Standing:
        curve, best = self.curve, self.choices["min"]
        rows = np.flatnonzero(curve.gammas == spot.gamma)
        place = (int(rows[0]), spot.index) if len(rows) and spot.index is not None else None
        rule = next(
            (rule for rule in (at or "1se", "min", "1se") if place and self.choices.get(str(rule)) == place), None
        )
        counts = (
            None
            if spot.index is None
            else self.selections[spot.index, np.searchsorted(self.path.solution.columns, spot.point.columns)]
        )
        return Standing(
            rule=None if rule is None else str(rule),
            label=self.metric.label,
            score=float(curve.mean[place]) if place and curve.eligible[place] else None,
            best=float(curve.mean[best]),
            best_se=float(curve.se[best]),
            best_place=f"λ = {self.lambda_min:.4g}" + f" and γ = {self.gamma_min:g}" * (self.path.refits is not None),
            at_grid_end=best[1] == len(self.lambdas) - 1 and self.lambda_min > 0,
            n_folds=len(self.fold_scores),
            selections=counts,
        )

    def _resolve(self, at: Any, gamma: float | None) -> tuple[float, float]:
        if at is None or isinstance(at, str):
            g, k = self.choices[choice(at or "1se", "at (if not a λ)", ("min", "1se"))]
            return float(self.lambdas[k]), float(self.curve.gammas[g]) if gamma is None else gamma
        return at, 1.0 if gamma is None else gamma

    def _spot(self, at: At, gamma: float | None) -> Spot:
        return self.path._spot(*self._resolve(at, gamma))
