"""Turning the options that have a value for each column into `ColumnRules` for the solver.

These options are the penalty factors, the limits, the groups and the starting coefficients. Users give them by name or
in order, for the encoder of all the data. A fold's encoder may have other columns, so the values are carried over.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath._support.vectors import as_array, as_numbers, missing_mask
from lambdapath.errors import Argument, InputError, InputTypeError, MessagePart, Use
from lambdapath.inputs.arguments import suggestion
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.encoding.basis import FactorBasis, MissingIndicator
from lambdapath.inputs.encoding.smooth import SplineBasis
from lambdapath.inputs.options import Options
from lambdapath.inputs.schema import MISSING_LEVEL, Variable
from lambdapath.inputs.terms import SHARE_TOLERANCE
from lambdapath.problem.specification import ColumnRules

# The group weight of a smooth's curved columns, in place of the usual √(group size) of Yuan and Lin (2006). Their
# leading principal component has unit variance, so a weight above 1 favours a straight line. The value is our choice.
CURVE_WEIGHT = 1.5


def read_rules(
    options: Options,
    encoder: Encoder,
    full: Encoder,
    n_outputs: int,
    learned_factors: Any = None,
    level_outcomes: Callable[[Variable], Floats] | None = None,
) -> ColumnRules:
    """Return the rules for the fit that uses `encoder`.

    The options refer to the columns of `full`, the encoder of all rows. `learned_factors` replaces the `penalty_factor`
    option where that is a function, and refers to this fit's columns. `level_outcomes` returns the weighted sum of y in
    each level of a factor.
    """
    given, objective = options.per_column, options.objective
    columns = _ColumnReader(encoder, full)
    if learned_factors is None:
        penalty, kept_penalized = columns.penalty_factors(given.penalty_factor)
    else:
        penalty, kept_penalized = _ColumnReader(encoder, encoder).penalty_factors(learned_factors)
    lower, upper = columns.numbers(given.lower, "lower", -np.inf), columns.numbers(given.upper, "upper", np.inf)
    if learned_factors is not None or given.penalty_factor is not None:
        rule = "it must be 0 (unpenalized), positive, or inf (left out)"
        columns.require(penalty >= 0, penalty, "penalty_factor", rule)
    if given.lower is not None or given.upper is not None:
        columns.require(lower <= 0, lower, "lower", "limits need lower ≤ 0 ≤ upper")
        columns.require(upper >= 0, upper, "upper", "limits need lower ≤ 0 ≤ upper")

    scale = np.full(encoder.width, np.nan if objective.standardize else 1.0)
    for basis, span in encoder.spans():
        scales = basis.scales(objective.standardize)
        scale[span] = np.where(np.isinf(scales), 1.0, scales)
        penalty[span] = np.where(basis.present & ~np.isinf(scales), penalty[span], np.inf)
        if basis.sign:
            (lower if basis.sign > 0 else upper)[span] = 0.0

    groups, group_size = _read_groups(given.groups, columns, kept_penalized)
    shares_outputs = n_outputs > 1 and options.family._groups_outputs
    if groups is not None:
        minimum = np.full(encoder.width, np.inf)
        np.minimum.at(minimum, groups, penalty)
        same = (penalty == minimum[groups]) | np.isinf(penalty)
        columns.require(same, penalty, "penalty_factor", "it must be the same throughout a group")
    if objective.l1_ratio > 0 and (groups is not None or shares_outputs):
        shared = shares_outputs or np.bincount(groups, encoder.present)[groups] > 1  # type: ignore[arg-type]
        _refuse_limits(shared & (penalty > 0) & (penalty < np.inf), lower, upper, columns)
    init = options.algorithm.init
    if init is not None:
        init = _initial_coefs(init, lower, upper, columns, n_outputs)
    if objective.intercept or not options.family._has_intercept:
        for basis, span in encoder.factors():
            if (base := _base_level(basis, penalty[span], objective.standardize, level_outcomes)) is not None:
                lower[span.start + base] = upper[span.start + base] = 0.0
    return ColumnRules(penalty, lower, upper, groups, group_size, scale, init)


def _base_level(
    basis: FactorBasis, penalty: Floats, standardize: bool | str, level_outcomes: Callable[[Variable], Floats] | None
) -> int | None:
    """Choose the level of a factor whose coefficient is fixed at 0, if any is.

    The intercept then represents that level, and the penalty shrinks the other levels towards it.
    """
    weights = basis.level_weights.copy()
    seen = weights > 0
    if np.count_nonzero(seen) <= 2 or np.isinf(penalty[seen]).any():  # Some level is at 0 already.
        return None
    is_missing = np.array(basis.levels) == MISSING_LEVEL
    if penalty[seen & ~is_missing].any():
        has_majority = standardize == "numbers" and weights.max() > (0.5 + SHARE_TOLERANCE) * weights.sum()
        return int(weights.argmax()) if has_majority and penalty[weights.argmax()] > 0 else None
    if not penalty[seen & is_missing].any():
        return None
    # With the intercept, the unpenalized levels could fit the level of missing values without any penalty.
    weights[is_missing] = 0
    heaviest = np.flatnonzero(weights >= (1 - SHARE_TOLERANCE) * weights.max())
    if len(heaviest) == 1 or level_outcomes is None:
        return heaviest.item(0)
    # The outcome breaks a tie, so that the fit does not depend on the levels' names.
    sums = level_outcomes(basis.variable)[heaviest]
    return heaviest.item(np.lexsort(np.round(sums / (SHARE_TOLERANCE * (np.abs(sums).max() or 1))).T)[0])


@dataclass(frozen=True)
class _ColumnReader:
    """Reads an option's values for the columns of `full`, and carries them over to the columns of `encoder`."""

    encoder: Encoder
    full: Encoder

    @property
    def as_given(self) -> "_ColumnReader":
        """The reader of the columns that the user can name, which leaves out any interactions that were found."""
        return _ColumnReader(self.encoder.as_given, self.full.as_given)

    def padded(self, values: Array, default: Any) -> Array:
        """Extend the values of the columns of `as_given` to those of the interactions that were found."""
        return np.append(values, np.full(self.encoder.width - len(values), default, values.dtype))

    def require(self, good: Mask, values: Floats, name: str, rule: str) -> None:
        if not good.all():
            bad = int(good.argmin())
            raise InputError(Argument(name), f" is {values[bad]} for {self.encoder.describe(bad)}: {rule}.")

    def numbers(self, value: Any, name: str, default: float, for_covariates: float | None = None) -> Floats:
        """Return a number for each column, from None, a scalar, a mapping by name or a sequence.

        If `for_covariates` is given, the covariates have that value unless they are named or listed.
        """
        if self.encoder.finds_pairs and not (self.encoder is self.full and np.shape(value) == (self.full.width,)):
            named = self.as_given.numbers(value, name, default, for_covariates)
            is_scalar = value is not None and _by_name(value) is None and not np.ndim(value)
            return self.padded(named, value if is_scalar else default)
        if value is None and (for_covariates is None or not self.full.schema.covariates):
            return np.full(self.encoder.width, default)
        mapping = _by_name(value)
        values = as_numbers(default if value is None else value if mapping is None else list(mapping.values()), name)
        by_term = np.full(len(self.full.covariate_terms), default if values.ndim else values)
        if for_covariates is not None:
            by_term[self.full.covariate_terms] = for_covariates
        if mapping is not None:
            return self.by_name(mapping, values, name, by_term)
        return self.in_order(values, name, by_term) if values.ndim else by_term[self.encoder.column_terms]

    def penalty_factors(self, value: Any) -> tuple[Floats, Mask]:
        """Return each column's penalty factor, and a mask of the missing-value columns whose 0 was reset to 1.

        Such a column may rest on a single row, so it is unpenalized only if the user names that very column.
        """
        penalty = self.numbers(value, "penalty_factor", 1.0, for_covariates=0.0)
        kept = np.zeros(self.encoder.width, bool)
        if not self.encoder.bases or not (unpenalized := self.encoder.marks_missing & (penalty == 0)).any():
            return penalty, kept
        if (mapping := _by_name(value)) is not None:
            kept = unpenalized & ~np.isin(self.encoder.feature_names, [self.full.schema.key(key) for key in mapping])
        elif not self._covers_columns(value):
            kept = unpenalized
        return np.where(kept, 1.0, penalty), kept

    def _covers_columns(self, value: Any) -> bool:
        """Return whether penalty factors are given for the columns themselves, and not for whole terms."""
        full = self.full.as_given
        if not np.ndim(value):
            return bool(value == 0)
        by_term = (len(full.covariate_terms), full.schema.n_variables - len(full.schema.covariates))
        return len(value) == full.width or len(value) not in by_term

    def by_name(self, keys: Any, given: Any, name: str, by_term: Array) -> Array:
        """Read values keyed by the name of a column or a term, or by an array's column number.

        A column overrides its term. `by_term` holds each term's default, and is overwritten.
        """
        full = self.full
        terms = full.schema.positions | {full.term_name(term): term for term in full.interactions_by_term}
        features = {
            feature: j for basis, span in full.spans() for j, feature in enumerate(basis.feature_names, span.start)
        }
        by_column = {}
        for key, value in zip(keys, given, strict=True):
            label = full.schema.key(key)
            if label in terms:
                by_term[terms[label]] = value
            elif label in features:
                by_column[features[label]] = value
            else:
                message = f" names {key!r}, which is not a predictor.{suggestion(label, terms | features)}"
                raise InputError(Argument(name), message)
        values = by_term[full.column_terms]
        for column, value in by_column.items():
            values[column] = value
        return self._carry_over(values, name)

    def in_order(self, values: Array, name: str, by_term: Array) -> Array:
        """Read a sequence with one value for each column, for each term, or for each column that is present.

        It may also leave out the covariates, which then keep their defaults from `by_term`.
        """
        full, n_variables = self.full, self.full.schema.n_variables
        if values.shape == (full.width,):
            return self._carry_over(values, name)
        if values.shape == (full.column_terms.max() + 1,):
            return values[self.encoder.column_terms]
        if (first := len(full.schema.covariates)) and values.shape == (n_variables - first,):
            by_term[first:n_variables] = values
            return by_term[self.encoder.column_terms]
        if values.shape == (np.count_nonzero(full.present),):
            return self._carry_over(values[(np.cumsum(full.present) - 1).clip(0)], name)
        sizes = f"{n_variables - first} columns" + (f" and the covariates {first}" if first else "")
        sizes += f", which are coded as {full.width}" if full.width != n_variables else ""
        raise InputError(Argument(name), f" has shape {values.shape}, but X has {sizes}.")

    def _carry_over(self, values: Array, name: str) -> Array:
        """Convert values for the columns of `full` into values for the columns of `encoder`."""
        encoder, full = self.encoder, self.full
        if encoder is full or not full.bases:
            return values
        carried = np.empty(encoder.width, values.dtype)
        carried[encoder.plain_columns[np.isin(encoder.plain, full.plain)]] = values[full.plain_columns]
        for term, spans in full.spans_by_term.items():
            for full_basis, full_span in spans:
                alike = (pair for pair in encoder.spans_by_term.get(term, []) if type(pair[0]) is type(full_basis))
                basis, span = next(alike, (None, None))
                if basis and (basis.key == full_basis.key or basis.feature_names == full_basis.feature_names):
                    carried[span] = values[full_span]
                elif len(set(values[full_span].tolist())) > 1:
                    raise InputError(
                        Argument(name),
                        f" differs within the term of {full_basis.name!r}, whose columns each fold learns anew. "
                        "Give the whole variable one value, or give its knots as a list.",
                    )
                elif basis:
                    carried[span] = values[full_span.start]
                elif not isinstance(full_basis, MissingIndicator):
                    # In this fold, the variable has too few values for a term.
                    carried[encoder.plain_column(term)] = values[full_span.start]
        return carried


