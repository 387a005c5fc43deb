"""Figures: nothing overlaps or is cut off, and names appear as typed."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from exported_models import AT, TERMS, model, people
from matplotlib.text import Text
from oracle import FAMILIES, close, make

import lambdapath as lp
from lambdapath.api.result import fit_of
from lambdapath.inputs.new_rows import read_new
from lambdapath.presentation.formatting import shortened_apart

AWKWARD = ["_hidden", "cost $a$ ^", r"$\oops{$", "<b>bold</b> & co"]


def texts(figure):
    """Return the visible texts with their bounding boxes, except ticks that lie outside their axes."""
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
    ("kind", "p", "options", "plot_options"),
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
def test_the_main_figure_is_legible(kind, p, options, plot_options):
    shown = assert_legible(fitted(kind, p, **options).plot(**plot_options))
    for phrase in ("stronger penalty", "lambda_min", "lambda_1se", "one standard error", "onzero coefficients"):
        assert any(phrase in text for text in shown)


def test_curves_are_standardized_and_named_as_typed():
    cv = fitted(p=4)
    figure = cv.plot(tail=True)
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
    assert_legible(lp.compare_starts(*make(), solver="coordinate_descent", n_lambdas=5).plot())
    assert_legible(fitted(p=300).plot_events())


def curves(ax, path):
    """Return the labelled curves by name. They are drawn in the reverse order of their labels."""
    lines = [line.get_ydata() for line in ax.lines if len(line.get_xdata()) == len(path.lambdas) > 2]
    names = [text.get_text() for text in ax.texts if getattr(text, "arrow_patch", None)]
    return dict(zip(names, reversed(lines), strict=True))


def test_a_relaxed_fit_is_drawn_at_the_chosen_gamma():
    X, y = make(p=30, seed=3)
    cv = lp.cv_path(X, 3 * X[:, 0] + y / 10, relax=True, folds=4, n_lambdas=30, at="1se")
    assert cv.gamma_1se < 1
    k = list(cv.lambdas).index(cv.lambda_1se)
    for gamma in (None, 1, 0.6):
        figure = cv.plot(gamma=gamma)
        assert_legible(figure)
        close(curves(figure.axes[0], cv)["x0"][k], cv.coef("1se", "standardized", gamma=gamma)[0])
    with pytest.raises(ValueError, match="relax=True"):
        fitted().plot(gamma=0.5)


def test_a_term_is_drawn_as_the_standard_deviation_of_its_effect():
    table, eta = people(with_missing=True)
    pairs = [("age", "town"), ("year; --", "grade")]
    weights = np.linspace(0.2, 2, len(eta))
    path = lp.fit_path(table, eta, terms=TERMS, interactions=pairs, missing="indicate", weights=weights, n_lambdas=9)
    figure = path.plot(labels=30)
    assert not [text for text in assert_legible(figure) if ">=" in text or "~" in text]
    drawn, fit = curves(figure.axes[0], path), fit_of(path)
    columns = fit.encoder.transform(read_new(table, {}, fit.schema, np.arange(7)).values)
    for name in ("age", "grade", 'bo"nus', "year; --:grade"):
        in_term = np.flatnonzero(path.table(path.lambdas[8])["variable"] == name)
        effect = columns.times(in_term, path.coefs[8, in_term, None], np.zeros(1))[:, 0]
        assert effect.any()
        assert drawn[name][8] == pytest.approx(np.sqrt(np.cov(effect, aweights=weights, ddof=0)), rel=2e-3)
    assert {"age", "age:town"} <= assert_legible(path.plot_events())


def test_nonzero_counts_are_placed_correctly_when_the_grid_includes_zero():
    path = lp.fit_path(*make(p=19), lambdas=[0.3, 0.03, 0.003, 0])
    figure = path.plot()
    assert_legible(figure)
    ax = figure.axes[0]
    counts = {text.xy[0]: text for text in ax.texts if text.get_text().isdigit()}
    assert {0.3, 0} <= counts.keys()
    for lam, text in counts.items():
        assert int(text.get_text()) == np.count_nonzero(path.coef(lam))
        assert text.get_window_extent().intervalx.mean() == pytest.approx(ax.transData.transform([lam, 0])[0], abs=1)


def test_an_overfitted_tail_is_left_out_unless_it_is_asked_for():
    cv = lp.cv_path(*make("logit", n=60, p=25), family="binomial", folds=3)
    short, whole = (cv.plot(tail=tail).axes for tail in (False, True))
    assert whole[0].get_xlim()[1] < cv.lambdas[-1] < short[0].get_xlim()[1] < cv.lambda_min
    assert np.ptp(short[0].get_ylim()) < np.ptp(whole[0].get_ylim()) / 2
    assert any("goes on" in text for text in assert_legible(short[0].figure))


@pytest.mark.parametrize(
    "case",
    [
        ("poisson", "impute", (("age", "town"), ("year; --", 'bo"nus'), ("grade", "owner"), ("town", "doors"))),
        ("multinomial", "error", (("owner", "year; --"),)),
        ("gaussian", "error", None),
    ],
    ids=lambda case: case[0],
)
def test_each_variable_in_the_model_has_a_panel(case):
    path, training, _ = model(*case)
    figure = path.plot_effects(AT)
    assert_legible(figure)
    titles = {frozenset(ax.get_title("left").partition(", for")[0].split(" by ")) for ax in figure.axes}
    terms = set(path.predict(training, AT, "terms").columns.get_level_values(-1)) - {"(base)"}
    assert titles == {frozenset(term.split(":")) for term in terms}
    effect_axes = [ax.yaxis if "against" in ax.get_ylabel() else ax.xaxis for ax in figure.axes]
    assert len({tuple(axis.get_view_interval()) for axis in effect_axes}) == 1


def test_an_interaction_has_a_whole_curve_for_each_level():
    path, training, _ = model("gaussian", "error", (("owner", "year; --"),))
    (ax,) = path.plot_effects(AT, variables="owner:year; --").axes
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    drawn, predicted = [], []
    for name, line in zip(names, ax.lines, strict=False):
        x, y = line.get_xydata().T
        drawn += list(y)
        predicted += list(
            path.predict(training.iloc[[0] * len(x)].assign(**{"year; --": x, "owner": name == "True"}), AT)
        )
    assert names == ["False", "True"]
    close(np.diff(drawn), np.diff(predicted))


def test_a_variable_that_interacts_is_averaged_over_its_partner():
    path, training, _ = model("gaussian", "error", (("town", "doors"),))
    (ax,) = path.plot_effects(AT, variables="doors").axes
    means = {k: path.predict(training.assign(doors=k), AT).mean() for k in (2, 3, 5)}
    levels = [int(label.get_text()) for label in ax.get_yticklabels()]
    close(ax.lines[0].get_xdata(), [means[k] - means[training["doors"].mode()[0]] for k in levels])


def test_weekdays_are_in_order_and_rounded_values_leave_no_false_gap():
    days = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    table = pd.DataFrame({"day": days * 20, "dose": np.arange(140) % 20 / 10})
    day, dose = lp.fit_path(table, make(n=140)[1], lambdas=[1e-4]).plot_effects(variables=["day", "dose"]).axes
    assert [label.get_text() for label in day.get_yticklabels()] == days
    assert np.ptp(dose.patches[0].get_data().values) == 0


def test_a_flag_has_two_points_and_a_skewed_column_its_central_range():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"flag": rng.integers(2, size=2000), "income": np.append(rng.lognormal(size=1999), 9999)})
    path = lp.fit_path(table, rng.normal(table["flag"] + table["income"].clip(upper=9)), lambdas=[0])
    flag, income = path.plot_effects(variables=["flag", "income"]).axes
    assert [label.get_text() for label in flag.get_yticklabels()] == ["0", "1"]
    close(flag.lines[0].get_xdata(), [0, path.coef()[0]])
    assert income.get_xlim()[1] == pytest.approx(table["income"].quantile(0.99), rel=0.05)
    assert "as far as 9999" in income.get_xlabel().replace("\n", " ")


@pytest.mark.parametrize("kind", ["gaussian", "multinomial"])
def test_many_straight_lines_share_a_bar_chart(kind):
    X, y = make(kind, p=20)
    frame = pd.DataFrame(X).add_prefix("the reading of instrument ").add_suffix(" on the first visit")
    path = lp.fit_path(frame.assign(colour=np.resize(["red", "blue"], len(X))), y, family=FAMILIES[kind], lambdas=1e-3)
    figure = path.plot_effects()
    assert_legible(figure)
    bars = figure.axes[0]
    names, ranges = zip(*(label.get_text().split(": ") for label in bars.get_yticklabels()), strict=True)
    assert len(set(names)) == np.count_nonzero(np.atleast_2d(path.coef())[:, :20].any(axis=0))
    if kind == "gaussian":
        j = np.abs(path.coef(scale="standardized")[:20]).argmax()
        low, high = map(float, ranges[0].split(" → "))
        assert [low, high] == pytest.approx(np.quantile(X[:, j], [0.1, 0.9]), abs=0.15 * X[:, j].std())
        close(bars.collections[0].get_segments()[0][1, 0], path.coef()[j] * (high - low))
        axes = plt.subplots(len(path.selected()))[1]
        assert path.plot_effects(ax=axes).axes[0].get_title("left").startswith("the reading")


def test_shortened_names_stay_different():
    names = [f"{'a' * 30} {middle} {'z' * 30}" for middle in ("one", "two", "two " + "b" * 30 + "1" + "b" * 30)]
    for group in (names[:2], [*names, names[2].replace("1", "2")]):
        labels = shortened_apart([*group, "short", group[0]], 22)
        assert len(set(labels)) == len(group) + 1
        assert max(map(len, labels)) <= 26


def test_the_columns_of_the_chosen_model_are_named():
    X, _ = make(n=200, p=40)
    cv = lp.cv_path(X, X[:, :13] @ (1 / X[:, :13].std(axis=0)), folds=3, n_lambdas=20)
    assert set(cv.selected().index) <= assert_legible(cv.plot())


def test_a_panel_shows_the_effect_over_the_rows():
    path, training, _ = model("poisson")
    for name in ("age", 'bo"nus'):
        (ax,) = path.plot_effects(AT, variables=name).axes
        x, y = ax.lines[0].get_xydata().T
        inner = np.array([19.5, 33.5, 61.5]) if name == "age" else x[::9]
        close(
            np.interp(inner, x, y), path.predict(training.head(len(inner)).assign(**{name: inner}), AT, "terms")[name]
        )
        assert len(ax.patches) == 1
    with pytest.raises(ValueError, match=r"'agee', which has no effect.*'age'"):
        path.plot_effects(AT, variables=["agee"])
    assert "No variable is in the model." in assert_legible(lp.fit_path(*make(), lambdas=[99]).plot_effects(99))


def test_the_exposure_bars_of_relativities_are_labelled(policies):
    path = lp.fit_path(policies.assign(years=np.log(policies["years"])), "claims", family="poisson", offset="years")
    assert "Bars: exp(years)" in assert_legible(path.plot_relativities(path.lambdas[50]))


@pytest.mark.parametrize(("kind", "size"), [("gaussian", 1e7), ("multinomial", 1)])
def test_many_effects_are_legible_without_a_layout_engine(kind, size):
    X, y = make(kind, p=10)
    frame = pd.DataFrame(X).add_prefix("x").assign(colour=np.resize(["red", "dark green", "blue"], len(X)))
    path = lp.fit_path(frame, y * size, family=FAMILIES[kind], lambdas=1e-4 * size)
    figure = path.plot_effects(variables=list(frame))
    assert len(figure.axes) == 11
    assert figure.get_layout_engine() is None
    assert {"x9", "dark green"} <= assert_legible(figure)
