"""The folded concave penalties MCP (Zhang, 2010) and SCAD (Fan and Li, 2001), which do not shrink large coefficients.

Both start with the lasso's slope, which then *tapers* linearly to 0. With groups they act on each group's norm, as in
Huang, Breheny and Ma (2012).
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.penalties.elastic_net import ElasticNet, ElasticNetCertificate
from lambdapath.penalties.forms import PenaltyForm


@dataclass(frozen=True)
class Taper:
    """The slope is whole until a norm is `start` times its threshold λ l1, and is 0 from `end` times on."""

    start: float
    end: float

    def slopes(self, thresholds: Floats, norms: Floats) -> Floats:
        return np.minimum(np.maximum(self.end * thresholds - norms, 0.0) / (self.end - self.start), thresholds)

    def values(self, thresholds: Floats, norms: Floats) -> Floats:
        """Integrate the slopes from 0 to these norms."""
        norms = np.minimum(norms, self.end * thresholds)
        return thresholds * norms - np.maximum(norms - self.start * thresholds, 0.0) ** 2 / (
            2 * (self.end - self.start)
        )


@dataclass(frozen=True)
class _ConcaveForm(PenaltyForm):
    _is_convex: ClassVar[bool] = False
    _taper_start: ClassVar[float]

    gamma: float

    def __post_init__(self) -> None:
        super().__post_init__()
        bound = self._taper_start + 1
        self._check_setting(bound < self.gamma < math.inf, f"finite and above {bound:g}")

    def _taper(self, unit: float) -> Taper:
        return Taper(unit * self._taper_start, unit * self.gamma)

    def _applied_to(self, net: ElasticNet, unit: float) -> ElasticNet:
        return FoldedConcave(**net.fields(), taper=self._taper(unit))

    def _norm_slopes(self, thresholds: Floats, norms: Floats, unit: float) -> Floats:
        return self._taper(unit).slopes(thresholds, norms)


@dataclass(frozen=True)
class MCP(_ConcaveForm):
    """The minimax concave penalty, as a value for `penalty`.

    Its slope at a standardized coefficient β is ``max(λ - abs(β) / gamma, 0)``, so a coefficient beyond γλ is not
    shrunk at all. The objective is not convex. Each certified point is a stationary point, which is reached by
    following the path down from `lambda_max`.

    Parameters
    ----------
    gamma : float, default=3.0
        The concavity γ, which must be above 1. The larger it is, the closer the penalty is to the lasso.

    See Also
    --------
    SCAD : A similar penalty, which is the lasso for small coefficients.

    References
    ----------
    Zhang, C.-H. (2010). Nearly unbiased variable selection under minimax concave penalty. *The Annals of Statistics*,
    38(2), 894–942.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> lp.fit_path(X, 2 * X[:, 0] - X[:, 1], penalty=lp.MCP()).coef(0.2).round(3).tolist()
    [2.0, -1.0, 0.0, 0.0]
    """

    name: ClassVar[str] = "mcp"
    _title: ClassVar[str] = "MCP"
    _taper_start: ClassVar[float] = 0.0

    gamma: float = 3.0


@dataclass(frozen=True)
class SCAD(_ConcaveForm):
    """The smoothly clipped absolute deviation penalty, as a value for `penalty`.

    Its slope at a standardized coefficient β is λ until ``abs(β)`` reaches λ, and then falls linearly, to 0 at γλ. As
    for `MCP`, each certified point is a stationary point, which is reached by following the path from `lambda_max`.

    Parameters
    ----------
    gamma : float, default=3.7
        The concavity γ, which must be above 2. Fan and Li call it a.

    References
    ----------
    Fan, J. and Li, R. (2001). Variable selection via nonconcave penalized likelihood and its oracle properties.
    *Journal of the American Statistical Association*, 96(456), 1348–1360.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> lp.fit_path(X, 2 * X[:, 0] - X[:, 1], penalty=lp.SCAD()).coef(0.2).round(3).tolist()
    [2.0, -1.0, 0.0, 0.0]
    """

    name: ClassVar[str] = "scad"
    _title: ClassVar[str] = "SCAD"
    _taper_start: ClassVar[float] = 1.0

    gamma: float = 3.7


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldedConcave(ElasticNet):
    """An elastic net whose l1 term tapers. At zero it is unchanged, and so are `lambda_max` and screening."""

    taper: Taper

    def slopes(self, beta: Floats, lam: float) -> Floats:
        """Return the slope of the tapered term in each coefficient's group norm."""
        return self.taper.slopes(lam * self.l1, self.norms(beta))

    def is_unrestrained(self, beta: Floats, lam: float) -> Mask:
        """Mark the coefficients that could grow without any further penalty."""
        is_unbounded = np.isinf(np.where(beta > 0, self.upper, self.lower)) & ((beta != 0) | self.unlimited)
        return (self.slopes(beta, lam) == 0) & (lam * self.l2 == 0) & is_unbounded

    def value(self, beta: Floats, lam: float) -> float:
        values = self.taper.values(lam * self.l1, self.norms(beta))
        return float((values[self.group_starts] if self.grouped else values).sum() + lam * self.l2 @ beta**2 / 2)

    def prox(self, beta: Floats, lam: float, step: float) -> Floats:
        """Minimize over each of the three pieces of the norm, and take the best. A long step makes one concave."""
        norms, thresholds = self.norms(beta), lam * self.l1
        start, end, width = self.taper.start, self.taper.end, self.taper.end - self.taper.start
        ridge = 1 + step * lam * self.l2
        tapered = (norms - step * thresholds * end / width) / np.maximum(ridge - step / width, np.finfo(float).eps)
        pieces = np.array([(norms - step * thresholds) / ridge, tapered, norms / ridge])
        pieces = pieces.clip([0 * thresholds, start * thresholds, end * thresholds], np.inf)
        pieces[:2] = np.minimum(pieces[:2], [start * thresholds, end * thresholds])
        pieces = np.minimum(pieces, np.where(beta > 0, self.upper, -self.lower))
        objectives = pieces * (ridge * pieces / 2 - norms) + step * self.taper.values(thresholds, pieces)
        return beta * np.choose(objectives.argmin(axis=0), pieces) / np.where(norms > 0, norms, 1.0)

    def proximal_step(self, beta: Floats, gradient: Floats, lam: float, step: float) -> Floats:
        return self.prox(beta - step * gradient, lam, step)

    def violation(self, beta: Floats, gradient: Floats, lam: float) -> Floats:
        return self.tangent(beta, lam).violation(beta, gradient, lam)

    def tangent(self, beta: Floats, lam: float) -> ElasticNet:
        """Return the elastic net that has this penalty's slopes at β."""
        return ElasticNet(**self.fields(l1=self.slopes(beta, lam) / (lam or 1.0)))

    def certificate(self, floor: Floats, ceiling: Floats, strict: bool = False) -> "ConcaveCertificate":
        return ConcaveCertificate(super().certificate(floor, ceiling, strict).compiled, self)


class ConcaveCertificate(ElasticNetCertificate):
    """The test of stationarity. It is the elastic net's test, with the smooth concave part counted as loss."""

    def __init__(self, compiled: native.CompiledPenalty, penalty: FoldedConcave) -> None:
        super().__init__(compiled, len(penalty))
        self.penalty = penalty

    def take(self, indices: Ints) -> "ConcaveCertificate":
        return ConcaveCertificate(self.compiled.take(indices), self.penalty.take(indices))

    def assess(self, statistics: Floats, beta: Floats, gradient: Floats) -> Floats:
        violations, taper = np.empty(self.size), self.penalty.taper
        working = np.zeros(self.size, bool)
        self.compiled.assess_tapered(taper.start, taper.end, statistics, beta, gradient, working, violations)
        return violations
