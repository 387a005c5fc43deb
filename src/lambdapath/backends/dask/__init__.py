"""Rows in Dask partitions. Each pass sends coefficients to the workers, and only sums come back."""
