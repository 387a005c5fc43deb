"""Folds, and the fits and scores on them."""
