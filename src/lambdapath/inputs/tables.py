"""Reading X and the roles from the containers that users have.

`Table` reads pandas, Polars and Arrow tables through Narwhals, and `as_matrix` wraps NumPy and SciPy arrays. Arrow and
Polars can store the same values in many ways, of which pandas and Arrow's own kernels accept only the common ones, so
`plain_column` first converts a rare type to its common equivalent.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from itertools import compress
from numbers import Number
from typing import Any

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Array, Floats, Ints
from lambdapath._support.vectors import as_array, as_numbers, format_list
from lambdapath.designs import DenseMatrix, Matrix, SparseMatrix
from lambdapath.errors import Argument, InputError, InputTypeError, MessagePart, Use
from lambdapath.inputs.arguments import suggestion
from lambdapath.inputs.diagnostics import as_float, date_error, not_a_number
from lambdapath.inputs.genotypes import Genotypes
from lambdapath.inputs.labels import CategoryOrder, DistinctValues, Labels
from lambdapath.inputs.schema import MISSING

MAX_NAMES_LISTED = 8
MIN_COLUMNS_TO_CUT = 200  # `only_columns` would save no time on a narrower table.


class MissingColumnError(InputError):
    """A table lacks a column that was asked for."""


def as_table(X: Any) -> "Table | None":
    """Return X as a `Table`, or None if it is not a table."""
    if isinstance(X, np.ndarray) and X.dtype.names:
        return table_of(X)
    if isinstance(X, np.ndarray | list | tuple | Genotypes) or sp.issparse(X):
        return None
    import narwhals as nw

    if type(X).__name__ == "RecordBatch":
        import pyarrow as pa

        X = pa.table(X)
    repeated: list[Any] = []
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError:
        is_arrow = not hasattr(X, "iloc")
        keys = list(X.column_names if is_arrow else X.columns)
        indices = list({key: index for index, key in enumerate(keys)}.values())
        repeated = [key for key, count in Counter(keys).items() if count > 1]
        frame = nw.from_native(X.select(indices) if is_arrow else X.iloc[:, indices])
    if isinstance(frame, nw.LazyFrame):
        raise InputTypeError(
            "X is a lazy table. Collect it first: only fit_path, cv_path, predict and score take Dask frames."
        )
    return Table(frame, repeated) if isinstance(frame, nw.DataFrame) else None


def only_columns(X: Any, needed: set[str], optional: set[str]) -> Any:
    """Cut a wide pandas, Polars or Arrow table down to these names, so that the other columns cost no time.

    Any other X is returned as it is. So is a table that lacks a `needed` name, since the error lists its columns.
    """
    kind = type(X).__module__.partition(".")[0], type(X).__name__
    if kind not in (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table")):
        return X
    if X.shape[1] < MIN_COLUMNS_TO_CUT:
        return X
    keys = X.columns.tolist() if kind[0] == "pandas" else X.column_names if kind[0] == "pyarrow" else X.columns
    names = _stripped(keys)
    indices = list(compress(range(len(names)), map((needed | optional).__contains__, names))) or [0]
    if not needed.issubset(names[index] for index in indices):
        return X
    return X.iloc[:, indices] if kind[0] == "pandas" else X.select(indices) if kind[0] == "pyarrow" else X[:, indices]


def table_of(X: Any, names: list[str] | None = None, index: Any = None) -> "Table":
    """Wrap a dense array in a `Table`, so that some of its columns can be read as factors."""
    import narwhals as nw
    import pandas as pd

    array = as_array(X, "X")
    if array.dtype.names:
        return Table(nw.from_native(pd.DataFrame(array)))
    if array.ndim != 2 or (names is not None and array.shape[1] != len(names)):
        wanted = "two dimensions" if names is None else f"{len(names)} columns ({format_list(names)})"
        raise InputError(f"X has shape {array.shape}, and must be a dense array or a table with {wanted}.")
    frame = pd.DataFrame(array, index, columns=names or [f"x{j}" for j in range(array.shape[1])])
    return Table(nw.from_native(frame), from_array=True)


def _expanded(found: DistinctValues) -> Array:
    """Expand a column's codes into its values, with None for a missing value."""
    # A model file could not hold a Decimal as a class.
    if any(isinstance(value, Decimal) for value in found.values):
        found = found._replace(values=[_from_decimal(value) for value in found.values])
    are_numbers = all(isinstance(value, Number | np.bool_) for value in found.values)
    if are_numbers and found.codes.min(initial=0) >= 0:
        return np.array(found.values)[found.codes]
    values = np.full(len(found.values) + 1, None)
    values[:-1] = found.values
    return values[found.codes]


