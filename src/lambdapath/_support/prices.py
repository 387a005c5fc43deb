"""What each kind of work costs, in flops of a large dense matrix product.

The solver chooses its methods from these prices and from counted operations, never from the clock, so that a busy
machine gets the same answer as an idle one. `benchmarks/prices.py` measures them again. A price that is off by a
factor of two costs little time, and never changes what is certified.
"""

# The interpreter
ROUND = 5e6  # one round of the solver, on a problem of no size

# Dask
PARTITIONED_PASS = 1e10  # scheduling one pass
PARTITIONED_ENTRY = 600.0  # fetching and decoding one entry of X
