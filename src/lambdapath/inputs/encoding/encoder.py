"""`Encoder`, which holds the bases of one fit, and assembles their columns into a matrix.

The matrix is dense, sparse, or a table of numbers and factor codes, whichever suits the columns best. With
covariates, X's plain columns stay where they are, and that matrix holds only the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath._support.vectors import sorted_distinct
from lambdapath.designs import (
    CellBlock,
    CodedFactor,
    CumulativeMatrix,
    DenseMatrix,
    JoinedMatrix,
    Matrix,
    SparseMatrix,
    TableMatrix,
)
from lambdapath.inputs.encoding.basis import (
    NO_COLUMN,
    Basis,
    EncodedColumns,
    FactorBasis,
    MissingIndicator,
    NumericSummary,
    TrainingRows,
    UnivariateBasis,
)
from lambdapath.inputs.encoding.interactions import InteractionBasis, LinearBasis
from lambdapath.inputs.encoding.smooth import SplineBasis
from lambdapath.inputs.encoding.steps import NumericSteps
from lambdapath.inputs.schema import MISSING_LEVEL, Schema
from lambdapath.inputs.values import NumberTotals, Values

AnyBasis = TypeVar("AnyBasis", bound=Basis)
Blocks = list[tuple[slice, EncodedColumns]]  # each basis's columns, with their place in the matrix


@dataclass(frozen=True, eq=False)
class Encoder:
    """The mapping from X's variables to the columns of one fit. `fit` learns it, and `transform` applies it.

    A *plain* variable is a numeric one that is a column as it stands. There may be millions, so they have no objects of
    their own. Every other variable has `bases`. The columns follow the order of the variables, and interactions come
    last.

    A *term* is a variable's main effect, numbered by its position, or an interaction, numbered after all the variables.
    """

    schema: Schema
    plain: Ints  # the positions of the plain variables
    bases: tuple[Basis, ...] = ()
    # The positions of the plain variables whose missing values are imputed.
    imputed: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    fills: Floats = field(default_factory=lambda: np.empty(0))  # the training mean of each of those
    pairs: tuple[tuple[int, int], ...] = ()  # the positions of the variables that interact
    optional: tuple[int, ...] = ()  # the variables that become plain in a fit that sees at most two values
    # How many of the last bases are interactions that "auto" found after `fit`, or None if it was not asked for.
    n_found: int | None = None

    def fit(self, rows: TrainingRows) -> "Encoder":
        """Learn knots, centres and means from these rows alone. Plain variables without missing values need no pass."""
        if not (self.bases or len(self.imputed) or self.pairs):
            return self
        if binary := {j for j in self.optional if len(rows.distribution(self.schema.variable(j))[0]) <= 2}:
            return self._as_plain(binary).fit(rows)
        summaries, fills = self._summaries(rows)
        main = [
            basis.placed(summaries.get(basis.variable.position, NumericSummary()), rows) for basis in self.main_bases
        ]
        additive = replace(self, bases=tuple(_fit_bases(main, rows)), fills=fills)
        paired = sorted({position for pair in self.pairs for position in pair})
        margins = {j: basis.as_margin() for j, basis in zip(paired, additive.margins(paired, rows), strict=True)}
        return additive.with_interactions([InteractionBasis(margins[j], margins[k]) for j, k in self.pairs], rows)

    def margins(self, positions: list[int], rows: TrainingRows) -> list[UnivariateBasis]:
        """Return the fitted basis of each of these variables, or a centred line for one that is plain."""
        bases = {basis.variable.position: basis for basis in self.main_bases if not isinstance(basis, MissingIndicator)}
        if plain := sorted(set(positions) - bases.keys()):
            means = rows.total(_number_totals, np.array(plain)).summaries()[:, 0].tolist()
            bases |= {j: LinearBasis(self.schema.variable(j), mean) for j, mean in zip(plain, means, strict=True)}
        return [bases[j] for j in positions]

    def with_interactions(self, interactions: list[InteractionBasis], rows: TrainingRows) -> "Encoder":
        """Fit these interactions to the rows, and put them after the other bases."""
        main = self.main_bases
        steps = [margin for pair in interactions for margin in pair.margins if isinstance(margin, NumericSteps)]
        for k, basis in enumerate(main):
            knots = [margin.knots for margin in steps if margin.variable == basis.variable]
            if knots and isinstance(basis, SplineBasis):
                main[k] = basis.with_band_knots(np.unique(np.concatenate(knots)), rows)
        return replace(self, bases=(*main, *self.bases[len(main) :], *_fit_bases(interactions, rows)))

    @cached_property
    def as_given(self) -> "Encoder":
        """The encoder without any interactions that were found. The user's options refer to its columns."""
        if self.n_found is None:
            return self
        return replace(self, bases=self.bases[: len(self.bases) - self.n_found], n_found=None)

    @property
    def finds_pairs(self) -> bool:
        return self.n_found is not None

    @property
    def found_names(self) -> list[str]:
        return [basis.name for basis in self.bases[len(self.as_given.bases) :]]

    def transform(self, values: Values) -> Matrix:
        fills = None  # Without imputation, a missing value can only be in a dropped row.
        if len(self.imputed):
            fills = np.zeros(len(self.plain))
            fills[self.plain.searchsorted(self.imputed)] = self.fills
        if not self.bases and len(self.plain) == len(values.positions):
            return values.matrix(self.plain, fills)[0]
        blocks = [(span, basis.encode(values)) for basis, span in self.spans()]
        if self.schema.covariates and (self.plain >= len(self.schema.covariates)).any():
            return self._beside_x(values, fills, blocks)
        numbers = values.array(self.plain, fills) if len(self.plain) else None
        return _assemble((len(values), self.width), numbers, self.plain_columns, blocks)

    def _beside_x(self, values: Values, fills: Floats | None, blocks: Blocks) -> Matrix:
        """Assemble the covariates and the bases' columns, and join them to X's plain columns, which are not copied."""
        in_x = self.plain >= len(self.schema.covariates)
        if fills is None and self.schema.imputes:  # A design may multiply even a column that it does not use by 0.
            fills = np.zeros(len(self.plain))
        numbers, columns = values.matrix(self.plain, fills)
        wide = numbers.wide if values.positions[0] < len(self.schema.covariates) else numbers  # type: ignore[attr-defined]
        is_wide = np.zeros(self.width, bool)
        is_wide[self.plain_columns[in_x]] = True
        n_before = np.cumsum(is_wide)
        moved = [
            (slice(span.start - n_before[span.start], span.stop - n_before[span.start]), block)
            for span, block in blocks
        ]
        plain = None if in_x.all() else numbers.to_array(columns[~in_x])
        side = _assemble((len(values), self.width - int(in_x.sum())), plain, self.plain_columns[~in_x], moved)
        return JoinedMatrix(side, wide, is_wide, columns[in_x] - (numbers.shape[1] - wide.shape[1]))

    @property
    def is_fixed(self) -> bool:
        """Whether the columns are known before any row is read, as for complete plain variables and factors."""
        is_learned = len(self.imputed) or self.pairs or self.finds_pairs
        return not is_learned and all(isinstance(basis, FactorBasis) for basis in self.bases)

    def has_columns_of(self, other: "Encoder") -> bool:
        """Return whether another fit of the same encoder gives the same matrix."""
        if self is other:
            return True
        same_bases = [basis.key for basis in self.bases] == [basis.key for basis in other.bases]
        return same_bases and np.array_equal(self.plain, other.plain) and np.array_equal(self.fills, other.fills)

    @cached_property
    def width(self) -> int:
        return len(self.plain) + int(self._widths.sum())

    @property
    def main_bases(self) -> list[UnivariateBasis]:
        return [basis for basis in self.bases if isinstance(basis, UnivariateBasis)]

    @cached_property
    def plain_columns(self) -> Ints:
        """The column of each plain variable."""
        if not self.bases:
            return np.arange(len(self.plain))
        before = np.concatenate([[0], self._widths.cumsum()])
        return np.arange(len(self.plain)) + before[np.searchsorted(self._basis_terms, self.plain, "left")]

    def plain_column(self, position: int) -> int:
        return self.plain_columns.item(self.plain.searchsorted(position))

    def first_column(self, position: int) -> int:
        """Return the first column of the variable at this position."""
        return int(self.column_terms.searchsorted(position))

    def spans(self) -> Iterator[tuple[Basis, slice]]:
        """Yield each basis with the slice of its columns."""
        starts = self._starts.tolist() if self.bases else []
        for basis, start in zip(self.bases, starts, strict=True):
            yield basis, slice(start, start + basis.width)

    @cached_property
    def spans_by_term(self) -> dict[int, list[tuple[Basis, slice]]]:
        spans: dict[int, list[tuple[Basis, slice]]] = {}
        for term, pair in zip(self._basis_terms.tolist(), self.spans(), strict=True):
            spans.setdefault(term, []).append(pair)
        return spans

    def factors(self) -> list[tuple[FactorBasis, slice]]:
        return [(basis, span) for basis, span in self.spans() if isinstance(basis, FactorBasis)]

    @cached_property
    def level_columns(self) -> Ints:
        """The columns that are indicators of one variable: of its levels, its steps or its missing values."""
        spans = [span for basis, span in self.spans() if isinstance(basis, UnivariateBasis) and basis.is_indicators]
        return np.array([column for span in spans for column in range(span.start, span.stop)], np.int64)

    @cached_property
    def covariate_terms(self) -> Mask:
        """A mask of the terms that are made of covariates alone."""
        count = len(self.schema.covariates)
        pairs = [
            all(variable.position < count for variable in basis.variables)
            for basis in self.bases[len(self.main_bases) :]
        ]
        return np.concatenate([np.arange(self.schema.n_variables) < count, np.array(pairs, bool)])

    @cached_property
    def marks_missing(self) -> Mask:
        """A mask of the columns for missing values: a variable's missing indicator, or a factor's level for them."""
        marks = np.zeros(self.width, bool)
        for basis, span in self.spans():
            is_level = isinstance(basis, FactorBasis) and basis.levels[-1] == MISSING_LEVEL
            marks[span.stop - 1] = is_level or isinstance(basis, MissingIndicator)
        return marks

    @cached_property
    def present(self) -> Mask:
        """A mask of the columns that a separate fit on the same rows would have."""
        return self._column_mask(lambda basis: basis.present, for_plain=True)

    @cached_property
    def feature_names(self) -> list[str]:
        names = np.empty(self.width, object)
        names[self.plain_columns] = np.array(self.schema.all_names(), object)[self.plain]
        for basis, span in self.spans():
            names[span] = basis.feature_names
        return names.tolist()

    @cached_property
    def column_terms(self) -> Ints:
        """The term to which each column belongs."""
        terms = np.empty(self.width, np.int64)
        terms[self.plain_columns] = self.plain
        for term, (_, span) in zip(self._basis_terms, self.spans(), strict=True):
            terms[span] = term
        return terms

    def term_name(self, term: int) -> str:
        pair = term - self.schema.n_variables
        return self.schema.name(term) if pair < 0 else self.bases[len(self.main_bases) + pair].name

    def name(self, column: int) -> str:
        return self.feature_names[column] if self.bases else self.schema.name(int(self.plain[column]))

    def describe(self, column: int) -> str:
        return f"column {self.feature_names[column]!r}" if self.bases else self.schema.describe(int(self.plain[column]))

    def using(self, columns: Ints) -> tuple[Ints, list[tuple[Basis, slice]]]:
        """Return the plain variables, as indices into `plain`, and the bases that have any of these sorted columns."""
        if not self.bases:
            return columns, []
        indices = self.plain_columns.searchsorted(columns)
        inside = indices < len(self.plain)
        indices = indices[inside][self.plain_columns[indices[inside]] == columns[inside]]
        used = np.searchsorted(columns, self._starts) < np.searchsorted(columns, self._starts + self._widths)
        return indices, [pair for pair, wanted in zip(self.spans(), used, strict=True) if wanted]

    def variables_of(self, columns: Ints) -> Ints:
        """Return the positions of the variables from which these columns are made."""
        indices, spans = self.using(columns)
        positions = [variable.position for basis, _ in spans for variable in basis.variables]
        return sorted_distinct(np.append(self.plain[indices], positions)) if spans else self.plain[indices]

    def narrowed(self, variables: Ints) -> tuple["Encoder", Ints]:
        """Return an encoder of only these variables, without imputation, and its columns' indices in this one."""
        known = set(variables.tolist())
        plain = np.isin(self.plain, variables)
        spans = [pair for pair in self.spans() if all(variable.position in known for variable in pair[0].variables)]
        kept = np.concatenate([self.plain_columns[plain], *(np.arange(span.start, span.stop) for _, span in spans)])
        return Encoder(self.schema, self.plain[plain], tuple(basis for basis, _ in spans)), np.sort(kept)

    @cached_property
    def _widths(self) -> Ints:
        return np.array([basis.width for basis in self.bases], np.int64)

    @cached_property
    def _basis_terms(self) -> Ints:
        """The term to which each basis belongs."""
        main = [basis.variables[0].position for basis in self.main_bases]
        interactions = self.schema.n_variables + np.arange(len(self.bases) - len(main))
        return np.array([*main, *interactions], np.int64)

    @cached_property
    def _starts(self) -> Ints:
        """The first column of each basis."""
        return self._widths.cumsum() - self._widths + np.searchsorted(self.plain, self._basis_terms, "right")

    def _summaries(self, rows: TrainingRows) -> tuple[dict[int, NumericSummary], Floats]:
        """Return the summaries that the bases need, by position, and the mean of each imputed variable."""
        wanted = {basis.variable.position for basis in self.main_bases if basis.needs_summary}
        positions = np.array(sorted(wanted | set(self.imputed.tolist())), np.int64)
        found = rows.total(_number_totals, positions).summaries() if len(positions) else np.empty((0, 3))
        summaries = {j: NumericSummary(*found[positions.searchsorted(j)].tolist()) for j in wanted}
        return summaries, found[positions.searchsorted(self.imputed), 0]

    def _as_plain(self, positions: set[int]) -> "Encoder":
        """Return the encoder that would have been planned if these numeric variables had no term."""
        imputed = [basis.variable.position for basis in self.main_bases if isinstance(basis, MissingIndicator)]
        indicates = self.schema.missing == "indicate"
        bases = [
            basis
            for basis in self.main_bases
            if basis.variable.position not in positions or (indicates and isinstance(basis, MissingIndicator))
        ]
        return replace(
            self,
            plain=np.union1d(self.plain, list(positions)),
            bases=tuple(bases),
            imputed=np.union1d(self.imputed, list(positions.intersection(imputed))).astype(np.int64),
            optional=tuple(j for j in self.optional if j not in positions),
        )

    @cached_property
    def interactions_by_term(self) -> dict[int, tuple[InteractionBasis, slice]]:
        firsts = {term: spans[0] for term, spans in self.spans_by_term.items()}
        return {term: (basis, span) for term, (basis, span) in firsts.items() if isinstance(basis, InteractionBasis)}

    @cached_property
    def missing_indicators(self) -> Mask:
        """The columns that only mark missing values. A factor's level for them does not count."""
        return self._column_mask(lambda basis: isinstance(basis, MissingIndicator))

    @cached_property
    def curved_columns(self) -> Mask:
        """The columns that hold the curved parts of splines."""
        return self._column_mask(lambda basis: basis.curved)

    def _column_mask(self, for_basis: Callable[[Basis], Mask | bool], for_plain: bool = False) -> Mask:
        mask = np.full(self.width, for_plain)
        for basis, span in self.spans():
            mask[span] = for_basis(basis)
        return mask


