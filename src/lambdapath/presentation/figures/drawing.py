"""What all figures share: font sizes, the λ axis, tick formats, and labels that neither collide nor parse as math."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from lambdapath._support.types import Floats
from lambdapath.errors import Argument, InputError
from lambdapath.presentation.formatting import INK, format_number, format_value, shortened_apart

SMALL_FONT = 8.5  # Font sizes are in points.
LABEL_FONT = 9.0
HEADING_FONT = 9.5
TITLE_FONT = 11.0
LINE_HEIGHT = 1.3 * SMALL_FONT
CHARACTER_WIDTH = 0.64 * SMALL_FONT
HEADING_CHARACTER_WIDTH = 0.72 * HEADING_FONT
POINTS_PER_INCH = 72
LAYOUT_SHRINKAGE = (0.8, 0.9)  # The layout engine may still shrink an axes to these fractions of its width and height.
TICK_DIGITS = 10  # These are enough digits to tell ticks apart, and too few to show rounding error.
# The span of a log axis is its largest value over its smallest. Below the first span, ticks are evenly spaced. Below
# the second, they go at 1, 2 and 5 times each power of ten. An axis of ratios has its own two spans.
EVEN_TICKS_SPAN, DENSE_TICKS_SPAN = 8, 300
EVEN_RATIO_TICKS_SPAN, DENSE_RATIO_TICKS_SPAN = 4, 75
ROUND_STEPS = [1, 2, 5, 10]
MAX_LOG_RATIO = 300.0  # Larger ratios would overflow, and get no ticks.
X_MARGIN = 0.012  # This fraction of the λ axis is left free at each end.
# A label's estimated width may be wrong by this factor. A label may overhang its panel on the right, but not the left.
LABEL_WIDTH_SLACK = 1.25
MAX_RULE_LABEL_HEIGHT = 0.4  # The rules' labels take at most this fraction of a panel's height.

# These text options keep Matplotlib from reading a user's name as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
SIDE_LEGEND: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": SMALL_FONT}
LAMBDA_LABEL = "←  stronger penalty          λ          weaker penalty  →"
RULE_STYLES = {"1se": "--", "min": ":"}


class NumberFormatter(ticker.Formatter):
    """Write ticks in full, with no offset or power of ten in a corner."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(format_number(x, TICK_DIGITS))


