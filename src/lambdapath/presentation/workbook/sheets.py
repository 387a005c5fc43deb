"""The sheets of the workbook: a summary, one for each table, and a survival model's baseline."""

import math
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.families.links import IDENTITY, LOGISTIC
from lambdapath.presentation.effects import unit_of
from lambdapath.presentation.formatting import (
    capitalized,
    format_number,
    format_value,
    list_names,
    response_name,
    role_name,
    title,
    weight_name,
)
from lambdapath.presentation.spreadsheet import Cell, Chart, Paragraph, Sheet, sheet_names
from lambdapath.presentation.summary import ModelSummary, describe_missing, describe_roles
from lambdapath.presentation.workbook.axes import Axis, multiples, round_step
from lambdapath.presentation.workbook.experience import Experience, experience_of
from lambdapath.presentation.workbook.tariff import BASE_DIGITS, SLOPE_DECIMALS, SlopeTable, Table, Tariff, refuse_above
from lambdapath.results.baseline import Baseline
from lambdapath.results.model import FittedModel
from lambdapath.results.resolver import Resolver

SUMMARY, BASELINE, SLOPES = "Summary", "Baseline", "Slopes"
HEADING_ROW = 4  # A table starts below its title, its note and a blank row.
NUMBER_WIDTH, MAX_LABEL_WIDTH, MIN_NOTE_WIDTH = 11, 45, 72  # in characters
SUMMARY_WIDTHS = [30.0, 30.0, 12.0, 12.0, 12.0, 14.0]
MAX_CHARTED_LINES = 60
CHART_INTERVALS = 10
MAX_NAMED = 100  # A list in the summary names this many variables.
BASELINE_INTERVALS, MAX_BASELINE_LINES = 20, 50_000
MEAN_DIGITS = 4
COUNT = "#,##0"

Row = list[Any]