def _from_decimal(value: Any) -> Any:
    if not isinstance(value, Decimal):
        return value
    return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)


class Table:
    """The caller's table. Its columns are found by name, and read as numbers or as labels.

    No problem with a column, not even a repeated name, is an error until that column is used.
    """

    def __init__(self, frame: Any, repeated: Iterable[Any] = (), from_array: bool = False) -> None:
        self.from_array = from_array  # whether the caller gave an array, whose columns had no names
        self._matrices: dict[tuple[str, ...], Matrix] = {}
        self.frame, self.shape = frame, frame.shape
        self._read_columns: dict[tuple[str, bool], Floats | Labels] = {}
        self._plain_series: dict[str, Any] = {}
        self._keys = frame.columns  # each name as the frame has it
        self.names = _stripped(self._keys)
        self._indices = dict(zip(self.names, range(len(self.names)), strict=True))
        self._repeated = set(_stripped(repeated))
        if len(self._indices) < len(self.names):
            self._repeated.update(name for index, name in enumerate(self.names) if self._indices[name] != index)
        self._types: dict[str, Any] = {}
        # A wide table has few distinct types, so each question about a type is put to only one column that has it.
        by_type = _names_by_type(frame.to_native(), self.names)
        self._rare_typed = {name for kind, names in by_type if _is_rare_type(kind) for name in names}
        numeric = [(kind, names) for kind, names in by_type if self._type(names[-1]).is_numeric()]
        self._numeric = {name for _, names in numeric for name in names}
        self._holds_numpy = {name for kind, names in numeric if isinstance(kind, np.dtype) for name in names}
        self._holds_reals = {name for kind, names in numeric if getattr(kind, "kind", "O") in "fiu" for name in names}

    def take(self, rows: Ints) -> "Table":
        return Table(self.frame[rows], self._repeated, self.from_array)

    def __contains__(self, name: str) -> bool:
        return name in self._indices

    def find(self, name: Any, *purpose: MessagePart) -> str:
        """Return the name of a column that must exist. `purpose` completes the sentence "..., which "."""
        if (found := str(name).strip()) in self._indices:
            self.refuse_repeats([found])
            return found
        raise missing_column(found, self.names, purpose)

    def refuse_repeats(self, names: list[str]) -> None:
        if self._repeated and (repeated := self._repeated.intersection(names)):
            raise InputError(f"X has repeated column names: more than one column is named {min(repeated)!r}.")

    def values(self, name: str) -> tuple[Array, CategoryOrder | None]:
        """Read a column for a role such as y or the weights. Also return the order of its labels, if it has one."""
        series = self._series(name)
        dtype = self._type(name)
        if dtype.is_temporal() or (dtype.is_integer() and not series.null_count()):
            return np.array(series.to_numpy()), None
        if self.is_number(name) and not dtype.is_integer():
            return np.array(self.read(name)), None
        found = self._distinct(name)
        if not any(isinstance(value, str) for value in found.values):
            return _expanded(found), found.order
        labels = Labels.of(found, declared=False)
        return np.array([*labels.labels, None], dtype=object)[labels.codes], labels.order

    def local_times(self, name: str) -> Array:
        """Read a column of dates as its own clocks show them. `values` would convert any time zone to UTC."""
        series = self._series(name)
        has_zone = getattr(series.dtype, "time_zone", None)
        return np.array((series.dt.replace_time_zone(None) if has_zone else series).to_numpy())

    def is_number(self, name: str) -> bool:
        return name in self._numeric or self._sparse(name) is not None

    def is_integer(self, name: str) -> bool:
        return bool(self._type(name).is_integer())

    def matrix(self, names: list[str]) -> Matrix:
        """Return these numeric columns as a matrix, which is built only once."""
        if (key := tuple(names)) not in self._matrices:
            self._matrices[key] = as_matrix(self.numbers(names))
        return self._matrices[key]

    def numbers(self, names: list[str]) -> Any:
        """Return these columns as one array, which may share the caller's memory. It is sparse if most of them are."""
        sparse = [self._sparse(name) for name in names if name not in self._numeric]
        if 2 * sum(column is not None and column.fill_value == 0 for column in sparse) > len(names):
            return sp.hstack([self._sparse_column(name) for name in names], format="csc")
        if not sparse and self._rare_typed.isdisjoint(names):
            chosen = self.frame[:, [self._indices[name] for name in names]]
            # pandas is asked directly, since Narwhals would convert the columns one by one.
            if not (self.frame.implementation.is_pandas() and self._holds_reals.issuperset(names)):
                array = chosen.to_numpy()
            elif self._holds_numpy.issuperset(names):
                array = chosen.to_native().to_numpy()
            else:
                array = chosen.to_native().to_numpy(float, na_value=np.nan)
            if array.dtype.kind in "fiu":
                return array
        runtime.require_memory(8.0 * self.shape[0] * len(names), "Reading the table", "Pass a Dask frame instead.")
        array = np.empty((self.shape[0], len(names)), order="F")
        for j, name in enumerate(names):
            array[:, j] = self._as_numbers(name)
        return array

    def read(self, name: str, as_labels: bool = False) -> "Floats | Labels":
        """Read a column as floats if it holds numbers and `as_labels` is not set, and otherwise as labels."""
        import narwhals as nw

        if self.is_number(name) and not as_labels:
            return np.asarray(self._series(name).cast(nw.Float64).to_numpy(), dtype=float)
        if isinstance(known := self._read_columns.get((name, False)), Labels):
            return known
        if (name, as_labels) not in self._read_columns:
            self._read_columns[name, as_labels] = self._read_objects(name, as_labels)
        return self._read_columns[name, as_labels]

    def labels(self, name: str) -> Labels:
        column = self.read(name, as_labels=True)
        assert isinstance(column, Labels)
        return column

    def _read_objects(self, name: str, as_labels: bool) -> "Floats | Labels":
        import narwhals as nw

        series = self._series(name)
        dtype = self._type(name)
        if dtype.is_temporal() and not as_labels:
            raise date_error(name, series.drop_nulls()[0] if series.null_count() < len(series) else None)
        found = self._distinct(name)
        has_booleans = any(isinstance(value, bool | np.bool_) for value in found.values)
        declared = as_labels or has_booleans or dtype in (nw.Categorical, nw.Enum, nw.Boolean)
        if not declared and all(isinstance(value, Number) for value in found.values):
            return _real_numbers(name, found.values)[found.codes]
        if not declared and (hasattr(found.values[0], "strftime") or isinstance(found.values[0], timedelta)):
            raise date_error(name, found.values[0])
        return Labels.of(found, declared)

    def _distinct(self, name: str) -> DistinctValues:
        message = f"Column {name!r} holds lists or the like, and a cell must be one number or one label. Leave it out: "
        nested = InputTypeError(message, Use(drop=[name]), ".", column=name)
        if self._type(name).is_nested() or _is_compound(self._series(name).to_native()):
            raise nested
        try:
            return _factorize(self._series(name), self._key(name) in self._pandas_categoricals)
        except TypeError:
            raise nested from None

    def _as_numbers(self, name: str) -> Floats:
        """Read a column that was numeric in training, even if these rows hold it as text or as booleans."""
        column = self.read(name)
        return labels_as_numbers(name, column) if isinstance(column, Labels) else column

    def _sparse(self, name: str) -> Any:
        """Return the column's array if it is a pandas sparse column of numbers, for which Narwhals has no type."""
        import narwhals as nw

        if self._type(name) != nw.Unknown:
            return None
        array: Any = getattr(self._series(name).to_native(), "array", None)
        return array if hasattr(array, "sp_values") and array.sp_values.dtype.kind in "fiu" else None

    def _sparse_column(self, name: str) -> Any:
        array = self._sparse(name)
        if array is None or array.fill_value != 0:
            return sp.csc_array(self._as_numbers(name)[:, None])
        rows = array.sp_index.indices
        return sp.csc_array((array.sp_values.astype(float), rows, [0, len(rows)]), shape=(len(array), 1))

    def _series(self, name: str) -> Any:
        if name not in self._rare_typed:
            return self.frame.get_column(self._key(name))
        if name not in self._plain_series:
            import narwhals as nw

            column = plain_column(self.frame.to_native()[self._key(name)])
            self._plain_series[name] = nw.from_native(column, series_only=True)
        return self._plain_series[name]

    def _type(self, name: str) -> Any:
        if name not in self._types:
            self._types[name] = self._series(name).dtype
        return self._types[name]

    def _key(self, name: str) -> Any:
        return self._keys[self._indices[name]]

    @cached_property
    def _pandas_categoricals(self) -> set[str]:
        """The columns of an Arrow table that were Categoricals in pandas."""
        written = getattr(getattr(self.frame.to_native(), "schema", None), "pandas_metadata", None) or {"columns": []}
        return {column["field_name"] for column in written["columns"] if column["pandas_type"] == "categorical"}


