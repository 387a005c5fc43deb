"""The backend for X on a GPU, written once against the array API standard for CuPy and PyTorch.

Only X lives on the device. The solver, the encoder and the folds stay on the host, so this backend extends the
in-memory one. Coefficients are sent over, and sums over the rows come back.

`libraries` hides the differences between array libraries, and `matrix` stores X. `passes` computes gradients and
`hessian` Hessians, which `loss` presents to the solver. `admm` solves large quadratic models on the device.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from lambdapath._support.tiles import even_slices
from lambdapath.backends.base import RowFunction
from lambdapath.backends.device.hessian import folds_that_fit
from lambdapath.backends.device.libraries import Device, device_named, device_of, unsupported
from lambdapath.backends.device.loss import DeviceSample
from lambdapath.backends.device.matrix import DeviceMatrix, needs_host
from lambdapath.backends.device.passes import DevicePasses
from lambdapath.backends.in_memory import InMemory, MemoryFolded, MemoryTraining
from lambdapath.errors import Argument, InputError, Use
from lambdapath.families import Outcome
from lambdapath.inputs.options import Options
from lambdapath.losses import RowSample, Sample
from lambdapath.training import Checksum

Result = TypeVar("Result")

MAX_CONCURRENT_FOLDS = 16  # Each fold needs a thread and a Hessian, and more would not speed up the shared products.

NUMBER_KINDS = "fiub"  # The only kinds of NumPy dtype that a device can hold.


class DeviceTraining(MemoryTraining):
    """The training rows of one fit on a device. An X on the host is encoded on the host, and then copied over."""

    whole: "DeviceTraining"
    device: Device  # Only `whole` has this set.
    fold = 0
    passes: DevicePasses | None = None  # `whole` keeps its passes while the run lasts, for the folds to share.

    @property
    def shares_columns(self) -> bool:
        """Whether this fit's encoder gives the same columns as the whole data's, so that both can use one matrix."""
        return self.encoder.has_columns_of(self.whole.encoder)

    def full_matrix(self) -> DeviceMatrix:
        if self is not self.whole and self.shares_columns:
            return self.whole.full_matrix()
        matrix = self._cached_matrix or self.encoder.transform(self.dataset.values)
        if matrix.fills_missing:
            message = " cannot be used with genotypes, which a device would have to unpack. Leave it out."
            raise InputError(Argument("device"), message)
        if not isinstance(matrix, DeviceMatrix):
            matrix = DeviceMatrix.from_host(self.whole.device, matrix)
        if self._caches_matrix:
            self._cached_matrix = matrix
        return matrix

    def encoded(self) -> tuple[DeviceMatrix, Outcome]:
        rows = self.rows
        return self.full_matrix().take(rows), self.dataset.take(rows)[1]

    def release(self) -> None:
        super().release()
        self.passes = None

    def sample(self) -> DeviceSample:
        host = super().sample()
        device = self.whole.device
        shared = self.whole.passes
        if not isinstance(host, RowSample):
            return DeviceSample(host, device)
        if self is self.whole or not (shared and self.shares_columns and shared.is_accurate_for(host.summary)):
            passes = DevicePasses(host)
            self.passes = passes if self._caches_matrix else None
            return DeviceSample(host, device, passes)
        mask = np.zeros(len(self.dataset.usable), bool)
        mask[self.rows] = True
        with device.working():
            return DeviceSample(host, device, shared, self.fold, device.put(mask[self.whole.rows]))

    def checksum(self, sample: Sample) -> Checksum:
        assert isinstance(sample, DeviceSample)
        return super().checksum(sample.host)


class DeviceFolded(MemoryFolded):
    """The folds of data on a device.

    Those with the whole data's columns are fitted together, and share each pass. Any other fold needs a separate copy
    of X, so those are fitted one after another.
    """

    whole: DeviceTraining
    trainings: list[DeviceTraining]

    def whole_sample(self) -> Sample:
        return self._on_device(super().whole_sample())

    def sample(self, fold: int) -> Sample:
        self.trainings[fold].fold = fold
        return self._on_device(super().sample(fold))

    def each(self, function: Callable[[int], Result]) -> list[Result]:
        folds = range(len(self.names))
        passes = self.whole.passes
        sharing = [fold for fold in folds if self.trainings[fold].shares_columns]
        if passes is None and len(sharing) == len(folds):
            return super().each(function)
        results: dict[int, Result] = {}
        if passes:
            n_concurrent = min(folds_that_fit(passes.device, passes.matrix.scratch_bytes), MAX_CONCURRENT_FOLDS)
            for part in even_slices(len(sharing), n_concurrent):
                results.update(zip(sharing[part], passes.shared.each(function, sharing[part]), strict=True))
        return [results[fold] if fold in results else function(fold) for fold in folds]

    def may_pause(self, fold: int, size: int) -> bool:
        passes = self.whole.passes
        # A fold with columns of its own has a copy of X, and any other has a Hessian on the device.
        has_room = passes is None or folds_that_fit(passes.device, passes.matrix.scratch_bytes) > len(self.names)
        return has_room and self.trainings[fold].shares_columns and super().may_pause(fold, size)

    def _on_device(self, sample: Sample) -> Sample:
        return sample if isinstance(sample, DeviceSample) else DeviceSample(sample, self.whole.device)


class OnDevice(InMemory):
    """The backend for an X that is on a device, or that the `device` option sends to one."""

    takes_numpy = False
    folded_type = DeviceFolded

    def read(self, X: Any, values: dict[str, Any], options: Options) -> DeviceTraining:
        _refuse_options(X, options)
        device = device_of(X)
        name = options.machine.device
        if device and name:
            wanted = name.removeprefix("torch:").removeprefix("cupy:")
            if wanted not in (device.name, device.name.partition(":")[0]):
                if not device.is_host:
                    message = f"X is on {device.name}, but you passed "
                    raise InputError(message, Use(device=name), ". Move X there first.")
                X = on_host(X)
                device = None
        if device is None:
            assert name
            device = device_named(name)
            training = DeviceTraining.read(X, values, options)
        else:
            _refuse_encoding(options)
            training = DeviceTraining.read(DeviceMatrix.wrap(device, X), values, options)
            training.dataset.X = X  # A splitter must be given the user's array.
        training.device = device
        return training

    def map_rows(self, X: Any, values: dict[str, Any], function: RowFunction, empty: Callable[[], np.ndarray]) -> Any:
        return self.to_device_of(X, self.sum_rows(X, values, function, is_sum=False, what=""))

    def as_frame(self, X: Any, values: Any, columns: Any) -> Any:
        return super().as_frame(X, on_host(values), columns)

    def sum_rows(self, X: Any, values: dict[str, Any], function: RowFunction, is_sum: bool, what: str) -> Any:
        device = device_of(X)
        rows = DeviceMatrix.wrap(device, X) if device and not device.is_host else on_host(X)
        return function(rows, {role: on_host(value) for role, value in values.items()})

    def to_device_of(self, X: Any, values: np.ndarray) -> Any:
        device = device_of(X)
        if device is None or values.dtype.kind not in NUMBER_KINDS:
            return values
        with device.working():
            return device.put(values)

    def require_in_memory(self, what: str) -> None:
        raise unsupported(what)


def on_host(value: Any) -> Any:
    """Convert an array of a supported library to NumPy, and return any other value unchanged."""
    device = device_of(value)
    if device is None:
        return value
    with device.working():
        return device.get(value)


def x_for_fitting(X: Any, name: Any) -> Any:
    """Convert X to NumPy if `device=name` asks for the host, or if nothing is asked and X is in the host's memory."""
    device = device_of(X)
    return on_host(X) if device and (str(name) == "cpu" or (name is None and device.is_host)) else X


