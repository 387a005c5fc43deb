"""Figures along λ: the coefficient path and its cross-validation, entries and exits, searches, and warm starts."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.errors import Argument, InputError
from lambdapath.presentation.figures import drawing
from lambdapath.presentation.figures.drawing import (
    HEADING_FONT,
    LABEL_FONT,
    LINE_HEIGHT,
    LITERAL,
    SIDE_LEGEND,
    SMALL_FONT,
    TITLE_FONT,
)
from lambdapath.presentation.formatting import (
    COLOURS,
    GREY,
    INK,
    PALE,
    capitalized,
    format_number,
    shortened,
    shortened_apart,
)
from lambdapath.presentation.paths import LOG_SCALE_RATIO, NO_SIGN, ActiveRange, CurveView, PathView, RuleMark

MAX_CURVES = 300  # A panel draws at most this many curves, and a shaded band covers the smaller ones.
MANY_CURVES = 50  # With this many grey curves, they are drawn thinner.
LABELS_IN_ONE_PANEL = 10  # By default, at least this many curves are named,
LABELS_IN_EACH_PANEL = 6  # or this many if there are several outputs.
FEW_POINTS = 8  # With fewer points than this, each gets a marker.
MAX_PANELS = 30
MAX_PANELS_IN_ONE_COLUMN = 4
MAX_PANELS_IN_TWO_COLUMNS = 12
COUNT_SPACING = 40  # The counts along the top are at least this many points apart.
TITLE_CHARACTERS = 64  # A longer title would not fit above a panel with a legend beside it.
Y_MARGIN = 0.05
TERM_STYLE = (0, (4, 1.2))
THRESHOLD_LABEL = "one standard error\nfrom the best"
X_LABELS = {
    "lambda": drawing.LAMBDA_LABEL,
    "deviance": "←  stronger penalty     training deviance explained by the penalized fit     weaker  →",
    "l1": "←  stronger penalty     L1 norm of the standardized coefficients     weaker  →",
}
Y_LABELS = {
    "standardized": "Standardized coefficient\n(per standard deviation)",
    "original": "Coefficient in original units\n(sizes are not comparable)",
}

SIGNS = {1: ("positive", COLOURS[0]), -1: ("negative", COLOURS[1]), NO_SIGN: ("no single sign", "#666666")}
LINE_STYLES = ("-", "--", "-.")


@dataclass(frozen=True)
class PathFigureOptions:
    """The user's choices for a path plot. Only the first `points` grid points are shown."""

    scale: str
    x: str
    labels: int | None  # None names the chosen model's curves, and some others if those are few
    outputs: list[int]
    points: int
    advice: list[str]


