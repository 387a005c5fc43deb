"""The scoring query, which is a nest of subqueries.

The innermost reads the table's columns, and the next matches their values with the factors' levels. Another adds up η
from each term's polynomial pieces, and the outermost turns that into predictions. The user's names and levels appear
only as `SqlWriter` quotes them.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints
from lambdapath._support.vectors import as_label
from lambdapath.errors import Argument, InputError, Use
from lambdapath.families.links import IDENTITY, InverseLink
from lambdapath.inputs.encoding import Bins
from lambdapath.inputs.schema import UNSEEN
from lambdapath.presentation.effects import may_be_boolean
from lambdapath.presentation.formatting import response_name, round_trip_digits, title
from lambdapath.presentation.sql.columns import UNSEEN_LABEL, match_level, read_label, read_number, zero_if_readable
from lambdapath.presentation.sql.dialects import SqlWriter, case
from lambdapath.presentation.summary import describe_event
from lambdapath.results.baseline import Baseline
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.results.term_effects import Effects

SQL_UNSEEN_CHOICES = ("error", "average")
# SQLite and DuckDB limit expression depth to 1,000, and a sum is as deep as it is long. Longer sums than this are split
# into bracketed parts.
MAX_SUM_TERMS = 50
EXACT_LITERAL_DIGITS = 5  # Every engine parses a number with this few digits exactly.
TERM_DEPTH = 3  # the indentation of a term's outermost CASE
ALMOST_INFINITE = 1e300  # SQL has no portable infinity.


@dataclass(frozen=True, eq=False)
class ScoringQuery:
    """The query of one model. The columns in `keep` are copied to the result, and `kind` is "response" or "link"."""

    sql: SqlWriter
    fit: Fit
    model: FittedModel
    keep: Sequence[str]
    kind: str
    averages_unseen: bool
    baseline: Baseline | None

    def text(self, table: Sequence[str]) -> str:
        """Write the query of a table, whose name is in parts such as (schema, table)."""
        sql, link, names = self.sql, self._link, self._prediction_names()
        etas = [f"eta_{k}" for k in range(self.fit.n_outputs)]
        query = self._inputs(".".join(map(sql.name, table)) + " t")
        carried = self._carried_values()
        linear = [f"{_sum([f'{self._prefix}zero', *self._linear_terms(k)])} AS {eta}" for k, eta in enumerate(etas)]
        linear += [f"{value} AS {alias}" for alias, value in carried.items()]
        query = self._select([*self._kept, *linear], sql.subquery(query))

        if link.across_outputs:  # The softmax subtracts the largest η first, so that nothing overflows.
            query = self._adding(query, {"largest": _of_largest(etas, etas)})
            shares = {f"share_{k}": self._inverse_link(link, f"({eta} - largest)") for k, eta in enumerate(etas)}
            query = self._adding(self._adding(query, shares), {"total": _sum(list(shares))})
            results, ranked = [f"{share} / total" for share in shares], etas
        elif self.model.thresholds is not None and self.kind != "link":
            cuts = map(sql.number, self.model.thresholds.clip(-ALMOST_INFINITE, ALMOST_INFINITE))
            above = {f"above_{k}": self._inverse_link(link, f"(eta_0 - {cut})") for k, cut in enumerate(cuts)}
            chances = {f"chance_{k}": f"{a} - {b}" for k, (a, b) in enumerate(pairwise(["1", *above, "0"]))}
            query = self._adding(self._adding(query, above), chances)
            results = ranked = list(chances)
        else:
            factor = "exposure * " if "exposure" in carried else ""
            results, ranked = [factor + self._inverse_link(link, eta) for eta in etas], []

        outputs = dict(zip(self.keep, self._kept, strict=True))
        added = {}
        if ranked:
            added["prediction"] = _of_largest(ranked, [sql.text(str(label)) for label in self.fit.prediction_labels])
        added |= dict(zip(names, results, strict=True))
        if baseline := self.baseline:
            for k, name in enumerate(baseline.column_names):
                added[sql.result_name(name)] = self._inverse_link(baseline.link, f"(eta_0 + baseline_{k})")
        if clash := set(map(self._as_database_sees, outputs)) & set(map(self._as_database_sees, added)):
            raise InputError(Argument("keep"), f" names {min(clash)!r}, which is also the name of the predictions.")
        columns = [f"{value} AS {sql.name(name)}" for name, value in (outputs | added).items()]
        return self._select(columns, sql.subquery(query), f" /* {self._description()} */")

    def _description(self) -> str:
        """Say what the query gives. Only plain characters are kept, so that the user's text cannot end the comment."""
        fit, model = self.fit, self.model
        blend = f", gamma = {model.gamma:g}" if model.gamma < 1 else ""
        lines = [f"lambdapath: {title(fit, 'model')}, lambda = {model.lam!r}{blend}.", *describe_event(fit)]
        if self.kind == "link":
            lines.append("It gives the linear predictor.")
        else:
            lines.append(f"It gives {fit.family._describe_prediction(response_name(fit), fit.schema.classes)}.")
        if self.baseline:
            chance = "no event" if self.baseline.curve == "survival" else "the event"
            lines.append(f"{self.baseline.curve}_t is the chance of {chance} by time t, in the units of the fit.")
        return "\n  ".join(re.sub(r"[^\w ,.:=()<]", " ", line) for line in lines)

    @property
    def _link(self) -> InverseLink:
        link = IDENTITY if self.kind == "link" else self.fit.family._inverse_link
        if link is None:
            message = f"The mean of {type(self.fit.family).__name__} has no known formula in SQL. For η itself, pass "
            raise InputError(message, Use(kind="link"), ".")
        return link

    # Names

    def _as_database_sees(self, name: str) -> str:
        return self.sql.truncated(name).casefold()

    def _prediction_names(self) -> list[str]:
        """Name the prediction columns. They are numbered if a database could not tell the labels apart."""
        labels = self.fit.output_labels if self.kind == "link" else self.fit.prediction_labels
        if len(labels) == 1:
            return ["prediction"]
        names = [self.sql.result_name(f"prediction_{label}") for label in labels]
        if len(set(map(self._as_database_sees, names))) == len(names):
            return names
        return [self.sql.result_name(f"prediction_{k}_{label}") for k, label in enumerate(labels, start=1)]

    def _role_column(self, role: str, output: int = 0) -> str:
        """Name the column that holds the offset, exposure or strata. If they were an array, the role is its name."""
        if names := self.fit.schema.roles[role]:
            return names[output]
        return role if self.fit.n_outputs == 1 else f"{role}_{self.fit.output_labels[output]}"

    @cached_property
    def _role_columns(self) -> dict[str, list[str]]:
        counts = {"exposure": 1, "offset": self.fit.n_outputs, "strata": int(self.baseline is not None)}
        roles = [role for role in counts if role in self.fit.schema.roles]
        return {role: [self._role_column(role, k) for k in range(counts[role])] for role in roles if counts[role]}

    @cached_property
    def _input_names(self) -> list[str]:
        """The columns that the model reads. It is an error if a database may confuse one with another column."""
        schema, roles = self.fit.schema, [name for names in self._role_columns.values() for name in names]
        inputs = [*map(schema.name, self.model.variables.tolist()), *roles]
        of_roles = [name for names in schema.roles.values() for name in names or ()]
        known = [*schema.positions, *dict.fromkeys([*of_roles, *roles])]
        known += [name for name in self.keep if name not in known]
        seen = dict(zip(known, map(self._as_database_sees, known), strict=True))
        uses = Counter(map(seen.get, known))
        for name in inputs:
            if uses[seen[name]] > 1:
                first, second, *_ = (other for other in known if seen[other] == seen[name])
                raise InputError(
                    f"A database may not tell the columns {first!r} and {second!r} apart, since it may ignore letter "
                    f"case and all but the first {self.sql.dialect.max_name_bytes} bytes of a name. Rename one, and "
                    "fit again.",
                    column=name,
                )
        return inputs

    @cached_property
    def _prefix(self) -> str:
        """The start of the aliases that stand beside the input columns. No input column has it."""
        prefix = "_"
        while any(name.startswith(prefix) for name in self._input_names):
            prefix += "_"
        return prefix

    @cached_property
    def _kept(self) -> list[str]:
        return [f"{self._prefix}kept_{k}" for k in range(len(self.keep))]

    @cached_property
    def _strata(self) -> list[str]:
        assert self.fit.schema.strata is not None
        labels = list(map(as_label, self.fit.schema.strata))
        if len(set(labels)) < len(labels) or not all(labels):
            raise InputError("A stratum is blank, or two differ only in white space, which the query would ignore.")
        return labels

    # Subqueries

    def _select(self, columns: list[str], source: str, comment: str = "") -> str:
        dialect = self.sql.dialect
        if len(columns) > dialect.max_columns:
            message = f"The query needs {len(columns):,} columns, and {dialect.name} allows {dialect.max_columns:,}."
            raise InputError(f"{message} Use a larger λ, or join your data with the table of effects.")
        listed = ",\n  ".join(columns)
        return f"SELECT{comment}\n  {listed}\nFROM {source}"

    def _adding(self, query: str, columns: dict[str, str]) -> str:
        added = [f"{value} AS {alias}" for alias, value in columns.items()]
        return self._select(["t.*", *added], self.sql.subquery(query))

    def _inputs(self, table: str) -> str:
        """Select each number as a double, and each factor as a level. The column `zero` is NULL for a row with junk."""
        sql, schema, book = self.sql, self.fit.schema, self.fit.schema.codebook
        values, levels, zeros = {}, {}, [sql.as_double("0")]
        for position in self.model.variables.tolist():
            name, known = schema.name(position), schema.variable(position).levels
            if known:
                values[name] = read_label(sql, name, known, schema.imputes)
                levels[name] = match_level(sql, name, known, book, self.averages_unseen)
                continue
            is_flag = may_be_boolean(self.fit, position)
            values[name] = read_number(sql, name, book, is_flag)
            if schema.is_imputed(position):
                zeros.append(zero_if_readable(sql, name, book, is_flag))
        for role, names in self._role_columns.items():
            if role == "strata":
                values[names[0]] = read_label(sql, names[0], self._strata, imputes=False)
                levels[names[0]] = match_level(sql, names[0], self._strata, book, averages_unseen=False)
            else:
                values |= {name: read_number(sql, name, book, may_be_boolean=False) for name in names}

        zero = f"{self._prefix}zero"
        columns = [f"{sql.column(name)} AS {alias}" for name, alias in zip(self.keep, self._kept, strict=True)]
        columns += [f"{value} AS {sql.name(name)}" for name, value in values.items()]
        query = self._select([*columns, f"{_sum(zeros)} AS {zero}"], table)
        if not any(levels.values()):
            return query
        columns = [f"{levels.get(name) or sql.column(name)} AS {sql.name(name)}" for name in values]
        return self._select([*self._kept, *columns, zero], sql.subquery(query))

    def _carried_values(self) -> dict[str, str]:
        """Return the values besides η that the predictions need, by their aliases."""
        sql, values = self.sql, {}
        if "exposure" in self._role_columns and self.kind != "link":
            exposure = sql.column(self._role_column("exposure"))
            values["exposure"] = f"CASE WHEN {exposure} >= 0 THEN {exposure} END"
        for k, hazards in enumerate(self.baseline.log_hazards.T.clip(-ALMOST_INFINITE) if self.baseline else ()):
            if "strata" not in self._role_columns:
                values[f"baseline_{k}"] = sql.number(hazards.item())
                continue
            known = [(label, value) for label, value in zip(self._strata, hazards, strict=True) if not np.isnan(value)]
            cases = [f"WHEN {sql.text(label)} THEN {sql.number(value)}" for label, value in known]
            values[f"baseline_{k}"] = case(cases, 2, sql.column(self._role_column("strata")))
        return values

    # Arithmetic

    def _inverse_link(self, link: InverseLink, eta: str) -> str:
        """Apply a link. Extreme η is handled apart, as several databases abort if EXP overflows or underflows."""
        if link.flat_beyond is None:
            return link.sql(eta)
        (low, below), (high, above) = (map(self.sql.number, end) for end in link.flat_beyond)
        cases = [f"WHEN {eta} < {low} THEN {below}", f"WHEN {eta} > {high} THEN {above}"]
        return case([*cases, f"ELSE {link.sql(eta)}"], 2)

    def _linear_terms(self, output: int) -> list[str]:
        """Return the terms whose sum is η for one output."""
        sql, effects = self.sql, Effects.of(self.fit, self.model.solution, output)
        terms = [sql.number(effects.base)]
        for effect in effects:
            lines = [bins.listed(effect.fills_missing) for bins in effect.pieces.bins]
            terms.append(self._piecewise(effect.pieces.bins, lines, effect.pieces.table[..., 0], TERM_DEPTH))
        if "offset" in self._role_columns:
            terms.append(sql.column(self._role_column("offset", output)))
        if "exposure" in self._role_columns and self.kind == "link":
            terms.append(sql.formula("CASE WHEN x > 0 THEN LN(x) END", sql.column(self._role_column("exposure"))))
        return terms

    def _piecewise(self, all_bins: Sequence[Bins], lines: list[Ints], table: Floats, depth: int) -> str:
        """Write polynomial pieces as nested CASE expressions, one for each variable.

        `lines` lists each variable's valid bins. The expression is NULL for a row that falls in none of them.
        """
        sql = self.sql
        if not all_bins:
            return sql.number(table.item())
        if depth > TERM_DEPTH and not table.any():  # In an inner CASE, the main effect rejects an invalid value.
            return "0"
        bins, x = all_bins[0], sql.column(all_bins[0].variable.name)
        origins = bins.centres
        values = {}
        for k in lines[0].tolist() + [UNSEEN] * (self.averages_unseen and not bins.n_ranges):
            powers = range(1 + np.flatnonzero(table[k].reshape(table.shape[1], -1).any(axis=1)).max(initial=0))
            coefs = [self._piecewise(all_bins[1:], lines[1:], table[k, power], depth + 1) for power in powers]
            origin = origins.item(k)
            values[k] = _polynomial(coefs, f"({x} {'-+'[origin < 0]} {sql.number(abs(origin))})" if origin else x)

        if not bins.n_ranges:
            levels = bins.levels
            return case([f"WHEN {sql.text(levels[k] or UNSEEN_LABEL)} THEN {values[k]}" for k in values], depth, x)
        if len(values) == 1 and table[0, 1:].any():
            return values[0]
        cases = [f"WHEN {x} IS NULL THEN {values.get(bins.missing, 'NULL')}"]
        cases += [
            f"WHEN {x} < {sql.number(_cut(limit))} THEN {values[k]}" for k, limit in enumerate(bins.limits.tolist())
        ]
        return case([*cases, f"ELSE {values[bins.n_ranges - 1]}"], depth)


