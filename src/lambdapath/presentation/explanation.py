"""The text of `explain()`: the model at one λ in plain words.

`Explanation` writes the paragraphs, and `EffectWording` the lines for each term, such as "+37,650 against the base
level, 166 rows".
"""

import math
import textwrap
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Ints
from lambdapath._support.vectors import format_list
from lambdapath.families.links import IDENTITY
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.presentation.effects import (
    INTERACTION,
    EffectEntry,
    EffectItem,
    EffectList,
    deviation_of,
    reference_label,
    unpenalized_terms,
)
from lambdapath.presentation.formatting import (
    LINE_WIDTH,
    MAX_NAMED,
    PrintableText,
    capitalized,
    counted,
    digits_for_spread,
    format_exp,
    format_number,
    format_signed,
    format_value,
    html_paragraph,
    html_text,
    joined,
    list_names,
    output_title,
    printable,
    response_name,
    role_name,
    title,
    wrapped,
)
from lambdapath.presentation.summary import ModelSummary, describe_balance, describe_missing, describe_units
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.results.term_effects import MainEffect, Shape

MAX_ENTRIES = 12
MAX_ENTRIES_PER_OUTPUT = 5  # This limit applies instead when there are several outputs.
MAX_UNPENALIZED = 50
MAX_OUTPUTS = 12
MAX_DUPLICATES = 5
MAX_LOG_RATIO_PER_UNIT = math.log(1e6)
MAX_ALIGNED_LABEL = 36  # A longer label pushes its own line to the right, and does not widen the column.

MAX_ITEMS = 6  # An entry lists at most this many levels or points.
MAX_BANDS = 12  # Bands have a higher limit, because a sequence with omissions is hard to read.
MAX_JOINED_LABEL = 32  # Levels that share a line are counted, not named, beyond this many characters.

LabelledLine = tuple[str, str]  # a label and the text that follows it


class EffectBlock(NamedTuple):
    """A heading, the lines of each term under it, and a sentence about the terms that are not listed."""

    heading: str
    entries: list[list[LabelledLine]]
    more: str = ""

    def text(self) -> str:
        labelled = [
            (printable(f"    {label}" if k else f"  {label}"), text)
            for entry in self.entries
            for k, (label, text) in enumerate(entry)
        ]
        width = max((len(label) for label, _ in labelled if len(label) <= MAX_ALIGNED_LABEL), default=0)
        lines = [wrapped(self.heading), *(f"{label:{width}}  {printable(text)}" for label, text in labelled)]
        if self.more:
            lines.append(textwrap.fill(printable(self.more), LINE_WIDTH, initial_indent="  ", subsequent_indent="  "))
        return "\n".join(lines)

    def html(self) -> str:
        lines = []
        for entry in self.entries:
            for k, (label, text) in enumerate(entry):
                style = "padding-left:2em" if k else "font-weight:bold"
                cells = f'<td style="text-align:left;{style}">{html_text(label)}</td>'
                lines.append(f'<tr>{cells}<td style="text-align:left">{html_text(text)}</td></tr>')
        more = html_paragraph(self.more) if self.more else ""
        return f"{html_paragraph(self.heading)}<table>{''.join(lines)}</table>{more}"