def draw_path(
    view: PathView, curves: list[CurveView], marks: dict[str, RuleMark], options: PathFigureOptions, ax: Any
) -> Any:
    """Draw the coefficient path of each output, above the cross-validation curve if there is one.

    `curves[0]` scores this path. If the best model has another γ, its curve comes second.
    """
    panels, scores = _arrange(len(options.outputs), bool(curves), ax)
    x = {"lambda": view.lambdas, "deviance": view.deviance_explained, "l1": view.l1_norm}[options.x]
    rules = {rule: (x[mark.point], mark.label) for rule, mark in marks.items() if np.isfinite(x[mark.point])}
    for axes in (*panels, *scores):
        drawing.tidy(axes)
        _x_axis(axes, x[: options.points], options.x)

    palette: dict[int, str] = {}
    marked, has_unnamed = [mark.point for mark in marks.values()], False
    for panel, output in zip(panels, options.outputs, strict=True):
        values = view.drawn[:, output]
        leading = _by_prominence(values[: options.points], marked)
        in_model = int(np.nan_to_num(values[marked]).any(axis=0).sum())
        usual = max(in_model, LABELS_IN_ONE_PANEL if len(panels) == 1 else LABELS_IN_EACH_PANEL)
        room = int(drawing.size_in_points(panel)[1] / LINE_HEIGHT)
        colours = _colours(leading[: min(usual if options.labels is None else options.labels, room)], palette)
        has_unnamed |= 0 < len(colours) < in_model
        _draw_curves(panel, view, x, values, colours, options)
        _count_nonzeros(panel, x[: options.points], view.values[: options.points, output])
        drawing.mark_rules(panel, rules, labelled=len(panels) == 1 or not scores)
        last = np.flatnonzero(np.isfinite(values[: options.points]).all(axis=1))[-1:]
        ends = [(x[last].item(), values[last, j].item()) for j in colours]
        drawing.name_curves(panel, ends, [view.names[j] for j in colours], list(colours.values()))
        heading = f"{shortened(view.outputs[output])}: nonzero" if len(view.outputs) > 1 else "Nonzero"
        heading += " coefficients and terms" if view.bundled.any() else " coefficients"
        panel.set_title(heading, fontsize=HEADING_FONT, pad=LINE_HEIGHT + 7, **LITERAL)
    for axes in scores:
        _draw_scores(axes, x, curves, options.points)
        drawing.mark_rules(axes, rules, labelled=len(panels) > 1)
    for axes in scores or panels[-_n_panel_columns(len(panels)) :]:
        axes.set_xlabel(X_LABELS[options.x], fontsize=LABEL_FONT)
    figure = drawing.figure_of(panels[0])
    if ax is None:
        figure.suptitle(shortened(view.title, 90), fontsize=TITLE_FONT, **LITERAL)
        if notes := _notes(view, options, has_unnamed):
            figure.supxlabel("\n".join(notes), fontsize=SMALL_FONT, color=INK)
    return figure


def _notes(view: PathView, options: PathFigureOptions, has_unnamed: bool) -> list[str]:
    notes = list(options.advice)
    if has_unnamed:
        notes.append("Only the largest curves of the chosen models are named.")
    if view.hidden.any():
        notes.append("The unpenalized covariates are counted, but not drawn.")
    if (view.bundled & ~view.hidden).any():
        notes.append("A dashed curve is a whole term: the standard deviation of its effect, which has no sign.")
    if np.isnan(view.values[: options.points]).any():
        notes.append("Curves break off where the unpenalized refit has no solution.")
    if options.points < len(view.lambdas):
        notes.append(f"The path goes on to λ = {format_number(view.lambdas[-1])}, without beating the best score.")
    return notes


def _n_panel_columns(panels: int) -> int:
    if panels <= MAX_PANELS_IN_ONE_COLUMN:
        return 1
    return 2 if panels <= MAX_PANELS_IN_TWO_COLUMNS else 3


