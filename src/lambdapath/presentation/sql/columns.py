"""SQL that reads a table's columns as `predict` would, whatever their types in the database."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, time

import numpy as np

from lambdapath.inputs.codebook import Codebook
from lambdapath.inputs.decoding import overrules_truth_values
from lambdapath.inputs.diagnostics import as_float
from lambdapath.inputs.labels import boolean_aliases, comparison_key
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.presentation.sql.dialects import OTHER_SPACES, SPACES_BY_REPLACING, SqlWriter, case

UNSEEN_LABEL = ""  # This stands for any new level, since no level is blank.
# A database may keep only 15 digits when it casts a number to text, so a level matches within this relative distance.
TEXT_ROUNDING = 1e-14
# The portable test for a number lets these through, and a label such as "E5" or "1.2.3" would then stop the query.
NOT_NUMBERS = ("e%", "%e", "%e%e%", "%.%.%", "% %", "%+", "%-")


def read_number(sql: SqlWriter, name: str, book: Codebook, may_be_boolean: bool) -> str:
    """Read a column as a double, or as NULL if it is missing or a code for that, NaN, infinite or not a number."""
    x, text = sql.column(name), _lower_text(sql, name)
    truths = f"WHEN {text} = 'true' THEN 1 WHEN {text} = 'false' THEN 0 " if may_be_boolean else ""
    # A cast through text may round, so it is only for a column that may not allow a direct cast.
    value = sql.as_double(text if may_be_boolean and not sql.dialect.casts_booleans else x)
    if codes := [*book.missing_numbers(name), *book.refused_codes(name)]:
        value = f"CASE WHEN {' OR '.join(_equals(sql, value, code) for code in codes)} THEN NULL ELSE {value} END"
    return f"CASE {truths}WHEN {sql.formula(sql.dialect.is_number, x)} THEN {value} END"


def zero_if_readable(sql: SqlWriter, name: str, book: Codebook, may_be_boolean: bool) -> str:
    """Return SQL that is 0 for a number or a missing value, and NULL for junk that must not be imputed."""
    words = ["", "nan", "-nan", *map(str.lower, book.markers(name)), *(["true", "false"] if may_be_boolean else [])]
    accepted = sql.texts(words)
    is_number = sql.formula(sql.dialect.is_number, sql.column(name))
    zero = "0"
    if codes := book.refused_codes(name):
        value = read_number(sql, name, Codebook(), may_be_boolean)
        zero = f"CASE WHEN {' OR '.join(_equals(sql, value, code) for code in codes)} THEN NULL ELSE 0 END"
    return f"CASE WHEN {is_number} OR COALESCE({_lower_text(sql, name)}, '') IN {accepted} THEN {zero} END"


def _lower_text(sql: SqlWriter, name: str) -> str:
    return sql.formula("LOWER(TRIM(CAST(x AS VARCHAR)))", sql.column(name))


def read_label(sql: SqlWriter, name: str, levels: Sequence[str], imputes: bool) -> str:
    """Read a factor's value as text, with white space as in training. A missing value is NULL, unless it is imputed."""
    text = sql.formula(sql.dialect.as_text, sql.column(name))
    if sql.dialect.single_spaced:
        text = f"TRIM({sql.formula(sql.dialect.single_spaced, text)})"
    elif any(" " in level for level in levels):
        text = f"TRIM({sql.formula(SPACES_BY_REPLACING, text)})"
    else:
        text = sql.formula(f"TRIM(x, ' {OTHER_SPACES}')", text)
    return f"COALESCE(NULLIF({text}, ''), {sql.text(MISSING_LEVEL)})" if imputes else f"NULLIF({text}, '')"


