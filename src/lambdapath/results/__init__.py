"""Immutable paths and cross-validation results, prediction, and the saved format."""
