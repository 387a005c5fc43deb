"""The table of options: each one's default, its check, and how the command line takes it.

Options come in frozen groups, and the rest of the package sees only their checked values. The command line is generated
from this table, with each group's docstring as the title of a panel in `--help`. The Python signatures and docstrings
are written out in `api/`, and `tests/api/test_interface.py` holds them to the table.
"""

from dataclasses import Field, dataclass, field, fields
from enum import Enum, auto
from functools import cache, partial
from typing import Any, TypeVar

from lambdapath._support.types import Floats
from lambdapath.errors import Argument, InputError, Use
from lambdapath.families import BUILT_IN, Family, Gaussian
from lambdapath.inputs import arguments as check
from lambdapath.penalties import PenaltyForm

Group = TypeVar("Group")


class CliForm(Enum):
    """The form in which the command line takes an option."""

    FLAG = auto()
    INTEGER = auto()
    NUMBER = auto()
    NUMBERS = auto()
    WORD = auto()
    COLUMN = auto()
    COLUMNS = auto()
    LABEL_COLUMN = auto()  # its cells are read as text, never as numbers
    LABEL_COLUMNS = auto()
    TIME_COLUMN = auto()  # numbers or dates; numbers stay a predictor
    INTEGER_OR_COLUMN = auto()
    NUMBER_OR_COLUMN = auto()
    NUMBER_BY_COLUMN = auto()
    LABEL_BY_COLUMN = auto()
    PYTHON_ONLY = auto()


def option(default: Any, check: check.Check, shell: CliForm, help: str = "") -> Any:
    """Declare an option as a field of a group. If the default is None, the value may be None without being checked."""
    return field(default=default, metadata={"check": check, "shell": shell, "help": help})


def _one_of(*allowed: str) -> check.Check:
    return partial(check.choice, allowed=allowed)


_nonnegative_integer = partial(check.integer, minimum=0)


def _seed(value: Any, name: str) -> int | None:
    return None if value is None else _nonnegative_integer(value, name)


@dataclass(frozen=True)
class ObjectiveOptions:
    """The model"""

    family: Family = option(Gaussian(), check.as_family, CliForm.WORD, f"One of {', '.join(BUILT_IN)}.")
    l1_ratio: float = option(
        1.0, check.as_l1_ratio, CliForm.NUMBERS, "From 0 (ridge) to 1 (the lasso). Cross-validation takes several."
    )
    penalty: PenaltyForm = option(
        PenaltyForm(),
        check.as_penalty,
        CliForm.WORD,
        "The lasso term's form: l1, mcp, scad or sparse_group. Its γ or share may follow, as in mcp=4.",
    )
    standardize: bool | str = option(
        True, check.as_scaling, CliForm.FLAG, "Penalize each column per standard deviation."
    )
    scale_y: bool | None = option(
        None,
        check.flag,
        CliForm.FLAG,
        "Divide the ridge term by sd(y). On by default for a standardized gaussian elastic net.",
    )
    standardize_y: bool = option(
        True,
        check.flag,
        CliForm.FLAG,
        "Give several responses the same standard deviation, so their units do not matter.",
    )
    intercept: bool = option(True, check.flag, CliForm.FLAG, "Fit an intercept. It is never penalized.")
    relax: bool = option(False, check.flag, CliForm.FLAG, "Also refit each λ's active columns without a penalty.")

    @property
    def divides_ridge(self) -> bool:
        """Whether the ridge term is divided by sd(y). Pure ridge and the lasso do not depend on y's units anyway."""
        if self.scale_y is not None:
            return self.scale_y
        return self.family._is_location and 0 < self.l1_ratio < 1 and bool(self.standardize)


@dataclass(frozen=True)
class GridOptions:
    """The grid of λ"""

    lambdas: Floats | None = option(None, check.as_lambdas, CliForm.NUMBERS, "The values of λ to solve, in any order.")
    n_lambdas: int = option(100, check.integer, CliForm.INTEGER, "The length of the automatic grid.")
    lambda_min_ratio: float | None = option(
        None, check.fraction, CliForm.NUMBER, "The last λ of the automatic grid, as a fraction of the first."
    )
    max_features: int | None = option(
        None, _nonnegative_integer, CliForm.INTEGER, "End the path before more columns than this enter."
    )

    @property
    def length(self) -> int:
        """The number of λ that were asked for."""
        return self.n_lambdas if self.lambdas is None else len(self.lambdas)


