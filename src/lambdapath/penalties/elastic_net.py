"""The elastic net (Zou and Hastie, 2005), with groups (Yuan and Lin, 2006) and limits.

The lasso (Tibshirani, 1996) and ridge (Hoerl and Kennard, 1970) are its two ends. The other built-in penalties
derive from it. native/quadratic/penalty.hpp has the same formulas for them.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints, Mask, ScreeningBound
from lambdapath.penalties.base import Certificate, Penalty

# In a group whose columns differ greatly in size, rounding in a large column's gradient would swamp the test of the
# small ones. So the solver ignores this share of the large column's floor.
ROUNDING_ALLOWANCE = 1e-9


@dataclass(frozen=True, eq=False, kw_only=True)
class ElasticNet(Penalty):
    """The sum over groups of λ (l1 ‖β‖ + l2 ‖β‖² / 2), where β is the group's coefficients."""

    l1: Floats
    l2: Floats
    group_weight: Floats  # l1 includes this factor, which is usually the square root of the group's size.
    unmerged_l2: Floats | None = None  # l2 as it was before duplicate columns were merged.

    @classmethod
    def ungrouped(
        cls, l1: Floats, l2: Floats, lower: Floats | None = None, upper: Floats | None = None
    ) -> "ElasticNet":
        """Return the penalty in which each coefficient is a group by itself. By default there are no limits."""
        size = len(l1)
        lower = np.full(size, -np.inf) if lower is None else lower
        upper = np.full(size, np.inf) if upper is None else upper
        return cls(
            l1=l1, l2=l2, lower=lower, upper=upper, group=np.arange(size), group_weight=np.ones(size), grouped=False
        )

    def fields(self, **changes: Any) -> dict[str, Any]:
        """Return the keywords that build this elastic net, without any that a subclass adds."""
        return {name: getattr(self, name) for name in ElasticNet.__dataclass_fields__} | changes

    @property
    def member_l1(self) -> Floats:
        """The weight of a further term λ|β| for each member of a group, which only a sparse group lasso has."""
        return np.zeros(len(self))

    @cached_property
    def unpenalized(self) -> Mask:
        return self.l1 + self.l2 == 0

    @cached_property
    def smooth(self) -> Mask:
        """A mask of the coefficients without an l1 term, which no threshold holds at zero."""
        return self.l1 == 0

    @cached_property
    def has_ridge(self) -> bool:
        return bool(self.l2.any())

    @property
    def thresholds(self) -> Floats:
        """The gradient at which each coefficient enters when λ = 1, if all its group's gradients are equal."""
        return self.l1 / self.group_weight

    @property
    def is_uniform(self) -> bool:
        """Whether there are no groups, and all penalized coefficients have the same l1 and the same l2."""
        l1, l2 = self.l1[~self.unpenalized], self.l2[~self.unpenalized]
        return not self.grouped and l1.min() == l1.max() and l2.min() == l2.max()

    def value(self, beta: Floats, lam: float) -> float:
        return lam * self.change(np.zeros(len(beta)), beta)

    def change(self, before: Floats, after: Floats) -> float:
        """Return the change in the penalty at λ = 1, without the cancellation of subtracting two values."""
        return self.changes(before[:, None], after[:, None]).item(0)

    def changes(self, before: Floats, after: Floats) -> Floats:
        """Return `change` for each column of two (coefficients, points) matrices."""
        growth = (after - before) * (after + before)
        norms = self.norms(before) + self.norms(after)
        return self.l1 @ (growth / np.where(norms > 0, norms, 1.0)) + self.l2 @ growth / 2

    def prox(self, beta: Floats, lam: float, step: float) -> Floats:
        return self.clip(self._soft_threshold(beta, step * lam) / (1 + step * lam * self.l2))

    def proximal_step(self, beta: Floats, gradient: Floats, lam: float, step: float) -> Floats:
        """Count the ridge term as part of the loss, so that the proximal map is plain soft-thresholding."""
        return self.clip(self._soft_threshold(beta - step * (gradient + self.ridge_gradient(beta, lam)), step * lam))

    def violation(self, beta: Floats, gradient: Floats, lam: float) -> Floats:
        descent = -gradient - self.ridge_gradient(beta, lam)
        norms = self.norms(beta)
        descent = np.where(
            norms > 0,
            descent - lam * self.l1 * beta / np.where(norms > 0, norms, 1.0),
            self._soft_threshold(descent, lam),
        )
        return self.norms(self._within_limits(descent, beta))

    def entry_lambdas(self, gradient: Floats) -> Floats:
        sizes = self.norms(self._within_limits(-gradient, 0.0))
        return np.divide(sizes, self.l1, out=np.where(sizes > 0, np.inf, 0.0), where=~self.smooth)

    def relative_gradient(self, gradient: Floats, indices: Ints, signed: Mask) -> Floats:
        """Divide the gradient on these whole groups by their l1. Where not `signed`, it takes the group's norm."""
        sizes = self.take(indices).norms(gradient) if self.grouped else np.abs(gradient)
        return np.where(signed, gradient, sizes) / self.l1[indices]

    def certificate(self, floor: Floats, ceiling: Floats, strict: bool = False) -> "ElasticNetCertificate":
        member_l1 = self.member_l1
        slope_l1 = self.l1 / np.maximum(self.group_weight, 1) + member_l1
        slope_l2 = (self.l2 if self.unmerged_l2 is None else self.unmerged_l2).copy()
        # An unpenalized coefficient has no slope, so its violation is divided by the smallest of the others.
        unpenalized = self.unpenalized
        weakest = np.where(unpenalized, np.inf, slope_l1 + slope_l2).argmin()
        slope_l1[unpenalized] = slope_l1[weakest]
        slope_l2[unpenalized] = slope_l2[weakest]
        # A group takes the smallest floor of its members, so that a large column loosens the test of no other.
        group_floor = self.per_group(floor, np.minimum)
        compiled = native.CompiledPenalty(
            l1=self.l1,
            l2=self.l2,
            member_l1=member_l1,
            lower=self.lower,
            upper=self.upper,
            group=self.group,
            slope_l1=slope_l1,
            slope_l2=slope_l2,
            floor=group_floor,
            ceiling=np.where(unpenalized, ceiling, np.inf),
            rounding=(0 if strict else ROUNDING_ALLOWANCE) * (floor - group_floor),
        )
        return ElasticNetCertificate(compiled, len(self))

    def min_slope(self, largest: Floats) -> Floats:
        penalized = ~self.unpenalized
        return self.thresholds[penalized].min() + self.l2[penalized].min() * largest

    def ridge_gradient(self, beta: Floats, lam: float) -> Floats:
        return lam * self.l2 * beta

    def ridge_curvature(self, lam: float) -> float:
        return lam * float(self.l2.max())

    def ridge_scales(self, gradient: Floats, curvatures: Floats) -> tuple[Floats, float] | None:
        """Return the λ at which ridge halves each coefficient, and c such that a large λ lowers the loss by c / λ."""
        if not self.has_ridge:
            return None
        ridged = self.l2 > 0
        l2 = self.l2[ridged]
        return curvatures[ridged] / l2, (gradient[ridged] ** 2 / l2).sum()

    def merged(self, counts: Ints) -> "ElasticNet":
        """Return the penalty in which each coefficient stands for the sum of `counts` equal coefficients."""
        return replace(self, l2=self.l2 / counts, unmerged_l2=self.l2)

    def _soft_threshold(self, beta: Floats, amount: float) -> Floats:
        norms = self.norms(beta)
        return beta / np.where(norms > 0, norms, 1.0) * np.maximum(norms - amount * self.l1, 0.0)

    def _within_limits(self, direction: Floats, beta: Floats | float) -> Floats:
        """Zero the entries of a direction that would take β beyond a limit."""
        return np.where(np.where(direction > 0, beta < self.upper, beta > self.lower), direction, 0.0)