class Explanation:
    """The explanation of one model, as text or HTML. The report shows single paragraphs of it too."""

    def __init__(self, summary: ModelSummary, model: FittedModel) -> None:
        self._summary = summary
        self._fit = summary.fit
        self._model = model
        self._wording = EffectWording(self._fit)

    def text(self) -> PrintableText:
        paragraphs = [wrapped(part) if isinstance(part, str) else part.text() for part in self._parts()]
        return PrintableText("\n\n".join(paragraphs))

    def html(self) -> str:
        return "\n".join(html_paragraph(part) if isinstance(part, str) else part.html() for part in self._parts())

    def describe_lambda(self) -> str:
        text = f"λ = {format_number(self._model.lam)}"
        gamma = self._model.gamma
        if gamma == 0:
            return f"{text}, refitted without the penalty (γ = 0)"
        return text if gamma == 1 else f"{text}, blended with its unpenalized refit at γ = {gamma:g}"

    def scale(self) -> str:
        """Say whether effects add or multiply, and what they act on."""
        fit = self._fit
        subject = response_name(fit), fit.schema.classes
        if self._wording.in_ratios:
            return f"Each variable's {fit.family._ratio_name} multiplies {fit.family._describe_ratio(*subject)}."
        return f"Each effect is added to {fit.family._describe_effect(*subject)}."

    def intercept(self, listed: EffectList) -> str:
        """Give the intercept, and describe the row for which it is the whole prediction."""
        fit, effects = self._fit, listed.effects
        outcome = fit.family._describe_outcome(fit.schema.y_labels)
        if not (fit.family._has_intercept or fit.family._has_thresholds):
            return f"{outcome} This family has no intercept: its effects compare one row with another.".lstrip()
        main = [effect for effect in effects.coded.values() if isinstance(effect, MainEffect)]
        shapes = {effect.shape for effect in main}
        centred = [effect for effect in main if effect.shape is Shape.LINE and effect.base_value != 0]
        used = fit.encoder.using(self._model.solution.columns)[0]
        plain = fit.encoder.plain_columns[used[~np.isin(fit.encoder.plain[used], [effect.term for effect in centred])]]
        has_numbers = effects.coefs[plain].any()
        conditions = {
            "each factor at its base": shapes & {Shape.LEVELS, Shape.RANKS, Shape.BANDS},
            "each curve at its centre": Shape.CURVE in shapes,
            "each number that interacts at its mean": centred,
            f"the {'other ' if centred else ''}numeric variables at 0": has_numbers,
            "no offset": "offset" in fit.schema.roles,
        }
        given = [text for text, holds in conditions.items() if holds]
        where = f", with {joined(given)}" if given else ""
        noun = "Intercept" if fit.settings.intercept else "No intercept was fitted. Starting point"
        text = f"{noun}: {self._intercept_text(effects.base)}{where}."
        if (thresholds := self._model.thresholds) is not None:
            if len(thresholds) < MAX_OUTPUTS:
                outcome += f" Thresholds between them: {', '.join(map(format_number, thresholds))}."
            text = f"{outcome} Starting point: {self._intercept_text(effects.base)}{where}."
        if has_numbers:
            typical = effects.base + float(effects.coefs[plain] @ fit.means[plain])
            text += f" With the numeric variables at their means it is {self._intercept_text(typical)}."
        if effects.has_interactions:
            text += " Where two variables interact, each one's own effect is that with the other as it is here."
        return text

    def choice(self) -> str:
        return " ".join(self._summary.choice(self._model))

    def remarks(self) -> list[str]:
        fit, point = self._fit, self._model.solution
        subject = "The fit" if self._model.gamma == 1 else "The penalized fit"
        certificate = f"{subject} is certified: its worst KKT violation is {point.kkt[0]:.1e}."
        if not fit.penalty._is_convex:
            certificate = (
                f"{subject} is certified as a stationary point: its worst KKT violation is {point.kkt[0]:.1e}. The "
                "penalty is not convex, so other stationary points may exist."
            )
        if not point.converged[0]:
            certificate = f"{subject} did NOT converge, so these numbers are not those of a solution."
        notes = [*_duplicate_remarks(fit, self._model), *describe_balance(self._summary.balance(self._model))]
        return [
            *notes,
            *fit.family._describe_settings("exposure" in fit.schema.roles),
            *describe_units(fit),
            " ".join([*self._cautions(), certificate]),
        ]

    def _parts(self) -> list[str | EffectBlock]:
        fit = self._fit
        opening = [f"{title(fit, 'model')}, on {counted(fit.settings.n_rows, 'row')}, at {self.describe_lambda()}."]
        parts: list[str | EffectBlock] = [" ".join([*opening, *describe_missing(fit), self.scale()])]
        for output in range(min(fit.n_outputs, MAX_OUTPUTS)):
            listed = EffectList(fit, self._model, output)
            subject = f"{capitalized(output_title(fit, output))}. " if fit.n_outputs > 1 else ""
            parts += [subject + self.intercept(listed), *self._blocks(listed)]
        if fit.n_outputs > MAX_OUTPUTS:
            parts.append(f"{counted(fit.n_outputs - MAX_OUTPUTS, 'more output')} can be read from effects().")
        return [*parts, *self._unused_terms(), *self._groups(), self.choice(), *self.remarks()]

    def _intercept_text(self, eta: float) -> str:
        """Format a value of η, with the prediction that it gives if the link is not the identity."""
        fit = self._fit
        if fit.n_outputs > 1 or fit.family._inverse_link is IDENTITY or len(fit.prediction_labels) > MAX_OUTPUTS:
            return format_number(eta)
        if fit.family._has_thresholds:
            chances = fit.family.mean(self._model.against_thresholds(np.array([[eta]])))[0]
            return f"{format_number(eta)} (chances of {', '.join(format_number(chance, 3) for chance in chances)})"
        per = f" per unit of {role_name(fit, 'exposure')}" if "exposure" in fit.schema.roles else ""
        return f"{format_number(eta)} (a prediction of {format_number(fit.family.mean(np.array([[eta]])).item())}{per})"

    def _blocks(self, listed: EffectList) -> list[EffectBlock]:
        partly, wholly = unpenalized_terms(self._fit)
        unpenalized, penalized = listed.terms[partly[listed.terms]], listed.terms[~partly[listed.terms]]
        blocks = []
        if len(unpenalized):
            heading = "Unpenalized, so the penalty neither chooses nor shrinks them:"
            block = self._block(heading, listed, unpenalized, MAX_UNPENALIZED)
            for term, entry in zip(unpenalized.tolist(), block.entries, strict=False):
                if not wholly[term]:
                    entry[0] = (entry[0][0], f"{entry[0][1]} (only some of its columns are unpenalized)")
            blocks.append(block)
        if len(penalized):
            heading = "Penalized" if len(unpenalized) else "In the model"
            limit = MAX_ENTRIES if self._fit.n_outputs == 1 else MAX_ENTRIES_PER_OUTPUT
            heading += ", by the spread of each effect over the rows"
            if listed.effects.has_interactions:
                heading += ". A variable's own numbers are for the base or centre of those that it interacts with"
            heading += ":"
            blocks.append(self._block(heading, listed, penalized, limit))
        return blocks

    def _block(self, heading: str, listed: EffectList, terms: Ints, limit: int) -> EffectBlock:
        entries = [self._wording.lines(listed.entry(term)) for term in terms[:limit].tolist()]
        rest = terms[limit:]
        return EffectBlock(heading, entries, f"And {len(rest):,} more: {self._names(rest)}." if len(rest) else "")

    def _unused_terms(self) -> list[str]:
        encoder, columns = self._fit.encoder, self._model.solution.columns
        if not len(columns):
            return ["No variable is in the model."]
        used = np.union1d(encoder.column_terms[columns], encoder.variables_of(columns))
        absent = np.delete(np.arange(len(encoder.covariate_terms)), used)
        return [f"Not in the model: {self._names(absent)}."] if len(absent) else []

    def _groups(self) -> list[str]:
        """Say which of the user's groups have a nonzero coefficient."""
        nonzero = set(self._model.solution.columns.tolist())
        labels: dict[str, list[str]] = {"in": [], "not in": []}
        for label, columns in self._fit.groups.items():
            labels["not in" if nonzero.isdisjoint(columns) else "in"].append(label)
        sentences = [f"Groups {where} the model: {list_names(names)}." for where, names in labels.items() if names]
        return [" ".join(sentences)] if sentences else []

    def _names(self, terms: Ints) -> str:
        return list_names([self._fit.encoder.term_name(term) for term in terms[:MAX_NAMED].tolist()], len(terms))

    def _cautions(self) -> list[str]:
        fit, model = self._fit, self._model
        selects = fit.settings.l1_ratio > 0 and model.lam > 0
        sentences = []
        if len(model.solution.columns):
            sentences.append(
                "Effects are associations, and neither their sizes nor their order measure predictive skill."
            )
        if model.lam > 0 and fit.penalized[model.solution.columns].any():
            if model.gamma > 0 and not fit.penalty._is_convex:
                sentences.append("The penalty shrinks small coefficients, and spares large ones.")
            elif model.gamma > 0:
                sentences.append("The penalty shrinks the coefficients that it covers.")
            elif selects:
                sentences.append("The same rows chose the columns and refitted them, which tends to overstate effects.")
            if not selects:
                sentences.append("Ridge selects nothing: a small effect is still in the model.")
            elif fit.encoder.width > fit.settings.n_rows:
                sentences.append("With more columns than rows, other sets of columns may fit about as well.")
        if selects and len(model.solution.columns) < fit.encoder.width:
            sentences.append("A zero does not show that a column is unrelated to the response.")
        return sentences