def _of_largest(values: list[str], results: list[str]) -> str:
    """Return SQL for the result that belongs to the first largest value, or NULL if any value is NULL."""
    tests = [" AND ".join(f"{value} >= {later}" for later in values[k + 1 :]) for k, value in enumerate(values[:-1])]
    cases = [f"WHEN {_sum(values)} IS NULL THEN NULL"]
    cases += [f"WHEN {test} THEN {result}" for test, result in zip(tests, results, strict=False)]
    return case([*cases, f"ELSE {results[-1]}"], 2)


def _sum(terms: list[str]) -> str:
    plus = "\n    + "
    while len(terms) > MAX_SUM_TERMS:
        terms = [f"({plus.join(terms[k : k + MAX_SUM_TERMS])})" for k in range(0, len(terms), MAX_SUM_TERMS)]
    return plus.join(terms)


def _polynomial(coefs: list[str], distance: str) -> str:
    """Write a polynomial by Horner's rule. `coefs` starts with the constant."""
    value = coefs[-1]
    for coef in reversed(coefs[:-1]):
        value = f"{value} * {distance}" if coef == "0" else f"({value} * {distance} + {coef})"
    return value


def _cut(value: float) -> float:
    """Return a cut point such that a value equal to it falls in the band above.

    A cut is often a training value, and SQLite may parse a long literal one ulp too high. So such a cut is lowered.
    """
    is_exact = round_trip_digits(value) <= EXACT_LITERAL_DIGITS or (value.is_integer() and abs(value) <= 2**53)
    return value if is_exact else value - 2 * math.ulp(value)
