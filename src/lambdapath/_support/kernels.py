"""The compiled kernels."""

from lambdapath import _native as native

__all__ = ["native"]
