"""Figures of the model at one λ: a panel for each term's effect, and the relativities of a rating model."""

import textwrap
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D

from lambdapath._support.types import Floats
from lambdapath.presentation.effects import EffectList
from lambdapath.presentation.figures import drawing
from lambdapath.presentation.figures.drawing import HEADING_FONT, LITERAL, SMALL_FONT
from lambdapath.presentation.formatting import (
    COLOURS,
    GREY,
    INK,
    PALE,
    capitalized,
    format_exp,
    format_signed,
    printable,
    shortened,
    shortened_apart,
    weight_name,
)
from lambdapath.presentation.panels import (
    EffectPanel,
    effect_range,
    interaction_panel,
    lines_panel,
    straight_lines,
    variable_panel,
)
from lambdapath.results.records import Fit

PANEL_INCHES = (4.2, 3.0)
MAX_COLUMNS = 3
MAX_CONSTRAINED_PANELS = 9  # With more, Matplotlib would take longer to lay the panels out than to draw them.
LEGEND_COLUMNS = 5
BARS_PER_PANEL = 14  # The bar chart of straight lines is one panel tall for each of this many bars.
BAR_POINTS = 8  # the thickness of those bars
MIN_LEVELS = 5  # A factor's panel has room for at least this many levels.
BAR_HEIGHT = 0.7  # a fraction of the distance between levels
DOT_SPREAD = 0.6  # The dots of several series are spread over this fraction of the distance between levels.
BAR_SHARE = 0.3  # The largest background bar takes this fraction of its panel.
SCALE_MARGIN = 0.06  # This fraction of the common scale is left free at each end.
MAX_LEVEL_LENGTH = 22
NOTE_CHARACTERS = 44  # A longer line would be wider than its panel.

MAX_RELATIVITY_LEVELS = 35
MAX_UNROTATED_CHARACTERS = 50  # Level names are rotated if together they are longer than this.
EXPOSURE_BAR_SHARE = 0.4


