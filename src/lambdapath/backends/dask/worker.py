"""What a Dask worker computes from one partition.

Each public function here takes `PartitionRows`, runs the in-memory code on them, and returns something that adds up
over the partitions.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lambdapath._support.runtime import cached_property
from lambdapath._support.tiles import TILE_ENTRIES
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.backends.dask.collection import HASH_MODULUS, Partition
from lambdapath.designs import Matrix, Moments
from lambdapath.designs.moments import column_moments
from lambdapath.families import Family, FitTotals, Outcome
from lambdapath.inputs.dataset import Dataset, WeightSummary
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.histograms import RowSubsample
from lambdapath.inputs.options import EncodingOptions
from lambdapath.inputs.schema import Schema
from lambdapath.inputs.training_rows import read_part
from lambdapath.losses.rows import RowLoss, choose_violated
from lambdapath.losses.sample import offset_sums, without_offset
from lambdapath.problem.solution import Solution
from lambdapath.results.model import FittedModel
from lambdapath.selection.folds import Splitter
from lambdapath.selection.metrics import Metric, RowLosses
from lambdapath.solver.scaling import Scaling
from lambdapath.training import compute_fit_totals

# 2⁶⁴ over the golden ratio, as in Knuth's multiplicative hashing. It is odd, so it loses no bits.
GOLDEN_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
HALF_WORD = np.uint64(32)


class PartitionRequest(NamedTuple):
    """A request for the sum over partitions of `function(rows, *arguments)`, where `rows` is a `PartitionRows`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    encoder: Encoder | None = None  # Given if the function needs the encoded matrix.
    fold: int | None = None  # None means all rows.
    held_out: bool = False  # Whether to take the fold's held-out rows instead of its training rows.
    variables: Ints | None = None  # The variables that the function needs, or None for all.


class PartitionRows:
    """The rows of one partition that a request is about."""

    def __init__(self, dataset: Dataset, rows: Ints, encoded: Matrix | None, columns_read: Ints | None) -> None:
        """`encoded` has every row of the partition. `columns_read` lists its columns, or is None if it has all."""
        self.dataset = dataset
        self.family = dataset.family
        self.values, self.outcome = dataset.take(rows)
        self._rows = rows
        self._encoded = encoded
        self._columns_read = columns_read

    @cached_property
    def matrix(self) -> Matrix:
        assert self._encoded
        return self._encoded if len(self._rows) == self._encoded.shape[0] else self._encoded.take(self._rows)

    @property
    def loss_outcome(self) -> Outcome:
        """The outcome as a loss takes it, which for least squares is with the offset subtracted from y."""
        return without_offset(self.outcome) if self.family._is_least_squares else self.outcome

    def matrix_columns(self, columns: Ints) -> Ints:
        """Find the encoder's columns in `matrix`. One that was not read maps anywhere, and needs a zero coefficient."""
        read = self._columns_read
        return columns if read is None else np.searchsorted(read, columns).clip(max=len(read) - 1)


@dataclass(frozen=True)
class PassTask:
    """The function that a pass applies to each partition. It reads the partition once, and answers every request."""

    encoding: EncodingOptions
    family: Family
    schema: Schema
    wanted: Ints | None  # The variables that were read, or None for all.
    splitter: Splitter | None
    requests: list[PartitionRequest]

    def __call__(self, partition: Partition) -> list[Any]:
        """Return a checksum of the rows' order, followed by the answers. A request with no rows here gets None."""
        wanted = None if self.wanted is None else self.wanted.tolist()
        dataset = read_part(partition.X, partition.values, self.encoding, self.schema, self.family, wanted)
        splitter = self.splitter if any(request.fold is not None for request in self.requests) else None
        folds = splitter.assign_folds(dataset, partition.index) if splitter else np.empty((0, 0), int)
        answers: list[Any] = [_order_checksum(dataset, partition.index)]
        encoder: Encoder | None = None
        matrix, columns_read = None, None
        for request in self.requests:
            rows = dataset.rows
            if request.fold is not None and splitter:
                repeat, fold = divmod(request.fold, splitter.count)
                rows = rows[splitter.uses(folds[repeat, rows], fold, request.held_out)]
            # Consecutive requests whose encoders give the same columns share one matrix.
            if request.encoder and not (encoder and request.encoder.has_columns_of(encoder)):
                encoder = request.encoder
                narrowed, columns_read = (encoder, None) if self.wanted is None else encoder.narrowed(self.wanted)
                matrix = narrowed.transform(dataset.values)
            part = PartitionRows(dataset, rows, matrix, columns_read) if len(rows) else None
            answers.append(request.function(part, *request.arguments) if part else None)
        return answers


def _order_checksum(dataset: Dataset, partition: int) -> int:
    """Hash y and the first variable in order, so that the client can tell if a later pass sees other rows."""
    values = dataset.values
    first = values.codes(0) if 0 in dataset.schema.factors else values.number(0)
    return zlib.crc32(first.tobytes(), zlib.crc32(dataset.outcome.y.tobytes(), partition))


