"""Penalties. They see coefficients, and never rows."""

from lambdapath.penalties.penalty import Penalty

__all__ = ["Penalty"]