def _fit_bases(bases: list[AnyBasis], rows: TrainingRows) -> list[AnyBasis]:
    all_sums = rows.total(basis_sums, tuple(bases)) if bases else []
    return [basis.fitted(sums) for basis, sums in zip(bases, all_sums, strict=True)]


def _number_totals(values: Values, weights: Floats, positions: Ints) -> NumberTotals:
    return values.totals(positions, weights)


def basis_sums(values: Values, weights: Floats, bases: tuple[Basis, ...]) -> list[Any]:
    return [basis.training_sums(values, weights) for basis in bases]


MAX_DENSE_OVERHEAD = 3  # A dense matrix is faster if it has at most this many entries for each one that must be stored.
ALWAYS_DENSE_ENTRIES = 10**5  # Below this many entries, a dense matrix is always best.
BYTES_PER_SPARSE_ENTRY = 40.0  # 12 each in the blocks, in their concatenation and in the reordered matrix, rounded up
MEMORY_REMEDY = "Use fewer terms or interactions, or pass a Dask frame, which is read in parts."


def _assemble(shape: tuple[int, int], plain: Any, plain_columns: Ints, blocks: Blocks) -> Matrix:
    """Join the plain variables and the bases' columns. `plain` is a NumPy or SciPy array, or None if there are none."""
    cell_blocks, stored_blocks = [], []
    extra = 0  # the stored cells that are not columns, which only interactions have
    for span, block in blocks:
        start = span.start + extra
        stored_blocks.append((slice(start, start + block.width), block))
        extra += block.width - (span.stop - span.start)
        if not all(axis.is_identity for axis in block.axes):
            cell_blocks.append(CellBlock(start, block.axes))
    stored = _stored_matrix((shape[0], shape[1] + extra), plain, plain_columns, stored_blocks)
    return CumulativeMatrix(stored, cell_blocks) if cell_blocks else stored


