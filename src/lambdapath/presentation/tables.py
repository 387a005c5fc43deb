"""The tables of a model at one λ: coefficients, relativities, effects, and the command line's comparison of rules."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.errors import Argument, InputError
from lambdapath.inputs.encoding import Bins
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.presentation.effects import INTERACTION, EffectList, term_shapes
from lambdapath.presentation.formatting import align_table, band_label, counted, format_number
from lambdapath.presentation.paths import CoefficientCurves, PathEvents
from lambdapath.problem.solution import Solution
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.results.resolver import Resolver
from lambdapath.results.term_effects import BASE, Effects, Interaction, MainEffect, Shape, Slopes

if TYPE_CHECKING:
    import pandas as pd

TOTALS = ("exposure", "observed", "fitted")

# These are the columns of the effects table, each with its value in lines that do not use it.
FIRST_VARIABLE_COLUMNS = {"variable": None, "level": None, "low": np.nan, "high": np.nan}
EFFECT_COLUMNS = {
    "effect": 0.0,
    "slope": 0.0,
    "ratio": np.nan,
    "ratio_per_unit": np.nan,
    "rows": np.nan,
    "base_value": np.nan,
}
SECOND_VARIABLE_COLUMNS = {
    "variable2": None,
    "level2": None,
    "low2": np.nan,
    "high2": np.nan,
    "slope2": 0.0,
    "product": 0.0,
}

TableLines = dict[str, Any]  # Lines are stored by column, and a single value stands for the same value in every line.

MAX_LISTED = 40
COEFFICIENT_DIGITS = 5


def coefficient_table(fit: Fit, model: FittedModel, events: PathEvents) -> "pd.DataFrame":
    """Return the table of `Result.table`, with a line for each column of the design matrix and each output."""
    import pandas as pd

    encoder, outputs = fit.encoder, fit.n_outputs
    coefs = fit.expand(model.solution).reshape(outputs, -1)
    table = pd.DataFrame(
        {
            "feature": encoder.feature_names * outputs,
            "coef": coefs.ravel(),
            "coef_standardized": (coefs * fit.deviations).ravel(),
            "sign": np.sign(coefs).astype(int).ravel(),
            "entered": np.tile(events.entered(), outputs),
        }
    )
    if outputs > 1:
        table.insert(1, "output", np.repeat(fit.output_labels, encoder.width))
    if fit.family._ratio_name:
        table["ratio"] = ratios(np.where(fit.encoder.curved_columns, np.nan, coefs).ravel())
    if (rows := indicator_rows(fit)) is not None:
        table["rows"] = pd.array(np.tile(rows, outputs), "Int64")
    if CoefficientCurves(fit).terms:
        table["variable"] = [encoder.term_name(term) for term in encoder.column_terms.tolist()] * outputs
    if fit.groups:
        labels = {column: label for label, columns in fit.groups.items() for column in columns}
        table["group"] = list(map(labels.get, range(encoder.width))) * outputs
    table.attrs["exact"] = events.exact
    return table


def selected_coefficients(fit: Fit, point: Solution) -> "pd.Series":
    """Return the nonzero coefficients by name, or by output and name if there are several outputs."""
    import pandas as pd

    outputs, columns = point.coefs[0].nonzero()
    index = pd.Index(list(map(fit.encoder.name, point.columns[columns].tolist())), name="feature")
    if fit.n_outputs > 1:
        index = pd.MultiIndex.from_arrays([pd.Index(fit.output_labels, name="output")[outputs], index])
    return pd.Series(point.coefs[0][outputs, columns], index, name="coef")


def indicator_rows(fit: Fit) -> Floats | None:
    """Return the number of training rows in which each indicator column is 1, with NaN for other columns.

    The result is None if the model has no indicator columns.
    """
    counts = None
    for basis, span in fit.encoder.spans():
        if (rows := basis.column_rows()) is not None:
            counts = np.full(fit.encoder.width, np.nan) if counts is None else counts
            counts[span] = rows
    return counts


def relativities_table(resolver: Resolver, model: FittedModel) -> "pd.DataFrame":
    """Return the exposure, observed rate, fitted rate and relativity of each level of each factor or step term."""
    import pandas as pd

    fit = resolver.fit
    if not fit.family.log_link:
        raise InputError(
            f"Relativities are ratios of rates, so they need a log link, which the {fit.family.name} family lacks."
        )
    if not {Shape.LEVELS, Shape.RANKS, Shape.BANDS} & set(term_shapes(fit).values()):
        message = "Relativities are for factors and steps, and this model has none. Pass a table with text, or use "
        raise InputError(message, Argument("categorical"), " or ", Argument("terms"), ".")
    by_bin = stored_totals(resolver, model)[1]
    effects = Effects.of(fit, model.solution, 0, weights={position: sums[:, 0] for position, sums in by_bin.items()})
    tables = [_relativity_lines(effects[position], sums) for position, sums in by_bin.items()]
    return pd.concat(tables, ignore_index=True)


def _relativity_lines(effect: MainEffect | Interaction, totals: Floats) -> "pd.DataFrame":
    import pandas as pd

    assert isinstance(effect, MainEffect)
    bins, weights = effect.bins, effect.counts[0]
    by_bin = bins.totals(effect.distribution.bins, totals)
    bands = [band for band in effect.runs() if band.start != bins.missing or weights[band.start] > 0]
    exposure, observed, fitted = np.array([by_bin[band].sum(axis=0) for band in bands]).T
    exposed = np.where(exposure > 0, exposure, np.nan)
    columns = {
        "factor": effect.name,
        "level": [band_label(bins, band, rounded=False) for band in bands],
        "exposure": exposure,
        "observed": observed / exposed,
        "fitted": fitted / exposed,
        "relativity": ratios(effect.values[[band.start for band in bands]]),
        "base": [effect.base in band for band in bands],
    }
    return pd.DataFrame(columns)


def stored_totals(resolver: Resolver, model: FittedModel) -> tuple[Floats, dict[int, Floats]]:
    """Return the `TOTALS` of all rows, and of each bin of each factor or step term, by the variable's position."""
    fit, fit_totals = resolver.fit, resolver.fit_totals(model)
    # Row 0 covers all training rows, and the later rows cover the encoder's `level_columns` in turn.
    totals = np.column_stack([fit_totals[name] for name in TOTALS])

    def of_columns(columns: slice) -> Floats:
        first = 1 + int(fit.encoder.level_columns.searchsorted(columns.start))
        return totals[first : first + columns.stop - columns.start]

    by_position = {}
    for position, ((basis, span), *indicator) in fit.encoder.spans_by_term.items():
        missing = of_columns(indicator[0][1])[0] if indicator else None
        if (by_bin := basis.totals_by_bin(totals[0], of_columns(span), missing)) is not None:
            by_position[position] = by_bin
    return totals[0], by_position