class Tables:
    """The tables whose columns a role may name: X, the covariates, or both. They have the same rows."""

    def __init__(self, tables: list[Table], is_matched: bool = False) -> None:
        self.tables = tables
        # A role's pandas index must agree with this frame's, unless the rows were matched by their IDs.
        self.indexed = None if is_matched else tables[0].frame.to_native()

    def __contains__(self, name: str) -> bool:
        return any(name in table for table in self.tables)

    def holding(self, name: str) -> Table:
        return next(table for table in self.tables if name in table)

    def find(self, name: Any, *purpose: MessagePart) -> str:
        """Return the name of a column that one of the tables must have, as `Table.find` does."""
        if (found := str(name).strip()) in self:
            return self.holding(found).find(found)
        raise missing_column(found, [known for table in self.tables[::-1] for known in table.names], purpose)

    def values(self, name: str) -> tuple[Array, CategoryOrder | None]:
        return self.holding(name).values(name)


def missing_column(name: str, known: list[str], purpose: Iterable[MessagePart]) -> MissingColumnError:
    near = suggestion(name, known) or f" Its columns are {format_list(known, MAX_NAMES_LISTED)}."
    return MissingColumnError(f"The table has no column {name!r}, which ", *purpose, f".{near}", column=name)


def labels_as_numbers(name: str, column: Labels) -> Floats:
    truth = {"True": 1.0, "False": 0.0}
    numbers = [truth.get(label, as_float(label)) for label in column.labels]
    if None in numbers:
        first_text = numbers.index(None)
        raise not_a_number(name, column.labels[first_text], int((column.codes == first_text).argmax()))
    return np.array([*numbers, np.nan], dtype=float)[column.codes]


