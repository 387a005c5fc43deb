"""The cost model: what each kind of work costs, in flops of a large dense matrix product.

The solver chooses among its methods by multiplying these constants by counts of operations. It never reads the clock,
so its choices do not depend on how busy the machine is. `benchmarks/cost_model.py` measures the constants again. One
that is off by a factor of two costs little time, and has no effect on the tolerance that a solution is certified to.
"""

# Python's overhead
ITERATION = 4e6  # A few dozen NumPy calls on small arrays, as in a proximal Newton iteration that uses no kernel.
COMPILED_ITERATION = 3e5  # The fixed cost of one iteration of the compiled loop.
CALLBACK = 1.6e6  # One call from the compiled loop back to Python, for a pass or a quadratic solve.
SET_UP = 8e6  # The fixed cost of taking a new Hessian and setting up a quadratic method on it.
STRONG_SET_COORDINATE = 2500.0  # One iteration's bookkeeping, per coordinate of the strong set.
NUMPY_ENTRY = 50.0  # A NumPy operation on a large array, per entry.

# Minimizing the penalized quadratic model
STORED_ENTRY = 500.0  # Allocating a large Hessian and copying into it, per entry.
FACTORING = 0.5  # A Cholesky factorization of size m, per m³.
ELIMINATING = 0.4  # The same factorization in large blocks.
EIGENPROBLEM = 25.0  # A symmetric eigendecomposition of size m, per m³.
MAX_ROWS_FOR_ROOT = 2000  # Decomposing a larger Hessian in η would take one LAPACK call too long for Ctrl-C.
ACTIVE_SET_SOLVE = 60.0  # The active-set method at one λ, per nonzero coefficient and working-set coordinate.
REDUCED_SOLVE = 8.0  # The same method with most coefficients eliminated, in the same units.
REDUCED_COEFFICIENT = 1e4  # Its further cost per working-set coordinate, for the coefficients that remain.
SMALL_SOLVE = 15.0  # Solving a small working set of size m at one λ, per m².
SWEEP_COEFFICIENT = 400.0  # A sweep of coordinate descent, per coefficient and λ.
GRAM_SWEEP_ENTRY = 6.0  # A sweep that reads the Hessian, per entry and λ.
CLUSTER_COEFFICIENT = 3000.0  # The same, within a cluster of dense columns whose Gram matrix it reads.
DENSE_SWEEP_ENTRY = 3.0  # A sweep that reads dense columns, per entry and λ.
SPARSE_SWEEP_ENTRY = 30.0  # A sweep that reads sparse columns, per stored entry and λ.
ELIMINATED = 500.0  # Eliminating one coefficient in closed form from a Newton step.
ELIMINATED_ENTRY = 15.0  # The same elimination, per entry that couples the coefficient to the remaining unknowns.
BLOCK_ENTRY = 50.0  # A proximal step on one class's block of the Hessian, per entry.
SWEPT_ENTRY = 3.0  # Freeing one coefficient of such a block, per entry.
BAND_ENTRY = 200.0  # Solving a banded problem at one λ, per entry of its columns.

# Losses
ROW_LOSS = 100.0  # One row's loss and derivative, for a typical family.
ROW_WEIGHT = 500.0  # One row's working weight, computed and passed to coordinate descent.
WRITTEN_ENTRY = 150.0  # Making a column dense, centred and weighted, per entry.
ASSEMBLED_ENTRY = 300.0  # Assembling the Hessian of several outputs from Gram matrices, per entry.

# Products with X
DENSE_ENTRY = 2.0  # Multiplying one entry of a dense X by one vector, which defines the unit.
FETCHED_ENTRY = 30.0  # Reading one entry of a dense X from main memory.
COPIED_ENTRY = 40.0  # Centring one entry of a dense X and copying it into a panel.
QUANTIZED_SHARE = 0.3  # The cost of a product of 16-bit columns, as a fraction of the exact product's.
SPARSE_ENTRY = 12.0  # Multiplying one stored entry of a sparse X by one vector.
GENOTYPE_ENTRY = 0.7  # Multiplying one two-bit call by one vector.
BUNDLE_ENTRY = 4.0  # Multiplying one factor code of a table by one vector.
POINTS_PER_READ = 8.0  # A product with one vector, over the cost per vector of a product with many.
POINTS_PER_FETCH = 30.0  # The same ratio, where dense columns have to come from main memory.
SPARSE_PAIR = 40.0  # One pair of entries from a row, in the Gram matrix of a sparse X.
LEVEL_PAIR = 30.0  # One pair of levels from a row, in the Gram matrix of a table.
CENTRED_GRAM_ENTRY = 100.0  # Clearing, mirroring and centring a sparse X's Gram matrix, per entry.

# Each family's loss and derivative, per row, output and λ
SQUARED_LOSS = 20.0
POISSON_LOSS = 60.0
GAMMA_LOSS = 100.0
LOGISTIC_LOSS = 100.0
SOFTPLUS_LOSS = 150.0
TWEEDIE_LOSS = 130.0
SOFTMAX_LOSS = 120.0
NUMPY_LOSS = 300.0  # Cox's loss, or that of a family without a kernel.

# Dask
PARTITIONED_PASS = 1e10  # Scheduling one pass.
PARTITIONED_ENTRY = 600.0  # Fetching and decoding one entry of X.
PARTITIONED_HESSIAN_ENTRY = 1000.0  # Sending one entry of a Hessian back from a worker, and adding it.

# GPUs. These figures come from the data sheet of a card that is fast in float64, and have not been measured.
LAUNCH = 4e5  # Launching one kernel.
TRANSFER = 1e6  # Sending a small array in either direction, and waiting for the device.
DEVICE_FLOP = 0.002
DEVICE_ENTRY = 0.5  # Converting one entry of X to float64, and reading it for two products.
DEVICE_ROW_LOSS = 5.0  # One row's loss and derivative, which take about a dozen kernels.
