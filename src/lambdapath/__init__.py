"""Fast, certified lasso, ridge and elastic-net paths, with cross-validation that cannot leak."""

from lambdapath.errors import ConvergenceWarning, NoOptimumError, TooLargeError
from lambdapath.families import Binomial, Cox, Family, Multinomial, NegativeBinomial, Tweedie
from lambdapath.fitting import cv_path, fit_path
from lambdapath.results.cv import CrossValidation
from lambdapath.results.path import Path
from lambdapath.selection import select_lambda

__version__ = "0.1.0"
