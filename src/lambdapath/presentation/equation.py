"""The text of `equation()`: the fitted model as a formula for η.

It is written from each term's polynomial pieces. Without interactions, its numbers are the fitted coefficients.
"""

import math
from collections import defaultdict

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.inputs.encoding import Bins
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.presentation.effects import deviation_of
from lambdapath.presentation.formatting import (
    EXACT_DIGITS,
    MAX_DIGITS,
    PrintableText,
    align_table,
    capitalized,
    digits_for_spread,
    format_number,
    list_names,
    output_title,
    printable,
    response_name,
    role_name,
    round_trip_digits,
    wrapped,
)
from lambdapath.results.baseline import Baseline
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.results.term_effects import Effects, Interaction, MainEffect, Shape, Slopes

INDENT = "    "
CONSTANT = ""  # the name of the expression that is always 1
ROUNDING_TOL = 1e-13  # A term below this fraction of the largest term is rounding error.
MAX_UNCENTRED = 6  # Beyond this log hazard, a baseline survival is too near 0 or 1 to read.
SPARE_DIGITS = 1  # A term gets extra digits once it exceeds the scale of η by more than this many powers of ten.


class Equation:
    """The equation of one model. Numbers have no thousands separators, so they can be pasted into a program.

    Large terms that cancel get extra digits, so that the sum is about as precise as `digits` suggests.
    """

    def __init__(self, fit: Fit, model: FittedModel, digits: int, baseline: Baseline | None = None) -> None:
        self._fit = fit
        self._model = model
        self._baseline = baseline
        self._effects = [Effects.of(fit, model.solution, output) for output in range(fit.n_outputs)]
        self._digits = digits
        main = [effect for found in self._effects for effect in found.coded.values() if isinstance(effect, MainEffect)]
        self._never_missing = [effect.name for effect in main if effect.counts[1, effect.bins.missing] == 0]
        self._imputed_names: dict[str, None] = {}  # those of them that the equation has a term for
        self._has_constant = False
        self._magnitudes: dict[str, float] = {}  # the typical size of each expression that a coefficient multiplies

    def text(self) -> PrintableText:
        lines = []
        for output in range(self._fit.n_outputs):
            lines += [*self._output_lines(output), ""]
        remarks = self._remarks(has_conditions=any("× [" in line for line in lines))
        if self._model.thresholds is not None:
            lines += self._threshold_lines(self._model.thresholds)
        baseline = self._baseline_lines(self._baseline) if self._baseline else []
        return PrintableText("\n".join([*map(printable, lines), *map(wrapped, remarks), *baseline]))

    def _output_lines(self, output: int) -> list[str]:
        fit, effects = self._fit, self._effects[output]
        scale = fit.settings.response_sd * (fit.family._response_scales or (1.0,) * fit.n_outputs)[output]
        coefs: dict[str, float] = defaultdict(float, {CONSTANT: effects.base})
        product_magnitudes = {}
        curves = []
        for effect in effects.in_runs():
            if isinstance(effect, Slopes):
                for position, coef in zip(effect.positions, effect.coefs.tolist(), strict=True):
                    coefs[self._centred_variable(Bins(fit.schema.variable(position)), 0.0)] += coef
                continue
            if isinstance(effect, Interaction):
                table = effect.pieces.table[..., 0]
                shapes = [self._shape(effects, bins) for bins in effect.bins]
                firsts, table = self._named_coefs(effect.bins[0], shapes[0], effect.listed[0], table)
                table = np.moveaxis(table, 0, -1)
                seconds, table = self._named_coefs(effect.bins[1], shapes[1], effect.listed[1], table)
                for j, i in np.argwhere(table).tolist():
                    name = " × ".join(filter(None, [firsts[i], seconds[j]]))
                    coefs[name] += table.item(j, i)
                    product_magnitudes[name] = self._magnitudes.get(firsts[i], 1) * self._magnitudes.get(seconds[j], 1)
                continue
            table = effect.pieces.table[:, :, 0].copy()
            table[:, 0] += effect.shift
            coefs[CONSTANT] -= effect.shift
            if effect.shape is Shape.CURVE and effect.slope is None:
                coefs[f"f({effect.name})"] = math.nan
                coefs[_is_missing(effect.name)] += table.item(effect.bins.missing, 0) * effect.fills_missing
                curves += self._curve_lines(effect.bins, table, scale)
                continue
            bins = effect.bins
            if bins.origins is not None:  # A linear term is written in the variable itself, not centred.
                table[:, 0] -= table[:, 1] * bins.centres
                bins = Bins(bins.variable, bins.cuts)
            for name, coef in zip(*self._named_coefs(bins, effect.shape, effect.listed, table), strict=True):
                coefs[name] += coef

        subject = "η" if fit.n_outputs == 1 else f"η for {output_title(fit, output)}"
        intercept = coefs.pop(CONSTANT)
        if not effects.has_interactions and abs(intercept - effects.intercept) < 1e-12 * abs(effects.base):
            intercept = effects.intercept  # The sum above has rounding error, which would show if the intercept is 0.
        if effects.has_interactions:
            coefs = _without_rounding(coefs, self._magnitudes | product_magnitudes)
        # A term for a value that was never missing is no finding, so it goes last.
        imputed = {name: found for name in coefs if coefs[name] and (found := self._never_missing_in(name))}
        self._imputed_names |= dict.fromkeys(imputed.values())
        self._has_constant |= intercept != 0
        terms = [
            self._term(coefs[name], name, scale) for name in sorted(coefs, key=imputed.__contains__) if coefs[name]
        ]
        if "offset" in fit.schema.roles:
            terms.append(f"+ {role_name(fit, 'offset', output)}")
        if "exposure" in fit.schema.roles:
            terms.append(f"+ log({role_name(fit, 'exposure')})")
        return [f"{subject} = {self._number(intercept, 1.0, scale)}", *(INDENT + term for term in terms), *curves]

    def _never_missing_in(self, expression: str) -> str | None:
        """Name a variable that no training row lacked, if this expression tests whether it is missing."""
        if " is missing]" not in expression:
            return None
        return next((name for name in self._never_missing if _is_missing(name) in expression), None)

    @staticmethod
    def _shape(effects: Effects, bins: Bins) -> Shape:
        effect = effects[bins.variable.position]
        assert isinstance(effect, MainEffect)
        return Shape.BANDS if effect.shape is Shape.CURVE and bins.origins is None else effect.shape

    def _named_coefs(self, bins: Bins, shape: Shape, lines: Ints, table: Floats) -> tuple[list[str], Floats]:
        """Rewrite polynomial pieces as coefficients of named expressions, such as "[age ≥ 30]".

        The first two axes of `table` are the variable's bins and powers. They become one axis, along the names.
        """
        name, levels = bins.variable.name, bins.variable.levels or ()
        if shape is Shape.LEVELS:
            names = [f"[{name} = {levels[k]}]" if k < len(levels) else _is_missing(name) for k in lines.tolist()]
            return names, table[lines, 0]
        known = lines[lines != bins.missing]
        if shape in (Shape.BANDS, Shape.RANKS):
            starts = [_plain(cut, round_trip_digits(cut)) for cut in bins.cuts] or [levels[k] for k in known[1:]]
            names = [CONSTANT, *(f"[{name} ≥ {start}]" for start in starts)]
            coefs = np.diff(table[known, 0], axis=0, prepend=0)
        else:
            sloping = len(known) // 2  # A smooth is constant in its first and last range, so take the middle one.
            names = [CONSTANT, self._centred_variable(bins, bins.centres.item(sloping))]
            coefs = table[sloping, :2]
        if len(known) < len(lines):
            return [*names, _is_missing(name)], np.concatenate([coefs, table[[bins.missing], 0] - coefs[0]])
        return names, coefs

    def _centred_variable(self, bins: Bins, origin: float) -> str:
        fit, position = self._fit, bins.variable.position
        spread = deviation_of(fit, position)
        term = _clipped(bins)
        if origin:
            term = _minus(term, origin, digits_for_spread(origin, spread, self._digits))
        self._magnitudes[term] = spread + abs(fit.means.item(fit.encoder.first_column(position)) - origin)
        return term

    def _curve_lines(self, bins: Bins, table: Floats, scale: float) -> list[str]:
        """Define f(x) for a smooth, with one cubic for each interval between its knots."""
        lines = [f"where f({bins.variable.name}), with x = {_clipped(bins)}, is"]
        for start, length, cubic in zip(bins.cuts, np.diff(bins.cuts), table[1:], strict=False):
            constant, *higher = (self._number(coef, length**power, scale) for power, coef in enumerate(cubic))
            terms = [f"{_signed(coef)} × d{power}" for coef, power in zip(higher, ("", "²", "³"), strict=True)]
            distance = _minus("x", start, EXACT_DIGITS)
            opening = f"{INDENT}from x = {_plain(start, EXACT_DIGITS)}, with d = {distance}:"
            lines.append(f"{opening}  {' '.join([constant, *terms])}")
        return lines

    def _remarks(self, has_conditions: bool) -> list[str]:
        fit = self._fit
        link = fit.family._inverse_link
        prediction = fit.family._describe_prediction(response_name(fit), fit.schema.classes)
        mean = link.words if link else f"{type(fit.family).__name__}.mean(η)"
        remarks = [f"{capitalized(prediction)} is {mean}."] if self._model.thresholds is None else []
        if self._has_constant and not fit.family._has_intercept:
            remarks.append("The constant is no intercept. It makes up for the way in which the terms are written.")
        if has_conditions:
            remarks.append("A condition in square brackets is 1 where it holds, and 0 elsewhere.")
        plain = {j for effects in self._effects for j in effects.terms.tolist() if j not in effects.coded}
        fills = []
        for position in filter(fit.schema.is_imputed, sorted(plain)):
            centre = fit.means.item(fit.encoder.plain_column(position))
            digits = digits_for_spread(centre, deviation_of(fit, position), self._digits)
            fills.append(f"{fit.schema.name(position)}, {_plain(centre, digits)}")
        if fills:
            remarks.append(f"Unless it has a term of its own, a missing value counts as: {'; '.join(fills)}.")
        if fit.schema.imputes and any(effects.coded for effects in self._effects):
            remarks.append(
                f"{'Otherwise, where' if fills else 'Where'} a variable is missing, its conditions 'is missing' and "
                f"'= {MISSING_LEVEL}' hold, and all else that is made from it is 0."
            )
        if self._imputed_names:
            remarks.append(
                f"No training row lacked {list_names(list(self._imputed_names))}. For those, 'is missing' only stands "
                "in for a typical value, and is not an effect of being missing."
            )
        return remarks

    def _threshold_lines(self, thresholds: Floats) -> list[str]:
        cuts = [self._number(cut, 1.0, 1.0) for cut in thresholds.tolist()]
        rows = [["class", "t"], *map(list, zip(map(str, self._fit.prediction_labels), cuts, strict=False))]
        heading = f"The chance that {response_name(self._fit)} is in a class or below it is 1 / (1 + exp(η - t)), where"
        return [heading, *(INDENT + line for line in align_table(rows))]

    def _baseline_lines(self, baseline: Baseline) -> list[str]:
        """Tabulate the baseline survival. If η = 0 is far from the data, it is the survival at a typical η instead."""
        known = baseline.log_hazards[np.isfinite(baseline.log_hazards)]
        centre = -round(known.max()) if len(known) and abs(known.max()) > MAX_UNCENTRED else 0
        power = f"S0(t) ^ exp{_minus('η', centre, MAX_DIGITS) if centre else '(η)'}"
        if baseline.curve == "survival":
            heading = f"The chance of surviving beyond time t is {power}, where"
        else:
            heading = f"The chance of the event by time t is 1 - {power}, where"
        strata = self._fit.schema.strata
        rows = [["t", "S0(t)"]]
        for hazards in np.exp(baseline.log_hazards + centre).tolist():
            times = [_plain(time, EXACT_DIGITS) for time in baseline.times]
            rows += map(list, zip(times, map(self._survival, hazards), strict=True))
        if strata is not None:
            labels = [role_name(self._fit, "strata"), *map(str, strata.repeat(len(baseline.times)))]
            rows = [[label, *row] for label, row in zip(labels, rows, strict=True)]
        return ["", heading, *(INDENT + line for line in align_table(rows, labels=3))]

    def _survival(self, hazard: float) -> str:
        """Format exp(−hazard), with enough digits for its distance from 1."""
        if math.isnan(hazard):
            return "unknown, as follow-up ended sooner"
        nines = max(-math.ceil(math.log10(hazard)), 0) if hazard else 0
        return _plain(math.exp(-hazard), min(self._digits + nines, MAX_DIGITS))

    def _term(self, coef: float, name: str, scale: float) -> str:
        if math.isnan(coef):
            return f"+ {name}"
        return f"{_signed(self._number(coef, self._magnitudes.get(name, 1.0), scale))} × {name}"

    def _number(self, coef: float, magnitude: float, scale: float) -> str:
        """Format a coefficient that multiplies values of about `magnitude`, in an η of about `scale`."""
        size = abs(coef) * magnitude
        orders = math.floor(math.log10(size / scale)) if 0 < scale < size < math.inf else 0
        return _plain(coef, min(self._digits + max(orders - SPARE_DIGITS, 0), MAX_DIGITS))