def _by_name(value: Any) -> Mapping[Any, Any] | None:
    """Return the value as a mapping if it is one, or a pandas Series with its own index. Otherwise return None."""
    if isinstance(value, Mapping):
        return value
    is_series = hasattr(value, "to_dict") and hasattr(value, "index") and np.ndim(value) == 1
    return value.to_dict() if is_series and list(value.index) != list(range(len(value))) else None


def named_groups(options: Options, encoder: Encoder, full: Encoder) -> dict[str, list[int]]:
    """Return the columns of each group that the user has labelled. The encoders are as in `read_rules`."""
    given, groups = options.per_column.groups, dict[str, list[int]]()
    if given is not None and not isinstance(given, str):
        for column, label in enumerate(_group_labels(given, _ColumnReader(encoder, full).as_given)):
            if label is not None:
                groups.setdefault(str(label), []).append(column)
    return groups


def _read_groups(value: Any, columns: _ColumnReader, ungrouped: Mask) -> tuple[Ints | None, Floats]:
    """Return each column's group number and group size. A smooth's curved columns form a group by default.

    Each column in `ungrouped` is a group by itself.
    """
    encoder = columns.encoder
    curves = [span for basis, span in encoder.spans() if isinstance(basis, SplineBasis) and not basis.sign]
    if value is None and not curves:
        return None, np.ones(encoder.width)
    labels = (
        np.full(encoder.width, None) if value is None else columns.padded(_group_labels(value, columns.as_given), None)
    )
    labels[ungrouped] = None
    curve_groups = []
    for span in curves:
        if all(label is None for label in labels[span]):
            curve_groups.append(slice(span.start + 1, span.stop))
            labels[curve_groups[-1]] = object()
    firsts, first_of_label = np.arange(encoder.width), dict[Any, int]()  # the first column of each column's group
    for j in np.flatnonzero(list(map(operator.is_not, labels, repeat(None)))).tolist():
        firsts[j] = first_of_label.setdefault(labels[j], j)
    groups = (firsts == np.arange(encoder.width)).cumsum()[firsts] - 1
    # A level with no weight does not count in its group's size, unless the caller listed this fit's columns one by one.
    listed = encoder is columns.full and _by_name(value) is None and np.shape(value) == (encoder.as_given.width,)
    sizes = np.bincount(groups, encoder.present | listed)[groups]
    for span in curve_groups:
        sizes[span] = CURVE_WEIGHT**2
    return groups, sizes