def _stored_matrix(shape: tuple[int, int], plain: Any, plain_columns: Ints, blocks: Blocks) -> Matrix:
    n_rows = shape[0]
    is_sparse = sp.issparse(plain)
    entries = plain.nnz if is_sparse else n_rows * len(plain_columns)
    for _, block in blocks:
        entries += n_rows * block.width if block.codes is None else int(np.count_nonzero(block.codes != NO_COLUMN))
    if n_rows * shape[1] <= max(MAX_DENSE_OVERHEAD * entries, ALWAYS_DENSE_ENTRIES):
        return _dense_matrix(shape, plain, plain_columns, blocks)
    # A table stores, for every row, a code for each block of indicators and each column of a block with `times`.
    valued_widths = [block.width for _, block in blocks if block.times is not None]
    if is_sparse or len(blocks) + sum(valued_widths) > MAX_DENSE_OVERHEAD * entries / n_rows:
        runtime.require_memory(BYTES_PER_SPARSE_ENTRY * entries, "Encoding the table", MEMORY_REMEDY)
        return _sparse_matrix(shape, plain, plain_columns, blocks)
    return _table_matrix(shape, plain, plain_columns, blocks)


def _table_matrix(shape: tuple[int, int], plain: Any, plain_columns: Ints, blocks: Blocks) -> Matrix:
    """Keep indicators as codes. The plain variables are copied only if other dense columns must join them."""
    factors = []
    dense_blocks = []
    columns = [plain_columns]
    for span, block in blocks:
        if block.codes is not None and block.times is None:
            factors.append(CodedFactor(block.codes, np.arange(span.start, span.stop)))
        else:
            first = sum(map(len, columns))
            dense_blocks.append((slice(first, first + block.width), block))
            columns.append(np.arange(span.start, span.stop))
    dense = None if plain is None else DenseMatrix(plain)
    number_columns = np.concatenate(columns)
    if dense_blocks:
        dense = _dense_matrix((shape[0], len(number_columns)), plain, np.arange(len(plain_columns)), dense_blocks)
    return TableMatrix(dense, number_columns, factors, shape[1])