@dataclass(frozen=True)
class RowOptions:
    """Values for each row"""

    weights: Any = option(None, check.unchecked, CliForm.COLUMN, "A weight for each row.")
    offset: Any = option(None, check.unchecked, CliForm.COLUMN, "A known value that is added to the linear predictor.")
    exposure: Any = option(
        None, check.unchecked, CliForm.COLUMN, "For a log link: each row's exposure, such as its time at risk."
    )
    strata: Any = option(None, check.unchecked, CliForm.LABEL_COLUMN, "For cox: each row's stratum.")


@dataclass(frozen=True)
class ColumnOptions:
    """Values for each column"""

    penalty_factor: Any = option(
        None,
        check.unchecked,
        CliForm.NUMBER_BY_COLUMN,
        "Multiplies a column's penalty: 0 leaves it unpenalized, and inf leaves it out.",
    )
    lower: Any = option(None, check.unchecked, CliForm.NUMBER_BY_COLUMN, "A lower bound on a coefficient, 0 or less.")
    upper: Any = option(None, check.unchecked, CliForm.NUMBER_BY_COLUMN, "An upper bound on a coefficient, 0 or more.")
    groups: Any = option(
        None,
        check.unchecked,
        CliForm.LABEL_BY_COLUMN,
        "For the group lasso: a group label for each column, or 'factors'.",
    )


@dataclass(frozen=True)
class EncodingOptions:
    """Encoding the columns"""

    covariates: Any = option(None, check.unchecked, CliForm.PYTHON_ONLY)
    missing: str = option(
        "error",
        _one_of("error", "drop", "impute", "indicate"),
        CliForm.WORD,
        "What to do with missing values: error, drop, impute, or indicate (impute, and add an indicator).",
    )
    categorical: Any = option(
        None, check.unchecked, CliForm.LABEL_COLUMNS, "Columns to treat as factors, besides those of text."
    )
    terms: Any = option(None, check.unchecked, CliForm.PYTHON_ONLY)
    interactions: Any = option(None, check.unchecked, CliForm.PYTHON_ONLY)
    feature_names: list[str] | None = option(None, check.as_names, CliForm.PYTHON_ONLY)

    @property
    def finds_pairs(self) -> bool:
        """Whether `interactions` is "auto", or lists that among some pairs."""
        listed = self.interactions if isinstance(self.interactions, list | tuple) else [self.interactions]
        return any(isinstance(item, str) and item == "auto" for item in listed)


@dataclass(frozen=True)
class AccuracyOptions:
    """Accuracy"""

    tol: float = option(
        1e-4, check.fraction, CliForm.NUMBER, "The largest violation of optimality, relative to the penalty's slope."
    )
    max_iter: int | None = option(None, check.integer, CliForm.INTEGER, "The maximum number of iterations for one λ.")


@dataclass(frozen=True)
class AlgorithmOptions:
    """The solver"""

    solver: str = option(
        "auto",
        _one_of("auto", "coordinate_descent", "proximal_gradient"),
        CliForm.WORD,
        "auto, or the textbook coordinate_descent or proximal_gradient.",
    )
    step: float | None = option(None, check.number, CliForm.PYTHON_ONLY)
    warm_start: bool = option(True, check.flag, CliForm.PYTHON_ONLY)
    init: Any = option(None, check.unchecked, CliForm.PYTHON_ONLY)
    trace: bool = option(False, check.flag, CliForm.PYTHON_ONLY)


@dataclass(frozen=True)
class MachineOptions:
    """Threads, device and progress"""

    n_threads: int | None = option(
        None, check.integer, CliForm.INTEGER, "The number of threads. By default, one for each available core."
    )
    device: str | None = option(
        None, check.as_device, CliForm.WORD, "cuda or cuda:1 for a GPU, or cpu. By default, where X already is."
    )
    progress: bool | None = option(
        None,
        check.flag,
        CliForm.FLAG,
        "Show a progress bar. By default, on a terminal or in a notebook after a second.",
    )