class Workbook:
    """The sheets of one model. `times` are those of a survival model's baseline, or None for a round grid."""

    def __init__(
        self, resolver: Resolver, summary: ModelSummary, model: FittedModel, times: Floats | None, version: str
    ) -> None:
        self._version = version
        self._fit = fit = resolver.fit
        self._summary, self._model = summary, model
        self._tariff = tariff = Tariff(fit, model)
        self._baseline = _baseline(resolver, model, times) if fit.family._predicts_survival else None
        self._has_rows = resolver.source is not None
        self._overall, self._experience = experience_of(resolver, tariff)
        fixed = [SUMMARY, *[BASELINE] * bool(self._baseline), *[SLOPES] * bool(tariff.slopes)]
        self._names = sheet_names([*fixed, *(table.name for table in tariff.tables)])[len(fixed) :]
        self._noun = (tariff.in_ratios and fit.family._ratio_name) or "effect"
        self._nil = int(tariff.in_ratios)
        self._weight = weight_name(fit, with_offset=fit.family.log_link)

    def sheets(self) -> Iterator[Sheet]:
        yield self._summary_sheet()
        if self._baseline:
            yield self._baseline_sheet(self._baseline)
        for name, table, experience in zip(self._names, self._tariff.tables, self._experience, strict=True):
            yield (self._variable_sheet if len(table.axes) == 1 else self._pair_sheet)(name, table, experience)
        if self._tariff.slopes:
            yield self._slopes_sheet(self._tariff.slopes)

    # The summary

    def _summary_sheet(self) -> Sheet:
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
        for heading, lines in sections.items():
            rows += [[], [Cell(heading, "section")], *lines] if lines else []
        return Sheet(SUMMARY, rows, SUMMARY_WIDTHS)

    def _base_rows(self) -> list[Row]:
        fit, tariff = self._fit, self._tariff
        if self._baseline:
            return []
        labels = _for_each("Base value", fit.output_labels)
        if self._model.thresholds is not None:
            labels = [f"Base value above {label}" for label in fit.prediction_labels[:-1]]
        if tariff.in_ratios:
            cells = [_significant(value, BASE_DIGITS, "key number") for value in np.exp(tariff.bases).tolist()]
        else:
            places = np.broadcast_to(tariff.decimals, len(labels)).tolist()
            cells = [
                Cell(round(x, k), "key number", _format(k)) for x, k in zip(tariff.bases.tolist(), places, strict=True)
            ]
        return [[Cell(label, "paragraph"), cell] for label, cell in zip(labels, cells, strict=True)]

    def _steps(self) -> list[str]:
        fit, in_ratios, roles = self._fit, self._tariff.in_ratios, self._fit.schema.roles
        start = self._nil if self._baseline else "the base value"
        each = ""
        if self._model.thresholds is not None:
            each = " above a class, and repeat these steps for each"
        elif fit.n_outputs > 1:
            each = f" for a {'response' if fit.schema.classes is None else 'class'}, and repeat these steps for each"
        operation = "Multiply by" if in_ratios else "Add"
        steps = [f"Start with {start}{each}."]
        if self._tariff.tables or self._tariff.slopes:
            steps.append(f"{operation} the {self._noun} from each table that is listed below.")
        if any(axis.is_grid for table in self._tariff.tables for axis in table.axes):
            formula = "a × (b / a) ^ s" if in_ratios else "a + (b − a) × s"
            steps[-1] += (
                f" If a value is a share s of the way from a line that shows a to one that shows b, use {formula}."
            )
        if "offset" in roles:
            offset = role_name(fit, "offset") if fit.n_outputs == 1 else "its offset"
            steps.append(f"Multiply by exp({offset})." if in_ratios else f"Add {offset}.")
        if "exposure" in roles:
            exposure = role_name(fit, "exposure")
            steps.append(f"Multiply by {exposure}." if in_ratios else f"Add log({exposure}).")
        return [*steps, self._last_step()]

    def _last_step(self) -> str:
        fit, in_ratios = self._fit, self._tariff.in_ratios
        family, subject, link = fit.family, (response_name(fit), fit.schema.classes), fit.family._inverse_link
        prediction = family._describe_prediction(*subject)
        if self._baseline:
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
        labels = _for_each("Largest relative error" if tariff.in_ratios else "Largest error", self._fit.output_labels)
        rows: list[Row] = []
        for label, bound in zip(labels, bounds, strict=True):
            places = 1 - math.floor(math.log10(bound))
            shown = _format(places - 2) + "%" if tariff.in_ratios else _format(places)
            rows.append([Cell(label, "paragraph"), Cell(bound, "key number", shown)])
        axes = [axis for table in tariff.tables for axis in table.axes]
        lines = list(dict.fromkeys(axis.name for axis in axes if axis.extends))
        lines += [f"the variables in {SLOPES}"] if tariff.slopes else []
        notes = ["The result of these rounded tables differs from the model's by no more than this."]
        if lines:
            notes.append(f"That holds within the listed range of {list_names(lines, limit=MAX_NAMED)}.")
        if whole := [axis.name for axis in axes if axis.is_whole]:
            notes.append(f"It holds for whole numbers of {list_names(whole, limit=MAX_NAMED)}.")
        return [*rows, [Paragraph(" ".join(notes))]]

    def _contents(self) -> list[Row]:
        fit, tariff = self._fit, self._tariff
        rows: list[Row] = [_headings(["Sheet", "Base"], ["Lines", "Lowest", "Highest"])] if self._names else []
        for name, table in zip(self._names, tariff.tables, strict=True):
            base = None if table.base is None else Cell(table.axes[0].labels[table.base], "label")
            ends = [self._number(float(end), 0) for end in (table.numbers.min(), table.numbers.max())]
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
        columns = self._experience_columns(self._overall)
        rows: list[Row] = [[Cell(heading, "paragraph"), *cells] for heading, cells in columns.items()]
        if self._overall.observed is None:
            notes = [] if family._predicts_mean else ["This model's predictions are not means, so none are compared."]
        elif self._baseline:
            notes = ["Observed and fitted are the numbers of events in the training rows, and of those expected."]
        else:
            how = (
                "weighted by"
                if self._fit.schema.roles.keys().isdisjoint(("exposure", *["offset"] * family.log_link))
                else "per unit of"
            )
            per = "" if self._weight == "rows" else f", {how} {self._weight}"
            notes = [f"Observed and fitted are means over the training rows{per}."]
        if self._overall.observed is not None:
            notes.append("The fitted values include the effects of all variables.")
        if not self._has_rows:
            notes.append("This model no longer has its training rows, so a table shows only the totals that it kept.")
        return [*rows, [Paragraph(" ".join(notes))]]

    def _fit_rows(self) -> list[Row]:
        fit, model = self._fit, self._model
        kkt = f"the KKT violation is {model.solution.kkt.item(0):.1e}, against a tolerance of {fit.settings.tol:g}."
        facts = {
            "Data": " ".join([f"{fit.settings.n_rows:,} rows.", *describe_roles(fit), *describe_missing(fit)]),
            "Family": repr(fit.family),
            "Penalty": f"λ = {format_number(model.lam, BASE_DIGITS)}" + f", γ = {model.gamma:g}" * (model.gamma < 1),
            "Choice of λ": " ".join(self._summary.choice(model)),
            "Convergence": f"{'Certified' if model.solution.converged[0] else 'NOT converged'}: {kkt}",
            "Software": f"lambdapath {self._version}",
        }
        return [[Cell(label, "paragraph"), Paragraph(text)] for label, text in facts.items()]

    # The tables

    def _variable_sheet(self, name: str, table: Table, experience: Experience) -> Sheet:
        (axis,) = table.axes
        labels = self._label_columns(axis)
        numbers = self._number_columns(capitalized(self._noun), table.numbers)
        compared = self._experience_columns(experience)
        rows = _table_rows(labels, numbers | compared)
        assert table.base is not None
        rows[1 + table.base] = [_as_base(cell) for cell in rows[1 + table.base]]
        notes = [f"The {self._noun} is {self._nil} on the shaded line, which is the base.", *self._axis_notes(axis)]
        if axis.extends and self._fit.n_outputs == 1:
            notes.insert(1, self._slope_note(table))
        if axis.is_grid and compared:
            notes.append("A training row counts on the line nearest to it.")
        if partners := [
            other.name for other in self._tariff.tables if other is not table and table.term in other.positions
        ]:
            notes.append(f"This variable is also in {list_names(partners)}.")
        sheet = _table_sheet(name, axis.name, notes, rows)
        is_readable = axis.is_grid or len(axis.lines) <= MAX_CHARTED_LINES
        if is_readable and len(axis.lines) > 1 and len(self._fit.prediction_labels) == 1:
            last = HEADING_ROW + (len(axis.points) if axis.is_grid else len(axis.lines))
            x_range = _chart_range(axis.grid[0], axis.grid[-1]) if axis.is_grid else None
            sheet.charts.append(Chart(capitalized(self._noun), [len(labels) + 1], HEADING_ROW, last, x_range))
            if experience.observed is not None:
                first = len(labels) + 2 + list(compared).index("Observed")
                subject = "Events" if self._baseline else "Mean"
                sheet.charts.append(Chart(subject, [first, first + 1], HEADING_ROW, last, x_range))
            sheet.is_landscape = True
        return sheet

    def _pair_sheet(self, name: str, table: Table, experience: Experience) -> Sheet:
        """Write a grid for each quantity, one below another. The variable with more lines runs down the page."""
        grids = self._number_columns(capitalized(self._noun), table.numbers) | self._experience_columns(experience)
        first, second = table.axes
        order = np.arange(len(first.lines) * len(second.lines)).reshape(len(first.lines), -1)
        down, across, order = (first, second, order) if len(order) >= len(order.T) else (second, first, order.T)
        headings = _headings([f"{down.name} ↓  {across.name} →"], across.labels)
        labels = [Cell(label, "label") for label in down.labels]
        rows: list[Row] = []
        for quantity, cells in grids.items():
            rows += [[Cell(quantity, "section")], headings]
            rows += [[label, *map(cells.__getitem__, line)] for label, line in zip(labels, order.tolist(), strict=True)]
            rows.append([])
        notes = [
            f"This {self._noun} applies in addition to those of the two variables, and is {self._nil} at their bases."
        ]
        notes += [note for axis in table.axes for note in self._axis_notes(axis)]
        sheet = _table_sheet(name, table.name, notes, rows[:-1])
        sheet.heading_row = None
        return sheet

    def _slopes_sheet(self, slopes: SlopeTable) -> Sheet:
        schema, positions = self._fit.schema, slopes.positions.tolist()
        labels = {"Variable": [Cell(schema.name(j), "label") for j in positions]}
        if schema.variants:
            labels["Counted"] = [
                Cell(unit_of(self._fit, j) if schema.is_variant(j) else None, "label") for j in positions
            ]
        columns = {"Base value": slopes.base_values.tolist(), "Unit": slopes.units.tolist()}
        columns |= self._number_columns(f"{capitalized(self._noun)} per unit", slopes.numbers, SLOPE_DECIMALS)
        if any(map(schema.is_imputed, positions)):
            fills = zip(positions, slopes.fills.tolist(), strict=True)
            columns["x if missing"] = [fill if schema.is_imputed(j) else None for j, fill in fills]
        columns |= {"From": slopes.ends[:, 0].tolist(), "To": slopes.ends[:, 1].tolist()}
        operation = "^" if self._tariff.in_ratios else "×"
        note = f"Each variable x has the {self._noun} ({self._noun} per unit) {operation} ((x − base value) / unit)."
        return _table_sheet(SLOPES, "Numeric variables", [note], _table_rows(labels, columns))

    def _baseline_sheet(self, baseline: Baseline) -> Sheet:
        is_survival, strata = baseline.curve == "survival", self._fit.schema.strata
        stratum, time = np.nonzero(~np.isnan(baseline.log_hazards))
        hazards = np.exp(baseline.log_hazards[stratum, time] + self._tariff.base[0])
        labels = {"Time": [Cell(value, "label") for value in baseline.times[time].tolist()]}
        if strata is not None:
            labels = {
                f"Stratum of {role_name(self._fit, 'strata')}": [Cell(str(s), "label") for s in strata[stratum]]
            } | labels
        chances = np.exp(-hazards) if is_survival else -np.expm1(-hazards)
        columns = {
            "Cumulative hazard": [_significant(hazard, BASE_DIGITS) for hazard in hazards.tolist()],
            f"{capitalized(baseline.curve)} at the base": _rounded(chances, MEAN_DIGITS),
        }
        chance = "of surviving beyond a time is " if is_survival else "of the event by a time is 1 − "
        note = f"The chance {chance}exp(−r × cumulative hazard), where r comes from the steps in the summary."
        sheet = _table_sheet(BASELINE, f"Baseline {baseline.curve}", [note], _table_rows(labels, columns))
        if strata is None and len(time) > 1:
            x_range = _chart_range(0.0, baseline.times.max().item())
            sheet.charts.append(Chart(capitalized(baseline.curve), [3], HEADING_ROW, HEADING_ROW + len(time), x_range))
            sheet.is_landscape = True
        return sheet

    # Their parts

    def _label_columns(self, axis: Axis) -> dict[str, Row]:
        heading = "Value" if axis.is_grid else "Band" if axis.bins.n_ranges else "Level"
        columns: dict[str, Row] = {heading: [Cell(label, "label") for label in axis.labels]}
        if heading == "Band":
            cuts = [Cell(cut, "label") for cut in axis.cuts]
            blanks = [None] * (len(axis.lines) - len(cuts))
            columns |= {"From": [None, *cuts, *blanks[1:]], "To under": [*cuts, *blanks]}
        return columns

    def _axis_notes(self, axis: Axis) -> list[str]:
        if not axis.is_grid:
            return []
        beyond = "extend the trend from its first listed value to its last" if axis.extends else "use the nearer end"
        notes = [f"Interpolate between the values of {axis.name}, as the summary says. Beyond them, {beyond}."]
        if len(set(axis.grid)) < len(axis.grid):
            notes.append("The curve jumps at a value that is listed twice, and the second line applies from it on.")
        return notes

    def _slope_note(self, table: Table) -> str:
        (axis,) = table.axes
        slope, unit = self._tariff.slope(table.term)
        per = unit_of(self._fit, table.term) if unit == 1 else f"per {format_value(unit)}"
        if self._tariff.in_ratios:
            return f"It is multiplied by {math.exp(slope * unit):.{BASE_DIGITS}f} {per} of {axis.name}."
        return f"It changes by {format_number(slope * unit, BASE_DIGITS)} {per} of {axis.name}."

    def _number(self, value: float, output: int, extra_decimals: int = 0) -> Cell:
        places = self._tariff.decimals.item(output) + extra_decimals
        if self._tariff.in_ratios and value < 0.1:
            places -= 1 + math.floor(math.log10(value))
        return Cell(value, None, _format(places))

    def _number_columns(self, heading: str, numbers: Floats, extra_decimals: int = 0) -> dict[str, Row]:
        return {
            name: [
                self._number(value, k, extra_decimals)._replace(style="key number") for value in numbers[..., k].flat
            ]
            for k, name in enumerate(_for_each(heading, self._fit.output_labels))
        }

    def _experience_columns(self, experience: Experience) -> dict[str, Row]:
        rows, weight, observed, fitted = experience
        columns = {}
        if rows is not None and not np.isnan(rows).all():
            columns["Rows"] = _rounded(rows, 0)
        if weight is not None and self._weight != "rows" and not np.isnan(weight).all():
            columns[f"Weight ({self._weight})"] = _rounded(weight, _places(weight, MEAN_DIGITS + 1))
        if weight is None or observed is None or fitted is None:
            return columns
        divisor = np.where(weight > 0, 1.0 if self._baseline else weight, np.nan)
        labels = self._fit.prediction_labels
        for k, names in enumerate(zip(_for_each("Observed", labels), _for_each("Fitted", labels), strict=True)):
            means = observed[..., k] / divisor, fitted[..., k] / divisor
            places = _places(means[1], MEAN_DIGITS)
            columns |= {name: _rounded(values, places) for name, values in zip(names, means, strict=True)}
        if len(labels) == 1 and self._fit.family._inverse_link is not IDENTITY:
            columns["Observed / fitted"] = _rounded(observed / np.where(fitted > 0, fitted, np.nan), MEAN_DIGITS - 1)
        return columns


