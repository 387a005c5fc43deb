"""A result as the plain values that the words and figures work from."""

from itertools import islice

import numpy as np

from lambdapath.present.explanation import Standing
from lambdapath.present.values import CurveView, PathView
from lambdapath.present.words import model_name
from lambdapath.problem.solution import Solution
from lambdapath.results.records import Curve, Fit, Place, Spot, Validation
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import RULES


def view_of(fit: Fit, solution: Solution) -> PathView:
    kind = "response" if fit.schema.classes is None else "class"
    return PathView(
        title=f"{model_name(fit.settings.l1_ratio)} path, {fit.family.name} family",
        lambdas=solution.lambdas,
        names=[fit.encoder.name(j) for j in solution.columns],
        coefs=solution.coefs,
        deviations=fit.deviations[solution.columns],
        intercepts=solution.intercepts,
        outputs=[f"{kind} {label}" for label in fit.output_labels] if fit.n_outputs > 1 else [""],
        n_columns=fit.encoder.width,
        deviance_explained=solution.deviance_explained,
        kkt=solution.kkt,
        converged=solution.converged,
        effect=_effect(fit),
    )


def zero_names(fit: Fit, point: Solution, most: int) -> list[str]:
    nonzero = set(point.columns.tolist())
    return [fit.encoder.name(j) for j in islice((j for j in range(fit.encoder.width) if j not in nonzero), most)]


def _effect(fit: Fit) -> str:
    names = fit.schema.roles["y"]
    return fit.family.effect_on(names[0] if names and len(names) == 1 else "y", fit.schema.classes)


def curve_view(validation: Validation, marked: dict[str, Place]) -> CurveView:
    return _view(validation, marked, validation.best, marked["min"].gamma)


def searches(validation: Validation, marked: dict[str, Place]) -> dict[str, list[CurveView]]:
    """The curves of each kind of search, by its title."""
    found: dict[str, list[CurveView]] = {}
    best, relaxed = validation.best, len(validation.best.gammas) > 1
    if len(validation.curves) > 1 or not relaxed:
        views = found["Search over l1_ratio"] = []
        for curve in validation.curves:
            row = int(curve.losses(Metric(validation.metric).higher_is_better).min(axis=1).argmin())
            row = marked["min"].gamma if curve is best else row
            views.append(_view(validation, marked, curve, row, f"l1_ratio = {curve.l1_ratio:g}"))
    if relaxed:
        title = f"Search over γ, from the refit (0) to the penalized fit (1), at l1_ratio = {best.l1_ratio:g}"
        found[title] = [_view(validation, marked, best, g, f"γ = {gamma:g}") for g, gamma in enumerate(best.gammas)]
    return found


def _view(validation: Validation, marked: dict[str, Place], curve: Curve, g: int, name: str = "") -> CurveView:
    metric, won = Metric(validation.metric), curve is validation.best and g == marked["min"].gamma
    chosen = {rule: place.lam for rule, place in marked.items() if won}
    label = f"{metric.label} (γ = {curve.gammas[g]:g})" if len(curve.gammas) > 1 and not name else metric.label
    return CurveView(
        label, curve.lambdas, curve.mean[g], curve.se[g], curve.eligible[g], chosen, metric.higher_is_better, name
    )


def standing(validation: Validation | None, marked: dict[str, Place], rule: str | None, spot: Spot) -> Standing | None:
    """`rule` is the one that the caller named, if any."""
    if validation is None:
        return None
    curve, best = validation.best, marked["min"]
    rows = np.flatnonzero(curve.gammas == spot.gamma)
    place = Place(int(rows[0]), spot.index) if len(rows) and spot.index is not None else None
    rule = next((name for name in (rule, *marked) if name in RULES and marked.get(name) == place), None)
    of_gamma = f" and γ = {curve.gammas[best.gamma]:g}" if len(curve.gammas) > 1 else ""
    return Standing(
        rule=rule,
        label=Metric(validation.metric).label,
        score=float(curve.mean[place]) if place and curve.eligible[place] else None,
        best=float(curve.mean[best]),
        best_se=float(curve.se[best]),
        best_place=f"λ = {curve.lambdas[best.lam]:.4g}{of_gamma}",
        at_grid_end=best.lam == len(curve.lambdas) - 1 and curve.lambdas[-1] > 0,
    )