def _dense_matrix(shape: tuple[int, int], plain: Any, plain_columns: Ints, blocks: Blocks) -> DenseMatrix:
    runtime.require_memory(8.0 * shape[0] * shape[1], "Encoding the table", MEMORY_REMEDY)
    dense = np.zeros(shape, order="F")
    if plain is not None:
        dense[:, plain_columns] = plain.toarray() if sp.issparse(plain) else plain
    for span, block in blocks:
        if block.write:
            block.write(dense[:, span])
        elif block.codes is not None:
            rows = np.flatnonzero(block.codes != NO_COLUMN)
            values = 1.0 if block.times is None else block.times[rows]
            dense[rows, span.start + block.codes[rows].astype(np.int64)] = values
    return DenseMatrix(dense)


def _sparse_matrix(shape: tuple[int, int], plain: Any, plain_columns: Ints, blocks: Blocks) -> Matrix:
    parts = [] if plain is None else [sp.csc_array(plain, dtype=float)]
    for _, block in blocks:
        if block.write:
            block.write(dense := np.empty((shape[0], block.width), order="F"))
            parts.append(sp.csc_array(dense))
        elif block.codes is not None:
            rows = np.flatnonzero(block.codes != NO_COLUMN)
            values = np.ones(len(rows)) if block.times is None else block.times[rows]
            parts.append(sp.csc_array((values, (rows, block.codes[rows])), shape=(shape[0], block.width)))
    columns = np.concatenate([plain_columns, *(np.arange(span.start, span.stop) for span, _ in blocks)])
    return SparseMatrix(sp.hstack(parts, format="csc")[:, np.argsort(columns)])