def effects_table(fit: Fit, point: Solution) -> "pd.DataFrame":
    """Return the whole model as one table, from which its predictions can be computed by hand."""
    import pandas as pd

    blocks: list[TableLines] = []
    for output, label in enumerate(fit.output_labels):
        effects = Effects.of(fit, point, output)
        base = np.array([effects.base])
        lines = [{"variable": BASE, "effect": base, "ratio": ratios(base), "rows": fit.settings.n_rows}]
        for effect in effects.in_runs():
            if isinstance(effect, Slopes):
                lines.append(_slope_lines(fit, effect))
            else:
                lines.append(
                    _main_effect_lines(effect) if isinstance(effect, MainEffect) else _interaction_lines(effect)
                )
        blocks += [block | {"output": label} for block in lines]

    columns = FIRST_VARIABLE_COLUMNS | EFFECT_COLUMNS
    if any("variable2" in block for block in blocks):
        columns |= SECOND_VARIABLE_COLUMNS
    if fit.n_outputs > 1:
        columns = {"output": None} | columns
    table = pd.DataFrame({name: _table_column(blocks, name, unused) for name, unused in columns.items()})
    if not fit.family._ratio_name:
        table[["ratio", "ratio_per_unit"]] = np.nan
    if point.thresholds is not None:  # The base has odds only against a threshold.
        table.loc[0, "ratio"] = np.nan
        for label, threshold in zip(fit.prediction_labels, point.thresholds[0], strict=False):
            table.loc[0, f"threshold_{label}"] = threshold
    return table.astype({"rows": "Int64"})