def _arrange(count: int, scored: bool, given: Any) -> tuple[list[Axes], list[Axes]]:
    """Return the axes for the `count` paths, and those for the cross-validation curve."""
    if given is not None:
        what = f"{count} for the path"
        if scored:
            what += ", and if you like one more for the cross-validation curve"
        axes = drawing.axes_for(given, count + 1 if scored and np.size(given) > count else count, what)
        return axes[:count], axes[count:]
    if count > MAX_PANELS:
        message = f"{count} outputs are too many for one figure. Pick up to {MAX_PANELS} with "
        raise InputError(message, Argument("outputs"), ".")
    columns = _n_panel_columns(count)
    heights = [4.0 if count == 1 else 2.7] * -(-count // columns)  # Heights are in inches.
    if scored:
        heights.append(2.1)
    figure = drawing.new_figure(7.5 if columns == 1 else 6.0 * columns, sum(heights) + 0.9)
    # Labels are spaced using these initial sizes, so they must not exceed the final ones.
    grid = figure.add_gridspec(
        len(heights), columns, height_ratios=heights, top=0.92, bottom=0.1 if count == 1 else 0.2
    )
    first = figure.add_subplot(grid[0, 0])
    panels = [first] + [figure.add_subplot(grid[divmod(k, columns)], sharex=first) for k in range(1, count)]
    return panels, [figure.add_subplot(grid[-1, column], sharex=first) for column in range(columns) if scored]


def _x_axis(ax: Axes, x: Floats, kind: str) -> None:
    if kind == "lambda":
        drawing.lambda_axis(ax, x)
        return
    x = np.nan_to_num(x)
    margin = drawing.X_MARGIN * np.ptp(x) or 0.5
    ax.set_xlim(x.min() - margin, x.max() + margin)


def _draw_curves(
    ax: Axes, view: PathView, x: Floats, values: Floats, colours: dict[int, str], options: PathFigureOptions
) -> None:
    """Draw one output's coefficient curves. Those in `colours` are highlighted, and the rest are grey."""
    _draw_unnamed_curves(ax, x, values, list(colours), view.bundled)
    ax.axhline(0, color=INK, linewidth=0.5)
    marker = "o" if len(x) < FEW_POINTS else ""
    for j, colour in reversed(colours.items()):
        style = TERM_STYLE if view.bundled[j] else "-"
        ax.plot(x, values[:, j], color=colour, linestyle=style, linewidth=1.5, marker=marker, markersize=3)
    visible = np.nan_to_num(values[: options.points])
    low, high = visible.min(initial=0), visible.max(initial=0)
    margin = Y_MARGIN * (high - low) or 1.0
    ax.set_ylim(low - margin, high + margin)
    ax.set_ylabel(Y_LABELS[options.scale], fontsize=LABEL_FONT)
    _cross_out(ax, x[~view.converged], "not converged")


def _by_prominence(values: Floats, marked: list[int]) -> Ints:
    """Rank the nonzero curves by their relative size at the chosen λ, and then along the path and at its end."""
    sizes = np.nan_to_num(np.abs(values))
    largest = sizes.max(axis=1, keepdims=True, initial=0)
    shares = sizes / np.where(largest > 0, largest, 1)
    score = shares.mean(axis=0) + shares[-1]
    return np.lexsort([-score, -shares[marked].sum(axis=0)])[: np.count_nonzero(score)]


def _colours(leading: Ints, palette: dict[int, str]) -> dict[int, str]:
    """Give each highlighted curve a colour, reusing the one it had in earlier panels if that is free."""
    taken: dict[int, str] = {}
    for j in leading.tolist():
        if j in palette and palette[j] not in taken.values():
            taken[j] = palette[j]
    for j in leading.tolist():
        if j not in taken:
            here, anywhere = Counter(taken.values()), Counter(palette.values())
            taken[j] = min(COLOURS, key=lambda colour: (here[colour], anywhere[colour]))
            palette.setdefault(j, taken[j])
    return {j: taken[j] for j in leading.tolist()}


def _draw_unnamed_curves(ax: Axes, x: Floats, values: Floats, leading: list[int], bundled: Mask) -> None:
    peak = np.nan_to_num(np.abs(values)).max(axis=0, initial=0)
    peak[leading] = 0
    rest = np.argsort(-peak)[: np.count_nonzero(peak)]
    grey, banded = rest[:MAX_CURVES], values[:, rest[MAX_CURVES:]]
    if banded.size:
        ax.fill_between(x, banded.min(axis=1), banded.max(axis=1), color=PALE, linewidth=0)
    lines = LineCollection(
        [np.column_stack([x, values[:, j]]) for j in grey],
        colors=GREY,
        linewidths=0.8 if len(grey) < MANY_CURVES else 0.4,
        linestyles=[TERM_STYLE if bundled[j] else "-" for j in grey] or "-",
    )
    ax.add_collection(lines, autolim=False)


def _count_nonzeros(ax: Axes, x: Floats, values: Floats) -> None:
    """Write the number of nonzero coefficients along the top. A secondary axis could not reach λ = 0."""
    solved = ~np.isnan(values).any(axis=1)
    x, counts = x[solved], np.count_nonzero(values[solved], axis=1)
    at = drawing.x_fractions(ax, x)
    spacing = COUNT_SPACING / drawing.size_in_points(ax)[0]
    shown: list[int] = []
    for k in reversed(range(len(x))):
        if not shown or (at[shown[-1]] - at[k] >= spacing and (k == 0 or at[k] - at[0] >= spacing)):
            shown.append(k)
    transform = ax.get_xaxis_transform()
    ax.scatter(x[shown], np.ones(len(shown)), 12, INK, marker="|", linewidths=0.8, transform=transform, clip_on=False)
    ax.spines["top"].set_visible(True)
    for k in shown:
        ax.annotate(f"{counts[k]:,}", (x[k], 1), (0, 5), transform, "offset points", ha="center", fontsize=SMALL_FONT)


def _cross_out(ax: Axes, x: Floats, label: str) -> None:
    x = x[np.isfinite(x)]
    if len(x) and (drawing.x_fractions(ax, x) <= 1).any():
        crosses = ax.scatter(x, np.full(len(x), 0.03), 14, COLOURS[1], marker="x", transform=ax.get_xaxis_transform())
        ax.legend([crosses], [label], loc="lower left", fontsize=SMALL_FONT, frameon=False, borderaxespad=1)


def _draw_scores(ax: Axes, x: Floats, curves: list[CurveView], points: int) -> None:
    curve = curves[0]
    se = np.nan_to_num(curve.se)
    ax.errorbar(x, curve.shown, se, fmt="o", markersize=2.5, color=COLOURS[0], ecolor=GREY, elinewidth=0.8)
    ax.axhline(curve.threshold, color=COLOURS[1], linewidth=0.9)
    of_gamma = f" ({curve.name})" if len(curves) > 1 else ""
    ax.set_ylabel(f"{curve.scored.capitalize()}{of_gamma}\n{curve.label}", fontsize=LABEL_FONT, **LITERAL)
    ends = np.concatenate([(curve.shown - se)[:points], (curve.shown + se)[:points], [curve.best, curve.threshold]])
    _limit_scores(ax, ends, curve)
    for other in curves[1:]:
        ax.plot(x, other.shown, color=COLOURS[2], linewidth=1, label=f"the best curve, {other.name}")
        ax.add_artist(ax.legend(loc="upper center", fontsize=SMALL_FONT, frameon=False))
    style: dict[str, Any] = {"va": "center", "fontsize": SMALL_FONT, "color": COLOURS[1]}
    ax.annotate(THRESHOLD_LABEL, (1, curve.threshold), (4, 0), ax.get_yaxis_transform(), "offset points", **style)
    _cross_out(ax, x[~curve.eligible], "could not be selected")


def _limit_scores(ax: Axes, scores: Floats, curve: CurveView) -> None:
    """Set the limits and scale of a score axis so that the best part of the curve stays readable."""
    low, high = np.clip([np.nanmin(scores), np.nanmax(scores)], *curve.limits)
    if 0 < LOG_SCALE_RATIO * low < high:
        ax.set_yscale("log")
        subs = (1, 2, 5) if high < drawing.DENSE_TICKS_SPAN * low else (1,)
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=subs, numticks=6))
        ax.yaxis.set_minor_locator(ticker.NullLocator())
        ax.yaxis.set_major_formatter(drawing.NumberFormatter())
        margin = (high / low) ** Y_MARGIN
        ax.set_ylim(low / margin, high * margin)
    else:
        margin = Y_MARGIN * (high - low) or 0.5
        ax.set_ylim(low - margin, high + margin)