class VariableFormatter(ticker.Formatter):
    """Write ticks along one of the user's variables, which may be a year."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(format_value(x, TICK_DIGITS))


class RatioLocator(ticker.Locator):
    """Put ticks on a log-ratio axis where the ratios are round, such as ×0.5, ×1 and ×2."""

    def __call__(self) -> Any:
        assert self.axis
        low, high = np.exp(np.sort(self.axis.get_view_interval()).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
        locator: ticker.Locator = ticker.LogLocator(numticks=5)
        if high < EVEN_RATIO_TICKS_SPAN * low:
            locator = ticker.MaxNLocator(7, steps=ROUND_STEPS)
        elif high < DENSE_RATIO_TICKS_SPAN * low:
            locator = ticker.LogLocator(subs=(1, 2, 5), numticks=5)
        ticks = np.asarray(locator.tick_values(low, high))
        return np.log(ticks[(low <= ticks) & (ticks <= high)])


def as_ratios(axis: Axis) -> None:
    axis.set_major_locator(RatioLocator())
    axis.set_major_formatter(lambda effect, _: f"×{format_number(np.exp(effect), TICK_DIGITS)}")


def new_figure(width: float, height: float) -> Figure:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def new_panels(count: int, columns: int, size: tuple[float, float], title: str, span: int = 1) -> list[Axes]:
    """Make a figure with a grid of `count` panels, each of this `size` in inches. The first is `span` rows tall."""
    rows = max(-(-(count + span - 1) // columns), span)
    figure = new_figure(size[0] * columns, size[1] * rows + (1 + title.count("\n")) * 2 * TITLE_FONT / POINTS_PER_INCH)
    figure.suptitle(title, fontsize=TITLE_FONT, **LITERAL)
    grid = figure.add_gridspec(rows, columns)
    others = [grid[row, column] for row in range(rows) for column in range(columns) if column or row >= span]
    return [figure.add_subplot(cell) for cell in [grid[:span, 0], *others[: count - 1]]]


def space_evenly(axes: list[Axes], title: str, legend_rows: int) -> None:
    """Lay out a grid from `new_panels` by estimating the sizes of its labels, which is faster than measuring them.

    Each panel may have a heading, level tick labels, and a label on each axis. If the labels are so long
    that they may not fit, the layout is left to Matplotlib.
    """
    figure = figure_of(axes[0])
    width, height = figure.get_size_inches() * POINTS_PER_INCH
    rows, columns = axes[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
    x_labels = [ax.get_xlabel().split("\n") for ax in axes]
    ticks = (ax.yaxis.get_major_formatter().format_ticks(list(ax.get_yticks())) for ax in axes)
    left = CHARACTER_WIDTH * max(len(label) for labels in ticks for label in [*labels, ""]) + 2.5 * LINE_HEIGHT
    right, above, below = 2 * LINE_HEIGHT, 2.5 * LINE_HEIGHT, (2.2 + max(map(len, x_labels))) * LINE_HEIGHT
    heading = HEADING_CHARACTER_WIDTH * max(len(ax.get_title("left")) for ax in axes)
    label = CHARACTER_WIDTH * max(len(line) for lines in x_labels for line in lines)
    if left + max(heading, label) > width / columns:
        return
    figure.set_layout_engine(None)
    if figure.get_layout_engine():  # The user's settings ask for one.
        return
    header = (1.3 * title.count("\n") + 2) * TITLE_FONT
    footer = 1.5 * LINE_HEIGHT * (legend_rows + 1) if legend_rows else 0.0
    figure.suptitle(title, y=1 - TITLE_FONT / 2 / height, fontsize=TITLE_FONT, **LITERAL)
    figure.subplots_adjust(
        left=left / width,
        right=1 - right / width,
        top=1 - (header + above) / height,
        bottom=(footer + below) / height,
        wspace=(left + right) / (width / columns - left - right),
        hspace=(above + below) / ((height - header - footer) / rows - above - below),
    )


def axes_for(given: Any, count: int, what: str) -> list[Axes]:
    """Check that the user gave `count` axes. `what` describes them for the error message."""
    axes = list(np.ravel(given))
    if len(axes) != count or not all(isinstance(ax, Axes) for ax in axes):
        raise InputError(Argument("ax"), f" must hold {count} Matplotlib axes: {what}.")
    return axes


def figure_of(ax: Axes) -> Any:
    """Return the whole figure, even if the axes is in a subfigure."""
    return ax.figure.figure


def literal_legend(ax: Axes, handles: list[Any], names: list[str], **layout: Any) -> None:
    """Add a legend whose names are not read as mathematics."""
    for text in ax.legend(handles, names, fontsize=SMALL_FONT, frameon=False, **layout).get_texts():
        text.update(LITERAL)


def tidy(ax: Axes) -> None:
    """Apply the common style, and format ticks like all other numbers."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL_FONT)
    ax.xaxis.set_major_formatter(NumberFormatter())
    ax.yaxis.set_major_formatter(NumberFormatter())


def lambda_axis(ax: Axes, lambdas: Floats) -> None:
    """Make the x axis a log scale of λ that falls to the right. If the grid has λ = 0, it goes at the end."""
    positive = lambdas[lambdas > 0]
    top, bottom = (positive.max(), positive.min()) if len(positive) else (1.0, 1.0)
    margin = (top / bottom) ** X_MARGIN if top > bottom else 2.0
    if len(positive) < len(lambdas):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(bottom)), linscale=0.5)
        ax.set_xlim(top * margin, 0)
    else:
        ax.set_xscale("log")
        ax.set_xlim(top * margin, bottom / margin)
        if top < EVEN_TICKS_SPAN * bottom:
            ax.xaxis.set_major_locator(ticker.MaxNLocator(6))
        elif top < DENSE_TICKS_SPAN * bottom:
            ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        else:
            ax.xaxis.set_major_locator(ticker.LogLocator(numticks=7))
    ax.xaxis.set_major_formatter(NumberFormatter())
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def size_in_points(ax: Axes) -> tuple[float, float]:
    """Return a slight underestimate of the axes' size, since the layout engine may still shrink it."""
    width, height = np.multiply(ax.bbox.size, LAYOUT_SHRINKAGE) * POINTS_PER_INCH / figure_of(ax).dpi
    return width, height


