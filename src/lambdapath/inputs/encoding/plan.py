"""Which basis each variable gets. Like its kind, that is settled once, and each fit then learns its own."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Ints
from lambdapath.errors import Argument, InputError, InputTypeError
from lambdapath.inputs.arguments import choice, suggestion
from lambdapath.inputs.encoding.basis import Basis, OfVariable
from lambdapath.inputs.encoding.encoder import Encoder
from lambdapath.inputs.encoding.indicators import GapIndicator, Indicators
from lambdapath.inputs.encoding.lines import Line
from lambdapath.inputs.encoding.products import Product
from lambdapath.inputs.encoding.smooth import Splines
from lambdapath.inputs.encoding.steps import LevelSteps, NumberSteps
from lambdapath.inputs.options import Coding
from lambdapath.inputs.schema import MISSING_LEVEL, Schema, Variable
from lambdapath.inputs.terms import Smooth, Steps, Term

BYTES_FOR_A_PAIR = 4000  # of an interaction's objects, in each fit
BYTES_FOR_A_PAIR_AND_ROW = 24  # its entry, and the copies made while the matrix is put together
BYTES_FOR_A_COLUMN = 1000  # its name, and the solver's vectors


def plan_encoder(
    schema: Schema, coding: Coding, intercept: bool, n_rows: int, gappy: Ints, n_values: Callable[[Variable], int]
) -> Encoder:
    """An encoder that is yet to be fitted. `gappy` numbers have gaps to fill, and `n_values` counts distinct values."""
    if not (schema.factors or len(gappy)) and coding.terms is None and coding.interactions is None:
        return Encoder(schema, np.arange(schema.n_variables))
    terms = _read_terms(coding.terms, schema, n_values)
    pairs = _read_pairs(coding.interactions, schema, terms, n_rows)
    interacting = {position for pair in pairs for position in pair}
    main: dict[int, Basis] = {}
    for position in schema.factors.keys() | terms.keys():
        constant_counts = not intercept or position in interacting
        main[position] = _basis(schema.variable(position), terms.get(position), constant_counts, schema.fills_gaps)

    marked = {j for j in gappy.tolist() if j in terms or schema.missing == "indicate"}
    marked |= {j for j in terms if MISSING_LEVEL in schema.variable(j).level_positions}
    bases = [*main.values(), *(GapIndicator(schema.variable(position)) for position in marked)]
    bases.sort(key=lambda basis: basis.variables[0].position)

    def side(position: int) -> OfVariable:
        own = main.get(position)
        return own if isinstance(own, OfVariable) else Line(schema.variable(position))

    bases += [Product(side(first), side(second)) for first, second in pairs]
    plain = np.setdiff1d(np.arange(schema.n_variables), list(main))
    return Encoder(schema, plain, tuple(bases), np.intersect1d(gappy, plain))


def _basis(variable: Variable, term: Term | None, constant_counts: bool, fills_gaps: bool) -> Basis:
    if term is None:
        return Indicators(variable, constant_counts)
    if variable.levels is None:
        if not term.learns_knots:
            term.given_knots(variable.name)
        if isinstance(term, Steps):
            return NumberSteps(variable, term, fills_gaps=fills_gaps)
        assert isinstance(term, Smooth)
        return Splines(variable, term)
    opening = f"{type(term).__name__} cannot apply to {variable.name!r}, "
    if not isinstance(term, Steps):
        raise InputError(opening + "which is a factor. A smooth needs numbers.", column=variable.name)
    if not variable.ranked:
        words = "whose levels have no order. Make it an ordered categorical, or numbers."
        raise InputError(opening + words, column=variable.name)
    if not term.learns_knots:
        raise InputError(opening + "with a list of knots: each level but the first is one.", column=variable.name)
    steps = LevelSteps(variable, term)
    return steps if steps.width > 0 else Indicators(variable, constant_counts)


def _read_terms(given: Any, schema: Schema, n_values: Callable[[Variable], int]) -> dict[int, Term]:
    if given is None:
        return {}
    if isinstance(given, str):
        term = Steps() if choice(given, "terms", ("steps", "smooth")) == "steps" else Smooth()
        variables = map(schema.variable, range(schema.n_variables))
        return {
            variable.position: term
            for variable in variables
            if (n_values(variable) > 2 if variable.levels is None else variable.ranked and given == "steps")
        }
    if not isinstance(given, Mapping):
        raise InputTypeError(
            Argument("terms"), f" must be 'steps', 'smooth' or a dict of terms by name, not {given!r}."
        )
    terms: dict[int, Term] = {}
    for name, value in given.items():
        term = value() if value is Steps or value is Smooth else value
        if not isinstance(term, Steps | Smooth):
            raise InputTypeError(f"The term of {name!r} must be lp.Steps() or lp.Smooth(), not {value!r}.")
        terms[_position(name, "terms", schema)] = term
    return terms


def _read_pairs(given: Any, schema: Schema, terms: dict[int, Term], n_rows: int) -> list[tuple[int, int]]:
    if given is None:
        return []
    if isinstance(given, str):
        choice(given, "interactions", ["all"])
        widths = _most_widths(schema, terms)
        count = schema.n_variables * (schema.n_variables - 1) // 2
        _require_room(count, (widths.sum() ** 2 - widths @ widths) / 2, n_rows)
        return list(combinations(range(schema.n_variables), 2))
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for pair in given if np.iterable(given) else [given]:
        if np.shape(pair) != (2,):
            words = f" must be 'all' or a list of pairs, as in [('age', 'sex')], but has {pair!r}."
            raise InputError(Argument("interactions"), words)
        first, second = (_position(name, "interactions", schema) for name in pair)
        if first == second:
            words = f" pairs {schema.name(first)!r} with itself. For a curve, give it a smooth or steps."
            raise InputError(Argument("interactions"), words, column=schema.name(first))
        pairs.setdefault(frozenset([first, second]), (first, second))
    widths = _most_widths(schema, terms)
    _require_room(len(pairs), sum(widths[first] * widths[second] for first, second in pairs.values()), n_rows)
    return list(pairs.values())


def _most_widths(schema: Schema, terms: dict[int, Term]) -> np.ndarray:
    """How many columns each variable may bring to an interaction."""
    widths = np.ones(schema.n_variables)
    for position, term in terms.items():
        if isinstance(term, Steps):
            widths[position] = term.knots if term.learns_knots else len(term.knots)
    for position, variable in schema.factors.items():
        widths[position] = Indicators(variable).width
    return widths


def _require_room(pairs: int, columns: float, n_rows: int) -> None:
    size = pairs * (BYTES_FOR_A_PAIR + BYTES_FOR_A_PAIR_AND_ROW * float(n_rows)) + BYTES_FOR_A_COLUMN * columns
    what = f"Forming {pairs:,} interactions, with up to {columns:,.0f} columns on {n_rows:,} rows,"
    runtime.require_memory(size, what, "Name only the pairs that you want.")


def _position(name: Any, argument: str, schema: Schema) -> int:
    if (key := schema.key(name)) not in schema.positions:
        words = f" names {name!r}, which is not a predictor.{suggestion(key, schema.positions)}"
        raise InputError(Argument(argument), words, column=key)
    return schema.positions[key]


def check_names(encoder: Encoder) -> None:
    seen: set[str] = set()
    for name in encoder.feature_names if encoder.bases else ():
        if name in seen:
            raise InputError(f"Two columns would both be named {name!r}. Rename one.")
        seen.add(name)