def _real_numbers(name: str, values: list[Any]) -> Floats:
    """Convert distinct values to floats. NaN is appended, so that the code MISSING indexes it."""
    try:
        if not any(isinstance(value, complex | np.complexfloating) for value in values):
            return np.array([*values, np.nan], dtype=float)
        reason = "complex numbers"
    except OverflowError:
        reason = "numbers too large for double precision"
    message = f"Column {name!r} holds {reason}. Convert it, or leave it out: "
    raise InputTypeError(message, Use(drop=[name]), ".", column=name)


def plain_values(values: dict[str, Any]) -> dict[str, Any]:
    """Apply `plain_column` to the value of each role, and refuse any whose cells are lists or the like."""
    plain = {role: plain_column(value) for role, value in values.items()}
    for role, value in plain.items():
        if _is_compound(value):
            raise InputTypeError(
                Argument(role), " holds lists or the like, and a cell must be one number or one label."
            )
    return plain


def plain_column(column: Any) -> Any:
    """Convert a pandas, Polars or Arrow column of a rare type to the common one. Anything else is returned as it is."""
    library = type(column).__module__.partition(".")[0]
    if library == "polars":
        return _plain_polars(column)
    if library == "pyarrow" and hasattr(column, "null_count"):
        return _plain_arrow(column)
    if library == "pandas" and type(column).__name__ == "Series":
        return _plain_pandas(column)
    return column


def _stripped(keys: Iterable[Any]) -> list[str]:
    return list(map(str.strip, map(str, keys)))


def _names_by_type(table: Any, names: list[str]) -> list[tuple[Any, list[str]]]:
    """Return each of the library's own types that occurs in a table, with the names of its columns."""
    types = table.schema.types if type(table).__module__.startswith("pyarrow") else table.dtypes
    found: dict[Any, tuple[Any, list[str]]] = {}
    for name, kind in dict(zip(names, types, strict=True)).items():  # A repeated name means its last column.
        key = kind if isinstance(kind, np.dtype) else str(kind)
        found.setdefault(key, (kind, []))[1].append(name)
    return list(found.values())


