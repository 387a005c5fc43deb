"""What the public signatures are made of: their type aliases, and the check of their keywords.

The signatures are written out in full, so that editors and type checkers can read them. Tests hold them to the table
of options in `inputs/options.py`. The aliases describe arrays and tables by protocol, so that checking a program does
not need stubs for pandas, Dask or the other libraries whose objects are accepted.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeAlias, TypeVar

from numpy.typing import NDArray

from lambdapath.backends import arguments_on_host
from lambdapath.errors import Argument, InputError, InputTypeError
from lambdapath.families import Family
from lambdapath.inputs.arguments import suggestion
from lambdapath.inputs.terms import Smooth, Steps
from lambdapath.penalties import MCP, SCAD, SparseGroup
from lambdapath.selection.rules import RuleName
from lambdapath.training import AdaptiveLasso

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class HasShape(Protocol):
    """An array, sparse matrix, series or table of any library."""

    @property
    def shape(self) -> Any: ...


class HasArray(Protocol):
    """Anything else that NumPy can convert to an array, such as an Arrow column."""

    def __array__(self) -> Any: ...


class SklearnSplitter(Protocol):
    """A cross-validation splitter, such as scikit-learn's `KFold`."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[Any]: ...


# Data. Where a value for each row is wanted, a string is the name of a column of X.
MatrixOrTable: TypeAlias = HasShape | HasArray | Sequence[Any]
NewData: TypeAlias = MatrixOrTable | Mapping[str, Any]
RowValues: TypeAlias = str | HasShape | HasArray | Sequence[Any]
ResponseValues: TypeAlias = MatrixOrTable | Mapping[Any, RowValues]
Numbers: TypeAlias = float | Sequence[float] | HasShape | HasArray
Names: TypeAlias = str | int | Collection[str | int]
ByColumns: TypeAlias = Names | HasShape | Mapping[Any, RowValues]

# The model.
FamilyName: TypeAlias = Literal[
    "gaussian",
    "huber",
    "quantile",
    "binomial",
    "multinomial",
    "ordinal",
    "poisson",
    "gamma",
    "tweedie",
    "negative_binomial",
    "cox",
    "fine_gray",
]
FamilyLike: TypeAlias = FamilyName | Family | type[Family]
PenaltyLike: TypeAlias = Literal["l1", "mcp", "scad", "sparse_group"] | MCP | SCAD | SparseGroup
Standardize: TypeAlias = bool | Literal["numbers"]
ColumnValues: TypeAlias = Numbers | Mapping[Any, float]
PenaltyFactor: TypeAlias = ColumnValues | AdaptiveLasso | Callable[[Any, Any], ColumnValues]
GroupLabels: TypeAlias = Literal["factors"] | HasShape | HasArray | Sequence[Any] | Mapping[Any, Any]
Missing: TypeAlias = Literal["error", "drop", "impute", "indicate"]
Terms: TypeAlias = Literal["steps", "smooth"] | Mapping[Any, Steps | Smooth | Literal["steps", "smooth", "line"]]
Interactions: TypeAlias = Literal["auto", "all"] | Iterable[Sequence[str | int] | Literal["auto"]]
SolverName: TypeAlias = Literal["auto", "coordinate_descent", "proximal_gradient"]
InitialCoefs: TypeAlias = MatrixOrTable | Mapping[Any, float]

# Cross-validation.
FoldsLike: TypeAlias = int | RowValues | SklearnSplitter | Iterable[tuple[Any, Any]]
MetricName: TypeAlias = Literal[
    "deviance", "mse", "rmse", "mae", "r2", "gini", "error_rate", "brier", "auc", "average_precision", "c_index", "rps",
    "pinball", "coverage", "log_loss",
]  # fmt: skip
MetricLike: TypeAlias = MetricName | Callable[[Any, Any, Any], float]

# Using a result.
At: TypeAlias = float | RuleName | None
Absent: TypeAlias = Literal["error", "mean"]
Unseen: TypeAlias = Literal["error", "average", "warn"]
CoefScale: TypeAlias = Literal["original", "standardized"]
AxesLike: TypeAlias = "Axes | Sequence[Axes] | NDArray[Any] | None"

NO_ALPHA = (
    "There is no argument `alpha`, because it means the mixing parameter in R and the strength in scikit-learn. "
    "Use l1_ratio for the mixing parameter (1 is the lasso, 0 is ridge) and lambdas for the strength."
)

P = ParamSpec("P")
R = TypeVar("R")
Refusals = Mapping[str, str]  # for each option that a function does not take, the reason


def checks_keywords(
    refused: Refusals | Callable[[dict[str, Any]], Refusals] | None = None, error: type[Exception] = InputError
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Give a function more helpful errors than Python's for a keyword that it does not take.

    A keyword in `refused` raises `error` with its reason. If the refusals depend on the other keywords, `refused` is a
    function of those. Any other unknown keyword gets a suggestion for its spelling.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        known = inspect.signature(function).parameters

        @wraps(function)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
            reasons = refused(keywords) if callable(refused) else refused or {}
            for name in keywords:
                if name in reasons:
                    raise error(f"{function.__name__} does not take ", Argument(name), f": {reasons[name]}.")
                if name == "alpha":
                    raise InputTypeError(NO_ALPHA)
                if name == "gamma" and name not in known and "penalty" in keywords:
                    raise InputTypeError("There is no argument 'gamma'. Give it to the penalty, as in lp.MCP(gamma=4).")
                if name not in known:
                    raise InputTypeError(f"There is no argument {name!r}.{suggestion(name, known)}")
            return function(*arguments, **keywords)

        return checked

    return decorate


def split_arguments(arguments: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """Split a fitting function's `locals()` into X, y and the options, copying small values off any GPU."""
    options = dict(arguments)
    return arguments_on_host(options.pop("X"), options.pop("Y" if "Y" in options else "y"), options)
