"""One point of a path, in plain words."""

import textwrap
from dataclasses import dataclass

import numpy as np

from lambdapath.present.values import PathView
from lambdapath.present.words import count, printable

MOST_LISTED = 12


class Text(str):
    """Shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Standing:
    """How a point fared in cross-validation. `score` is None off the grid."""

    rule: str | None
    label: str
    score: float | None
    best: float
    best_se: float
    best_place: str  # its λ, and its γ if relaxed
    at_grid_end: bool


def explain(
    point: PathView, gamma: float, ridge: bool, zeros: list[str], standing: Standing | None, remarks: list[str]
) -> Text:
    """`point` is a view of one λ, and `zeros` the first few names whose coefficients are zero there."""
    relaxed = f", blended with its unpenalized refit at γ = {gamma:g}" * (gamma < 1)
    parts = [_wrap(f"{point.title}, at λ = {point.lambdas[0]:.4g}{relaxed}. {_choice(standing)}")]
    parts.append(_wrap(_counts(point, ridge)))
    for output, title in enumerate(point.outputs):
        parts += _listing(point, output, title)
    if zeros:
        more = point.n_columns - len(point.names) - len(zeros)
        parts.append(_wrap(f"Zero: {', '.join(zeros)}{f' and {more:,} more' * (more > 0)}."))
    verdict = "is certified" if point.converged[0] else "did NOT converge"
    closing = f"The penalized fit {verdict}: its worst KKT violation is {point.kkt[0]:.1e}. "
    closing += (
        "Coefficients are associations, shrunk by the penalty; their sizes and order of entry do not measure "
        "predictive skill"
    )
    closing += "." if ridge else ", and a zero does not show that a column is unrelated to y."
    return Text("\n\n".join([*parts, *map(_wrap, remarks), _wrap(closing)]))


def _choice(standing: Standing | None) -> str:
    if standing is None:
        return "You chose this λ. To learn how well it predicts, use cv_path or score new rows."
    s = standing
    best = f"{s.best:.5g} (standard error {s.best_se:.3g})"
    if s.rule == "min":
        words = (
            f"The minimum rule chose it (lambda_min): its cross-validated {s.label}, {best}, is the best on the grid."
        )
        return words + " It is the grid's smallest λ, so a smaller one might do better." * s.at_grid_end
    if s.score is None:
        return f"You chose this λ, which was not cross-validated. The best {s.label} was {best}, at {s.best_place}."
    cost = abs(s.score - s.best)
    share = f" ({cost / abs(s.best):.1%})" if s.best else ""
    opening = "You chose this λ."
    if s.rule == "1se":
        opening = (
            "The one-standard-error rule chose it (lambda_1se): it is the strongest penalty that scores within "
            "one standard error of the best."
        )
    return (
        f"{opening} Its cross-validated {s.label} is {s.score:.5g}, which is {cost:.3g}{share} worse than the "
        f"best, {best} at {s.best_place}."
    )


def _counts(point: PathView, ridge: bool) -> str:
    coefs, total = point.coefs[0], point.n_columns * len(point.outputs)
    positive, negative = np.count_nonzero(coefs > 0), np.count_nonzero(coefs < 0)
    words = (
        f"Of {count(total, 'coefficient')}, {positive:,} positive, {negative:,} negative and "
        f"{total - positive - negative:,} zero."
    )
    if ridge:
        words += " Ridge shrinks coefficients and selects none: a small one is still in the model."
    if positive or negative:
        words += f" Sizes are standardized: the change in {point.effect} for one standard deviation of the column."
    return words


def _listing(point: PathView, output: int, title: str) -> list[str]:
    sizes, blocks = point.standardized[0, output], []
    for heading, sign in (("Positive", 1), ("Negative", -1)):
        own = [j for j in np.argsort(-np.abs(sizes), kind="stable") if sign * sizes[j] > 0]
        names = [printable(point.names[j]) for j in own[:MOST_LISTED]]
        lines = [f"{heading}{f' for {printable(title)}' * bool(title)}:"]
        for j, name in zip(own, names, strict=False):
            line = f"  {name:{max(map(len, names))}}  {sizes[j]:+10.4g}  ({point.coefs[0, output, j]:+.4g} per unit)"
            lines.append(line)
        lines += [f"  and {len(own) - len(names):,} smaller ones"] * (len(own) > len(names))
        blocks += ["\n".join(lines)] * bool(own)
    return blocks


def _wrap(paragraph: str) -> str:
    return textwrap.fill(printable(paragraph), 100, break_long_words=False, break_on_hyphens=False)