def apply_to_values(part: PartitionRows, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return function(part.values, part.outcome.weights, *arguments)


def apply_to_rows(part: PartitionRows, function: Callable[..., Any]) -> Any:
    return function(part.values, part.outcome)


def summarize(part: PartitionRows) -> tuple[Moments, Moments, Floats | None, int]:
    """Return the summaries that a `PartitionedSample` is made from."""
    outcome = part.loss_outcome
    summary = part.matrix.summary(outcome.weights)
    response = column_moments(outcome.y, outcome.weights)
    part.dataset.check_finite(summary)
    return summary, response, offset_sums(part.family, outcome), part.matrix.n_entries


def moments(part: PartitionRows) -> Moments:
    y = without_offset(part.outcome).y
    (found,) = part.matrix.moments(part.outcome.weights, y, [np.arange(len(y))])
    part.dataset.check_finite(found)
    return found


class LossSpec(NamedTuple):
    """What a worker needs, besides its rows, to build its term of the loss."""

    scaling: Scaling
    weight: float  # The total weight of the training rows in all partitions.
    start: Floats

    def loss_of(self, part: PartitionRows) -> RowLoss:
        outcome = replace(part.loss_outcome, weights=part.outcome.weights / self.weight)
        scaling = self.scaling._replace(columns=part.matrix_columns(self.scaling.columns))
        return RowLoss(part.matrix, part.family, outcome, scaling, self.start)


def evaluate(part: PartitionRows, spec: LossSpec, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
    return spec.loss_of(part).evaluate(coordinates, beta)


def null_sums(part: PartitionRows, spec: LossSpec, intercepts: Floats) -> tuple[float, float]:
    return spec.loss_of(part).null_sums(intercepts)


def hessian(
    part: PartitionRows, spec: LossSpec, point: tuple[Ints, Floats, bool], new: Ints | None, coordinates: Ints
) -> tuple[Floats, float]:
    """Return the Hessian's block, or its border for `new`, and its magnitude. `point` is as for `Loss.curvature`."""
    curvature = spec.loss_of(part).curvature(*point)
    return curvature.block(coordinates) if new is None else curvature.border(new, coordinates), curvature.magnitude


@dataclass(frozen=True)
class SeparationConstraints:
    """Constraints that a direction violates. Adding two partitions' keeps a bounded number, including the worst."""

    vectors: Floats
    direction: Floats

    def __add__(self, other: "SeparationConstraints") -> "SeparationConstraints":
        vectors = np.vstack([self.vectors, other.vectors])
        return SeparationConstraints(vectors[choose_violated(vectors @ self.direction)], self.direction)


def separation_constraints(
    part: PartitionRows, spec: LossSpec, coordinates: Ints, direction: Floats
) -> SeparationConstraints:
    return SeparationConstraints(spec.loss_of(part).separation_constraints(coordinates, direction), direction)


def score(part: PartitionRows, model: FittedModel, metric: Metric) -> tuple[Floats, float]:
    """Return the weighted sum of the metric at each λ, and the total weight."""
    weight = part.outcome.weights.sum()
    return weight * metric.score_path(model, part.values, part.outcome), weight


def row_losses(part: PartitionRows, model: FittedModel, metric: Metric, baseline: FittedModel | None) -> RowLosses:
    return metric.row_losses(model, baseline, part.values, part.outcome)


def fit_totals(part: PartitionRows, encoder: Encoder, solution: Solution) -> FitTotals:
    return compute_fit_totals(part.matrix, part.outcome, part.family, encoder, solution)


@dataclass(frozen=True)
class Overview:
    """What a fit records on its first pass, so that building the result needs no further one."""

    checksum: int  # It depends on every value of every row, but not on the order of the rows.
    subsample: RowSubsample
    dropped: int  # The number of rows that were dropped for missing values.
    weight_summary: WeightSummary

    def __add__(self, other: "Overview") -> "Overview":
        return Overview(
            (self.checksum + other.checksum) % HASH_MODULUS,
            self.subsample + other.subsample,
            self.dropped + other.dropped,
            self.weight_summary + other.weight_summary,
        )


def overview(part: PartitionRows, n_partitions: int) -> Overview:
    dataset, values, outcome = part.dataset, part.values, part.dataset.outcome
    columns = [outcome.y, outcome.weights, *([] if outcome.offset is None else [outcome.offset])]
    hashes = _row_hashes(np.column_stack([*columns, *dataset.values.level_codes.values()]))
    if values.numbers is not None:
        hashes = _scrambled(hashes) + _row_hashes(values.numbers.to_array())
    subsample = RowSubsample.of(values, part.outcome.weights, values.positions, n_partitions)
    return Overview(
        int(_scrambled(hashes[dataset.rows]).sum()),
        subsample,
        int(np.count_nonzero(~dataset.usable)),
        dataset.weight_summary(dataset.rows),
    )


def _row_hashes(array: Any) -> Array:
    """Hash each row, as the sum modulo 2⁶⁴ of its entries' bits times a key for each column."""
    keys = _scrambled(np.arange(1, array.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    if sp.issparse(array):
        rows = sp.csr_array(array)
        running = np.cumsum(np.append(np.uint64(0), _folded_bits(rows.data) * keys[rows.indices]))
        return running[rows.indptr[1:]] - running[rows.indptr[:-1]]
    step = max(TILE_ENTRIES // array.shape[1], 1)
    return np.concatenate([_folded_bits(array[top : top + step]) @ keys for top in range(0, len(array), step)])


def _folded_bits(numbers: Array) -> Array:
    """Return each number's bits with the high half folded into the low half.

    Round numbers differ only in their high bits, which a multiplication would push out of the word.
    """
    bits = numbers.astype(float).view(np.uint64)
    bits ^= bits >> HALF_WORD
    return bits


def _scrambled(bits: Array) -> Array:
    bits = bits * GOLDEN_MULTIPLIER
    return (bits ^ (bits >> HALF_WORD)) * GOLDEN_MULTIPLIER
