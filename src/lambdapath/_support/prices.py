"""What each kind of work costs, in flops of a large dense matrix product.

The solver chooses its methods from these prices and from counted operations, never from the clock, so that a busy
machine gets the same answer as an idle one. `benchmarks/prices.py` measures them again. A price that is off by a
factor of two costs little time, and never changes what is certified.
"""

# The interpreter
ROUND = 5e6  # one round of the solver, on a problem of no size

# Products with X
FETCHED_ENTRY = 30.0  # reading one entry of dense X from memory
COPIED_ENTRY = 40.0  # centring it and copying it into a panel
ROUNDED_SHARE = 0.3  # of an exact product's price, for 16-bit columns
SPARSE_ENTRY = 12.0  # one stored entry of sparse X, for one point
BUNDLE_ENTRY = 4.0  # one code of a table, for one point
POINTS_PER_READ = 8.0  # what a product with one vector costs, in points of a wide product
SPARSE_PAIR = 40.0  # the product of two entries of a sparse row, in a Gram matrix
LEVEL_PAIR = 30.0  # the same for two of a row's levels
CENTRED_GRAM_ENTRY = 100.0  # clearing, mirroring and centring one entry of a sparse Gram matrix

# Dask
PARTITIONED_PASS = 1e10  # scheduling one pass
PARTITIONED_ENTRY = 600.0  # fetching and decoding one entry of X