def _group_labels(value: Any, columns: _ColumnReader) -> Array:
    """Return each column's group label, or None for a column that is in no group."""
    encoder = columns.encoder
    fold_hint: list[MessagePart] = [" It groups columns; to keep a subject's rows in one fold, use "]
    if isinstance(value, str):
        if value != "factors":
            message = f" must be 'factors', a label for each column or a dict of labels, not {value!r}."
            raise InputError(Argument("groups"), message, *fold_hint, Use(fold_groups=value), ".")
        if not (encoder.schema.named or encoder.schema.factors or encoder.schema.covariates):
            raise InputError(
                Use(groups="factors"), " needs a table, or columns named in ", Argument("categorical"), "."
            )
        labels = np.full(encoder.width, None)
        for basis, span in encoder.factors():
            labels[span] = basis.name
        return labels
    no_labels = np.full(len(columns.full.covariate_terms), None)
    # A Series that is longer than the number of columns is probably about rows, and gets the hint below.
    if (mapping := _by_name(value)) is not None and (isinstance(value, Mapping) or len(value) <= encoder.width):
        if nested := [label for label in mapping.values() if np.ndim(label)]:
            message = f" must map each column's name to its group's label, but has {nested[0]!r}."
            raise InputTypeError(Argument("groups"), message)
        return columns.by_name(mapping, mapping.values(), "groups", no_labels)
    given = as_array(value, "groups")
    try:
        return columns.in_order(np.where(missing_mask(given), None, given.astype(object)), "groups", no_labels)  # type: ignore[call-overload]
    except InputError as error:
        raise InputError(*error.args, *fold_hint, Argument("fold_groups"), ".") from None


def _refuse_limits(shared: Mask, lower: Floats, upper: Floats, columns: _ColumnReader) -> None:
    rule = "limits are not supported where a group of columns, or several outputs, share one penalty"
    for basis, span in columns.encoder.spans():
        if basis.sign and shared[span].any():
            raise InputError(
                f"The term of {basis.name!r} is monotone, which sets limits, and {rule}.", column=basis.name
            )
    columns.require(~shared | np.isinf(lower), lower, "lower", rule)
    columns.require(~shared | np.isinf(upper), upper, "upper", rule)


def _initial_coefs(given: Any, lower: Floats, upper: Floats, columns: _ColumnReader, n_outputs: int) -> Floats:
    rows = as_numbers(given, "init") if np.ndim(given) == 2 else [given]
    init = np.array([columns.numbers(row, "init", 0.0) for row in rows])
    if len(init) != n_outputs:
        raise InputError(Argument("init"), f" needs a row for each of the {n_outputs} outputs, and has {len(init)}.")
    for row in init:
        good = np.isfinite(row) & (row >= lower) & (row <= upper)
        columns.require(good, row, "init", "it must be finite and within the limits")
    return init
