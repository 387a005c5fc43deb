"""Figures of an assessment (calibration, lift, ROC, survival, and levels), and of stability selection.

Each function that draws an assessment's panel returns the labels of its x and y axes.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.presentation.evaluation import compared_quantity, shown_levels
from lambdapath.presentation.figures import drawing
from lambdapath.presentation.figures.drawing import LABEL_FONT, LINE_HEIGHT, LITERAL, SMALL_FONT
from lambdapath.presentation.formatting import (
    COLOURS,
    GREY,
    INK,
    capitalized,
    counted,
    format_number,
    shortened,
    shortened_apart,
)

if TYPE_CHECKING:
    from lambdapath.evaluation.assessment import AssessmentRecord
    from lambdapath.evaluation.stability import SelectionFrequencies

PANEL_INCHES = (3.9, 3.8)
MAX_PANELS_ACROSS = 3
Z_95 = 1.96
# About this many characters fit across a panel's axis and across its legend, where a handle takes a few more.
AXIS_CHARACTERS, LEGEND_CHARACTERS, HANDLE_CHARACTERS = 44, 54, 5
MAX_TICK_LENGTH = 24
MAX_SLANTED = 16  # More tick labels than this stand upright.
DODGE = 0.6  # The series of one level are spread over this share of its width.
BAND: dict[str, Any] = {"alpha": 0.15, "linewidth": 0}
PREDICTED_MARK: dict[str, Any] = {"marker": "_", "markersize": 9, "markeredgewidth": 1.6, "linestyle": "none"}
LEGEND_ABOVE: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0, "borderpad": 0.2}
LEGEND_ABOVE |= {"labelspacing": 0.25, "columnspacing": 1.0, "handlelength": 1.6, "handletextpad": 0.5}
MIN_LIFT_SHARE = 0.05  # The lift of a smaller fraction of the rows is mostly noise, and is not drawn.
LIFT_TOL = 1e-11  # Smaller relative differences are set to zero, or the axis would magnify them into apparent lift.
MARKERS = "osD^vP<X>*"
LINE_STYLES = ("-", "--", "-.", ":")


def score_panels(record: "AssessmentRecord") -> dict[str, Callable[[Axes], None]]:
    """Return the function that draws each panel, by the panel's title."""
    wanted = {
        "Calibration": _calibration if len(record.calibration) else None,
        "Lift": _lift if "lift" in record.curves else None,
        "ROC curve": _roc if "roc" in record.curves else None,
        "Survival by predicted hazard": _survival if "survival" in record.curves else None,
        "Incidence by predicted hazard": _survival if "incidence" in record.curves else None,
        "Brier score": partial(_by_time, record.brier, "Brier score (lower is better)")
        if len(record.brier) > 1
        else None,
        "AUC": partial(_by_time, record.auc, "AUC (higher is better)") if len(record.auc) > 1 else None,
    }
    return {title: partial(_panel, title, draw, record) for title, draw in wanted.items() if draw}


def by_panels(record: "AssessmentRecord") -> dict[str, Callable[[Axes], None]]:
    """Do the same for the variables of `by`."""
    titles = {f"By {name}": partial(_by_level, name) for name in record.groupings}
    return {title: partial(_panel, shortened(title), draw, record) for title, draw in titles.items()}


def draw_assessment(record: "AssessmentRecord", ax: Any) -> Any:
    panels = score_panels(record) | by_panels(record)
    if ax is None:
        rows = counted(record.n_rows, "row")
        title = f"{rows}, each held out of its fit" if record.is_nested else f"On {rows}"
        columns = 2 if len(panels) == 4 else min(len(panels), MAX_PANELS_ACROSS)
        axes = drawing.new_panels(len(panels), columns, PANEL_INCHES, f"{title}, with 95% error bars")
    else:
        axes = drawing.axes_for(ax, len(panels), ", ".join(panels))
    for panel_axes, draw in zip(axes, panels.values(), strict=True):
        draw(panel_axes)
    return drawing.figure_of(axes[0])