def _duplicate_remarks(fit: Fit, model: FittedModel) -> list[str]:
    """Point out selected columns that have exact duplicates, which make the lasso solution non-unique."""
    remarks = []
    name = fit.encoder.name
    nonzero = set(model.solution.columns.tolist())
    for duplicates in fit.duplicates:
        kept = [column for column in duplicates if column in nonzero]
        # The user forced an unpenalized column in, so only an unpenalized duplicate could replace it.
        substitutes = (
            duplicates if fit.penalized[kept].all() else [column for column in duplicates if not fit.penalized[column]]
        )
        others = [name(column) for column in substitutes if column not in nonzero]
        if kept and others:
            remarks.append(
                f"{name(kept[0])!r} has duplicates: {format_list(others)}. As far as the data go, the choice "
                "among them was arbitrary: any could take its place."
            )
    if len(remarks) > MAX_DUPLICATES + 1:
        remarks[MAX_DUPLICATES:] = [f"{len(remarks) - MAX_DUPLICATES:,} more columns in the model have duplicates."]
    return remarks


class EffectWording:
    """Put one term's effect into words: as ratios if the link gives them a meaning, or else as differences."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self.in_ratios = fit.family._ratio_name is not None

    def effect(self, value: float) -> str:
        return format_exp(value) if self.in_ratios else format_signed(value)

    def lines(self, entry: EffectEntry) -> list[LabelledLine]:
        """Return a line for the variable, followed by any lines for its levels, bands or points."""
        if entry.kind == INTERACTION:
            return self._interaction_lines(entry)
        if entry.kind in (Shape.LINE.value, Shape.CURVE.value):
            return self._numeric_lines(entry)
        noun = "level" if entry.kind == Shape.LEVELS.value else "band"
        base = next(item for item in entry.items if item.is_base)
        others = [item for item in entry.items if not item.is_base]
        heading = f"{counted(len(entry.items), noun)}; the base is {base.label}{_row_count(base.rows)}"
        against = f"against the base {noun}"
        if noun == "level":
            shown = self._summarized(_group_equal_effects(others), MAX_ITEMS, noun, against, by_value=True)
        else:
            shown = self._summarized([[item] for item in others], MAX_BANDS, noun, against)
        return [(entry.name, heading), *shown]

    def _numeric_lines(self, entry: EffectEntry) -> list[LabelledLine]:
        effect, items = entry.effect, entry.items
        assert isinstance(effect, MainEffect)
        missing = [item for item in items if item.label == MISSING_LEVEL]
        points = items[: len(items) - len(missing)]
        against = f"against {reference_label(self._fit, effect)}"
        if_missing = [(item.label, f"{self.effect(item.value)} {against}{_row_count(item.rows)}") for item in missing]
        slope = effect.slope
        if slope == 0:
            return [(entry.name, "no slope of its own"), *if_missing]
        if effect.shape is Shape.LINE:
            assert slope is not None
            deviation = deviation_of(self._fit, effect.term)
            per_deviation = f"{self.effect(slope * deviation)} per standard deviation ({format_number(deviation)})"
            # A unit can be far more than the variable's range, and its ratio then absurd.
            is_absurd = self.in_ratios and deviation < 1 and abs(slope) > MAX_LOG_RATIO_PER_UNIT
            per_unit = "" if is_absurd else f"{self.effect(slope)} {items[0].per}, "
            return [(entry.name, per_unit + per_deviation), *if_missing]
        cuts = effect.bins.cuts
        digits = digits_for_spread(effect.base_value, np.ptp(cuts))
        low, centre, high = (format_value(x, digits) for x in (cuts[0], effect.base_value, cuts[-1]))
        span = f"from {low} to {high}, and constant beyond"
        if slope is not None:
            return [(entry.name, f"{self.effect(slope)} per unit {span}"), *if_missing]
        values = [item.value for item in points]
        evenly = np.linspace(0, len(points) - 1, MAX_ITEMS - 1).round().astype(int)
        shown = np.union1d(evenly, [np.argmin(values), np.argmax(values)])
        heading = f"a curve {span}; against its value at {centre}:"
        return [(entry.name, heading), *((points[k].label, self.effect(values[k])) for k in shown), *if_missing]

    def _interaction_lines(self, entry: EffectEntry) -> list[LabelledLine]:
        items = entry.items
        if len(items) == 1 and not items[0].label:
            return [(entry.name, f"{self.effect(items[0].value)} {items[0].per}")]
        per = items[0].per if items else ""
        shown = self._summarized([[item] for item in items], MAX_ITEMS, "case", per)
        return [(entry.name, "an interaction, on top of the two variables' own effects"), *shown]

    def _summarized(
        self, groups: list[list[EffectItem]], limit: int, noun: str, against: str, by_value: bool = False
    ) -> list[LabelledLine]:
        """Return lines for the `limit` most important groups of items, and one line for all the others."""
        order = sorted(range(len(groups)), key=lambda k: -_importance(groups[k]))
        kept = order if len(groups) <= limit + 1 else order[:limit]  # Summarizing one group would save no line.
        lines = []
        for k in sorted(kept, key=lambda k: -groups[k][0].value if by_value else k):
            group = groups[k]
            label = ", ".join(item.label for item in group)
            if len(group) > 1 and len(label) > MAX_JOINED_LABEL:
                label = counted(len(group), f"other {noun}")
            text = f"{self.effect(group[0].value)} {against}".strip() if group[0].value else f"as the base {noun}"
            lines.append((label, text + _row_count(sum(item.rows for item in group))))
        if rest := [item for k in order[len(kept) :] for item in groups[k]]:
            values = [item.value for item in rest]
            span = f"from {self.effect(min(values))} to {self.effect(max(values))}"
            lines.append((counted(len(rest), f"more {noun}"), span + _row_count(sum(item.rows for item in rest))))
        return lines


def _group_equal_effects(items: list[EffectItem]) -> list[list[EffectItem]]:
    """Group the levels that have the same effect, as many do after a lasso."""
    groups = defaultdict(list)
    for item in items:
        groups[item.value].append(item)
    return list(groups.values())


def _importance(group: list[EffectItem]) -> float:
    """Return a group's contribution to the effect's mean square, or infinity if it has many levels."""
    if len(group) > MAX_ITEMS:
        return math.inf
    amounts = [next((amount for amount in (item.share, item.rows) if not math.isnan(amount)), 1) for item in group]
    return group[0].value ** 2 * sum(amounts)


def _row_count(rows: float) -> str:
    return "" if math.isnan(rows) else f", {counted(rows, 'row')}"