def _refuse_options(X: Any, options: Options) -> None:
    if sp.issparse(X):
        raise unsupported("sparse X")
    if options.encoding.covariates is not None:
        raise unsupported("covariates; make them columns of X, with a penalty_factor of 0")
    if hasattr(X, "__dask_graph__"):
        raise unsupported("Dask input")
    if not options.family._sums_over_rows:
        raise unsupported(f"the {options.family.name} family, whose loss is not a sum over rows")
    if options.family._needs_medians:
        raise unsupported(f"the {options.family.name} family, which needs the median of y")
    if unknown := options.family._unknown_settings:
        raise unsupported(f"estimating the {options.family.name} family's {unknown[0]}; give its value")
    if options.family._has_thresholds:
        raise unsupported(f"the {options.family.name} family, whose thresholds depend on all the rows at once")
    if options.algorithm.solver != "auto":
        raise unsupported(f"solver={options.algorithm.solver!r}, which would wait for it at every step")


def _refuse_encoding(options: Options) -> None:
    """Refuse the options that would need the columns of X on the host, or a second copy of it on the device."""
    encoding = options.encoding
    for name in ("categorical", "terms", "interactions"):
        if getattr(encoding, name) is not None:
            raise needs_host(name)
    if encoding.missing in ("impute", "indicate"):
        raise needs_host(f"missing={encoding.missing!r}")
    if callable(options.per_column.penalty_factor):
        raise needs_host("a function as penalty_factor")
