"""Fast, certified lasso, ridge and elastic-net paths, with cross-validation that cannot leak."""

from typing import TYPE_CHECKING

from lambdapath.api.assessment import Assessment, Stability
from lambdapath.api.each import CrossValidations, cv_each
from lambdapath.api.evaluation import assess, infer, stability
from lambdapath.api.fitting import compare_starts, cv_path, fit_path, load
from lambdapath.api.path import CrossValidation, Path
from lambdapath.errors import ConvergenceWarning, DataChangedError, NoOptimumError, TooLargeError
from lambdapath.families import (
    Binomial,
    Cox,
    Family,
    FineGray,
    Huber,
    Multinomial,
    NegativeBinomial,
    Ordinal,
    Quantile,
    Tweedie,
)
from lambdapath.inputs.genotypes import Genotypes, read_plink
from lambdapath.inputs.terms import Smooth, Steps
from lambdapath.penalties import MCP, SCAD, SparseGroup
from lambdapath.selection.rules import select_lambda
from lambdapath.training import AdaptiveLasso

if TYPE_CHECKING:
    from lambdapath.api.estimators import PathClassifier, PathRegressor, PathSurvival

__version__ = "0.3.0"

__all__ = [
    "MCP",
    "SCAD",
    "AdaptiveLasso",
    "Assessment",
    "Binomial",
    "ConvergenceWarning",
    "Cox",
    "CrossValidation",
    "CrossValidations",
    "DataChangedError",
    "Family",
    "FineGray",
    "Genotypes",
    "Huber",
    "Multinomial",
    "NegativeBinomial",
    "NoOptimumError",
    "Ordinal",
    "Path",
    "PathClassifier",
    "PathRegressor",
    "PathSurvival",
    "Quantile",
    "Smooth",
    "SparseGroup",
    "Stability",
    "Steps",
    "TooLargeError",
    "Tweedie",
    "assess",
    "compare_starts",
    "cv_each",
    "cv_path",
    "fit_path",
    "infer",
    "load",
    "read_plink",
    "select_lambda",
    "stability",
]


if not TYPE_CHECKING:  # A type checker that saw this function would accept any name.

    def __getattr__(name: str) -> object:
        """Import the estimators on first use, since scikit-learn takes a second to load."""
        if name not in __all__:
            raise AttributeError(f"module 'lambdapath' has no attribute {name!r}")
        from lambdapath.api import estimators

        return getattr(estimators, name)
