"""Intervals for variables that were named in advance, by double selection.

One lasso finds the controls that predict y, and another those that predict the target. A control that both miss is
weak in both, and so biases the unpenalized refit on the target and both sets too little to matter.
"""

from lambdapath.judging.inference.estimates import Estimate, estimate_effects

__all__ = ["Estimate", "estimate_effects"]
