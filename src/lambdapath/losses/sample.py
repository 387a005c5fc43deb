"""The rows that one fit learns from."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.designs import Moments
from lambdapath.solver.interfaces import Loss


class Scaling(NamedTuple):
    """The loss's coefficients are those of (X[:, columns] − centre) / scale, after the intercepts.

    Column c's coefficient for output k is coordinate (c + 1) × outputs + k.
    """

    columns: Ints
    centre: Floats
    scale: Floats
    centred: bool
    origin: Floats  # taken from y first, so that a large mean costs no digits


class Sample(ABC):
    n_outputs: int
    summary: Moments  # of X
    response: Moments  # of y, less the offset for least squares

    @abstractmethod
    def loss(self, scaling: Scaling) -> Loss: ...


def column_moments(values: Floats, weights: Floats) -> Moments:
    pivot = values[weights.argmax()]
    gaps = values - pivot
    return Moments.about(pivot, len(values), weights.sum(), weights @ gaps, weights @ np.square(gaps))