def draw_stability(
    table: pd.DataFrame, selection: "SelectionFrequencies", threshold: float, limit: int, ax: Any
) -> Any:
    """Draw the selection frequencies of at most `limit` variables against the threshold."""
    shown = table[(table["frequency"] > 0) | (table.index == 0)].head(limit)  # There is always one bar.
    if ax is None:
        axes = drawing.new_figure(7.0, 1.7 + 0.22 * max(len(shown), 3)).subplots()
    else:
        (axes,) = drawing.axes_for(ax, 1, "one")
    drawing.tidy(axes)
    positions = -np.arange(len(shown))
    axes.barh(positions, shown["frequency"], 0.7, color=np.where(shown["selected"], COLOURS[0], GREY))
    axes.set_yticks(positions, shortened_apart(shown["feature"]), **LITERAL)
    axes.axvline(threshold, color=INK, linestyle="--", linewidth=0.9)
    axes.annotate("selected →", (threshold, 0.9), (4, 0), textcoords="offset points", va="center", fontsize=SMALL_FONT)
    axes.set(xlim=(0, 1), ylim=(0.4 - len(shown), 1.4))
    axes.xaxis.set_major_locator(ticker.MultipleLocator(0.25))
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    label = f"Share of {selection.n_halves:,} halves in which it was among the first {max(selection.kept):,} to enter"
    axes.set_xlabel(label, fontsize=LABEL_FONT)
    title = f"{table['selected'].sum():,} of {counted(len(table), 'variable')} selected"
    unit = "groups" if selection.grouped else "selections"
    title += f"; false {unit} expected: at most {format_number(selection.bound, 3)}"
    if np.count_nonzero(table["frequency"]) > len(shown):
        title += f"\n(the {len(shown):,} most frequent are shown)"
    axes.set_title(title, fontsize=SMALL_FONT + 2)
    return drawing.figure_of(axes)