def ratios(effects: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(effects)


def _main_effect_lines(effect: MainEffect) -> TableLines:
    effect = effect.straightened()
    bins, lines, rows = effect.bins, effect.listed, effect.counts[1, effect.listed]
    value, slope = _constant_and_slope(effect.pieces.table[lines, :, 0], [1]).T
    ratio = ratios(value + _times(slope, bins.low[lines] - bins.centres[lines]))  # at the low end of each piece
    # A missing value gets no ratio if no training row had one. Nor does it get one if the base is x = 0, since that
    # ratio would show the distance from 0 to the imputed mean, and not an effect of being missing.
    base_is_zero = effect.shape is Shape.LINE and effect.base_value != effect.distribution.centre
    ratio[(lines == bins.missing) & ((rows == 0) | base_is_zero)] = np.nan
    return _bin_columns(bins, lines, "") | {
        "effect": value - slope * bins.centres[lines],
        "slope": slope,
        "ratio": ratio,
        "ratio_per_unit": np.where(slope != 0, ratios(slope), np.nan),
        "rows": rows,
        "base_value": effect.base_value,
    }


def _slope_lines(fit: Fit, slopes: Slopes) -> TableLines:
    """Return a line for each variable's slope, and after it one for a missing value if that is imputed."""
    is_imputed = np.array(list(map(fit.schema.is_imputed, slopes.positions)))
    which = np.arange(len(is_imputed)).repeat(1 + is_imputed)
    is_missing = np.diff(which, prepend=-1) == 0
    coefs, n_missing = slopes.coefs[which], np.array(list(map(fit.n_missing, slopes.positions)), float)[which]
    return {
        "variable": np.array(list(map(fit.schema.name, slopes.positions)), object)[which],
        "level": np.array([None, MISSING_LEVEL])[is_missing.astype(int)],
        "low": np.where(is_missing, np.nan, -np.inf),
        "high": np.where(is_missing, np.nan, np.inf),
        "effect": np.where(is_missing, coefs * slopes.means[which], 0.0),
        "slope": np.where(is_missing, 0.0, coefs),
        "ratio_per_unit": np.where(is_missing, np.nan, ratios(coefs)),
        "rows": np.where(is_missing, n_missing, fit.settings.n_rows - n_missing),
        "base_value": 0.0,
    }


def _interaction_lines(effect: Interaction) -> TableLines:
    first, second = effect.bins
    i, j = (lines.ravel() for lines in np.meshgrid(*effect.listed, indexing="ij"))
    value, slope2, slope, product = _constant_and_slope(effect.pieces.table[i, :, j, :, 0], [1, 2]).reshape(-1, 4).T
    u, v = first.centres[i], second.centres[j]  # The pieces are expanded about these points, and the table about 0.
    u_to_low, v_to_low = first.low[i] - u, second.low[j] - v
    at_low = value + _times(slope + _times(product, v_to_low), u_to_low) + _times(slope2, v_to_low)
    per_unit = np.where(product != 0, product, slope + slope2)
    rows = effect.counts[1, i, j]
    never_seen = (rows == 0) & ((i == first.missing) | (j == second.missing))
    return _bin_columns(first, i, "") | _bin_columns(second, j, "2") | {
        "effect": value - slope * u - slope2 * v + product * u * v + 0.0,  # Adding 0.0 turns −0 into 0.
        "slope": slope - product * v + 0.0,
        "slope2": slope2 - product * u + 0.0,
        "product": product + 0.0,
        "ratio": np.where(never_seen, np.nan, ratios(at_low)),
        "ratio_per_unit": np.where(per_unit != 0, ratios(per_unit), np.nan),
        "rows": rows,
    }  # fmt: skip


def _bin_columns(bins: Bins, lines: Ints, suffix: str) -> TableLines:
    columns = {"level": np.array(bins.levels, object)[lines], "low": bins.low[lines], "high": bins.high[lines]}
    return {name + suffix: values for name, values in (columns | {"variable": bins.variable.name}).items()}


def _constant_and_slope(table: Floats, axes: list[int]) -> Floats:
    """Keep only the powers 0 and 1 along these axes, with a slope of 0 where there was none."""
    for axis in axes:
        table = np.insert(table, table.shape[axis], 0.0, axis).take([0, 1], axis)
    return table


def _times(slope: Floats, distance: Floats) -> Floats:
    """Return slope × distance, or NaN where a sloping piece is unbounded and so has no starting value."""
    return np.where(slope != 0, slope * np.where(np.isfinite(distance), distance, np.nan), 0.0)


def _table_column(blocks: list[TableLines], name: str, unused: Any) -> list[Any]:
    values: list[Any] = []
    for block in blocks:
        value = block.get(name, unused)
        values.extend(value if isinstance(value, list | np.ndarray) else [value] * len(block["effect"]))
    return values


def coefficients_by_rule(fit: Fit, choices: dict[str, tuple[float, float]], output: int) -> list[str]:
    """Return the lines of a terminal table that compares the coefficients under several rules.

    `choices` maps each rule to its λ and γ. A step term, smooth or interaction takes one line. Lines are sorted by size
    under the first rule, and then under the next.
    """
    points = [fit.blend(gamma)[fit.lambdas.tolist().index(lam)] for lam, gamma in choices.values()]
    lists = [EffectList(fit, FittedModel.of(fit, point, 1.0, None), output) for point in points]
    curves = CoefficientCurves(fit)
    path = curves.along(Solution.join(points))
    sizes = path.values[:, output]
    order = [k for k in np.lexsort(-np.abs(sizes[::-1])) if sizes[:, k].any()]

    heading = f"Coefficients for {fit.output_labels[output]}" if fit.n_outputs > 1 else "Coefficients"
    rows = [[heading, *(f"lambda_{rule}" for rule in choices), f"{next(iter(choices))}, per sd"]]
    if fit.family._has_intercept:
        intercepts = [format_number(listed.effects.intercept, COEFFICIENT_DIGITS) for listed in lists]
        rows.append(["(intercept)", *intercepts, ""])
    if fit.family._has_thresholds:
        thresholds = np.concatenate([point.thresholds for point in points]).T
        for label, values in zip(fit.prediction_labels[:MAX_LISTED], thresholds, strict=False):
            rows.append([f"(threshold after {label})", *(format_number(t, COEFFICIENT_DIGITS) for t in values), ""])
    for k in order[:MAX_LISTED]:
        curve = path.curves.item(k)
        if path.bundled[k]:
            cells = [_term_cell(listed, curves.terms[curve]) for listed in lists]
        else:
            cells = [format_number(listed.effects.coefs[curve], COEFFICIENT_DIGITS) for listed in lists]
        rows.append([curves.name(curve), *cells, format_number(sizes[0, k], COEFFICIENT_DIGITS)])
    lines = align_table(rows)
    if len(order) > MAX_LISTED:
        lines.append(f"and {len(order) - MAX_LISTED:,} more")
    if path.bundled[order[:MAX_LISTED]].any():
        lines.append("For a term, the last column is the standard deviation of its effect.")
    return lines


def _term_cell(listed: EffectList, term: int) -> str:
    if term not in listed.effects.coded:
        return "0"
    entry = listed.entry(term)
    if entry.kind == INTERACTION:
        return "in"
    if entry.kind == Shape.CURVE.value:
        if isinstance(entry.effect, MainEffect) and entry.effect.slope == 0:
            return "no slope"
        return "straight" if entry.items[0].per else "curved"
    return counted(len(entry.items), "band")