def draw_events(
    ranges: dict[str, list[ActiveRange]], lambdas: Floats, rules: dict[str, tuple[float, str]], title: str, ax: Any
) -> Any:
    """Draw a bar for each range of λ over which a column or term is in the model."""
    if ax is None:
        ax = drawing.new_figure(7.5, 1.9 + 0.21 * max(len(ranges), 2)).subplots()
    (axes,) = drawing.axes_for(ax, 1, "one")
    drawing.tidy(axes)
    drawing.lambda_axis(axes, lambdas)
    for sign, (label, colour) in SIGNS.items():
        bars = [
            (-row, active.start, active.end)
            for row, of_curve in enumerate(ranges.values())
            for active in of_curve
            if active.sign == sign
        ]
        if bars:
            axes.hlines(*zip(*bars, strict=True), color=colour, linewidth=7, label=label)
    axes.set_yticks(-np.arange(len(ranges)), shortened_apart(ranges), **LITERAL)
    axes.set_ylim(0.3 - max(len(ranges), 1), 0.7)
    axes.grid(axis="y", color=PALE)
    axes.set_axisbelow(True)
    drawing.mark_rules(axes, rules)
    if ranges:
        axes.legend(handlelength=1, **SIDE_LEGEND)
    axes.set_xlabel(drawing.LAMBDA_LABEL, fontsize=LABEL_FONT)
    axes.set_title(title, fontsize=TITLE_FONT)
    return drawing.figure_of(axes)