def _baseline(resolver: Resolver, model: FittedModel, times: Floats | None) -> Baseline:
    totals = resolver.fit_totals(model)
    n_strata = len(totals["follow_up"])
    if times is None:
        end = float(np.fmax(totals["follow_up"].max(), totals["times"].max()))
        intervals = min(BASELINE_INTERVALS, MAX_BASELINE_LINES // n_strata + 1)
        times = np.array(multiples(round_step((end or 1.0) / intervals), 0.0, end)[1:] or [end])
    refuse_above(MAX_BASELINE_LINES + n_strata, n_strata * len(times), "lines in its baseline", "Give fewer times.")
    return Baseline.of(model.family, totals, times)


def _chart_range(low: float, high: float) -> tuple[float, float]:
    """Widen a range to round numbers, from which a spreadsheet counts its ticks."""
    step = float(round_step((high - low) / CHART_INTERVALS or 1.0))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def _for_each(heading: str, labels: list[Any]) -> list[str]:
    return [heading] if len(labels) == 1 else [f"{heading} for {label}" for label in labels]


def _headings(labels: Sequence[Any], numbers: Sequence[Any]) -> Row:
    return [*(Cell(name, "label heading") for name in labels), *(Cell(name, "number heading") for name in numbers)]


def _table_rows(labels: dict[str, Row], numbers: dict[str, Row]) -> list[Row]:
    return [_headings(list(labels), list(numbers)), *map(list, zip(*labels.values(), *numbers.values(), strict=True))]


def _table_sheet(name: str, heading: str, notes: list[str], rows: list[Row]) -> Sheet:
    """Put a title and notes above some rows, and size the columns to what they hold."""
    widths = [float(NUMBER_WIDTH)] * max(map(len, rows))
    for row in rows:
        for k, cell in enumerate(row):
            if isinstance(cell, Cell) and cell.value is not None:
                widths[k] = max(widths[k], min(2 + _length(cell), MAX_LABEL_WIDTH))
    if sum(widths) < MIN_NOTE_WIDTH:  # A blank column makes room for the notes.
        widths.append(MIN_NOTE_WIDTH - sum(widths))
    above: list[Sequence[Any]] = [[Cell(heading, "sheet title")], [Paragraph(" ".join(notes))], []]
    return Sheet(name, [*above, *rows], widths, HEADING_ROW, is_landscape=sum(widths) > 2 * MIN_NOTE_WIDTH)


def _length(cell: Cell) -> int:
    """Estimate how many characters a cell needs. A number that does not fit would be shown as ###."""
    if cell.number_format:
        return len(f"{cell.value:,.{len(cell.number_format.partition('.')[2])}f}")
    return len(str(cell.value))


def _as_base(cell: Cell | None) -> Cell:
    cell = cell or Cell(None)
    return cell._replace(style="base label" if cell.style == "label" else "base number")


def _format(places: int) -> str:
    return f"{COUNT}.{'0' * places}" if places > 0 else COUNT


def _places(values: Floats, digits: int) -> int:
    """Return the decimal places that give the largest of these values so many digits."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    return max(digits - 1 - math.floor(math.log10(largest)), 0) if largest else 0


def _rounded(values: Floats, places: int) -> Row:
    return [Cell(round(value, places), None, _format(places)) for value in np.ravel(values).tolist()]


def _significant(value: float, digits: int, style: str | None = None) -> Cell:
    return _rounded(np.array(value), _places(np.array([value]), digits))[0]._replace(style=style)
