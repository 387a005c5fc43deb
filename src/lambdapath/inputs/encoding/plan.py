"""Choosing a basis for each variable, from the `terms`, `interactions` and `missing` options.

The plan is an encoder that is not yet fitted. It is made once, and each fold fits its own copy.
"""

from collections import Counter
from collections.abc import Container, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Ints
from lambdapath.errors import Argument, InputError, InputTypeError, Use
from lambdapath.inputs.arguments import choice, suggestion
from lambdapath.inputs.encoding.basis import FactorBasis, MissingIndicator, UnivariateBasis
from lambdapath.inputs.encoding.encoder import Encoder
from lambdapath.inputs.encoding.smooth import SplineBasis
from lambdapath.inputs.encoding.steps import MAX_INTERACTION_KNOTS, NumericSteps, OrdinalSteps
from lambdapath.inputs.options import Options
from lambdapath.inputs.schema import MISSING_LEVEL, Schema, Variable
from lambdapath.inputs.terms import Smooth, Steps, Term

TERMS_BY_NAME = {"steps": Steps(), "smooth": Smooth(), "line": None}
OTHER_NUMBERS = "*"

# These estimate the memory that interactions need.
BYTES_PER_PAIR = 4000  # the pair's Python objects in every fit
BYTES_PER_PAIR_AND_ROW = 24  # the stored entry, and the copies made while the matrix is assembled
BYTES_PER_COLUMN = 1000  # the column's name, and its entries in the solver's vectors


def plan_encoder(schema: Schema, options: Options, n_rows: int, imputed: Ints) -> Encoder:
    """Return an encoder that is not yet fitted. `imputed` lists the numeric variables that have values to impute."""
    encoding = options.encoding
    if not (schema.factors or len(imputed)) and encoding.terms is None and encoding.interactions is None:
        return Encoder(schema, np.arange(schema.n_variables))
    named, general = _read_terms(encoding.terms, schema)
    terms = general | named
    monotone = [position for position, term in terms.items() if term.sign]
    if monotone and options.family._redundant_outputs:
        name = schema.name(monotone[0])
        message = f"The term of {name!r} is monotone, which has no meaning for the {options.family.name} family: "
        raise InputError(
            message + "the class probabilities add up to 1, so they cannot all rise or all fall.", column=name
        )
    pairs = _read_pairs(encoding.interactions, schema, terms, n_rows)
    if encoding.finds_pairs and schema.variants is not None:
        raise InputError(Use(interactions="auto"), " is not available for genotypes. Name the pairs of covariates.")
    main = {
        position: _basis(schema.variable(position), terms.get(position), not options.objective.intercept)
        for position in schema.factors.keys() | terms.keys()
    }
    with_indicator = {j for j in imputed.tolist() if j in terms or schema.missing == "indicate"}
    ordinal = (basis.variable for basis in main.values() if isinstance(basis, OrdinalSteps))
    with_indicator |= {variable.position for variable in ordinal if MISSING_LEVEL in variable.level_positions}
    bases = [*main.values(), *(MissingIndicator(schema.variable(position)) for position in with_indicator)]
    bases.sort(key=lambda basis: basis.variable.position)
    plain = np.delete(np.arange(schema.n_variables), list(main))
    # A term that was given to every variable at once is dropped from any that proves to be binary.
    optional = tuple(j for j in general if j not in schema.factors)
    filled, n_found = plain[np.isin(plain, imputed)], 0 if encoding.finds_pairs else None
    return Encoder(schema, plain, tuple(bases), filled, pairs=tuple(pairs), optional=optional, n_found=n_found)


def _basis(variable: Variable, term: Term | None, no_intercept: bool) -> UnivariateBasis:
    if term is None:
        return FactorBasis(variable, no_intercept)
    if variable.levels is None:
        if not term.learns_knots:
            term.given_knots(variable.name)  # This rejects bad knots before any fit starts.
        if isinstance(term, Steps):
            return NumericSteps(variable, term)
        assert isinstance(term, Smooth)
        return SplineBasis(variable, term)
    opening = f"{type(term).__name__} cannot apply to {variable.name!r}, "
    if not isinstance(term, Steps):
        raise InputError(opening + "which is a factor. A smooth needs numbers.", column=variable.name)
    if not variable.ranked:
        message = "whose levels have no order. Make it an ordered categorical (--order in a shell), or numbers."
        raise InputError(opening + message, column=variable.name)
    if not term.learns_knots:
        raise InputError(opening + "with a list of knots: each level but the first is one.", column=variable.name)
    knots = tuple(range(1, len(OrdinalSteps(variable, term).levels)))
    return OrdinalSteps(variable, term, knots=knots) if knots else FactorBasis(variable, no_intercept)