def _is_compound(column: Any) -> bool:
    """Return whether an Arrow column's cells have several parts, as lists, unions and calendar intervals do."""
    kind = getattr(column.dtype, "pyarrow_dtype", None) if hasattr(column, "dtype") else getattr(column, "type", None)
    if not type(kind).__module__.startswith("pyarrow"):
        return False
    import pyarrow as pa

    return bool(pa.types.is_nested(kind) or pa.types.is_interval(kind))


def _is_rare_type(kind: Any) -> bool:
    if isinstance(kind, np.dtype):
        return not kind.isnative
    kind = getattr(kind, "pyarrow_dtype", kind)
    if type(kind).__module__.startswith("pyarrow"):
        return bool(_plain_arrow_type(kind) != kind)
    return type(kind).__name__ in ("Int128", "UInt128")


def _plain_arrow_type(kind: Any) -> Any:
    import pyarrow as pa

    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name.startswith("arrow."):
        return pa.bool_() if kind.extension_name == "arrow.bool8" else _plain_arrow_type(kind.storage_type)
    if pa.types.is_run_end_encoded(kind):
        return _plain_arrow_type(kind.value_type)
    if pa.types.is_dictionary(kind):
        values = _plain_arrow_type(kind.value_type)
        return kind if values == kind.value_type else pa.dictionary(pa.int64(), values, kind.ordered)
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def _plain_arrow(column: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = _plain_arrow_type(column.type)
    if kind == column.type:
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(map(_plain_arrow, column.chunks), kind)
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_run_end_encoded(column.type):
        return _plain_arrow(pc.run_end_decode(column))
    if pa.types.is_dictionary(column.type):
        values = _plain_arrow(column.dictionary)
        return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int64()), values, ordered=kind.ordered)
    return column.cast(kind)


def _plain_pandas(column: Any) -> Any:
    import pandas as pd

    if isinstance(column.dtype, np.dtype) and not column.dtype.isnative:  # FITS files hold big-endian numbers.
        return column.astype(column.dtype.newbyteorder("="))
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    stored = column.array.__arrow_array__()
    plain = _plain_arrow(stored)
    if plain is stored:
        return column
    return pd.Series(pd.arrays.ArrowExtensionArray(plain), column.index, name=column.name)


def _plain_polars(column: Any) -> Any:
    """Convert 128-bit integers, which NumPy and Arrow lack, to 64 bits if they fit, or else to Python integers."""
    import polars as pl

    if not _is_rare_type(getattr(column, "dtype", None)):
        return column
    narrow = column.cast(pl.Int64, strict=False)
    return narrow if narrow.null_count() == column.null_count() else pl.Series(column.name, column.to_list(), pl.Object)


def _factorize(series: Any, from_pandas: bool = False) -> DistinctValues:
    """Factorize a Narwhals series. An Arrow dictionary has an order only if it is ordered or came `from_pandas`."""
    import narwhals as nw
    import pandas as pd
    import pyarrow as pa

    native = plain_column(series.to_native())
    series = nw.from_native(native, series_only=True)
    order = None
    if isinstance(native, pd.Series) and isinstance(native.dtype, pd.ArrowDtype):
        native = series.to_arrow()
        native = native if isinstance(native, pa.ChunkedArray) else pa.chunked_array([native])
    if isinstance(native, pa.ChunkedArray) and pa.types.is_dictionary(native.type):
        if native.type.ordered or from_pandas:
            order = CategoryOrder(tuple(_as_list(native.combine_chunks().dictionary.to_pandas())), native.type.ordered)
        # Read as a dictionary, each null would become the last level.
        series = nw.from_native(native.cast(native.type.value_type), series_only=True)
    elif isinstance(native, pd.Series) and isinstance(native.dtype, pd.CategoricalDtype):
        order = CategoryOrder(tuple(_as_list(native.cat.categories)), native.cat.ordered)
    elif isinstance(series.dtype, nw.Enum):
        order = CategoryOrder(tuple(series.dtype.categories), True)

    if series.implementation.is_polars() and series.dtype in (nw.Object, nw.Time):  # Arrow cannot convert these types.
        codes, found = pd.factorize(pd.Series(series.to_list(), dtype=object))
    elif isinstance(series.to_native(), pd.Series) or not series.null_count():
        codes, found = pd.factorize(series.to_pandas())
    else:  # With a null present, pandas would convert integers to floats.
        codes = np.full(len(series), MISSING)
        codes[~series.is_null().to_numpy()], found = pd.factorize(series.drop_nulls().to_pandas())
    return DistinctValues(codes, _as_list(found), order)


