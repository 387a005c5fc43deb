"""A path and its scores as the plain values that figures are drawn from, in Matplotlib or in the report."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Mask
from lambdapath.present.standing import Standing
from lambdapath.present.strands import Strands
from lambdapath.present.subjects import output_title, title
from lambdapath.present.words import number
from lambdapath.results.records import Curve, Fit
from lambdapath.selection.metrics import Metric

# The useful stretch of a path ends where the coefficients have grown this much since the best λ,
MOST_GROWTH = 2.5
# or where the score has lost all that it gained, and at least this many standard errors.
LEAST_LOSS = 3.0
LEAST_BEYOND = 0.15  # of the points up to the best, so many more are always shown
FEWEST_BEYOND = 5
SCORE_ROOM = 1.5  # times the `reach` of a curve
STEEP_FALL = 5.0  # a score that varies by this factor is drawn on a log scale, or its best part would be flat
WORTH_CUTTING = 0.9  # a stretch that is more than this share of the path is shown whole


@dataclass(frozen=True)
class PathView:
    """`values` is (lambdas, outputs, strands), and NaN where a relaxed fit has no refit."""

    title: str
    lambdas: Floats
    names: list[str]
    values: Floats
    bundled: Mask
    outputs: list[str]
    deviance_explained: Floats  # of the penalized fit
    l1_norm: Floats
    converged: Mask


class Mark(NamedTuple):
    point: int
    label: str


@dataclass(frozen=True)
class CurveView:
    """A cross-validation curve. The `best` score and its `threshold` may lie on another."""

    name: str
    label: str
    lambdas: Floats
    mean: Floats
    se: Floats
    eligible: Mask
    best: float
    threshold: float  # one standard error worse
    is_winner: bool

    @property
    def shown(self) -> Floats:
        return np.where(self.eligible, self.mean, np.nan)

    @property
    def reach(self) -> float:
        """How far from the best a score can be and still matter."""
        scores = self.mean[self.eligible]
        return max(abs(scores[0] - self.best) if len(scores) else 0.0, LEAST_LOSS * abs(self.threshold - self.best))

    @property
    def limits(self) -> tuple[float, float]:
        """Of the scores worth drawing. Overfitting can run away, which must not flatten the part that matters."""
        room = SCORE_ROOM * self.reach or np.inf
        return self.best - room, self.best + room


def path_view(fit: Fit, gamma: float, standardized: bool = True) -> PathView:
    solution = fit.blend(gamma)
    strands = Strands(fit)
    courses = strands.courses(solution, standardized)
    no_refit = fit.solution.converged & ~solution.converged
    norms = np.abs(solution.coefs * fit.deviations[solution.columns]).sum(axis=(1, 2))
    return PathView(
        title=title(fit, "path") + (f", relaxed with γ = {gamma:g}" if gamma < 1 else ""),
        lambdas=solution.lambdas,
        names=[strands.name(strand) for strand in courses.strands.tolist()],
        values=np.where(no_refit[:, None, None], np.nan, courses.values),
        bundled=courses.bundled,
        outputs=[output_title(fit, output) for output in range(fit.n_outputs)],
        deviance_explained=solution.deviance_explained,
        l1_norm=np.where(no_refit, np.nan, norms),
        converged=fit.solution.converged,
    )


def marks(standing: Standing, gamma: float | None = None) -> dict[str, Mark]:
    """By rule. One that chose another γ than the figure's says so."""
    fit, found = standing.fit, {}
    for rule, place in standing.places.items():
        own = fit.gammas[place.gamma]
        of_gamma = "" if gamma in (None, own) else f" (γ = {own:g})"
        found[rule] = Mark(place.lam, f"lambda_{rule} = {number(fit.lambdas[place.lam])}{of_gamma}")
    return found


def curve_view(standing: Standing, gamma: float) -> CurveView | None:
    """None unless this γ was cross-validated."""
    if standing.validation is None or gamma not in standing.fit.gammas:
        return None
    return _view(standing, standing.validation.best, standing.fit.gammas.index(gamma), f"γ = {gamma:g}")


def searches(standing: Standing) -> dict[str, list[CurveView]]:
    """The curves of each kind of search, by its title."""
    validation = standing.validation
    assert validation
    found: dict[str, list[CurveView]] = {}
    best = validation.best
    relaxed = len(validation.best.gammas) > 1
    if len(validation.curves) > 1 or not relaxed:
        views = found["Search over l1_ratio"] = []
        for curve in validation.curves:
            row = int(curve.losses(Metric(validation.metric).higher_is_better).min(axis=1).argmin())
            row = standing.places["min"].gamma if curve is best else row
            views.append(_view(standing, curve, row, f"l1_ratio = {curve.l1_ratio:g}"))
    if relaxed:
        heading = f"Search over γ, from the refit (0) to the penalized fit (1), at l1_ratio = {best.l1_ratio:g}"
        found[heading] = [_view(standing, best, row, f"γ = {gamma:g}") for row, gamma in enumerate(best.gammas)]
    return found


def useful_points(values: Floats, curve: CurveView | None, marked: dict[str, Mark]) -> int:
    """How many points to show, so that an overfitted tail does not flatten the rest. `values` is as in a view."""
    total = len(values)
    if curve is None:
        return total
    last = max(mark.point for mark in marked.values())
    sizes = np.nan_to_num(np.abs(values)).max(axis=(1, 2), initial=0)
    useful = curve.eligible & (np.abs(curve.mean - curve.best) <= curve.reach)
    if largest := sizes[: last + 1].max():
        useful &= sizes <= MOST_GROWTH * largest
    least = last + 1 + max(FEWEST_BEYOND, round(LEAST_BEYOND * last))
    count = least + int(np.append(useful[least:], False).argmin())
    return count if count < WORTH_CUTTING * total else total


def _view(standing: Standing, curve: Curve, row: int, name: str) -> CurveView:
    assert standing.validation
    metric = Metric(standing.validation.metric)
    winner = standing.validation.best
    place = standing.places["min"]
    best, se = winner.mean.item(place), winner.se.item(place)
    return CurveView(
        name=name,
        label=metric.label,
        lambdas=curve.lambdas,
        mean=curve.mean[row],
        se=curve.se[row],
        eligible=curve.eligible[row],
        best=best,
        threshold=best - se if metric.higher_is_better else best + se,
        is_winner=curve is winner and row == place.gamma,
    )
