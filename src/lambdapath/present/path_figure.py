"""The main figure: the coefficient path above the cross-validation curve."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lambdapath._support.types import Floats, Ints
from lambdapath.present import drawing
from lambdapath.present.drawing import COLOURS, GREY, INK, LITERAL, SMALL
from lambdapath.present.values import CurveView, PathView

MOST_CURVES = 300  # in a panel; a band covers the smaller ones
MOST_PANELS = 30
X_LABELS = {
    "lambda": drawing.LAMBDA_LABEL,
    "deviance": "←  stronger penalty     share of training deviance explained     weaker penalty  →",
    "l1": "←  stronger penalty     L1 norm of the standardized coefficients     weaker penalty  →",
}
Y_LABELS = {
    "standardized": "Standardized coefficient\n(per standard deviation)",
    "original": "Coefficient in original units\n(sizes are not comparable)",
}


@dataclass(frozen=True)
class Drawn:
    figure: Any
    panels: list[Axes]
    curves: list[Ints]  # in each panel, the columns that have a line
    scores: list[Axes]


def draw_path(
    view: PathView, curve: CurveView | None, *, scale: str, x: str, labels: int, outputs: list[int], ax: Any = None,
    figure: Figure | None = None,
) -> Drawn:  # fmt: skip
    panels, scores = _arrange(len(outputs), curve is not None, ax, figure)
    positions = {
        "lambda": view.lambdas,
        "deviance": view.deviance_explained,
        "l1": np.abs(view.standardized).sum(axis=(1, 2)),
    }[x]
    chosen = curve.chosen if curve else {}
    marks = {rule: (positions[k], f"lambda_{rule} = {view.lambdas[k]:.3g}") for rule, k in chosen.items()}
    for axes in (*panels, *scores):
        drawing.tidy(axes)
        if x == "lambda":
            drawing.lambda_axis(axes, positions)
        else:
            margin = 0.012 * np.ptp(positions) or 0.5
            axes.set_xlim(positions.min() - margin, positions.max() + margin)

    values, drawn, palette = view.standardized if scale == "standardized" else view.coefs, [], dict[int, str]()
    for panel, output in zip(panels, outputs, strict=True):
        leading = _leading(values[:, output], list(chosen.values()))[
            : min(labels, int(drawing.size_in_points(panel)[1] / (1.3 * SMALL)))
        ]
        colours = _colours(leading, palette)
        drawn.append(_draw_curves(panel, positions, values[:, output], leading, colours))
        drawing.mark_rules(panel, marks)
        drawing.name_curves(
            panel, [(positions[-1], values[-1, output, j]) for j in leading], [view.names[j] for j in leading], colours
        )
        panel.set_ylabel(Y_LABELS[scale], fontsize=SMALL + 0.5)
        _count_along_top(panel, positions, np.count_nonzero(values[:, output], axis=1), labelled=len(panels) == 1)
        if len(view.outputs) > 1:
            panel.set_title(
                f"{drawing.shortened(view.outputs[output])}: nonzero coefficients",
                fontsize=SMALL + 1,
                loc="left",
                **LITERAL,
            )
        if not view.converged.all():
            missed = positions[~view.converged]
            panel.plot(
                missed,
                0.02 + 0 * missed,
                "x",
                color=COLOURS[1],
                transform=panel.get_xaxis_transform(),
                label="not converged",
            )
            panel.legend(loc="lower left", fontsize=SMALL, frameon=False, borderaxespad=1.5)
    for axes in scores:
        assert curve
        _draw_scores(axes, positions, curve)
        drawing.mark_rules(axes, marks)
    for axes in scores or panels[-_columns(len(panels)) :]:
        axes.set_xlabel(X_LABELS[x], fontsize=SMALL + 0.5)
    if ax is None:
        drawing.figure_of(panels[0]).suptitle(view.title, fontsize=SMALL + 2.5, **LITERAL)
    return Drawn(drawing.figure_of(panels[0]), panels, drawn, scores)


def _columns(panels: int) -> int:
    return 1 if panels <= 4 else 2 if panels <= 12 else 3


def _arrange(count: int, scored: bool, given: Any, figure: Figure | None) -> tuple[list[Axes], list[Axes]]:
    if given is not None:
        what = f"{count} for the path" + ", and if you like one more for the cross-validation curve" * scored
        axes = drawing.axes_for(given, count + (scored and np.size(given) > count), what)
        return axes[:count], axes[count:]
    if count > MOST_PANELS:
        raise ValueError(f"{count} outputs are too many for one figure. Pick up to {MOST_PANELS} with outputs=.")
    columns = _columns(count)
    heights = [4.0 if count == 1 else 2.7] * -(-count // columns) + [2.1] * scored
    figure = figure or drawing.new_figure(1, 1)
    figure.set_size_inches(7.5 if columns == 1 else 6.0 * columns, sum(heights) + 0.7)
    # Labels are spaced by these first sizes, so they should be no larger than the final ones.
    grid = figure.add_gridspec(
        len(heights), columns, height_ratios=heights, top=0.92, bottom=0.08 if count == 1 else 0.2
    )
    first = figure.add_subplot(grid[0, 0])
    panels = [first] + [figure.add_subplot(grid[divmod(k, columns)], sharex=first) for k in range(1, count)]
    return panels, [figure.add_subplot(grid[-1, column], sharex=first) for column in range(columns * scored)]


def _leading(values: Floats, chosen: list[int]) -> Ints:
    """Columns by prominence: along the whole path, at its end, and at the selected λ."""
    sizes = np.abs(values)
    shares = sizes / np.maximum(sizes.max(axis=1, keepdims=True, initial=0), 1e-300)
    score = shares.mean(axis=0) + shares[-1] + shares[chosen].sum(axis=0)
    return np.argsort(-score, kind="stable")[: np.count_nonzero(score)]


def _colours(leading: Ints, palette: dict[int, str]) -> list[str]:
    """A column keeps its colour from panel to panel, where that is free."""
    taken: dict[int, str] = {}
    for j in leading:
        if j in palette and palette[j] not in taken.values():
            taken[j] = palette[j]
    for j in (j for j in leading if j not in taken):
        uses = [*taken.values()] * 1000 + [*palette.values()]
        taken[j] = min(COLOURS, key=uses.count)
        palette.setdefault(j, taken[j])
    return [taken[j] for j in leading]


def _draw_curves(ax: Axes, x: Floats, values: Floats, leading: Ints, colours: list[str]) -> Ints:
    peak = np.abs(values).max(axis=0, initial=0)
    peak[leading] = 0
    rest = np.argsort(-peak)[: np.count_nonzero(peak)]
    grey, faint = rest[:MOST_CURVES], values[:, rest[MOST_CURVES:]]
    if faint.size:
        ax.fill_between(x, faint.min(axis=1), faint.max(axis=1), color="#E2E2E2", linewidth=0)
    lines = [np.column_stack([x, values[:, j]]) for j in grey]
    ax.add_collection(LineCollection(lines, colors=GREY, linewidths=0.8 if len(grey) < 50 else 0.4), autolim=False)
    ax.axhline(0, color=INK, linewidth=0.5)
    for j, colour in zip(leading[::-1], colours[::-1], strict=True):
        ax.plot(x, values[:, j], color=colour, linewidth=1.5, marker="o" if len(x) < 8 else None, markersize=3)
    low, high = values.min(initial=0), values.max(initial=0)
    margin = 0.05 * (high - low) or 1.0
    ax.set_ylim(low - margin, high + margin)
    return np.concatenate([leading, grey])


def _count_along_top(ax: Axes, x: Floats, counts: Ints, labelled: bool) -> None:
    at, room = drawing.across(ax, x), 40 / drawing.size_in_points(ax)[0]
    ticks = [len(x) - 1]
    for k in range(len(x) - 2, -1, -1):
        if at[ticks[-1]] - at[k] >= room and (k == 0 or at[k] - at[0] >= room):
            ticks.append(k)
    top = ax.secondary_xaxis("top")
    top.set_xticks(x[ticks], [f"{counts[k]:,}" for k in ticks], fontsize=SMALL)
    top.set_xticks([], minor=True)
    if labelled:
        top.set_xlabel("Nonzero coefficients", fontsize=SMALL + 0.5)


def _draw_scores(ax: Axes, x: Floats, curve: CurveView) -> None:
    mean = curve.shown
    ax.errorbar(
        x, mean, np.nan_to_num(curve.se), fmt="o", markersize=2.5, color=COLOURS[0], ecolor=GREY, elinewidth=0.8
    )
    ax.axhline(curve.threshold, color=COLOURS[1], linewidth=0.9)
    ax.set_ylabel(f"Cross-validated\n{curve.label}", fontsize=SMALL + 0.5, **LITERAL)
    # Overfitting can run away at the far end, which must not flatten the part that matters.
    first, best = mean[np.isfinite(mean)][0], mean[curve.chosen["min"]]
    reach = 3 * max(abs(first - best), 3 * abs(curve.threshold - best))
    low, high = ax.get_ylim()
    if reach:
        ax.set_ylim(max(low, best - reach), min(high, best + reach))
    ax.annotate(
        "one standard error\nfrom the best", (1, curve.threshold), (4, 0), ax.get_yaxis_transform(), "offset points",
        va="center", fontsize=SMALL, color=COLOURS[1],
    )  # fmt: skip