def draw_search(searches: dict[str, list[CurveView]], best: int, ax: Any) -> Any:
    """Draw a panel for each search. `best` is the grid position of the best point on the winning curve."""
    if ax is None:
        ax = drawing.new_figure(7.5, 3.5 * len(searches)).subplots(len(searches))
    panels = drawing.axes_for(ax, len(searches), "one for each search")
    for panel, (title, curves) in zip(panels, searches.items(), strict=True):
        drawing.tidy(panel)
        drawing.lambda_axis(panel, np.concatenate([curve.lambdas for curve in curves]))
        for k, curve in enumerate(curves):
            colour = COLOURS[k % len(COLOURS)]
            style: dict[str, Any] = {"color": colour, "linestyle": LINE_STYLES[k % len(LINE_STYLES)]}
            if curve.is_winner:
                panel.plot(curve.lambdas, curve.shown, linewidth=2, label=f"{curve.name} (best)", **style)
                panel.errorbar(curve.lambdas[best], curve.best, curve.se[best], fmt="o", color=colour, capsize=3)
            else:
                panel.plot(curve.lambdas, curve.shown, linewidth=1.1, label=curve.name, **style)
        winner = next(curve for curve in curves if curve.is_winner)
        panel.axhline(winner.threshold, color=INK, linewidth=0.6, linestyle=":", label=THRESHOLD_LABEL, zorder=0)
        error_bar = [winner.threshold, 2 * winner.best - winner.threshold]
        _limit_scores(panel, np.concatenate([error_bar, *(curve.shown for curve in curves)]), winner)
        panel.legend(**SIDE_LEGEND)
        panel.set_ylabel(f"{winner.scored.capitalize()} {winner.label}", fontsize=LABEL_FONT, **LITERAL)
        panel.set_xlabel(drawing.LAMBDA_LABEL, fontsize=LABEL_FONT)
        panel.set_title(title, fontsize=TITLE_FONT)
    return drawing.figure_of(panels[0])


def draw_starts(table: pd.DataFrame, title: str, ax: Any) -> Any:
    """Compare the iterations and time that warm and cold starts take at each λ."""
    if ax is None:
        ax = drawing.new_figure(7.5, 5.5).subplots(2, sharex=True)
    panels = drawing.axes_for(ax, 2, "iterations and time")
    lambdas = table["lambda"].to_numpy()
    measures = (("iterations", "iterations", 1), ("seconds", "milliseconds", 1000))
    for panel, (column, unit, scale) in zip(panels, measures, strict=True):
        drawing.tidy(panel)
        drawing.lambda_axis(panel, lambdas)
        for start, colour, marker in (("cold", COLOURS[1], "x"), ("warm", COLOURS[0], "o")):
            values = scale * table[f"{start}_{column}"].to_numpy()
            label = f"{start}: {values.sum():,.0f} in all"
            panel.plot(lambdas, values, marker=marker, markersize=3, linewidth=1, color=colour, label=label)
        panel.set_ylim(bottom=0)
        panel.yaxis.set_major_locator(ticker.MaxNLocator(6, integer=column == "iterations"))
        panel.set_ylabel(f"{capitalized(unit)} for each λ", fontsize=LABEL_FONT)
        panel.legend(**SIDE_LEGEND)
    panels[0].set_title(textwrap.fill(title, TITLE_CHARACTERS), fontsize=TITLE_FONT)
    panels[1].set_xlabel(drawing.LAMBDA_LABEL, fontsize=LABEL_FONT)
    return drawing.figure_of(panels[0])
