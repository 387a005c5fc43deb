"""The other figures: entries and exits, relativities, searches, and warm against cold starts."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from lambdapath._support.types import Floats
from lambdapath.present import drawing
from lambdapath.present.drawing import COLOURS, GREY, INK, LITERAL, SMALL
from lambdapath.present.values import CurveView

MOST_LEVELS = 25  # of a factor in one panel
Interval = tuple[float, float, int]  # from λ, to λ, sign


def draw_intervals(
    intervals: dict[str, list[Interval]], lambdas: Floats, marks: dict[str, float], title: str, signed: bool, ax: Any
) -> Any:
    (axes,) = (
        [drawing.new_figure(7.5, 1.9 + 0.21 * max(len(intervals), 2)).subplots()]
        if ax is None
        else drawing.axes_for(ax, 1, "one")
    )
    drawing.tidy(axes)
    drawing.lambda_axis(axes, lambdas)
    for sign, colour, label in ((1, COLOURS[0], "positive"), (-1, COLOURS[1], "negative")):
        bars = [
            (-row, start, end)
            for row, own in enumerate(intervals.values())
            for start, end, s in own
            if s == sign or (not signed and sign == 1)
        ]
        if bars and (signed or sign == 1):
            axes.hlines(*zip(*bars, strict=True), color=colour, linewidth=7, label=label if signed else "nonzero")
    axes.set_yticks(-np.arange(len(intervals)), [drawing.shortened(name) for name in intervals], **LITERAL)
    axes.set_ylim(0.3 - max(len(intervals), 1), 0.7)
    axes.grid(axis="y", color="#EEEEEE")
    axes.set_axisbelow(True)
    drawing.mark_rules(axes, {rule: (lam, f"lambda_{rule} = {lam:.3g}") for rule, lam in marks.items()})
    if intervals:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=SMALL, handlelength=1)
    axes.set_xlabel(drawing.LAMBDA_LABEL, fontsize=SMALL + 0.5)
    axes.set_title(title, fontsize=SMALL + 2)
    return drawing.figure_of(axes)


def draw_relativities(table: pd.DataFrame, title: str, ax: Any) -> Any:
    factors = list(table.groupby("factor", sort=False))
    if ax is None:
        columns = min(len(factors), 2)
        rows = -(-len(factors) // columns)
        figure = drawing.new_figure(6.0 * columns, 3.4 * rows + 0.5)
        panels = [figure.add_subplot(rows, columns, k + 1) for k in range(len(factors))]
        figure.suptitle(title, fontsize=SMALL + 2.5)
    else:
        panels = drawing.axes_for(ax, len(factors), "one for each factor")
    for panel, (factor, levels) in zip(panels, factors, strict=True):
        shown, base = (
            levels.loc[levels["exposure"].nlargest(MOST_LEVELS).index].sort_index(),
            levels[levels["base"]].iloc[0],
        )
        at, behind = np.arange(len(shown)), panel.twinx()
        behind.bar(at, shown["exposure"], color="#E2E2E2")
        behind.set_ylim(0, 2.2 * shown["exposure"].max())
        behind.set_ylabel("Exposure (bars)", fontsize=SMALL, color="#666666")
        behind.tick_params(labelsize=SMALL, colors="#666666")
        panel.set_zorder(behind.get_zorder() + 1)
        panel.patch.set_visible(False)
        panel.axhline(1, color=GREY, linewidth=0.8)
        panel.plot(at, shown["relativity"], "o", color=COLOURS[0], label="model, other columns held fixed")
        if base["observed"] > 0:
            panel.plot(at, shown["observed"] / base["observed"], "x", color=COLOURS[1], label="observed, one-way")
        names = [drawing.shortened(level, 20) for level in shown["level"]]
        crowded = len(names) * max(map(len, names)) > 45
        panel.set_xticks(at, names, rotation=90 if crowded else 0, **LITERAL)
        panel.tick_params(labelsize=SMALL)
        panel.set_ylim(0, 1.2 * panel.get_ylim()[1])
        panel.set_ylabel(f"Rate relative to {drawing.shortened(base['level'], 20)}", fontsize=SMALL, **LITERAL)
        note = f" (the {len(shown)} most exposed of {len(levels):,} levels)" * (len(shown) < len(levels))
        panel.set_title(drawing.shortened(str(factor)) + note, fontsize=SMALL + 1, **LITERAL)
        panel.legend(loc="upper center", ncols=2, frameon=False, fontsize=SMALL, handletextpad=0.2)
    return drawing.figure_of(panels[0])


def draw_search(searches: dict[str, list[CurveView]], ax: Any) -> Any:
    """A panel for each kind of search, by its title. The winning curve is the one with `chosen` places."""
    if ax is None:
        panels = list(drawing.new_figure(7.5, 3.5 * len(searches)).subplots(len(searches), squeeze=False)[:, 0])
    else:
        panels = drawing.axes_for(ax, len(searches), "one for each search")
    for panel, (title, curves) in zip(panels, searches.items(), strict=True):
        drawing.tidy(panel)
        drawing.lambda_axis(panel, np.concatenate([curve.lambdas for curve in curves]))
        for k, curve in enumerate(curves):
            colour, style = COLOURS[k % len(COLOURS)], ("-", "--", "-.")[k % 3]
            panel.plot(
                curve.lambdas,
                curve.shown,
                color=colour,
                linestyle=style,
                linewidth=2 if curve.chosen else 1.1,
                label=curve.name + " (best)" * bool(curve.chosen),
            )
            if curve.chosen:
                best = curve.chosen["min"]
                panel.errorbar(curve.lambdas[best], curve.mean[best], curve.se[best], fmt="o", color=colour, capsize=3)
                panel.axhline(
                    curve.threshold,
                    color=INK,
                    linewidth=0.6,
                    linestyle=":",
                    label="one standard error\nfrom the best",
                    zorder=0,
                )
        handles, names = panel.get_legend_handles_labels()
        order = sorted(range(len(names)), key=lambda k: names[k].startswith("one"))
        panel.legend(
            [handles[k] for k in order],
            [names[k] for k in order],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize=SMALL,
        )
        panel.set_ylabel(f"Cross-validated {curves[0].label}", fontsize=SMALL + 0.5, **LITERAL)
        panel.set_xlabel(drawing.LAMBDA_LABEL, fontsize=SMALL + 0.5)
        panel.set_title(title, fontsize=SMALL + 2)
    return drawing.figure_of(panels[0])


def draw_starts(table: pd.DataFrame, title: str, ax: Any) -> Any:
    panels = (
        drawing.new_figure(7.5, 5.5).subplots(2, sharex=True)
        if ax is None
        else drawing.axes_for(ax, 2, "iterations and time")
    )
    lambdas = table["lambda"].to_numpy()
    for panel, measure, label, unit in zip(
        panels, ("iterations", "seconds"), ("Iterations", "Milliseconds"), (1, 1000), strict=True
    ):
        drawing.tidy(panel)
        drawing.lambda_axis(panel, lambdas)
        for start, colour, marker in (("cold", COLOURS[1], "x"), ("warm", COLOURS[0], "o")):
            values = unit * table[f"{start}_{measure}"].to_numpy()
            panel.plot(
                lambdas,
                values,
                marker=marker,
                markersize=3,
                linewidth=1,
                color=colour,
                label=f"{start}: {values.sum():,.0f} in all",
            )
        panel.set_ylim(bottom=0)
        panel.yaxis.set_major_locator(ticker.MaxNLocator(6, integer=measure == "iterations"))
        panel.set_ylabel(f"{label} for each λ", fontsize=SMALL + 0.5)
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=SMALL)
    panels[0].set_title(title, fontsize=SMALL + 2)
    panels[1].set_xlabel(drawing.LAMBDA_LABEL, fontsize=SMALL + 0.5)
    return drawing.figure_of(panels[0])