def _read_terms(given: Any, schema: Schema) -> tuple[dict[int, Term], dict[int, Term]]:
    """Return the terms of the variables that are named, and those of the others, by position."""
    if isinstance(given, str):
        return {}, _general_terms(TERMS_BY_NAME[choice(given, "terms", ("steps", "smooth"))], schema, ())
    if not isinstance(given, Mapping | None):
        raise InputTypeError(
            Argument("terms"), f" must be 'steps', 'smooth' or a dict of terms by name, not {given!r}."
        )
    terms = {name: _read_term(name, value) for name, value in (given or {}).items()}
    general = terms.pop(OTHER_NUMBERS) if OTHER_NUMBERS in terms and OTHER_NUMBERS not in schema.positions else None
    named = {_position(name, "terms", schema): term for name, term in terms.items()}
    for position in named.keys() & schema.factors.keys():
        if named[position] is None:
            name = schema.name(position)
            raise InputError(f"'line' cannot apply to {name!r}, which is a factor. A line needs numbers.", column=name)
    return {j: term for j, term in named.items() if term}, _general_terms(general, schema, named)


def _read_term(name: Any, value: Any) -> Term | None:
    """Return one value of a `terms` dict as a term, or as None for a line."""
    if isinstance(value, str) and value in TERMS_BY_NAME:
        return TERMS_BY_NAME[value]
    term = value() if value is Steps or value is Smooth else value
    if not isinstance(term, Steps | Smooth):
        raise InputTypeError(
            f"The term of {name!r} must be 'steps', 'smooth', 'line', lp.Steps() or lp.Smooth(), not {value!r}."
        )
    return term


def _general_terms(term: Term | None, schema: Schema, named: Container[int]) -> dict[int, Term]:
    """Give this term to each variable that can take it, unless the variable is `named`."""
    if term is None:
        return {}
    takes_ranks = isinstance(term, Steps) and term.learns_knots
    variables = (schema.variable(j) for j in range(schema.n_codable) if j not in named)
    return {each.position: term for each in variables if each.levels is None or (each.ranked and takes_ranks)}


def _read_pairs(given: Any, schema: Schema, terms: dict[int, Term], n_rows: int) -> list[tuple[int, int]]:
    if given is None:
        return []
    if isinstance(given, str) and given == "all":
        eligible = [j for j in range(schema.n_codable) if not (j in terms and terms[j].sign)]
        widths = _max_margin_widths(schema, terms)[eligible]
        _check_memory(len(eligible) * (len(eligible) - 1) // 2, (widths.sum() ** 2 - widths @ widths) / 2, n_rows)
        return list(combinations(eligible, 2))
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for pair in given if np.iterable(given) and not isinstance(given, str) else [given]:
        if isinstance(pair, str) and pair == "auto" and isinstance(given, str | list | tuple):
            continue
        if np.shape(pair) != (2,):
            message = f" must be 'auto', 'all' or a list of pairs, as in [('age', 'sex')], but has {pair!r}."
            raise InputError(Argument("interactions"), message)
        first, second = (_position(name, "interactions", schema) for name in pair)
        if first == second:
            message = f" pairs {schema.name(first)!r} with itself. For a curve, give it a smooth or steps."
            raise InputError(Argument("interactions"), message, column=schema.name(first))
        for position in (first, second):
            if position in terms and terms[position].sign:
                name = schema.name(position)
                message = f" pairs {name!r}, whose term is monotone. An interaction could reverse it, so drop one or "
                raise InputError(Argument("interactions"), message + "the other.", column=name)
        pairs.setdefault(frozenset([first, second]), (first, second))
    widths = _max_margin_widths(schema, terms)
    _check_memory(len(pairs), sum(widths[first] * widths[second] for first, second in pairs.values()), n_rows)
    return list(pairs.values())


def _max_margin_widths(schema: Schema, terms: dict[int, Term]) -> np.ndarray:
    """Return the maximum number of columns that each variable can bring to an interaction."""
    widths = np.ones(schema.n_variables)
    for position, variable in schema.factors.items():
        widths[position] = FactorBasis(variable).width
    for position, term in terms.items():
        if isinstance(term, Steps):
            widths[position] = min(term.max_knots, MAX_INTERACTION_KNOTS)
    return widths


def _check_memory(pairs: int, columns: float, n_rows: int) -> None:
    size = pairs * (BYTES_PER_PAIR + BYTES_PER_PAIR_AND_ROW * float(n_rows)) + BYTES_PER_COLUMN * columns
    what = f"Forming {pairs:,} interactions, with up to {columns:,.0f} columns on {n_rows:,} rows,"
    runtime.require_memory(size, what, "Name only the pairs that you want.")


def _position(name: Any, argument: str, schema: Schema) -> int:
    if (key := schema.key(name)) not in schema.positions:
        message = f" names {name!r}, which is not a predictor.{suggestion(key, schema.positions)}"
        raise InputError(Argument(argument), message, column=key)
    if schema.is_variant(schema.positions[key]):
        message = f" names the variant {key!r}, which enters only as a count. Copy it into the covariates for that."
        raise InputError(Argument(argument), message, column=key)
    return schema.positions[key]


def check_names(encoder: Encoder) -> None:
    """Raise if two columns have the same name, as a variable "a=b" and level "b" of a factor "a" would."""
    if encoder.bases and len(set(encoder.feature_names)) < encoder.width:
        name = next(name for name, count in Counter(encoder.feature_names).items() if count > 1)
        raise InputError(f"Two columns would both be named {name!r}. Rename one.")
