"""Measure how well a model predicts, and how far its selected variables and effects can be trusted.

- `assessment` scores a model on held-out rows, and `censoring` adds the scores for survival data.
- `calibration` compares observed with predicted values, in the levels that `groupings` makes.
- `nested` repeats the whole fitting procedure in outer folds.
- `prediction_intervals` implements CV+.
- `stability` implements stability selection.
- `inference/` gives confidence intervals by double selection.
"""