def _panel(
    title: str, draw: Callable[["AssessmentRecord", Axes], tuple[str, str]], record: "AssessmentRecord", ax: Axes
) -> None:
    drawing.tidy(ax)
    ax.locator_params(nbins=5)
    x_label, y_label = draw(record, ax)
    ax.set_xlabel(x_label, fontsize=LABEL_FONT)
    ax.set_ylabel(y_label, fontsize=LABEL_FONT)
    handles, names = ax.get_legend_handles_labels()
    legend_rows = 0
    if 0 < len(names) <= len(COLOURS) + 2:
        # The legend stands between the title and the axes, where it can cover nothing.
        columns = min(max(LEGEND_CHARACTERS // (max(map(len, names)) + HANDLE_CHARACTERS), 1), len(names))
        legend_rows = -(-len(names) // columns)
        drawing.literal_legend(ax, handles, names, ncols=columns, **LEGEND_ABOVE)
    ax.set_title(title, fontsize=SMALL_FONT + 1.5, pad=(legend_rows + 0.8) * LINE_HEIGHT, **LITERAL)


def _error_bars(ax: Axes, x: Any, y: Any, se: Any, colour: str, limits: tuple[float, float]) -> None:
    """Draw intervals at 95%, cut off at the `limits` of what the quantity can be."""
    low, high = (np.clip(np.asarray(y) + sign * Z_95 * np.asarray(se), *limits) for sign in (-1, 1))
    ax.vlines(x, low, high, color=colour, linewidth=0.9, alpha=0.6)


def _limits(record: "AssessmentRecord") -> tuple[float, float]:
    """Return the range of the values that are compared."""
    is_chance = record.family._is_classifier or record.risks is not None
    return 0 if record.observed.min() >= 0 else -np.inf, 1 if is_chance else np.inf


def _series(table: pd.DataFrame, record: "AssessmentRecord") -> list[tuple[str, pd.DataFrame]]:
    """Split a table by output or by time, and name each part."""
    if "output" in table:
        kind = "class" if record.family._is_classifier else "response"
        parts = table.groupby("output", sort=False)
        return [(f"{kind} {shortened(str(label), 16)}", part) for label, part in parts]
    if "time" in table:
        return [(f"by time {format_number(time)}", part) for time, part in table.groupby("time")]
    return [("model", table)]


def _calibration(record: "AssessmentRecord", ax: Axes) -> tuple[str, str]:
    for k, (name, part) in enumerate(_series(record.calibration, record)):
        colour, marker = COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]
        ax.plot(part["predicted"], part["observed"], color=colour, marker=marker, markersize=4, linewidth=1, label=name)
        _error_bars(ax, part["predicted"], part["observed"], part["se"], colour, _limits(record))
    ends = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot(ends, ends, color=GREY, linewidth=1, zorder=0, label="perfect")
    ax.set(xlim=ends, ylim=ends)
    return f"Predicted {compared_quantity(record)}, by bin", "Observed"


def _by_level(variable: str, record: "AssessmentRecord", ax: Axes) -> tuple[str, str]:
    """Draw each level's observed value with its error bar, beside the predicted one."""
    table = record.by[record.by["variable"] == variable]
    series = _series(shown_levels(table), record)
    levels = series[0][1]["level"].tolist()
    n_joined = record.groupings[variable].is_ordered * (len(levels) - (levels[-1] == MISSING_LEVEL))
    for k, (name, part) in enumerate(series):
        colour = COLOURS[k % len(COLOURS)]
        x = np.arange(len(levels)) + DODGE * (k / len(series) - 0.5 + 0.5 / len(series))
        predicted = colour if len(series) > 1 else COLOURS[1]
        ax.plot(x, part["observed"], "o", color=colour, markersize=3.5, label=name if len(series) > 1 else "observed")
        _error_bars(ax, x, part["observed"], part["se"], colour, _limits(record))
        ax.plot(x[:n_joined], part["predicted"][:n_joined], color=predicted, linewidth=0.9, zorder=1)
        ax.plot(x, part["predicted"], color=predicted, zorder=1, **PREDICTED_MARK)
    ax.plot([], [], color=INK if len(series) > 1 else COLOURS[1], label="predicted", **PREDICTED_MARK)
    labels = shortened_apart(levels, MAX_TICK_LENGTH)
    is_crowded = len(labels) * (max(map(len, labels)) + 1) > AXIS_CHARACTERS
    turned = (
        {"rotation": 90} if len(labels) > MAX_SLANTED else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    )
    ax.set_xticks(range(len(levels)), labels, **(turned if is_crowded else {}), **LITERAL)
    ax.set_xlim(-0.6, len(levels) - 0.4)
    n_levels = table["level"].nunique()
    x_label = f"The {len(levels)} heaviest of {n_levels:,} levels" if len(levels) < n_levels else ""
    return x_label, capitalized(compared_quantity(record))


def _lift(record: "AssessmentRecord", ax: Axes) -> tuple[str, str]:
    as_ratio = record.family._is_classifier or record.family.log_link
    for k, (name, part) in enumerate(_series(record.curves["lift"], record)):
        overall = part["observed"].iloc[-1]
        shown = part[part["share"] >= MIN_LIFT_SHARE]
        excess = (shown["observed"] - overall).mask(np.isclose(shown["observed"], overall, LIFT_TOL, 0), 0.0)
        values = 1 + excess / (overall or np.nan) if as_ratio else excess
        colour, style = COLOURS[k % len(COLOURS)], LINE_STYLES[k % len(LINE_STYLES)]
        ax.plot(shown["share"], values, color=colour, linestyle=style, linewidth=1.4, label=name)
        margin = Z_95 * shown["se"] / ((overall or np.nan) if as_ratio else 1)
        ax.fill_between(shown["share"], values - margin, values + margin, color=colour, **BAND)
    ax.axhline(1 if as_ratio else 0, color=GREY, linewidth=1, zorder=0, label="random order")
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    x_label = f"Share of the {'exposure' if record.per_exposure else 'rows'}, highest prediction first"
    return x_label, "Observed among them ÷ among all" if as_ratio else "Observed among them − among all"


def _roc(record: "AssessmentRecord", ax: Axes) -> tuple[str, str]:
    curve, auc = record.curves["roc"], record.scores.loc["auc", "score"]
    within = " within folds" if record.is_nested else ""
    label = "model" if np.isnan(auc) else f"AUC {auc:.3f}{within}"
    ax.plot(curve["false"], curve["true"], color=COLOURS[0], linewidth=1.4, label=label)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=1, zorder=0, label="random order")
    return "False positive rate", "True positive rate"


def _survival(record: "AssessmentRecord", ax: Axes) -> tuple[str, str]:
    curve = record.family._curve_name
    groups = [part for _, part in record.curves[curve].groupby("group")]
    names = [f"group {k + 1}" for k in range(len(groups))] if len(groups) > 1 else ["all rows"]
    if len(groups) > 1:
        names[0] += ", lowest"
        names[-1] += ", highest"
    for name, part, colour, style in zip(names, groups, COLOURS, LINE_STYLES, strict=False):
        ax.step(part["time"], part[curve], where="post", color=colour, linestyle=style, linewidth=1.3, label=name)
        low, high = ((part[curve] + sign * Z_95 * part["se"]).clip(0, 1) for sign in (-1, 1))
        ax.fill_between(part["time"], low, high, step="post", color=colour, **BAND)
    ax.set(xlim=(0, None), ylim=(0, 1.03 if curve == "survival" else None))
    return "Time", "Kaplan–Meier survival" if curve == "survival" else "Aalen–Johansen incidence"


def _by_time(table: pd.DataFrame, label: str, record: "AssessmentRecord", ax: Axes) -> tuple[str, str]:
    ax.plot(table.index, table["score"], color=COLOURS[0], marker="o", markersize=4, label="model")
    if "se" in table:
        _error_bars(ax, table.index, table["score"], table["se"], COLOURS[0], (0, 1))
    if table["null"].notna().any():
        ax.plot(table.index, table["null"], color=INK, marker="x", linestyle="--", linewidth=1, label="null model")
    return "Time", label
