"""Figures: nothing overlaps or is cut off, and names appear as typed."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from oracle import FAMILIES, close, make

import lambdapath as lp

AWKWARD = ["_hidden", "cost $a$ ^", r"$\oops{$", "<b>bold</b> & co"]


def texts(figure):
    """The visible texts with their boxes, less the ticks that lie outside their axes."""
    figure.draw_without_rendering()
    outside = set()
    for ax in figure.axes + [child for parent in figure.axes for child in parent.child_axes]:
        for axis in (ax.xaxis, ax.yaxis):
            low, high = sorted(axis.get_view_interval())
            outside |= {
                label
                for tick in axis.get_major_ticks()
                for label in (tick.label1, tick.label2)
                if not low <= tick.get_loc() <= high
            }
            outside |= {
                label
                for tick in axis.majorTicks[len(axis.get_majorticklocs()) :]
                for label in (tick.label1, tick.label2)
            }
        if not ax.xaxis.get_visible():
            outside |= set(ax.xaxis.findobj(Text))
    shown = {text for text in figure.findobj(Text) if text.get_visible() and text.get_text()} - outside
    return [(text.get_text(), Text.get_window_extent(text)) for text in shown]


def assert_legible(figure):
    found = texts(figure)
    for text, box in found:
        assert figure.bbox.padded(1).contains(*box.min), text
        assert figure.bbox.padded(1).contains(*box.max), text
    assert not [
        (a, b) for (a, first), (b, second) in combinations(found, 2) if first.padded(-0.7).overlaps(second.padded(-0.7))
    ]
    return {text for text, _ in found}


def fitted(kind="gaussian", p=19, **options):
    X, y = make(kind, p=p)
    frame = pd.DataFrame(X, columns=[*AWKWARD, *(f"a rather long name {j}" for j in range(p))][:p])
    return lp.cv_path(frame, y, family=FAMILIES[kind], folds=3, **options)


@pytest.mark.parametrize(
    ("kind", "p", "options", "look"),
    [
        ("gaussian", 3, {}, {}),
        ("gaussian", 19, {}, {"x": "deviance"}),
        ("gaussian", 19, {}, {"x": "l1", "scale": "original"}),
        ("gaussian", 3000, {"l1_ratio": 0}, {}),
        ("gaussian", 19, {"lambdas": [0.5, 0.1, 0]}, {}),
        ("gaussian", 19, {"lambdas": [99]}, {}),
        ("multinomial", 19, {"n_lambdas": 20}, {}),
        ("efron", 19, {"n_lambdas": 20}, {}),
    ],
)
def test_the_main_figure_is_legible(kind, p, options, look):
    shown = assert_legible(fitted(kind, p, **options).plot(**look))
    for phrase in ("stronger penalty", "lambda_min", "lambda_1se", "one standard error", "onzero coefficients"):
        assert any(phrase in text for text in shown)


def test_curves_are_standardized_and_named_as_typed():
    cv = fitted(p=4)
    figure = cv.plot()
    assert set(AWKWARD) <= assert_legible(figure)
    ends = sorted(line.get_ydata()[-1] for line in figure.axes[0].lines if len(line.get_xdata()) == len(cv.lambdas))
    close(ends, sorted(cv.coef(cv.lambdas[-1], "standardized")))
    assert set(AWKWARD) <= assert_legible(cv.plot_events())


def test_drawing_into_given_axes():
    figure, axes = plt.subplots(2, 2)
    cv = fitted()
    assert cv.plot(ax=axes[:, 0]) is cv.path.plot(ax=axes[0, 1]) is figure
    assert [bool(ax.lines) for ax in axes.ravel()] == [True, True, True, False]
    with pytest.raises(ValueError, match="3 for the path"):
        fitted("multinomial", n_lambdas=5).plot(ax=axes[1, 1])


def test_the_other_figures_are_legible(policies):
    policies["area"] = policies["area"].map(dict(zip("ABCD", AWKWARD, strict=True)))
    policies["town"] = [f"town {k}" for k in np.arange(600) % 40]
    rates = lp.cv_path(policies, "claims", family="poisson", exposure="years", folds=3, n_lambdas=20)
    assert set(AWKWARD) <= assert_legible(rates.plot_relativities("min"))
    assert {"γ = 0.25", "γ = 0.75"} & assert_legible(fitted(l1_ratio=[0.1, 0.5, 1], relax=True).plot_search())
    assert "Iterations for each λ" in assert_legible(lp.compare_starts(*make()).plot())
    assert_legible(fitted(p=300).plot_events())
