"""The axes that panels of effects share."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from lambdapath.present import drawing
from lambdapath.present.drawing import GREY, LITERAL, PALE, SMALL
from lambdapath.present.profiles import number_range
from lambdapath.present.words import capitalized
from lambdapath.results.records import Fit

CURVE_POINTS = 120
MOST_LEVELS = 14  # on one axis
LONGEST_LEVEL = 22
BAR_SHARE = 0.3  # of a panel, for the largest bar


def effect_axis(axis: Axis, fit: Fit, against: str) -> None:
    """It is on the scale of η, and marked in ratios if the link has them."""
    if fit.family.ratio_name:
        drawing.as_ratios(axis)
    axis.set_label_text(f"{capitalized(fit.family.ratio_name or 'effect')} {against}", fontsize=SMALL, **LITERAL)


def number_axis(ax: Axes, fit: Fit, position: int) -> None:
    """Along a numeric variable, with its histogram. Call it after the effects are drawn."""
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    ax.set_xlim(*number_range(fit, position))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=drawing.ROUND_STEPS))
    ax.xaxis.set_major_formatter(drawing.Values())
    if histogram := fit.histograms.by_position.get(position):
        shares = np.array(histogram.shares)
        edges = np.linspace(histogram.low, histogram.high, len(shares) + 1)
        limits = ax.get_ylim()
        look: dict[str, Any] = {"fill": True, "color": PALE, "zorder": 0, "transform": ax.get_xaxis_transform()}
        ax.stairs(BAR_SHARE * shares / shares.max(), edges, **look)
        ax.set_ylim(limits)
