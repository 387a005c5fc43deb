"""The fitted equation, with the coefficients as they were fitted."""

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.inputs.encoding.basis import Basis
from lambdapath.inputs.encoding.indicators import GapIndicator, Indicators
from lambdapath.inputs.encoding.lines import Line
from lambdapath.inputs.encoding.products import Product
from lambdapath.inputs.encoding.smooth import Splines
from lambdapath.inputs.encoding.steps import LevelSteps, NumberSteps
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.present.profiles import spread_of
from lambdapath.present.subjects import output_title, response_name, role_name
from lambdapath.present.words import EXACT_DIGITS, Text, capitalized, digits_within, number, printable, wrapped
from lambdapath.results.formula import Formula
from lambdapath.results.records import Fit

INDENT = "    "


class Equation:
    """Its numbers have no separators between thousands, so that they can be pasted into a program."""

    def __init__(self, fit: Fit, formula: Formula, digits: int) -> None:
        self._fit = fit
        self._formula = formula
        self._digits = digits

    def text(self) -> Text:
        lines = []
        for output in range(self._fit.n_outputs):
            lines += [*self._of_output(output), ""]
        lines = [printable(line) for line in lines]
        return Text("\n".join([*lines, *map(wrapped, self._remarks())]))

    def _of_output(self, output: int) -> list[str]:
        fit, formula = self._fit, self._formula
        names = map(fit.schema.name, formula.plain.tolist())
        terms = [
            self._term(slope, name) for slope, name in zip(formula.slopes[:, output, 0], names, strict=True) if slope
        ]
        curves = []
        for basis, all_coefs in formula.parts:
            coefs = all_coefs[:, output, 0]
            if not isinstance(basis, Splines):
                terms += [
                    self._term(coef, name) for coef, name in zip(coefs, self._columns(basis), strict=True) if coef
                ]
            elif coefs[1:].any():
                terms.append(f"+ f({basis.name})")
                curves += self._curve(basis, coefs)
            elif coefs[0]:
                terms.append(self._term(coefs[0], self._held(basis.line)))
        if "offset" in fit.schema.roles:
            terms.append(f"+ {role_name(fit, 'offset', output)}")
        if "exposure" in fit.schema.roles:
            terms.append(f"+ log({role_name(fit, 'exposure')})")
        subject = "η" if fit.n_outputs == 1 else f"η for {output_title(fit, output)}"
        opening = f"{subject} = {self._number(formula.intercepts[output, 0])}"
        return [opening, *(INDENT + term for term in terms), *curves]

    def _columns(self, basis: Basis) -> list[str]:
        name = basis.name
        if isinstance(basis, Product):
            return [
                f"{first} × {second}" for first in self._columns(basis.left) for second in self._columns(basis.right)
            ]
        if isinstance(basis, Line):
            digits = digits_within(basis.centre, spread_of(self._fit, basis.variable.position), self._digits)
            return [self._less(self._held(basis), basis.centre, digits)]
        if isinstance(basis, GapIndicator):
            return [f"[{name} is missing]"]
        if isinstance(basis, NumberSteps):
            return [f"[{name} ≥ {self._exact(knot)}]" for knot in basis.knots]
        if isinstance(basis, LevelSteps):
            return [f"[{name} ≥ {level}]" for level in basis.levels[1:]]
        assert isinstance(basis, Indicators)
        return [f"[{name} = {level}]" for level in basis.levels[basis.skipped :]]

    def _curve(self, basis: Splines, coefs: Floats) -> list[str]:
        lines = [f"where f({basis.name}), with x = {self._held(basis.line)}, is"]
        for knot, cubic in zip(basis.knots, basis.polynomials(coefs), strict=False):
            distance = self._less("x", knot, EXACT_DIGITS)
            higher = [self._term(factor, "d" + power) for factor, power in zip(cubic[1:], ("", "²", "³"), strict=True)]
            polynomial = " ".join([self._number(cubic[0]), *higher])
            lines.append(f"{INDENT}from x = {self._exact(knot)}, with d = {distance}:  {polynomial}")
        return lines

    def _remarks(self) -> list[str]:
        fit, formula = self._fit, self._formula
        link = fit.family.inverse_link
        prediction = fit.family.prediction_of(response_name(fit), fit.schema.classes)
        mean = link.words if link else f"{type(fit.family).__name__}.mean(η)"
        remarks = [f"{capitalized(prediction)} is {mean}."]
        sides = [side for basis, _ in formula.parts for side in _sides(basis)]
        if any(side.is_indicators for side in sides):
            remarks.append("A condition in square brackets is 1 where it holds, and 0 elsewhere.")
        if fit.schema.fills_gaps:
            fills = dict(
                zip(map(fit.schema.name, formula.plain.tolist()), map(self._number, formula.fills), strict=True)
            )
            fills |= {side.name: fill for side in sides if (fill := self._fill(side))}
            if fills:
                remarks.append(f"A gap counts as: {'; '.join(f'{name}, {fill}' for name, fill in fills.items())}.")
        return remarks

    def _fill(self, basis: Basis) -> str | None:
        if isinstance(basis, NumberSteps | Splines):
            return self._number(basis.fill)
        if isinstance(basis, Line):
            return self._number(basis.centre)
        if isinstance(basis, LevelSteps):
            return basis.levels[basis.filled_band]
        if isinstance(basis, Indicators) and MISSING_LEVEL not in basis.levels:
            return "the average level"
        return None

    def _term(self, coef: float, what: str) -> str:
        return f"{'-' if coef < 0 else '+'} {self._number(abs(coef))} × {what}"

    def _held(self, line: Line) -> str:
        if np.isinf(line.low):
            return line.name
        return f"min(max({line.name}, {self._exact(line.low)}), {self._exact(line.high)})"

    def _less(self, what: str, origin: float, digits: int) -> str:
        return f"({what} {'+' if origin < 0 else '-'} {self._number(abs(origin), digits)})"

    def _exact(self, value: float) -> str:
        return self._number(value, EXACT_DIGITS)

    def _number(self, value: float, digits: int | None = None) -> str:
        return number(value, digits or self._digits).replace(",", "")


def _sides(basis: Basis) -> tuple[Basis, ...]:
    return (basis.left, basis.right) if isinstance(basis, Product) else (basis,)