def match_level(sql: SqlWriter, name: str, levels: Sequence[str], book: Codebook, averages_unseen: bool) -> str | None:
    """Turn the result of `read_label` into a level, which a database may hold as a number, boolean, date or code.

    The result is None if no level has another form, and a new one needs no label.
    """
    x = sql.column(name)
    keys = Counter(map(comparison_key, levels))
    numbers = {key: level for level in levels if keys[key := comparison_key(level)] == 1 and isinstance(key, float)}
    words = {word: levels[k] for word, k in boolean_aliases({level: k for k, level in enumerate(levels)}).items()}
    words |= {word: numbers[value] for word, value in (("false", 0.0), ("true", 1.0)) if value in numbers}
    if overrules_truth_values(book, name, levels):
        numbers, words = {}, {word: level for word, level in words.items() if not word.isdigit()}
    forms = {level: sorted(set(_other_forms(level)) - {level}) for level in levels}
    meanings = book.codes(name, levels) | dict.fromkeys(book.markers(name), MISSING_LEVEL)
    for code, level in meanings.items():  # These come before any other reading of the same cell.
        words.pop(code, None)
        if (number := as_float(code)) is not None:
            numbers[number] = level
        else:
            forms.setdefault(level, []).append(code)
    uses = Counter(form for others in forms.values() for form in others)

    cases = []
    for level, others in forms.items():
        if others := [form for form in others if uses[form] == 1]:
            cases.append(f"WHEN {x} IN {sql.texts(others)} THEN {sql.text(level)}")
    for level in dict.fromkeys(words.values()):
        spellings = [word for word in words if words[word] == level]
        cases.append(f"WHEN LOWER({x}) IN {sql.texts(spellings)} THEN {sql.text(level)}")
    otherwise = f"ELSE {sql.text(UNSEEN_LABEL)}" if averages_unseen else "ELSE NULL"
    if numbers:
        is_number = [sql.formula(sql.dialect.is_number, x)]
        is_number += [f"LOWER({x}) NOT LIKE '{pattern}'" for pattern in NOT_NUMBERS if not sql.dialect.name]
        equal = [
            f"WHEN {_equals(sql, sql.as_double(x), value)} THEN {sql.text(level)}" for value, level in numbers.items()
        ]
        cases.append(f"WHEN {' AND '.join(is_number)} THEN {case([*equal, otherwise], 3)}")
    if averages_unseen:  # As in `predict`, a level in the wrong letter case is a typing error, and is not averaged.
        cases.append(f"WHEN {x} IS NULL OR LOWER({x}) IN {sql.texts([level.lower() for level in levels])} THEN NULL")
    if not cases:
        return None
    return case([f"WHEN {x} IN {sql.texts([*dict.fromkeys([*levels, MISSING_LEVEL])])} THEN {x}", *cases, otherwise], 2)


def _equals(sql: SqlWriter, x: str, value: float) -> str:
    """Test whether a double stands for this number, which may have passed through text or single precision."""
    if value.is_integer():
        return f"{x} = {sql.number(value)}"
    single = np.float32(value)
    forms = dict.fromkeys([value, float(single)] if float(str(single)) == value else [value])
    ranges = [sorted(form * (1 + sign * TEXT_ROUNDING) for sign in (-1, 1)) for form in forms]
    return " OR ".join(f"{x} BETWEEN {sql.number(low)} AND {sql.number(high)}" for low, high in ranges)


def _other_forms(level: str) -> list[str]:
    """List other ways in which a database may write a level that has accents, or that is a date or a time."""
    try:
        moment = datetime.fromisoformat(level)
    except ValueError:
        return [unicodedata.normalize("NFD", level)]
    if level.isdigit():  # A code such as 20240131 is also a valid date.
        return []
    precisions = ["auto", "microseconds", *([] if moment.microsecond % 1000 else ["milliseconds"])]
    forms = [moment.isoformat(between, precision) for between in " T" for precision in precisions]
    if moment.tzinfo:
        return [*forms, forms[0].removesuffix(":00")]
    if moment.microsecond:
        return [*forms, forms[0].rstrip("0")]
    return [*forms, moment.date().isoformat()] if moment.time() == time() else forms
