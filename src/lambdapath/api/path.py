"""A fitted path."""

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.api.readable import Readable
from lambdapath.families import Family


class Path(Readable):
    """Solutions for a decreasing grid of λ, each with its certificate. L counts λ, p columns and K outputs."""

    @property
    def family(self) -> Family:
        return self._fit.family

    @property
    def lambda_max(self) -> float:
        """The smallest λ at which every penalized coefficient is zero."""
        return self._fit.lambda_max

    @property
    def stop_reason(self) -> str:
        return self._fit.stop_reason

    @property
    def coefs(self) -> Floats:
        """(L, p), or (L, K, p). Expanded from sparse storage on each use."""
        return self._fit.expand(self._fit.solution)

    @property
    def intercepts(self) -> Floats:
        """(L,), or (L, K)."""
        intercepts = self._fit.solution.intercepts
        return intercepts[:, 0] if self._fit.n_outputs == 1 else intercepts

    @property
    def n_nonzero(self) -> Ints:
        return self._fit.solution.n_nonzero

    @property
    def deviance_explained(self) -> Floats:
        return self._fit.solution.deviance_explained

    @property
    def kkt(self) -> Floats:
        """Each λ's largest violation of the optimality conditions, as a share of the penalty's slope."""
        return self._fit.solution.kkt

    @property
    def converged(self) -> Mask:
        return self._fit.solution.converged

    @property
    def n_iter(self) -> Ints:
        return self._fit.solution.n_iter

    @property
    def trace(self) -> list[Floats] | None:
        """With `trace=True`: each λ's iterates, the start first."""
        return self._fit.trace