def x_fractions(ax: Axes, x: Any) -> Floats:
    """Convert x values to fractions of the axes' width."""
    points = np.column_stack([np.atleast_1d(x), np.zeros(np.size(x))])
    return ax.transAxes.inverted().transform(ax.get_xaxis_transform().transform(points))[:, 0]


def spread_out(wanted: Floats, spacing: float) -> Floats:
    """Return the positions in [0, 1] that are nearest to `wanted` and at least `spacing` apart.

    After subtracting the spacing, this is isotonic regression.
    """
    from scipy.optimize import isotonic_regression

    order = np.argsort(wanted)
    steps = spacing * np.arange(len(wanted))
    lowest = spacing / 2
    highest = max(1 - spacing / 2 - steps[-1], lowest)
    placed = np.empty(len(wanted))
    placed[order] = isotonic_regression(wanted[order] - steps).x.clip(lowest, highest) + steps
    return placed


def name_curves(ax: Axes, ends: list[tuple[float, float]], names: list[str], colours: list[str]) -> None:
    """Label curves in the right margin, with a thin line to the end of each."""
    if not names:
        return
    low, high = ax.get_ylim()
    heights = spread_out((np.array([y for _, y in ends]) - low) / (high - low), LINE_HEIGHT / size_in_points(ax)[1])
    leader = {"arrowstyle": "-", "linewidth": 0.5, "relpos": (0, 0.5), "shrinkA": 1, "shrinkB": 1, "patchA": None}
    style = {"textcoords": "axes fraction", "va": "center", "fontsize": SMALL_FONT, "annotation_clip": False, **LITERAL}
    for end, height, name, colour in zip(ends, heights, shortened_apart(names), colours, strict=True):
        ax.annotate(name, end, (1.04, height), color=colour, arrowprops=leader | {"color": colour}, **style)


def mark_rules(ax: Axes, marks: dict[str, tuple[float, str]], labelled: bool = True) -> None:
    """Draw a vertical line for each rule, and label it in space made above the data."""
    for rule, (x, _) in marks.items():
        ax.axvline(x, color=INK, linestyle=RULE_STYLES[rule], linewidth=0.9, zorder=1)
    if not (marks and labelled):
        return
    width, height = size_in_points(ax)
    style: dict[str, Any] = {
        "va": "top",
        "fontsize": SMALL_FONT,
        "color": INK,
        "bbox": {"facecolor": "white", "edgecolor": "none", "pad": 0.5},
    }
    taken: list[tuple[float, float]] = []
    rows = 1
    for rule in sorted(marks, key=lambda rule: rule != "1se"):
        x, label = marks[rule]
        at = x_fractions(ax, x)[0]
        length = CHARACTER_WIDTH * (len(label) + 1) / width
        # The stronger penalty's label leans left and the other's right, where there is room.
        leftward = at >= LABEL_WIDTH_SLACK * length if rule == "1se" else at + length / LABEL_WIDTH_SLACK > 1
        start, end = (at - length, at) if leftward else (at, at + length)
        if any(start < other_end and other_start < end for other_start, other_end in taken):
            rows += 1
        taken.append((start, end))
        shift = (-3 if leftward else 3, -3 - LINE_HEIGHT * (rows - 1))
        side = "right" if leftward else "left"
        ax.annotate(label, (x, 1), shift, ax.get_xaxis_transform(), "offset points", ha=side, **style)
    make_headroom(ax, min(LINE_HEIGHT * (rows + 0.3) / height, MAX_RULE_LABEL_HEIGHT))


def make_headroom(ax: Axes, share: float) -> None:
    """Extend the y axis so that this fraction of its height is free above the data."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(ax.get_ylim())
    ax.set_ylim(*scale.inverted().transform([low, low + (high - low) / (1 - share)]))
