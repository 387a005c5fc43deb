"""Plumbing with no statistics in it: threads, memory, progress, files and array types."""
