"""Products with X. Nothing else in the package reads it."""

from lambdapath.designs.base import Compressed, Design, Matrix
from lambdapath.designs.dense import DenseDesign, DenseMatrix
from lambdapath.designs.moments import Moments
from lambdapath.designs.sparse import SparseMatrix

__all__ = ["Compressed", "DenseDesign", "DenseMatrix", "Design", "Matrix", "Moments", "SparseMatrix"]