def _without_rounding(coefs: dict[str, float], magnitudes: dict[str, float]) -> dict[str, float]:
    """Drop the terms that are only rounding error, left by rewriting interactions against their base levels."""
    sizes = {name: abs(coef) * magnitudes.get(name, 1.0) for name, coef in coefs.items() if not math.isnan(coef)}
    negligible = ROUNDING_TOL * max(sizes.values(), default=0.0)
    return {name: coef for name, coef in coefs.items() if name not in sizes or sizes[name] > negligible}


def _is_missing(name: str) -> str:
    return f"[{name} is missing]"


def _clipped(bins: Bins) -> str:
    """Write the variable, clipped to the range of its knots if it has any."""
    if not len(bins.cuts):
        return bins.variable.name
    low, high = (_plain(end, EXACT_DIGITS) for end in bins.cuts[[0, -1]])
    return f"min(max({bins.variable.name}, {low}), {high})"


def _minus(what: str, origin: float, digits: int) -> str:
    return f"({what} {_signed(_plain(-origin, digits))})"


def _signed(text: str) -> str:
    return f"- {text[1:]}" if text.startswith("-") else f"+ {text}"


def _plain(value: float, digits: int) -> str:
    """Format a number without thousands separators."""
    return format_number(value, digits).replace(",", "")
