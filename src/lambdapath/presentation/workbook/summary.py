"""The first sheet of the workbook: how to apply the tables, how precise they are, and where they came from."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context
from itertools import pairwise
from typing import Any

import numpy as np

from lambdapath.families.links import IDENTITY, LOGISTIC
from lambdapath.presentation.formatting import (
    capitalized,
    format_number,
    format_value,
    list_names,
    response_name,
    role_name,
    title,
)
from lambdapath.presentation.spreadsheet import Cell, OutputSheet, Paragraph
from lambdapath.presentation.summary import ModelSummary, describe_event, describe_missing, describe_roles
from lambdapath.presentation.workbook.cells import (
    COUNT,
    CellFormatter,
    Row,
    for_each,
    heading_row,
    number_format,
    significant,
)
from lambdapath.presentation.workbook.experience import Experience
from lambdapath.presentation.workbook.tariff import BASE_DIGITS, RatingTable, Tariff

SUMMARY, BASELINE, SLOPES, CHECK = "Summary", "Baseline", "Slopes", "Check"  # the sheets that are not a variable's
SUMMARY_WIDTHS = [30.0, 30.0, 12.0, 12.0, 12.0, 14.0]
MAX_NAMED = 100  # A list names this many variables.


class SummarySheet:
    """`names` are those of the tables' sheets, and `has_rows` says whether the model still has its training rows."""

    def __init__(
        self, tariff: Tariff, summary: ModelSummary, names: list[str], overall: Experience, has_rows: bool, version: str
    ) -> None:
        self._tariff, self._fit, self._model, self._summary = tariff, tariff.fit, tariff.model, summary
        self._names, self._overall, self._has_rows, self._version = names, overall, has_rows, version
        self._cells = CellFormatter(tariff)
        self._is_survival = tariff.fit.family._predicts_survival

    def sheet(self) -> OutputSheet:
        sections = {
            "Base": self._base_rows(),
            "How to apply the tables": [[Paragraph(f"{k}. {step}")] for k, step in enumerate(self._steps(), start=1)],
            "Precision": self._precision_rows(),
            "Tables": self._contents(),
            "Observed and fitted": self._experience_rows(),
            "How the model was fitted": self._fit_rows(),
            "Approval": [
                [Cell(who, "label"), *[Cell(None, "blank to fill")] * 3] for who in ("Name", "Date", "Signature")
            ],
        }
        rows: list[Sequence[Any]] = [[Cell(title(self._fit, "model"), "sheet title")]]
        prediction = self._fit.family._describe_prediction(response_name(self._fit), self._fit.schema.classes)
        rows.append([Paragraph(" ".join([f"The model gives {prediction}.", *describe_event(self._fit)]))])
        for heading, lines in sections.items():
            rows += [[], [Cell(heading, "section")], *lines] if lines else []
        return OutputSheet(SUMMARY, rows, SUMMARY_WIDTHS)

    def _base_rows(self) -> list[Row]:
        fit, tariff = self._fit, self._tariff
        if self._is_survival:
            return []
        labels = for_each("Base value", fit.output_labels)
        if self._model.thresholds is not None:
            labels = [f"Base value above {label}" for label in fit.prediction_labels[:-1]]
        if tariff.in_ratios:
            cells = [significant(value, BASE_DIGITS, "key number") for value in np.exp(tariff.bases).tolist()]
        else:
            places = np.broadcast_to(tariff.decimals, len(labels)).tolist()
            cells = [
                Cell(round(x, k), "key number", number_format(k))
                for x, k in zip(tariff.bases.tolist(), places, strict=True)
            ]
        return [[Cell(label, "paragraph"), cell] for label, cell in zip(labels, cells, strict=True)]

    def _steps(self) -> list[str]:
        fit, in_ratios, roles = self._fit, self._tariff.in_ratios, self._fit.schema.roles
        start = self._tariff.neutral if self._is_survival else "the base value"
        each = ""
        if self._model.thresholds is not None:
            each = " above a class, and repeat these steps for each"
        elif fit.n_outputs > 1:
            each = f" for a {'response' if fit.schema.classes is None else 'class'}, and repeat these steps for each"
        operation = "Multiply by" if in_ratios else "Add"
        steps = [f"Start with {start}{each}."]
        if self._tariff.tables or self._tariff.slopes:
            steps.append(f"{operation} the {self._tariff.noun} from each table that is listed below.")
            steps[-1] += self._interpolation()
        if "offset" in roles:
            offset = role_name(fit, "offset") if fit.n_outputs == 1 else "its offset"
            steps.append(f"Multiply by exp({offset})." if in_ratios else f"Add {offset}.")
        if "exposure" in roles:
            exposure = role_name(fit, "exposure")
            steps.append(f"Multiply by {exposure}." if in_ratios else f"Add log({exposure}).")
        return [*steps, self._last_step()]

    def _interpolation(self) -> str:
        """Explain how to read a table between two of its values, by an example."""
        grids = [table for table in self._tariff.tables if table.axes[0].is_grid and table.base is not None]
        for table in sorted(grids, key=_is_poor_example):
            (axis,) = table.axes
            lines = [k for k, (low, high) in enumerate(pairwise(axis.grid)) if low < high]
            if not lines:
                continue
            k = max(lines, key=lambda k: np.ptp(table.numbers[k : k + 2, 0]))
            (low, high), (a, b) = axis.grid[k : k + 2], table.numbers[k : k + 2, 0].tolist()
            first, second = format_value(a), format_value(b)
            if self._tariff.in_ratios:
                formula, result = f"{first} × ({second} / {first}) ^ 0.25", a * (b / a) ** 0.25
            else:
                formula, result = f"{first} + ({second} − {f'({first})' if a < 0 else first}) × 0.25", a + (b - a) / 4
            return (
                f" Interpolate between listed values. For example, a quarter of the way from {format_value(low)} to "
                f"{format_value(high)}, {axis.name} has {formula} = {format_value(result, BASE_DIGITS - 1)}."
            )
        return ""

    def _last_step(self) -> str:
        fit, in_ratios = self._fit, self._tariff.in_ratios
        family, subject, link = fit.family, (response_name(fit), fit.schema.classes), fit.family._inverse_link
        prediction = family._describe_prediction(*subject)
        if self._is_survival:
            result = "The result is r" if in_ratios else "Take exp of the result to get r"
            return f"{result}, the {family._ratio_name} against the base. The sheet {BASELINE} turns it into a risk."
        if self._model.thresholds is not None:
            chance = "the odds of a class above that one. The chance is odds / (1 + odds)"
            chance = chance if in_ratios else "η. The chance of a class above that one is 1 / (1 + exp(-η))"
            return f"The result is {chance}, and the chance of one class is the difference of two such chances."
        if in_ratios and link is LOGISTIC:
            return f"The result is {family._describe_ratio(*subject)}. The chance is odds / (1 + odds)."
        if in_ratios or link is IDENTITY:
            return f"The result is {prediction}."
        mean = link.words if link else f"{type(family).__name__}.mean(η)"
        return f"The result is η. {capitalized(prediction)} is {mean}."

    def _precision_rows(self) -> list[Row]:
        tariff = self._tariff
        errors = np.expm1(tariff.errors) if tariff.in_ratios else tariff.errors
        bounds = [float(Context(2, ROUND_CEILING).create_decimal_from_float(error)) for error in errors.tolist()]
        labels = for_each("Largest relative error" if tariff.in_ratios else "Largest error", self._fit.output_labels)
        rows: list[Row] = []
        for label, bound in zip(labels, bounds, strict=True):
            places = 1 - math.floor(math.log10(bound))
            shown = number_format(places - 2) + "%" if tariff.in_ratios else number_format(places)
            rows.append([Cell(label, "paragraph"), Cell(bound, "key number", shown)])
        axes = [axis for table in tariff.tables for axis in table.axes]
        lines = list(dict.fromkeys(axis.name for axis in axes if axis.extends))
        lines += [f"the variables in {SLOPES}"] if tariff.slopes else []
        notes = ["The result of these rounded tables differs from the model's by no more than this."]
        if lines:
            notes.append(f"That holds within the listed range of {list_names(lines, limit=MAX_NAMED)}.")
        for spacing in sorted({axis.spacing for axis in axes} - {0}):
            names = list_names([axis.name for axis in axes if axis.spacing == spacing], limit=MAX_NAMED)
            notes.append(f"It holds for {'whole numbers' if spacing == 1 else f'multiples of {spacing}'} in {names}.")
        if self._fit.family._ratio_name and not tariff.in_ratios:
            notes.append("The tables show effects on η, since some ratios are too extreme for a cell.")
        return [*rows, [Paragraph(" ".join(notes))]]

    def _contents(self) -> list[Row]:
        fit, tariff = self._fit, self._tariff
        rows: list[Row] = [heading_row(["Sheet", "Base"], ["Lines", "Lowest", "Highest"])] if self._names else []
        for name, table in zip(self._names, tariff.tables, strict=True):
            base = None if table.base is None else Cell(table.axes[0].labels[table.base], "label")
            # The outputs are the last axis, and each has its own decimals.
            extremes = int(table.numbers.argmin()), int(table.numbers.argmax())
            ends = [self._cells.number(table.numbers.item(k), k % fit.n_outputs) for k in extremes]
            rows.append([Cell(name, "link", link=name), base, Cell(table.numbers[..., 0].size, None, COUNT), *ends])
        if tariff.slopes:
            rows.append([Cell(SLOPES, "link", link=SLOPES), None, Cell(len(tariff.slopes.positions), None, COUNT)])
        used = [table.term for table in tariff.tables] + (tariff.slopes.positions.tolist() if tariff.slopes else [])
        if len(unused := np.setdiff1d(np.arange(fit.schema.n_variables), used)):
            names = list_names(list(map(fit.schema.name, unused[:MAX_NAMED].tolist())), len(unused), MAX_NAMED)
            rows.append([Paragraph(f"These have no effect, and so no table: {names}.")])
        return rows

    def _experience_rows(self) -> list[Row]:
        family = self._fit.family
        columns = self._cells.experience_columns(self._overall)
        rows: list[Row] = [[Cell(heading, "paragraph"), *cells] for heading, cells in columns.items()]
        if self._overall.observed is None:
            notes = [] if family._predicts_mean else ["This model's predictions are not means, so none are compared."]
        elif self._is_survival:
            notes = ["Observed and fitted are the numbers of events in the training rows, and of those expected."]
        else:
            how = (
                "weighted by"
                if self._cells.weight in (self._fit.schema.roles.get("weights") or ["weights"])
                else "per unit of"
            )
            per = "" if self._cells.weight == "rows" else f", {how} {self._cells.weight}"
            notes = [f"Observed and fitted are means over the training rows{per}."]
        if self._overall.observed is not None:
            notes.append("The fitted values include the effects of all variables.")
        if not self._has_rows:
            notes.append("This model no longer has its training rows, so a table shows only the totals that it kept.")
        return [*rows, [Paragraph(" ".join(notes))]]

    def _fit_rows(self) -> list[Row]:
        fit, model = self._fit, self._model
        kkt = f"the KKT violation is {model.solution.kkt.item(0):.1e}, against a tolerance of {fit.settings.tol:g}."
        status = "Certified" if fit.penalty._is_convex else "Certified as a stationary point"
        settings = [
            f"{name} {format_number(value) if isinstance(value, float) else value}"
            for name, value in vars(fit.family).items()
            if isinstance(value, str | int | float) and not name.startswith("_")
        ]
        facts = {
            "Data": " ".join([f"{fit.settings.n_rows:,} rows.", *describe_roles(fit), *describe_missing(fit)]),
            "Family": ", ".join([fit.family._title, *settings]),
            "Penalty": f"λ = {format_number(model.lam, BASE_DIGITS)}" + f", γ = {model.gamma:g}" * (model.gamma < 1),
            "Choice of λ": " ".join(line for line in self._summary.choice(model) if line not in self._summary.advice()),
            "Convergence": f"{status if model.solution.converged[0] else 'NOT converged'}: {kkt}",
            "Software": f"lambdapath {self._version}",
        }
        return [[Cell(label, "paragraph"), Paragraph(text)] for label, text in facts.items()]


def _is_poor_example(table: RatingTable) -> tuple[bool, bool]:
    """Rank last the tables that have no slope between their values, and before them those of a 0/1 variable."""
    (axis,) = table.axes
    steps = np.diff(table.numbers[: len(axis.grid), 0])
    return not steps[np.diff(axis.grid) > 0].any(), axis.is_indicator
