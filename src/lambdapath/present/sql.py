"""A model as one SELECT. The user's names and levels appear only inside quotes."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lambdapath.errors import Argument, InputError, Use
from lambdapath.families.links import IDENTITY, InverseLink
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.inputs.text import as_float
from lambdapath.present.words import model_name
from lambdapath.results.effects import Effects, Interaction, MainEffect, Side
from lambdapath.results.effects.main import Curve
from lambdapath.results.records import Fit, Spot

# A sum is as deep as it is long, and SQLite and DuckDB allow a depth of 1,000. So long ones are bracketed.
LONGEST_SUM = 50
SHORTEST_TEXT = 255  # a cast needs a length, and cuts off what is longer
WHOLE_BELOW = 1e9  # such whole numbers fit every database's integers
SQLITE_DIGITS = 15  # of a fraction that it casts to text
SPACE_ROUNDS = 3  # each halves a run of spaces
TRUTHS = {"True": ("true", "TRUE", "1", "1.0"), "False": ("false", "FALSE", "0", "0.0")}
# A subquery with a window is not merged into its parent, where each use of a column would repeat its whole formula.
FENCE = "ROW_NUMBER() OVER () AS n"
INDENT = "  "


def select(fit: Fit, spot: Spot, table: Sequence[str], keep: Sequence[str], kind: str) -> str:
    """`table` is a name in parts, such as a schema's and a table's."""
    link = IDENTITY if kind == "link" else fit.family.inverse_link
    if link is None:
        words = f"The mean of {type(fit.family).__name__} has no known formula in SQL. For η itself, pass "
        raise InputError(words, Use(kind="link"), ".")
    names = ["prediction"] if fit.n_outputs == 1 else [f"prediction_{label}" for label in fit.output_labels]
    if clash := {name.casefold() for name in keep} & {name.casefold() for name in ("prediction", *names)}:
        raise InputError(Argument("keep"), f" names {min(clash)!r}, which is also the name of the predictions.")

    etas = [f"eta_{k}" for k in range(fit.n_outputs)]
    kept = [f"kept_{k}" for k in range(len(keep))]
    columns = [f"t.{_name(name)} AS {alias}" for name, alias in zip(keep, kept, strict=True)]
    columns += [f"{_linear(fit, spot, output, kind)} AS {eta}" for output, eta in enumerate(etas)]
    results = [link.sql(eta) for eta in etas]
    if "exposure" in fit.schema.roles and kind != "link":
        columns.append(f"{_role(fit, 'exposure', 0)} AS exposure")
        results = [f"exposure * ({result})" for result in results]
    if link.across_outputs or results[0].count(etas[0]) > 1:
        columns.append(FENCE)
    query = _query(columns, f"{'.'.join(map(_name, table))} t")

    outputs = [f"{alias} AS {_name(name)}" for alias, name in zip(kept, keep, strict=True)]
    if link.across_outputs:
        query, results = _normalized(query, kept, etas, link)
        outputs.append(f"{_largest(etas, [_text(str(label)) for label in fit.output_labels])} AS prediction")
    outputs += [f"{result} AS {_name(name)}" for result, name in zip(results, names, strict=True)]
    return _query(outputs, _nested(query), f" /* {_description(fit, spot)} */")


def _description(fit: Fit, spot: Spot) -> str:
    blend = f", gamma = {spot.gamma:g}" if spot.gamma < 1 else ""
    return f"lambdapath: {model_name(fit.settings.l1_ratio).lower()}, lambda = {spot.lam!r}{blend}"


def _query(columns: list[str], source: str, comment: str = "") -> str:
    listed = ",\n".join(INDENT + column for column in columns)
    return f"SELECT{comment}\n{listed}\nFROM {source}"


def _nested(query: str) -> str:
    """It is not indented, since a quoted name may hold a line break."""
    return f"(\n{query}\n) s"


def _normalized(query: str, kept: list[str], etas: list[str], link: InverseLink) -> tuple[str, list[str]]:
    """Each output's share of the total. The largest η is taken from them all, so that nothing overflows."""
    query = _query([*kept, *etas, f"{_largest(etas, etas)} AS largest", FENCE], _nested(query))
    shares = [link.sql(f"({eta} - largest)") for eta in etas]
    query = _query([*kept, *etas, "largest", f"{_sum(shares)} AS total", FENCE], _nested(query))
    return query, [f"{share} / total" for share in shares]


