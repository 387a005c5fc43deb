"""The values of the option `penalty`. Each says what stands in place of the elastic net's term λ|β|."""

from dataclasses import astuple, dataclass, fields
from numbers import Real
from typing import ClassVar

from lambdapath._support.types import Floats
from lambdapath.errors import Argument, InputError, InputTypeError
from lambdapath.penalties.elastic_net import ElasticNet


@dataclass(frozen=True)
class PenaltyForm:
    """The l1 norm itself, as in the lasso and the group lasso. The other forms derive from it."""

    name: ClassVar[str] = "l1"
    _title: ClassVar[str] = "lasso"
    _is_convex: ClassVar[bool] = True  # Otherwise a certified point is stationary, and need not be the optimum.
    _splits_groups: ClassVar[bool] = False  # If True, some members of a nonzero group can be zero.

    @property
    def _has_exact_events(self) -> bool:
        """Whether events can be located between grid points, which needs a continuous path and whole groups."""
        return self._is_convex and not self._splits_groups

    def _applied_to(self, net: ElasticNet, unit: float) -> ElasticNet:
        """Return the penalty that the solver follows in place of this elastic net.

        Where a coefficient is compared with λ, it is first divided by `unit`.
        """
        return net

    def _norm_slopes(self, thresholds: Floats, norms: Floats, unit: float) -> Floats:
        """Return the slope in each group's norm, given the slopes that the group lasso would have."""
        return thresholds

    @property
    def _text(self) -> str:
        """The form as the command line and saved files spell it, such as "mcp=3.0"."""
        return "=".join([self.name, *map(repr, astuple(self))])

    def _check_setting(self, is_valid: bool, rule: str) -> None:
        (setting,), (value,) = fields(self), astuple(self)
        if not is_valid:
            message = f" is {self.name}, whose {setting.name} must be {rule}, not {value!r}."
            raise InputError(Argument("penalty"), message)

    def __post_init__(self) -> None:
        for setting, value in zip(fields(self), astuple(self), strict=True):
            if isinstance(value, bool) or not isinstance(value, Real):
                raise InputTypeError(f"{type(self).__name__}'s {setting.name} must be one number, not {value!r}.")
            object.__setattr__(self, setting.name, float(value))