def _as_list(values: Any) -> list[Any]:
    """Convert to a list, keeping float32 values as they are, so that they print as 0.1 and not 0.10000000149011612."""
    array = np.asarray(values)
    return list(array if array.dtype == np.float32 else values)


def read_row_values(value: Any, role: str) -> tuple[Array, CategoryOrder | None]:
    """Read a role that was given as values. Also return the order of its labels, if its type declares one."""
    library = type(value).__module__.partition(".")[0]
    if library not in ("pandas", "polars", "pyarrow") or isinstance(getattr(value, "dtype", None), np.dtype):
        return as_array(value, role), None
    import narwhals as nw
    import pandas as pd
    import pyarrow as pa

    if isinstance(value, pd.api.extensions.ExtensionArray | pd.Index):
        value = pd.Series(value)
    series = nw.from_native(
        pa.chunked_array([value]) if isinstance(value, pa.Array) else value, pass_through=True, allow_series=True
    )
    if isinstance(series, nw.DataFrame) and series.shape[1] == 1:
        series = series[:, 0]
    if isinstance(series, nw.Series) and (
        series.dtype in (nw.Categorical, nw.Enum) or (series.dtype.is_integer() and series.null_count())
    ):
        found = _factorize(series)
        return _expanded(found), found.order
    return as_array(value, role), None


KERNEL_DTYPES = (np.float64, np.float32, np.int64, np.int32, np.int16, np.int8, np.uint8)
MAX_SPARSE_DIMENSION = 2**31 - 1
MIN_BYTES_PER_ROW = 64  # what any fit needs for a row: its index, weight, y and η, with their copies
MIN_BYTES_PER_COLUMN = 120


def as_matrix(X: Any) -> Matrix:
    """Wrap an array as a `Matrix`, without a copy if the kernels can read its type."""
    if isinstance(X, Matrix):
        return X
    X = X._matrix if isinstance(X, Genotypes) else X if sp.issparse(X) else as_array(X, "X")
    if len(X.shape) != 2:
        hint = " For one column use X.reshape(-1, 1), and for one row X.reshape(1, -1)." if X.ndim == 1 else ""
        raise InputError(f"X must have two dimensions, rows and columns, but has shape {X.shape}.{hint}")
    if not (X.shape[0] and X.shape[1]):
        raise InputError(f"X has shape {X.shape}, and needs at least one row and one column.")
    if isinstance(X, Matrix):
        return X
    runtime.require_memory(MIN_BYTES_PER_ROW * X.shape[0], f"X with {X.shape[0]:,} rows", "Pass a Dask array instead.")
    if sp.issparse(X):
        return _as_sparse(X)
    if X.dtype == bool:
        X = X.view(np.uint8)
    if X.dtype not in KERNEL_DTYPES or not X.flags.aligned:
        runtime.require_memory(8.0 * X.size, f"Converting X from {X.dtype}", "Pass float32 or float64 values.")
        X = as_numbers(X, "X")
    return DenseMatrix(X)


def _as_sparse(X: Any) -> SparseMatrix:
    if X.dtype.kind not in "fiub":
        raise InputTypeError(f"X must hold real numbers, not {X.dtype}.")
    if max(X.shape) > MAX_SPARSE_DIMENSION:
        raise InputError(
            f"X has shape {X.shape}; a sparse matrix may have {MAX_SPARSE_DIMENSION:,} rows and columns at most."
        )
    width = X.shape[1]
    runtime.require_memory(MIN_BYTES_PER_COLUMN * width, f"X with {width:,} columns", "Leave out the empty columns.")
    values = (sp.csr_array if X.format == "csr" else sp.csc_array)(X, dtype=float)
    values.check_format()  # The kernels do not check the indices.
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return SparseMatrix(values)