def _largest(values: list[str], results: list[str]) -> str:
    """The result that goes with the first of the largest values, or NULL if any value is."""
    tests = [" AND ".join(f"{value} >= {later}" for later in values[k + 1 :]) for k, value in enumerate(values[:-1])]
    cases = [f"WHEN {_sum(values)} IS NULL THEN NULL"]
    cases += [f"WHEN {test} THEN {result}" for test, result in zip(tests, results, strict=False)]
    return _case("", [*cases, f"ELSE {results[-1]}"], 2)


def _linear(fit: Fit, spot: Spot, output: int, kind: str) -> str:
    effects = Effects.of(fit, spot.point, output)
    terms = [_literal(effects.base)]
    terms += [_of_one(effect) if isinstance(effect, MainEffect) else _of_two(effect) for effect in effects]
    if "offset" in fit.schema.roles:
        terms.append(_role(fit, "offset", output))
    if "exposure" in fit.schema.roles and kind == "link":
        terms.append(f"LN(NULLIF({_role(fit, 'exposure', 0)}, 0))")
    return _sum(terms)


def _role(fit: Fit, role: str, output: int) -> str:
    """Values that were not given as a column are expected in one named for their role."""
    names = fit.schema.roles[role]
    if names:
        return _number(names[output])
    return _number(role if fit.n_outputs == 1 else f"{role}_{fit.output_labels[output]}")


def _sum(terms: list[str]) -> str:
    plus = f"\n{INDENT * 2}+ "
    while len(terms) > LONGEST_SUM:
        terms = [f"({plus.join(terms[k : k + LONGEST_SUM])})" for k in range(0, len(terms), LONGEST_SUM)]
    return plus.join(terms)


def _of_one(effect: MainEffect) -> str:
    lines = effect.exact
    x = _number(effect.name)
    values = [
        f"{_literal(slope)} * {x}" if slope else _literal(constant)
        for constant, slope in zip(lines.effect, lines.slope, strict=True)
    ]
    if effect.curve:
        values[0] = _curve(effect.curve, x)
    return _by_line(lines.side, values, 3)


def _curve(curve: Curve, x: str) -> str:
    knots = curve.basis.knots
    first, last = map(_literal, curve.at(knots[[0, -1]]))
    cases = [f"WHEN {x} < {_literal(knots[0])} THEN {first}"]
    if curve.is_straight:
        knots = knots[[0, -1]]
    for start, end, cubic in zip(knots, knots[1:], curve.cubics(), strict=False):
        constant, *higher = np.trim_zeros(cubic[::-1], "f") if cubic.any() else [0.0]
        value = _literal(constant)
        for factor in higher:
            value = f"({value} * {_less(x, start)} + {_literal(factor)})"
        cases.append(f"WHEN {x} < {_literal(end)} THEN {value}")
    return _case("", [*cases, f"WHEN {x} >= {_literal(knots[-1])} THEN {last}"], 3)


def _of_two(effect: Interaction) -> str:
    first, second = effect.sides
    u, v = (f" * {_less(_number(side.variable.name), side.centre)}" for side in effect.sides)

    def value(factors: np.ndarray) -> str:
        powers = zip(factors.ravel(), ("", v, u, u + v), strict=True)
        return " + ".join(_literal(factor) + power for factor, power in powers if factor) or "0"

    formula = _by_line(first, [_by_line(second, list(map(value, row)), 4) for row in effect.factors], 3)
    # Where a number's factor is 0 it does not appear, and its gap would go unnoticed.
    known = [f"{_number(side.variable.name)} IS NOT NULL" for side in effect.sides if side.n_ranges == len(side) == 1]
    return f"CASE WHEN {' AND '.join(known)} THEN {formula} END" if known else formula