@dataclass(frozen=True)
class FoldOptions:
    """Cross-validation"""

    folds: Any = option(
        10, check.unchecked, CliForm.INTEGER_OR_COLUMN, "The number of folds, or the column of each row's fold."
    )
    holdout: Any = option(
        None,
        check.unchecked,
        CliForm.NUMBER_OR_COLUMN,
        "One split in place of folds: the share of rows to hold out, or a column that marks them with 1 or true.",
    )
    forward: Any = option(
        None,
        check.unchecked,
        CliForm.TIME_COLUMN,
        "A column of dates or times. Each fold is then a period, and trains only on earlier rows.",
    )
    fold_groups: Any = option(
        None, check.unchecked, CliForm.LABEL_COLUMN, "Rows that share a label here are held out together."
    )
    repeats: int = option(1, check.integer, CliForm.INTEGER, "How many times to shuffle the rows into folds.")
    metric: Any = option(
        None,
        check.unchecked,
        CliForm.WORD,
        "The score on held-out rows, such as deviance, mae, auc or c_index. By default it is the family's own.",
    )
    seed: int | None = option(0, _seed, CliForm.INTEGER, "The seed of the shuffle.")
    stop_early: bool | None = option(
        None,
        check.flag,
        CliForm.FLAG,
        "End the search once the score has clearly turned. By default, on an automatic grid past 500 nonzeros.",
    )


@dataclass(frozen=True)
class RuleOptions:
    """Choosing λ"""

    at: str = option(
        "min", check.unchecked, CliForm.WORD, "The rule that chooses λ by default: min, 1se, aicc, bic or ebic."
    )


@dataclass(frozen=True)
class AssessOptions:
    """Nested cross-validation"""

    outer: Any = option(
        None,
        check.unchecked,
        CliForm.INTEGER_OR_COLUMN,
        "The outer folds, given as the inner folds are. By default, the same labels or splitter, or else 5.",
    )
    at: Any = option(
        "min", check.unchecked, CliForm.WORD, "The rule that chooses λ in each outer fold, or a value of λ."
    )
    gamma: float | None = option(
        None,
        partial(check.number, high=1, closed=True),
        CliForm.NUMBER,
        "For a relaxed fit: the blend to use in place of the one that the rule chooses.",
    )
    times: Any = option(
        None, check.unchecked, CliForm.NUMBERS, "For cox: when to take the Brier score and calibration."
    )
    subjects: Any = option(
        None, check.unchecked, CliForm.LABEL_COLUMN, "For times with (start, stop) rows: the subject of each row."
    )
    by: Any = option(
        None,
        check.unchecked,
        CliForm.COLUMNS,
        "Compare observed with predicted in the levels of these columns, or of pairs a:b.",
    )


@dataclass(frozen=True)
class StabilityOptions:
    """Stability selection"""

    false_selections: float = option(
        1.0, check.number, CliForm.NUMBER, "The bound on the expected number of false selections."
    )
    pairs: int = option(50, check.integer, CliForm.INTEGER, "How many times to split the rows into halves.")
    fold_groups: Any = option(
        None, check.unchecked, CliForm.LABEL_COLUMN, "Rows that share a label here go to the same half."
    )
    seed: int | None = option(0, _seed, CliForm.INTEGER, "The seed of the shuffle.")


@dataclass(frozen=True)
class InferOptions:
    """Intervals"""

    on: Any = option(None, check.unchecked, CliForm.PYTHON_ONLY)
    cluster: Any = option(
        None,
        check.unchecked,
        CliForm.LABEL_COLUMNS,
        "One or two columns. Rows that share a label may be dependent. Each is also a control, as a fixed effect "
        "where it can be, unless its penalty factor is inf.",
    )
    absorb: Any = option(
        None, check.unchecked, CliForm.LABEL_COLUMNS, "Fixed effects: factors that are always controls, of any size."
    )
    level: float = option(0.95, check.fraction, CliForm.NUMBER, "The confidence level of the intervals.")


