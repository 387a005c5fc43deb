"""What all figures share: colours, the λ axis, and labels that cannot collide or be read as markup."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lambdapath._support.types import Floats
from lambdapath.present.words import number, printable

# From the palettes of Okabe and Ito and of Paul Tol, which stay distinct with colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#AA4499", "#B87A00", "#332288", "#882255", "#3A9AD1", "#117733", "#000000")
GREY, INK = "#BBBBBB", "#333333"
SMALL = 8.5  # points
TICK_DIGITS = 10  # enough to tell any ticks apart, and too few to show their rounding
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
LAMBDA_LABEL = "←  stronger penalty          λ          weaker penalty  →"
RULE_STYLES = {"1se": "--", "min": ":"}


class Numbers(ticker.Formatter):
    """Writes ticks in full, with no offset or power of ten in a corner."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(number(x, TICK_DIGITS))


def new_figure(width: float, height: float) -> Figure:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def axes_for(given: Any, count: int, what: str) -> list[Axes]:
    axes = list(np.ravel(given))
    if len(axes) != count or not all(isinstance(ax, Axes) for ax in axes):
        raise ValueError(f"ax must hold {count} Matplotlib axes: {what}.")
    return axes


def figure_of(ax: Axes) -> Any:
    return ax.figure.figure


def shortened(name: str, most: int = 40) -> str:
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def tidy(ax: Axes) -> None:
    """The house style, in which ticks are written as all other numbers are."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL)
    ax.xaxis.set_major_formatter(Numbers())
    ax.yaxis.set_major_formatter(Numbers())


def lambda_axis(ax: Axes, lambdas: Floats) -> None:
    """Real values on a log scale, falling to the right as the path does. λ = 0 gets a place at the end."""
    positive = lambdas[lambdas > 0]
    top, bottom = (positive.max(), positive.min()) if len(positive) else (1.0, 1.0)
    if len(positive) < len(lambdas):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(bottom)), linscale=0.5)
        ax.set_xlim(top * 1.05, 0)
    else:
        ax.set_xscale("log")
        margin = (top / bottom) ** 0.012 if top > bottom else 2.0
        ax.set_xlim(top * margin, bottom / margin)
        if top < 300 * bottom:
            ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if top > 8 * bottom else ticker.MaxNLocator(6))
    ax.xaxis.set_major_formatter(Numbers())
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def size_in_points(ax: Axes) -> tuple[float, float]:
    """A little under the truth, since a layout engine may yet shrink the axes."""
    scale = 72 / figure_of(ax).dpi
    return 0.8 * ax.bbox.width * scale, 0.9 * ax.bbox.height * scale


def across(ax: Axes, x: Any) -> Floats:
    """Data values as shares of the axes' width."""
    points = np.column_stack([np.atleast_1d(x), np.zeros(np.size(x))])
    return ax.transAxes.inverted().transform(ax.get_xaxis_transform().transform(points))[:, 0]


def spread_out(wanted: Floats, gap: float) -> Floats:
    """The positions in [0, 1] nearest to `wanted` that are `gap` apart."""
    from scipy.optimize import isotonic_regression

    order, steps = np.argsort(wanted), gap * np.arange(len(wanted))
    placed = np.empty(len(wanted))
    placed[order] = (
        isotonic_regression(wanted[order] - steps).x.clip(gap / 2, max(1 - gap / 2 - steps[-1], gap / 2)) + steps
    )
    return placed


def name_curves(ax: Axes, ends: list[tuple[float, float]], names: list[str], colours: list[str]) -> None:
    """Names curves in the right margin, with a thin line to where each ends."""
    if not names:
        return
    (low, high), gap = ax.get_ylim(), 1.3 * SMALL / size_in_points(ax)[1]
    heights = spread_out((np.array([y for _, y in ends]) - low) / (high - low), gap)
    for end, height, name, colour in zip(ends, heights, names, colours, strict=True):
        leader = {
            "arrowstyle": "-",
            "color": colour,
            "linewidth": 0.5,
            "relpos": (0, 0.5),
            "shrinkA": 1,
            "shrinkB": 1,
            "patchA": None,
        }
        ax.annotate(
            shortened(name), end, (1.04, height), textcoords="axes fraction", va="center", color=colour, fontsize=SMALL,
            arrowprops=leader, annotation_clip=False, **LITERAL,
        )  # fmt: skip


def mark_rules(ax: Axes, marks: dict[str, tuple[float, str]]) -> None:
    """Draws each rule's line at its x, and labels it in room made above the data."""
    if not marks:
        return
    width, height = size_in_points(ax)
    placed: list[tuple[int, float, float]] = []
    for rule in sorted(marks, key=lambda rule: rule != "1se"):
        x, label = marks[rule]
        at, length = across(ax, x)[0], (0.56 * SMALL * len(label) + 6) / width
        leftward = at >= length if rule == "1se" else at + length > 1
        start, end = (at - length, at) if leftward else (at, at + length)
        row = int(any(start < other_end and other_start < end for _, other_start, other_end in placed))
        placed.append((row, start, end))
        ax.axvline(x, color=INK, linestyle=RULE_STYLES[rule], linewidth=0.9, zorder=1)
        ax.annotate(
            label, (x, 1), (-3 if leftward else 3, -3 - 1.35 * SMALL * row), ax.get_xaxis_transform(), "offset points",
            ha="right" if leftward else "left", va="top", fontsize=SMALL, color=INK,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5},
        )  # fmt: skip
    low, high = ax.get_ylim()
    room = min(1.35 * SMALL * (1.2 + max(row for row, *_ in placed)) / height, 0.4)
    ax.set_ylim(low, low + (high - low) / (1 - room))
