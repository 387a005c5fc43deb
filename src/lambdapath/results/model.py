"""What a path and a cross-validation result can both do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lambdapath._support.types import Array, Floats
from lambdapath._support.vectors import as_numbers, is_partitioned, refuse
from lambdapath.families import Cox
from lambdapath.inputs.arguments import choice
from lambdapath.inputs.dataset import NewRows, read_new
from lambdapath.problem.solution import Solution
from lambdapath.selection.metrics import Metric, likeliest

if TYPE_CHECKING:
    from lambdapath.results.path import Path

At = float | str | None


@dataclass(frozen=True)
class Spot:
    """One place on a path. `index` is its place on the grid, if it has one."""

    point: Solution
    gamma: float
    index: int | None


class Model(ABC):
    """`at` is any λ ≥ 0: one off the grid is solved exactly. After cross-validation, also "min" or "1se".

    For a relaxed fit, `gamma` blends the penalized fit (1) with the unpenalized refit of its active columns (0).
    """

    @property
    @abstractmethod
    def _path(self) -> "Path": ...

    @abstractmethod
    def _spot(self, at: At, gamma: float | None) -> Spot: ...

    @property
    def feature_names(self) -> list[str]:
        return list(self._path.schema.feature_names)

    @property
    def classes(self) -> Array | None:
        return self._path.schema.classes

    def coef(self, at: At = None, scale: str = "original", *, gamma: float | None = None) -> Floats:
        """(p,), or (K, p) with K outputs. With `scale="standardized"`, the effect of one standard deviation."""
        choice(scale, "scale", ("original", "standardized"))
        coefs = self._path.expand(self._spot(at, gamma).point)[0]
        return coefs * self._path.deviations if scale == "standardized" else coefs

    def intercept(self, at: At = None, *, gamma: float | None = None) -> Any:
        """A number, or (K,) with K outputs."""
        intercepts = self._spot(at, gamma).point.intercepts[0]
        return float(intercepts[0]) if len(intercepts) == 1 else intercepts.copy()

    def predict(
        self,
        X: Any,
        at: At = None,
        kind: str = "response",
        *,
        gamma: float | None = None,
        offset: Any = None,
        exposure: Any = None,
        unseen: str = "error",
    ) -> Any:
        """The mean of y (the relative hazard for Cox), or with `kind` the "link" or the "class"."""
        choice(kind, "kind", ("response", "link") if self.classes is None else ("response", "link", "class"))
        path, point, values = self._path, self._spot(at, gamma).point, {"offset": offset, "exposure": exposure}
        if not is_partitioned(X):
            return _predict(path, point, kind, unseen, X, values)
        from lambdapath.backends.dask.prediction import lazy_rows

        empty = from_linear(path, np.empty((0, path.n_outputs)), None, None, kind)
        return lazy_rows(X, values, partial(_predict, path.without_data(), point, kind, unseen), empty)

    def score(
        self,
        X: Any,
        y: Any = None,
        at: At = None,
        metric: Any = "deviance",
        *,
        gamma: float | None = None,
        weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        strata: Any = None,
        unseen: str = "error",
    ) -> float:
        """Any cross-validation metric, on new rows. With an exposure, it compares rates."""
        path, schema = self._path, self._path.schema
        chosen, point = Metric.read(metric, path.family), self._spot(at, gamma).point
        if y is None and not schema.roles["y"]:
            raise TypeError("score needs y.")
        values = {"y": tuple(schema.roles["y"]) if y is None else y, "weights": weights, "offset": offset}
        values |= {"exposure": exposure, "strata": strata}
        scoring = partial(_weighted_score, path.without_data(), point, chosen, unseen)
        if not is_partitioned(X):
            found = scoring(X, values)
        elif chosen.is_mean and not isinstance(path.family, Cox):
            from lambdapath.backends.dask.prediction import summed_rows

            found = summed_rows(X, values, scoring)
        else:
            raise ValueError(f"Dask input does not support this score, {chosen.name!r}, which is not a sum over rows.")
        if found is None:
            raise ValueError("No row is left to score: each has a missing value or no weight.")
        return float(found[0] / found[1])

    def survival(
        self,
        X: Any,
        at: At = None,
        *,
        times: Any,
        gamma: float | None = None,
        strata: Any = None,
        offset: Any = None,
        unseen: str = "error",
    ) -> Floats:
        """For a Cox model: the chance that each row outlives each time, (rows, times)."""
        path = self._path
        if not isinstance(path.family, Cox):
            raise ValueError(f"survival is for the cox family, not {path.family.name}.")
        times = np.atleast_1d(as_numbers(times, "times")).ravel()
        refuse(~(times >= 0), times, "times", "a time must be 0 or more")
        spot, new = self._spot(at, gamma), read_new(X, {"offset": offset, "strata": strata}, path.schema, unseen)
        baseline, eta = path.tally(spot), _with_offset(_linear(path, new, spot.point), new)
        codes = new.roles.strata(path.schema.strata, new.usable)
        codes = np.zeros(len(eta), int) if codes is None else codes
        curves = np.full((len(eta), len(times)), np.nan)
        for stratum in np.unique(codes[codes >= 0]):
            own = baseline["strata"] == stratum
            steps = np.concatenate([[-np.inf], baseline["fitted"][own]])
            with np.errstate(over="ignore"):
                hazard = np.exp(eta[codes == stratum] + steps[np.searchsorted(baseline["times"][own], times, "right")])
            curves[codes == stratum] = np.exp(-hazard)
        return curves


def _predict(path: "Path", point: Solution, kind: str, unseen: str, X: Any, values: dict[str, Any]) -> Array:
    new = read_new(X, values, path.schema, unseen)
    exposure = new.roles.numbers("exposure", nonnegative=True)
    return from_linear(path, _linear(path, new, point), new.roles.offset(path.n_outputs), exposure, kind)


def _weighted_score(
    path: "Path", point: Solution, metric: Metric, unseen: str, X: Any, values: dict[str, Any]
) -> tuple[float, float] | None:
    """The score times the rows' weight, and that weight."""
    new = read_new(X, values, path.schema, unseen)
    outcome = new.roles.outcome(path.family, new.usable, path.schema.classes, path.schema.strata)
    if path.family.n_outputs(outcome.y) != path.n_outputs:
        raise ValueError(f"y has {outcome.y.shape[1]} columns, but the model predicts {path.n_outputs}.")
    rows, weight = np.flatnonzero(outcome.weights), outcome.weights.sum()
    return (
        (weight * metric.scorer(path.family, outcome.take(rows))(_linear(path, new, point)[rows, :, None])[0], weight)
        if weight
        else None
    )


def _linear(path: "Path", new: NewRows, point: Solution) -> Floats:
    return new.linear(point.columns, point.coefs[0], point.intercepts[0], path.means)


def _with_offset(eta: Floats, new: NewRows) -> Floats:
    offset = new.roles.offset(eta.shape[1])
    return eta if offset is None else eta + offset


def from_linear(path: "Path", eta: Floats, offset: Floats | None, exposure: Floats | None, kind: str) -> Array:
    """Predictions of the given kind. `eta` is (rows, outputs), with NaN for rows that get none."""
    eta = eta if offset is None else eta + offset
    with np.errstate(divide="ignore", invalid="ignore"):
        if kind == "link":
            values = eta if exposure is None else eta + np.log(exposure)[:, None]
        else:
            values = path.family.mean(eta) * (1.0 if exposure is None else exposure[:, None])
    unknown = np.isnan(eta).any(axis=1)
    if kind == "class":
        assert path.schema.classes is not None
        labels = path.schema.classes[likeliest(values)]
        return np.where(unknown, None, labels) if unknown.any() else labels  # type: ignore[call-overload]
    values[unknown] = np.nan
    return values[:, 0] if values.shape[1] == 1 else values