@dataclass(frozen=True)
class Options:
    """The checked options of one fit: everything that `fit_path` takes after y."""

    objective: ObjectiveOptions
    grid: GridOptions
    per_row: RowOptions
    per_column: ColumnOptions
    encoding: EncodingOptions
    accuracy: AccuracyOptions
    algorithm: AlgorithmOptions
    machine: MachineOptions

    @classmethod
    def read(cls, given: dict[str, Any]) -> "Options":
        """Check the options of `fit_path` among these keywords, and ignore any others."""
        options = cls(*(read_group(group, given) for group in FIT_GROUPS))
        options._refuse_conflicts()
        return options

    @property
    def family(self) -> Family:
        return self.objective.family

    def _refuse_conflicts(self) -> None:
        grid, family = self.grid, self.family
        if grid.lambdas is not None and (grid.lambda_min_ratio is not None or grid.n_lambdas != GridOptions.n_lambdas):
            raise InputError(
                Argument("lambdas"), " gives the whole grid, so leave out ", Argument("n_lambdas"), " and ",
                Argument("lambda_min_ratio"), ".",
            )  # fmt: skip
        if grid.max_features is not None and self.objective.l1_ratio == 0:
            raise InputError(
                Argument("max_features"), " needs ", Argument("l1_ratio"), " above 0: ridge keeps every column."
            )
        self._refuse_penalty_conflicts()
        if self.objective.scale_y and not family._is_location:
            raise InputError(
                Argument("scale_y"), f" is for the gaussian, huber and quantile families, not {family.name}."
            )
        if family._has_thresholds and not self.objective.intercept:
            raise InputError(
                Use(intercept=False), f" is not for the {family.name} family, whose thresholds are its intercepts."
            )
        if self.algorithm.step is not None and self.algorithm.solver != "proximal_gradient":
            raise InputError(Argument("step"), " is for ", Use(solver="proximal_gradient"), ".")
        if self.per_row.exposure is not None and not family.log_link:
            raise InputError(
                Argument("exposure"), f" needs a log link, which the {family.name} family lacks; use weights or offset."
            )
        if self.per_row.strata is not None and not family._takes_strata:
            raise InputError(Argument("strata"), f" is for the cox and fine_gray families, not {family.name}.")

    def _refuse_penalty_conflicts(self) -> None:
        penalty, algorithm = self.objective.penalty, self.algorithm
        subject = Argument("penalty"), f" is {penalty.name}"
        if penalty != PenaltyForm() and self.objective.l1_ratio == 0:
            raise InputError(
                *subject, ", which replaces the lasso term, so ", Argument("l1_ratio"), " must be above 0."
            )
        if penalty._splits_groups and self.per_column.groups is None:
            raise InputError(*subject, ", which needs ", Argument("groups"), ".")
        given = {"solver": algorithm.solver != "auto", "init": algorithm.init is not None, "trace": algorithm.trace}
        for name in given if not penalty._is_convex else ():
            if given[name]:
                reason = ", whose fit is the point that the default solver reaches from lambda_max. Leave out "
                raise InputError(*subject, reason, Argument(name), ".")


FIT_GROUPS: tuple[type, ...] = tuple(Options.__annotations__.values())


@cache
def options_of(*groups: type) -> dict[str, Field[Any]]:
    """Return the fields of these groups by name."""
    return {item.name: item for group in groups for item in fields(group)}


def defaults_of(*groups: type) -> dict[str, Any]:
    """Return the default of each option of these groups, as a user would write it."""
    defaults = {name: item.default for name, item in options_of(*groups).items()}
    return {name: value.name if isinstance(value, Family | PenaltyForm) else value for name, value in defaults.items()}


def read_group(group: type[Group], given: dict[str, Any]) -> Group:
    """Check this group's options among the given keywords, and ignore the others."""
    checked = {
        name: item.metadata["check"](value, name)
        for name, item in options_of(group).items()  # type: ignore[arg-type]
        if (value := given.get(name, item.default)) is not item.default
    }
    return group(**checked) if checked else _all_defaults(group)  # type: ignore[arg-type]


@cache
def _all_defaults(group: Any) -> Any:
    return group()
