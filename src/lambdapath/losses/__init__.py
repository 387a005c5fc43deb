"""Where a design meets a family. A sample is some rows; given the columns' scales, it makes the solver's loss."""

from lambdapath.losses.moments import MomentSample
from lambdapath.losses.rows import RowSample
from lambdapath.losses.sample import Sample

__all__ = ["MomentSample", "RowSample", "Sample"]