class EffectFigure:
    """The figure of `plot_effects`. Several outputs share a variable's panel, each in its own colour."""

    def __init__(self, fit: Fit, lists: dict[int, EffectList]) -> None:
        self._fit = fit
        self._lists = lists
        self._output_names = shortened_apart(str(fit.output_labels[output]) for output in lists)

    def draw(self, terms: list[int], title: str, ax: Any, joins_lines: bool) -> Any:
        """Draw these terms. With `joins_lines`, many straight lines share a panel, unless `ax` has one for each."""
        lists = list(self._lists.values())
        lines = straight_lines(lists, terms) if joins_lines else []
        panels = [panel for term in terms if term not in lines for panel in self._panels(term)]
        if lines and ax is not None and np.size(ax) == len(panels) + len(lines):
            return self.draw(terms, title, ax, joins_lines=False)
        if lines:
            panels.insert(0, lines_panel(self._fit, lists, lines))
        if any(panel.shares is not None or panel.histogram for panel in panels):
            title += f"; grey bars: {weight_name(self._fit)}"
        count = max(len(panels), 1)
        span = max(-(-len(lines) // BARS_PER_PANEL), 1)
        cells = count + span - 1
        columns = min(2 if cells == MAX_COLUMNS + 1 else MAX_COLUMNS, 1 + -(-(count - 1) // span))
        if ax is None:
            size = PANEL_INCHES if count > 1 else (1.6 * PANEL_INCHES[0], (1.2 if span == 1 else 1) * PANEL_INCHES[1])
            axes = drawing.new_panels(count, columns, size, title, span)
            self._legend(axes[0])
        else:
            axes = drawing.axes_for(ax, count, "one for each panel")
        if not panels:
            axes[0].set_axis_off()
            axes[0].text(0.5, 0.5, "No variable is in the model.", ha="center", color=INK)
        low, high = effect_range(self._fit, panels)
        margin = SCALE_MARGIN * (high - low) or 1.0
        for panel_axes, panel, heading in zip(axes, panels, shortened_apart(p.title for p in panels), strict=False):
            drawing.tidy(panel_axes)
            panel_axes.set_title(heading, fontsize=HEADING_FONT, fontweight="bold", loc="left", y=1, **LITERAL)
            draw = self._draw_levels if panel.x is None else self._draw_curves
            handles = draw(panel_axes, panel, (low - margin, high + margin))
            if panel.series:  # The legend goes above the curves, whose scale it must not stretch.
                _series_legend(panel_axes, handles, panel, heading)
        if ax is None and count > MAX_CONSTRAINED_PANELS and not any(panel.series for panel in panels):
            n_named = len(lists) if self._fit.n_outputs > 1 else 0
            drawing.space_evenly(axes, title, legend_rows=-(-n_named // LEGEND_COLUMNS))
        return drawing.figure_of(axes[0])

    def _panels(self, term: int) -> list[EffectPanel]:
        fit = self._fit
        if term < fit.schema.n_variables:
            return [variable_panel(fit, list(self._lists.values()), term)]
        panels = []
        for name, listed in zip(self._output_names, self._lists.values(), strict=True):
            if term in listed.effects.coded:
                panel = interaction_panel(fit, listed.effects, term)
                panels.append(replace(panel, title=f"{panel.title}, for {name}") if fit.n_outputs > 1 else panel)
        return panels

    def _legend(self, ax: Axes) -> None:
        if self._fit.n_outputs > 1:
            handles = [Line2D([], [], color=_colour(k), linewidth=2) for k in range(len(self._lists))]
            legend = drawing.figure_of(ax).legend(
                handles, self._output_names, loc="outside lower center", ncols=LEGEND_COLUMNS, frameon=False
            )
            for text in legend.get_texts():
                text.update({"fontsize": SMALL_FONT, **LITERAL})

    def _draw_curves(self, ax: Axes, panel: EffectPanel, limits: tuple[float, float]) -> list[Any]:
        assert panel.x is not None
        handles = [ax.plot(panel.x, y, color=_colour(k), linewidth=1.8)[0] for k, y in panel.drawn_series()]
        notes = panel.notes
        for k in np.flatnonzero(~np.isnan(panel.missing)).tolist():
            notes = ["Dotted: where it is missing.", *panel.notes]
            ax.axhline(panel.missing[k], color=_colour(k), linestyle=":", linewidth=1.2)
        ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
        ends = panel.x[[0, -1]]
        if histogram := panel.histogram:
            shares = np.array(histogram.shares)
            edges = np.linspace(histogram.low, histogram.high, len(shares) + 1)
            style: dict[str, Any] = {"fill": True, "color": PALE, "zorder": 0, "transform": ax.get_xaxis_transform()}
            ax.stairs(BAR_SHARE * shares / shares.max(), edges, **style)
            ends = np.append(ends, edges)
        ax.set(xlim=(ends.min(), ends.max()), ylim=limits)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=drawing.ROUND_STEPS))
        ax.xaxis.set_major_formatter(drawing.VariableFormatter())
        ax.set_xlabel(_wrapped(notes), fontsize=SMALL_FONT, **LITERAL)
        self._effect_axis(ax.yaxis, panel, [])
        return handles

    def _draw_levels(self, ax: Axes, panel: EffectPanel, limits: tuple[float, float]) -> list[Any]:
        at = -np.arange(len(panel.labels), dtype=float)
        count = len(panel.values)
        shifts = np.linspace(DOT_SPREAD / 2, -DOT_SPREAD / 2, count) if count > 1 else [0.0]
        handles: list[Any] = []
        for k, values in panel.drawn_series():
            y, colour = at + shifts[k], _colour(k)
            if panel.ranges:
                y, values = y[values != 0], values[values != 0]
            is_bar = panel.ranges and count == 1  # Thick lines are far quicker to draw than a patch for each bar.
            ax.hlines(y, 0, values, color=colour, linewidth=BAR_POINTS if is_bar else 1.2)
            if not is_bar:
                handles += ax.plot(values, y, "o", color=colour, markersize=5 if count == 1 else 3)
            for value, height in zip(values.tolist(), y.tolist(), strict=True):
                if count == 1 and not limits[0] <= value <= limits[1]:
                    self._mark_beyond(ax, value, height)
        ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        if panel.shares is not None:
            widths = BAR_SHARE * panel.shares / panel.shares.max()
            ax.barh(at, widths, BAR_HEIGHT, color=PALE, zorder=0, transform=ax.get_yaxis_transform())
        elif count > 1:
            ax.hlines(at[1:] + 0.5, *limits, color=PALE, linewidth=0.6, zorder=0)
        spare = max(MIN_LEVELS - len(at), 0) / 2 + BAR_HEIGHT
        ax.set(xlim=limits, ylim=(at[-1] - spare, spare))
        labels = shortened_apart(panel.labels, MAX_LEVEL_LENGTH)
        if panel.ranges:
            labels = [f"{label}: {values}" for label, values in zip(labels, panel.ranges, strict=True)]
        ax.set_yticks(at, labels, **LITERAL)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=drawing.ROUND_STEPS))
        self._effect_axis(ax.xaxis, panel, panel.notes)
        return handles

    def _mark_beyond(self, ax: Axes, value: float, height: float) -> None:
        """Write the effect of a rare level that lies off the scale, at the edge that its line runs into."""
        text = format_exp(value) if self._fit.family._ratio_name else format_signed(value)
        edge, side, text = (0, "left", f"← {text}") if value < 0 else (1, "right", f"{text} →")
        style: dict[str, Any] = {"ha": side, "va": "center", "fontsize": SMALL_FONT, "color": INK}
        ax.text(edge, height, text, transform=ax.get_yaxis_transform(), bbox={"color": "white", "pad": 0.5}, **style)

    def _effect_axis(self, axis: Axis, panel: EffectPanel, notes: list[str]) -> None:
        """Label an axis on the scale of η, with ticks at ratios if the link gives them a meaning."""
        name = self._fit.family._ratio_name
        if name:
            drawing.as_ratios(axis)
        label = f"{capitalized(name or 'effect')} {shortened(panel.against, NOTE_CHARACTERS - len(name or 'effect'))}"
        axis.set_label_text("\n".join(filter(None, [label, _wrapped(notes)])), fontsize=SMALL_FONT, **LITERAL)


def _colour(series: int) -> str:
    return COLOURS[series % len(COLOURS)]


def _wrapped(notes: list[str]) -> str:
    return textwrap.fill(printable(" ".join(notes)), NOTE_CHARACTERS)


def _series_legend(ax: Axes, handles: list[Any], panel: EffectPanel, heading: str) -> None:
    names = shortened_apart(panel.series, MAX_LEVEL_LENGTH)
    columns = min(NOTE_CHARACTERS // (max(map(len, names)) + 4), len(names))
    layout = {"handlelength": 1, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.2, "borderaxespad": 0}
    drawing.literal_legend(ax, handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, **layout)
    pad = drawing.LINE_HEIGHT * (-(-len(names) // columns) + 0.9)
    ax.set_title(heading, fontsize=HEADING_FONT, fontweight="bold", loc="left", y=1, pad=pad, **LITERAL)


def draw_relativities(table: pd.DataFrame, title: str, exposure: str, ax: Any) -> Any:
    """Draw each factor's relativities above bars of its exposure. `exposure` names what the bars measure."""
    factors = list(table.groupby("factor", sort=False))
    if ax is None:
        panels = drawing.new_panels(len(factors), min(len(factors), 2), (6.2, 3.7), title)
    else:
        panels = drawing.axes_for(ax, len(factors), "one for each factor")
    for panel, (factor, levels) in zip(panels, factors, strict=True):
        shown = levels.loc[levels["exposure"].nlargest(MAX_RELATIVITY_LEVELS).index].sort_index()
        _draw_exposure(panel, shown["exposure"].to_numpy(), exposure)
        _draw_relativity_levels(panel, shown, levels[levels["base"]].iloc[0])
        heading = shortened(str(factor))
        if len(shown) < len(levels):
            heading += f" (the {len(shown)} largest of {len(levels):,} levels)"
        panel.set_title(heading, fontsize=HEADING_FONT, **LITERAL)
    return drawing.figure_of(panels[0])


def _draw_relativity_levels(ax: Axes, levels: pd.DataFrame, base: Any) -> None:
    drawing.tidy(ax)
    at = np.arange(len(levels))
    ax.axhline(1, color=GREY, linewidth=0.8)
    ax.plot(at, levels["relativity"], "o", color=COLOURS[0], label="model, other columns held fixed")
    if base["observed"] > 0:
        ax.plot(at, levels["observed"] / base["observed"], "x", color=COLOURS[1], label="observed, one-way")
    names = shortened_apart(levels["level"], MAX_LEVEL_LENGTH)
    crowded = len(names) * max(map(len, names)) > MAX_UNROTATED_CHARACTERS
    ax.set_xticks(at, names, rotation=90 if crowded else 0, **LITERAL)
    ax.set_ylim(0, 1.2 * ax.get_ylim()[1])  # This leaves space for the legend.
    ax.set_ylabel(f"Relative to {shortened(base['level'], MAX_LEVEL_LENGTH)}", fontsize=SMALL_FONT, **LITERAL)
    ax.legend(loc="upper center", ncols=2, frameon=False, fontsize=SMALL_FONT, handletextpad=0.2)


def _draw_exposure(ax: Axes, exposure: Floats, name: str) -> None:
    behind = ax.twinx()
    drawing.tidy(behind)
    behind.bar(np.arange(len(exposure)), exposure, color=PALE)
    behind.set_ylim(0, exposure.max() / EXPOSURE_BAR_SHARE)
    behind.set_ylabel(f"Bars: {shortened(name)}", fontsize=SMALL_FONT, color=INK, **LITERAL)
    behind.tick_params(colors="#666666")
    ax.set_zorder(behind.get_zorder() + 1)
    ax.patch.set_visible(False)
