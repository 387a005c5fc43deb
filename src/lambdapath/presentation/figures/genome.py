"""The weights of a polygenic score along the genome, in the manner of a Manhattan plot."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from lambdapath._support.types import Floats
from lambdapath.presentation.figures import drawing
from lambdapath.presentation.figures.drawing import (
    CHARACTER_WIDTH,
    HEADING_FONT,
    LABEL_FONT,
    LINE_HEIGHT,
    LITERAL,
    SMALL_FONT,
)
from lambdapath.presentation.formatting import COLOURS, INK, counted, output_title, shortened, shortened_apart
from lambdapath.presentation.genome import GenomeAxis, variant_columns
from lambdapath.problem.solution import Solution
from lambdapath.results.records import Fit

PANEL_SIZE = (9.0, 3.4)  # in inches
CHROMOSOME_COLOURS = (COLOURS[0], "#8a8a8a")
MAX_VECTOR_POINTS = 2000  # With more points than this, a PDF or SVG file holds them as one image, and they are smaller.
MAX_NAME_LENGTH = 24
Y_MARGIN = 0.13  # This leaves room for a name beyond the largest weight.
Y_LABELS = {"standardized": "Weight per standard deviation", "original": "Weight per copy of the effect allele"}


def draw_genome(fit: Fit, point: Solution, outputs: list[int], scale: str, labels: int, title: str, ax: Any) -> Any:
    """Draw a point for each variant with a weight, in a panel for each output, and name the largest."""
    axis = GenomeAxis.of(fit)
    if ax is None:
        ax = drawing.new_panels(len(outputs), 1, PANEL_SIZE, title)
    panels = drawing.axes_for(ax, len(outputs), "one for each output")
    places, in_x = variant_columns(fit, point.columns)
    columns = point.columns[places]
    x, chromosome = axis.locate(in_x)
    for panel, output in zip(panels, outputs, strict=True):
        weights = point.coefs[0, output, places] * (fit.deviations[columns] if scale == "standardized" else 1)
        shown = np.flatnonzero(weights)
        is_dense = len(shown) > MAX_VECTOR_POINTS
        drawing.tidy(panel)
        panel.axhline(0, color=INK, linewidth=0.5)
        style: dict[str, Any] = {"cmap": ListedColormap(CHROMOSOME_COLOURS), "vmin": 0, "vmax": 1, "linewidths": 0}
        panel.scatter(
            x[shown], weights[shown], 4 if is_dense else 11, chromosome[shown] % 2, rasterized=is_dense, **style
        )
        low, high = weights.min(initial=0), weights.max(initial=0)
        margin = Y_MARGIN * (high - low) or 1.0
        panel.set(xlim=(-0.01, 1.01), ylim=(low - margin, high + margin))
        _mark_chromosomes(panel, axis)
        largest = shown[np.argsort(-np.abs(weights[shown]), kind="stable")[:labels]]
        _name_points(panel, x[largest], weights[largest], [fit.encoder.name(j) for j in columns[largest].tolist()])
        panel.set_ylabel(Y_LABELS[scale], fontsize=LABEL_FONT)
        total = counted(fit.schema.n_variables - len(fit.schema.covariates), "variant")
        subject = f"{shortened(output_title(fit, output))}: " if fit.n_outputs > 1 else ""
        heading = f"{subject}{len(shown):,} of {total} in the score"
        if n_unplaced := np.count_nonzero(axis.is_unplaced(in_x[shown])):
            heading += f"; those without a position ({n_unplaced:,}) are at their chromosome's start"
        panel.set_title(heading, fontsize=HEADING_FONT, **LITERAL)
    return drawing.figure_of(panels[0])


def _mark_chromosomes(ax: Axes, axis: GenomeAxis) -> None:
    """Put each chromosome's name under its middle, unless it would touch the name before it."""
    if not axis.has_positions:
        ax.set_xticks([])
        ax.set_xlabel("Variants, in the order of X", fontsize=LABEL_FONT)
        return
    width, taken = drawing.size_in_points(ax)[0], -np.inf
    ticks = {}
    for name, middle in zip(axis.labels, (axis.starts + axis.ends) / 2, strict=True):
        label = shortened(name, MAX_NAME_LENGTH)
        half = CHARACTER_WIDTH * len(label) / width / 2
        if middle - half >= taken:
            ticks[middle], taken = label, middle + half
    ax.set_xticks(list(ticks), list(ticks.values()), **LITERAL)
    ax.set_xticks(np.concatenate([axis.starts[:1], (axis.ends[:-1] + axis.starts[1:]) / 2, axis.ends[-1:]]), minor=True)
    ax.tick_params(axis="x", length=0, pad=5)
    ax.tick_params(axis="x", which="minor", length=4)
    ax.set_xlabel("Chromosome", fontsize=LABEL_FONT)


def _name_points(ax: Axes, x: Floats, y: Floats, names: list[str]) -> None:
    """Name these points in turn, leaving out any name that would cover an earlier one."""
    width, height = drawing.size_in_points(ax)
    low, high = ax.get_ylim()
    boxes: list[tuple[float, float, float]] = []
    for at, weight, label in zip(x.tolist(), y.tolist(), shortened_apart(names, MAX_NAME_LENGTH), strict=True):
        half = CHARACTER_WIDTH * len(label) / 2
        centre, level = float(np.clip(at * width, half, width - half)), (weight - low) / (high - low) * height
        if any(abs(centre - other) < half + reach and abs(level - top) < LINE_HEIGHT for other, reach, top in boxes):
            continue
        boxes.append((centre, half, level))
        shift, side = (centre - at * width, np.copysign(2.5, weight)), "bottom" if weight > 0 else "top"
        style: dict[str, Any] = {"ha": "center", "va": side, "fontsize": SMALL_FONT, "color": INK}
        ax.annotate(label, (at, weight), shift, textcoords="offset points", **style, **LITERAL)