def _by_line(side: Side, values: list[str], depth: int) -> str:
    """The value of the line that a row matches, or NULL if it matches none."""
    if not side.n_ranges:
        cases = [
            f"WHEN {_text(spelling)} THEN {value}"
            for spellings, value in zip(_spellings(side.levels), values, strict=True)
            for spelling in spellings
        ]
        return _case(f" {_label(side)}", cases, depth)
    x = _number(side.variable.name)
    if len(side) == 1:
        return values[0]
    gap = "NULL" if side.gap_line is None else values[side.gap_line]
    cases = [f"WHEN {x} IS NULL THEN {gap}"]
    cases += [f"WHEN {x} < {_literal(cut)} THEN {value}" for cut, value in zip(side.cuts, values, strict=False)]
    return _case("", [*cases, f"ELSE {values[side.n_ranges - 1]}"], depth)


def _case(subject: str, cases: list[str], depth: int) -> str:
    return f"\n{INDENT * depth}".join([f"CASE{subject}", *cases]) + " END"


def _label(side: Side) -> str:
    """A factor's value as text, tidied as in training. A gap becomes the empty text."""
    length = max(SHORTEST_TEXT, *(2 * len(level.encode()) for level in side.levels))
    text = f"TRIM(CAST(t.{_name(side.variable.name)} AS VARCHAR({length})))"
    if any(" " in level for level in side.levels):
        for _ in range(SPACE_ROUNDS):
            text = f"REPLACE({text}, '  ', ' ')"
    return f"COALESCE({text}, '')"


def _spellings(levels: tuple[str, ...]) -> list[list[str]]:
    """What each level may look like as text, since a database may hold it as a number or a truth value."""
    others = [set(_other_spellings(level)) - {level} for level in levels]
    uses = Counter([*levels, *(spelling for own in others for spelling in own)])
    return [
        [level, *sorted(spelling for spelling in own if uses[spelling] == 1)]
        for level, own in zip(levels, others, strict=True)
    ]


def _other_spellings(level: str) -> Sequence[str]:
    if level == MISSING_LEVEL:
        return [""]
    if level in TRUTHS:
        return TRUTHS[level]
    value = as_float(level)
    if value is None or not abs(value) < np.finfo(np.float32).max:
        return [unicodedata.normalize("NFD", level)]
    if value.is_integer():
        truth = {1: ["true"], 0: ["false"]}.get(int(value), [])
        return [str(int(value)), f"{int(value)}.0", *truth] if abs(value) < 10**SQLITE_DIGITS else []
    forms = [value, float(np.float32(value))] if str(np.float32(value)) == level else [value]
    return [spelling for form in forms for spelling in (repr(form), _as_sqlite_writes(form))]


def _as_sqlite_writes(value: float) -> str:
    digits, e, exponent = f"{value:.{SQLITE_DIGITS}g}".partition("e")
    return f"{digits if '.' in digits else digits + '.0'}{e}{exponent}"


def _number(name: str) -> str:
    """With the table's alias, since SQLite takes an unknown bare name in quotes for text."""
    return f"CAST(t.{_name(name)} AS DOUBLE PRECISION)"


def _less(x: str, origin: float) -> str:
    return f"({x} {'-' if origin > 0 else '+'} {_literal(abs(origin))})" if origin else x


def _literal(value: float) -> str:
    """With an exponent, or it would be a decimal of limited precision rather than a double."""
    if value % 1 == 0 and abs(value) < WHOLE_BELOW:
        return str(int(value))
    text = repr(float(value)).upper()
    return text if "E" in text else f"{text}E0"


def _name(name: str) -> str:
    return _quoted(name, '"')


def _text(text: str) -> str:
    return _quoted(text, "'")


def _quoted(text: str, quote: str) -> str:
    if "\0" in text:
        raise InputError(f"{text!r} holds a null character, which SQL cannot spell.")
    return quote + text.replace(quote, quote + quote) + quote
