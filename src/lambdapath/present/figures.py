"""The other figures: entries and exits, relativities, searches, and warm against cold starts."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from lambdapath._support.types import Floats
from lambdapath.present import drawing
from lambdapath.present.drawing import BESIDE, COLOURS, GREY, HEADING, INK, LABEL, LITERAL, PALE, SMALL, TITLE
from lambdapath.present.events import NO_SIGN, Stretch
from lambdapath.present.path_figure import THRESHOLD_LABEL, limit_scores
from lambdapath.present.views import CurveView
from lambdapath.present.words import capitalized

MOST_LEVELS = 35  # of a factor in one panel
LONGEST_LEVEL = 22
UPRIGHT_CHARACTERS = 50  # of all levels' names, beyond which they are turned
BAR_SHARE = 0.4  # of a panel's height, for the largest exposure
SIGNS = {1: ("positive", COLOURS[0]), -1: ("negative", COLOURS[1]), NO_SIGN: ("no single sign", "#666666")}
LINE_STYLES = ("-", "--", "-.")


def draw_stretches(
    stretches: dict[str, list[Stretch]], lambdas: Floats, rules: dict[str, tuple[float, str]], title: str, ax: Any
) -> Any:
    if ax is None:
        ax = drawing.new_figure(7.5, 1.9 + 0.21 * max(len(stretches), 2)).subplots()
    (axes,) = drawing.axes_for(ax, 1, "one")
    drawing.tidy(axes)
    drawing.lambda_axis(axes, lambdas)
    for sign, (label, colour) in SIGNS.items():
        bars = [
            (-row, own.start, own.end)
            for row, of_one in enumerate(stretches.values())
            for own in of_one
            if own.sign == sign
        ]
        if bars:
            axes.hlines(*zip(*bars, strict=True), color=colour, linewidth=7, label=label)
    axes.set_yticks(-np.arange(len(stretches)), [drawing.shortened(name) for name in stretches], **LITERAL)
    axes.set_ylim(0.3 - max(len(stretches), 1), 0.7)
    axes.grid(axis="y", color=PALE)
    axes.set_axisbelow(True)
    drawing.mark_rules(axes, rules)
    if stretches:
        axes.legend(handlelength=1, **BESIDE)
    axes.set_xlabel(drawing.LAMBDA_LABEL, fontsize=LABEL)
    axes.set_title(title, fontsize=TITLE)
    return drawing.figure_of(axes)


def draw_relativities(table: pd.DataFrame, title: str, exposure: str, ax: Any) -> Any:
    """`exposure` says what that column holds."""
    factors = list(table.groupby("factor", sort=False))
    if ax is None:
        panels = drawing.new_panels(len(factors), min(len(factors), 2), (6.2, 3.7), title)
    else:
        panels = drawing.axes_for(ax, len(factors), "one for each factor")
    for panel, (factor, levels) in zip(panels, factors, strict=True):
        shown = levels.loc[levels["exposure"].nlargest(MOST_LEVELS).index].sort_index()
        _draw_exposure(panel, shown["exposure"].to_numpy(), exposure)
        _draw_levels(panel, shown, levels[levels["base"]].iloc[0])
        heading = drawing.shortened(str(factor))
        if len(shown) < len(levels):
            heading += f" (the {len(shown)} largest of {len(levels):,} levels)"
        panel.set_title(heading, fontsize=HEADING, **LITERAL)
    return drawing.figure_of(panels[0])


def _draw_levels(ax: Axes, levels: pd.DataFrame, base: Any) -> None:
    drawing.tidy(ax)
    at = np.arange(len(levels))
    ax.axhline(1, color=GREY, linewidth=0.8)
    ax.plot(at, levels["relativity"], "o", color=COLOURS[0], label="model, other columns held fixed")
    if base["observed"] > 0:
        ax.plot(at, levels["observed"] / base["observed"], "x", color=COLOURS[1], label="observed, one-way")
    names = [drawing.shortened(level, LONGEST_LEVEL) for level in levels["level"]]
    crowded = len(names) * max(map(len, names)) > UPRIGHT_CHARACTERS
    ax.set_xticks(at, names, rotation=90 if crowded else 0, **LITERAL)
    ax.set_ylim(0, 1.2 * ax.get_ylim()[1])  # room for the legend
    ax.set_ylabel(f"Relative to {drawing.shortened(base['level'], LONGEST_LEVEL)}", fontsize=SMALL, **LITERAL)
    ax.legend(loc="upper center", ncols=2, frameon=False, fontsize=SMALL, handletextpad=0.2)


def _draw_exposure(ax: Axes, exposure: Floats, name: str) -> None:
    behind = ax.twinx()
    drawing.tidy(behind)
    behind.bar(np.arange(len(exposure)), exposure, color=PALE)
    behind.set_ylim(0, exposure.max() / BAR_SHARE)
    behind.set_ylabel(f"Bars: {drawing.shortened(name)}", fontsize=SMALL, color=INK, **LITERAL)
    behind.tick_params(colors="#666666")
    ax.set_zorder(behind.get_zorder() + 1)
    ax.patch.set_visible(False)


def draw_search(searches: dict[str, list[CurveView]], best: int, ax: Any) -> Any:
    """A panel for each kind of search, by its title. `best` is the best point of the winning curve."""
    if ax is None:
        ax = drawing.new_figure(7.5, 3.5 * len(searches)).subplots(len(searches))
    panels = drawing.axes_for(ax, len(searches), "one for each search")
    for panel, (title, curves) in zip(panels, searches.items(), strict=True):
        drawing.tidy(panel)
        drawing.lambda_axis(panel, np.concatenate([curve.lambdas for curve in curves]))
        for k, curve in enumerate(curves):
            colour = COLOURS[k % len(COLOURS)]
            look: dict[str, Any] = {"color": colour, "linestyle": LINE_STYLES[k % len(LINE_STYLES)]}
            if curve.is_winner:
                panel.plot(curve.lambdas, curve.shown, linewidth=2, label=f"{curve.name} (best)", **look)
                panel.errorbar(curve.lambdas[best], curve.best, curve.se[best], fmt="o", color=colour, capsize=3)
            else:
                panel.plot(curve.lambdas, curve.shown, linewidth=1.1, label=curve.name, **look)
        winner = next(curve for curve in curves if curve.is_winner)
        panel.axhline(winner.threshold, color=INK, linewidth=0.6, linestyle=":", label=THRESHOLD_LABEL, zorder=0)
        error_bar = [winner.threshold, 2 * winner.best - winner.threshold]
        limit_scores(panel, np.concatenate([error_bar, *(curve.shown for curve in curves)]), winner)
        panel.legend(**BESIDE)
        panel.set_ylabel(f"Cross-validated {winner.label}", fontsize=LABEL, **LITERAL)
        panel.set_xlabel(drawing.LAMBDA_LABEL, fontsize=LABEL)
        panel.set_title(title, fontsize=TITLE)
    return drawing.figure_of(panels[0])


def draw_starts(table: pd.DataFrame, title: str, ax: Any) -> Any:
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
        panel.set_ylabel(f"{capitalized(unit)} for each λ", fontsize=LABEL)
        panel.legend(**BESIDE)
    panels[0].set_title(title, fontsize=TITLE)
    panels[1].set_xlabel(drawing.LAMBDA_LABEL, fontsize=LABEL)
    return drawing.figure_of(panels[0])