class ElasticNetCertificate(Certificate):
    """The compiled certificate, whose divisor is the slope λ [α v + (1 − α) min(v max|β|, max v|β|)].

    Here α is `l1_ratio` and v the penalty factor. Both maxima are over the penalized coefficients, so that a large
    unpenalized one loosens nothing. This choice of divisor is ours.
    """

    def __init__(self, compiled: native.CompiledPenalty, size: int) -> None:
        self.compiled = compiled
        self.size = size

    def take(self, indices: Ints) -> "ElasticNetCertificate":
        """Restrict the certificate to some whole groups. Its results are unchanged if all other β are zero."""
        return ElasticNetCertificate(self.compiled.take(indices), len(indices))

    def assess(self, statistics: Floats, beta: Floats, gradient: Floats) -> Floats:
        violations = np.empty(self.size)
        self.compiled.assess(statistics, beta, gradient, np.zeros(self.size, bool), violations)
        return violations

    def assess_some(self, statistics: Floats, beta: Floats, gradient: Floats, zeros: Mask) -> tuple[Floats, Floats]:
        """Return the worst violation among some groups that are zero: for each point, and for each coefficient."""
        self.compiled.assess(statistics, beta, gradient, zeros, np.empty(self.size))
        worst, violations = statistics[native.WORKING_KKT].copy(), np.empty(self.size)
        self.compiled.assess(statistics, beta, gradient, ~zeros, violations)
        return worst, violations

    def entry_lambdas(self, gradient: Floats) -> Floats:
        """Compute `ElasticNet.entry_lambdas` in one compiled loop."""
        out = np.empty(self.size)
        self.compiled.entry_lambdas(gradient, out)
        return out

    def may_enter(self, lambdas: Floats, gradient: ScreeningBound) -> Mask:
        """Mark the zero coefficients that the bound cannot prove to be optimal at all of these λ."""
        out = np.empty(self.size, bool)
        self.compiled.may_enter(lambdas, gradient, out)
        return out
