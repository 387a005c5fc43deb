"""The sparse group lasso (Simon, Friedman, Hastie and Tibshirani, 2013), which selects groups and their members."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.penalties.elastic_net import ElasticNet
from lambdapath.penalties.forms import PenaltyForm


@dataclass(frozen=True)
class SparseGroup(PenaltyForm):
    """The sparse group lasso, as a value for `penalty`. It needs `groups`.

    For each group g, the lasso term becomes ``share * sum(abs(beta_g)) + (1 - share) * sqrt(len(g)) * norm(beta_g)``.
    Whole groups are then set to zero, and so are some members of the groups that stay.

    Parameters
    ----------
    share : float, default=0.5
        The weight of the members' own penalties, from 0 (the group lasso) to 1 (the lasso).

    References
    ----------
    Simon, N., Friedman, J., Hastie, T. and Tibshirani, R. (2013). A sparse-group lasso. *Journal of Computational and
    Graphical Statistics*, 22(2), 231–245.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> X = np.random.default_rng(0).normal(size=(200, 6))
    >>> path = lp.fit_path(X, 2 * X[:, 0] - X[:, 1], groups=list("aaabbb"), penalty=lp.SparseGroup(0.5))
    >>> np.flatnonzero(path.coef(0.2)).tolist()
    [0, 1]
    """

    name: ClassVar[str] = "sparse_group"
    _title: ClassVar[str] = "sparse group lasso"
    _splits_groups: ClassVar[bool] = True

    share: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_setting(0 <= self.share <= 1, "from 0 to 1")

    def _applied_to(self, net: ElasticNet, unit: float) -> ElasticNet:
        if self.share == 0 or not net.grouped:
            return net
        if self.share == 1:
            return ElasticNet.ungrouped(net.thresholds, net.l2, net.lower, net.upper)
        members, norms = self.share * net.thresholds, (1 - self.share) * net.l1
        is_alone = net.per_group(np.ones(len(net))) == 1  # A group of one has only one absolute value.
        l1, member_l1 = np.where(is_alone, norms + members, norms), np.where(is_alone, 0.0, members)
        return SparseGroupLasso(**net.fields(l1=l1), members=member_l1)

    def _norm_slopes(self, thresholds: Floats, norms: Floats, unit: float) -> Floats:
        return (1 - self.share) * thresholds


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseGroupLasso(ElasticNet):
    """An elastic net with groups, plus λ `members` |β| for each coefficient of a group of several."""

    members: Floats

    @property
    def member_l1(self) -> Floats:
        return self.members

    @property
    def thresholds(self) -> Floats:
        return super().thresholds + self.members

    def changes(self, before: Floats, after: Floats) -> Floats:
        return super().changes(before, after) + self.members @ (np.abs(after) - np.abs(before))

    def violation(self, beta: Floats, gradient: Floats, lam: float) -> Floats:
        nearest = np.where(
            beta == 0, self._shrink_members(gradient, lam), gradient + lam * self.members * np.sign(beta)
        )
        norms = self.norms(beta)
        slopes = nearest + lam * beta * (self.l2 + self.l1 / np.where(norms > 0, norms, 1.0))
        excess = self.norms(self._within_limits(-slopes, beta)) - lam * self.l1 * (norms == 0)
        return np.maximum(excess, 0.0)

    def entry_lambdas(self, gradient: Floats) -> Floats:
        """Find each group's root of ‖soft(gradient, λ members)‖ = λ l1, by the compiled search."""
        ones = np.ones(len(self))
        return self.certificate(ones, ones).entry_lambdas(gradient)

    def _soft_threshold(self, beta: Floats, amount: float) -> Floats:
        return super()._soft_threshold(self._shrink_members(beta, amount), amount)

    def _shrink_members(self, values: Floats, amount: float) -> Floats:
        return np.sign(values) * np.maximum(np.abs(values) - amount * self.members, 0.0)
