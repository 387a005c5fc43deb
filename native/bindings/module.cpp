// The Python module of one kernel variant, which the build names `_native_<variant>`. Its signatures are repeated in
// src/lambdapath/_native.pyi. Every kernel that can take long is called without the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/casters.hpp"
#include "losses/ordinal.hpp"
#include "losses/pass.hpp"
#include "losses/rounded_pass.hpp"
#include "newton/newton.hpp"
#include "products/dense.hpp"
#include "products/genotypes.hpp"
#include "products/sparse.hpp"
#include "products/table.hpp"
#include "quadratic/active_set.hpp"
#include "quadratic/banded.hpp"
#include "quadratic/class_blocks.hpp"
#include "quadratic/elimination.hpp"
#include "quadratic/operators.hpp"
#include "quadratic/partial_cholesky.hpp"

RECORD(ScreeningBound, FIELD(products) && FIELD(combination) && FIELD(column_norms) && FIELD(error))
RECORD(LevelTrend, FIELD(gradient) && FIELD(rate))
RECORD(Models, FIELD(lambdas) && FIELD(tolerances) && FIELD(expansion_points) && FIELD(gradients) && FIELD(starts) &&
                   FIELD(n_pending))
RECORD(StoredColumns,
       FIELD(values) && FIELD(rows) && FIELD(starts) && FIELD(stored) && FIELD(output) && FIELD(factor) && FIELD(shift))
RECORD(Points, FIELD(statistics) && FIELD(beta) && FIELD(gradient))
RECORD(MethodCost, FIELD(refresh) && FIELD(solve) && FIELD(batch) && FIELD(minimizes_loss))
RECORD(StrongSetCost, FIELD(iteration) && FIELD(bookkeeping) && FIELD(pass_fixed) && FIELD(pass_per_point) &&
                          FIELD(set_up) && FIELD(hessian) && FIELD(is_tall))
RECORD(Plan, FIELD(cost) && FIELD(call_cost) && FIELD(wants_guesses) && FIELD(is_stale) && FIELD(loss_exponent) &&
                 FIELD(loss_at_hessian) && FIELD(kernel))

namespace {

// native/products

using KeepsSelf = nb::keep_alive<0, 1>;

void product(const DesignProducts& design, const Indices& columns, const Matrix& beta, Index first,
             const MatrixOut& eta) {
    design.forward(columns, beta)->write_rows({first, length(eta)}, eta.data());
}

void add_transposed(const DesignProducts& design, const Indices& columns, const Matrix& r, Index first,
                    const MatrixOut& out) {
    const auto backward = design.backward(columns, out);
    backward->add_rows({first, length(r)}, r.data());
    backward->finish();
}

void write_rows(const ForwardProduct& forward, Index first, const MatrixOut& eta) {
    forward.write_rows({first, length(eta)}, eta.data());
}

void add_tile(BackwardProduct& backward, Index first, const Matrix& r) {
    backward.add_rows({first, length(r)}, r.data());
}

void bind_products(nb::module_& m) {
    nb::class_<ColumnTransform>(m, "ColumnTransform").def(nb::init<Vector, Vector>(), "centre"_a, "multiplier"_a);
    nb::class_<ForwardProduct>(m, "ForwardProduct").def("write_rows", write_rows, "first"_a, "eta"_a, WithoutGil());
    nb::class_<BackwardProduct>(m, "BackwardProduct")
        .def("add_rows", add_tile, "first"_a, "r"_a, WithoutGil())
        .def("finish", &BackwardProduct::finish, WithoutGil());
    nb::class_<DesignProducts>(m, "DesignProducts")
        .def("forward", &DesignProducts::forward, "columns"_a, "beta"_a, KeepsSelf(), WithoutGil())
        .def("backward", &DesignProducts::backward, "columns"_a, "out"_a, KeepsSelf(), WithoutGil())
        .def("product", product, "columns"_a, "beta"_a, "first"_a, "eta"_a, WithoutGil())
        .def("add_transposed", add_transposed, "columns"_a, "r"_a, "first"_a, "out"_a, WithoutGil());
    nb::class_<GramSide>(m, "GramSide").def(nb::init<Indices, Vector>(), "columns"_a, "sums"_a);
    m.def("centre_products", centre_products, "transform"_a, "total_weight"_a, "left"_a, "right"_a, "products"_a,
          WithoutGil());
    m.def("add_outer", add_outer, "left"_a, "right"_a, "out"_a, WithoutGil());
    m.def("piecewise_values", piecewise_values, "bins"_a, "distances"_a, "table"_a, "out"_a, WithoutGil());
    m.def("cell_effects", cell_effects, "grid"_a, "n_cells"_a, "cumulative"_a, "centre"_a);
    m.def("column_sums", column_sums, "grid"_a, "n_cells"_a, "cumulative"_a, "inside"_a, "outside"_a);
    m.def("add_transpose", add_transpose, "square"_a, WithoutGil());
    m.def("mirror_lower", mirror_lower, "square"_a, WithoutGil());
    m.def("matmul", matmul, "left"_a, "right"_a, WithoutGil());
    m.def("copy_submatrix", copy_submatrix, "matrix"_a, "rows"_a, "columns"_a, "out"_a, WithoutGil());
    m.def("write_border", write_border, "border"_a, "square"_a, WithoutGil());
    m.def("probe_vector", probe_vector, "count"_a);
}

void bind_dense(nb::module_& m) {
    m.attr("TILE_ENTRIES") = tile_entries;
    m.attr("MIN_TILE_ROWS") = min_tile_rows;
    m.attr("CACHED_ENTRIES") = cached_entries;
    m.attr("GRAM_PANEL_ROWS") = gram_panel_rows;
    m.attr("GRAM_BLOCK_COLUMNS") = gram_block_columns;
    m.attr("QUANTIZED_NORM") = quantized_norm;
    m.attr("QUANTIZED_PANEL_ROWS") = quantized_panel_rows;
    m.attr("INT16_LANES") = int16_lanes;
    nb::class_<QuantizedColumns>(m, "QuantizedColumns")
        .def(nb::init<Array<Int16, 2>, VectorOut>(), "integers"_a, "steps"_a)
        .def("add_product", add_quantized_product, "r"_a, "out"_a, WithoutGil());
    nb::class_<DenseProducts, DesignProducts>(m, "DenseProducts")
        .def(nb::init<AnyMatrix, const Indices&, Indices, ColumnTransform>(), "values"_a, "rows"_a, "source"_a,
             "transform"_a)
        .def_ro("column_major", &DenseProducts::column_major)
        .def(
            "reads_in_place",
            [](const DenseProducts& dense, const Indices& columns) {
                return ColumnSelection(dense, columns.data(), length(columns)).in_place;
            },
            "columns"_a)
        .def("copy_tile", copy_tile, "columns"_a, "first"_a, "scale"_a, "out"_a, WithoutGil())
        .def("summarize", summarize, "columns"_a, "weights"_a, "probe"_a, "pivot"_a, "out"_a, WithoutGil())
        .def("add_gram", add_gram, "columns"_a, "first"_a, "scale"_a, "extra"_a, "top"_a, "out"_a, "check_interrupt"_a,
             WithoutGil())
        .def("add_quantized_gram", add_quantized_gram, "columns"_a, "first"_a, "scale"_a, "out"_a, "check_interrupt"_a,
             WithoutGil())
        .def("quantize_columns", quantize_columns, "columns"_a, "first"_a, "n_rows"_a, "out"_a, WithoutGil());
}

void bind_sparse(nb::module_& m) {
    nb::class_<SparseArray>(m, "SparseArray")
        .def(nb::init<Vector, Array<const std::int32_t, 1>, Indices, bool, Index, Index>(), "values"_a, "indices"_a,
             "indptr"_a, "by_row"_a, "n_rows"_a, "n_columns"_a)
        .def("power_sums", power_sums, "weights"_a, "pivots"_a, "out"_a, WithoutGil())
        .def("take_rows", take_rows, "positions"_a, "values"_a, "indices"_a, "indptr"_a, WithoutGil())
        .def("find_factors", find_factors, "max_parts"_a, "is_first"_a, "indicator"_a, WithoutGil())
        .def("write_table", write_table, "part"_a, "level"_a, "codes"_a, "numbers"_a, WithoutGil());
    nb::class_<SparseProducts, DesignProducts>(m, "SparseProducts")
        .def(nb::init<SparseArray, Indices, ColumnTransform>(), "array"_a, "source"_a, "transform"_a)
        .def("add_stored_gram", add_stored_gram, "columns"_a, "weights"_a, "out"_a, "check_interrupt"_a, WithoutGil())
        .def("add_stored_cross", add_stored_cross, "left"_a, "right"_a, "weights"_a, "out"_a, "check_interrupt"_a,
             WithoutGil());
}

void bind_table(nb::module_& m) {
    nb::class_<FactorCodes>(m, "FactorCodes")
        .def(nb::init<AnyMatrix, Indices, Index>(), "values"_a, "rows"_a, "n_codes"_a)
        .def("count", count_slots, "out"_a, WithoutGil())
        .def("sum_weights", sum_slot_weights, "weights"_a, "out"_a, WithoutGil());
    nb::class_<DesignFactor>(m, "DesignFactor")
        .def(nb::init<FactorCodes, Indices, Indices>(), "codes"_a, "level_of_slot"_a, "column_of_level"_a);
    nb::class_<FactorLevels>(m, "FactorLevels")
        .def_prop_ro("n_bundles", [](const FactorLevels& levels) { return levels.bundles.size(); })
        .def("add_gram", add_level_gram, "columns"_a, "weights"_a, "out"_a, "check_interrupt"_a, WithoutGil())
        .def("add_cross", add_level_cross, "left"_a, "right"_a, "weights"_a, "out"_a, "check_interrupt"_a, WithoutGil())
        .def("list_rows", list_rows, "columns"_a, "starts"_a, "rows"_a, WithoutGil());
    nb::class_<TableProducts, DesignProducts>(m, "TableProducts")
        .def(nb::init<const DenseProducts&, Indices, const std::vector<DesignFactor>&, ColumnTransform>(), "numbers"_a,
             "number_of_column"_a, "factors"_a, "transform"_a, nb::keep_alive<1, 2>(), WithoutGil())
        .def_ro("levels", &TableProducts::levels);
}

void bind_genotypes(nb::module_& m) {
    m.attr("GENOTYPE_ROUNDING") = genotype_rounding;
    nb::class_<GenotypeProducts, DesignProducts>(m, "GenotypeProducts")
        .def(nb::init<std::vector<CodeBlock>, Indices, Indices, Vector, ColumnTransform>(), "blocks"_a, "people"_a,
             "variants"_a, "fills"_a, "transform"_a)
        .def("multiply", multiply_genotypes, "columns"_a, "beta"_a, "first"_a, "end"_a, "eta"_a, "check_interrupt"_a,
             WithoutGil())
        .def("multiply_transposed", add_transposed_genotypes, "columns"_a, "r"_a, "out"_a, "check_interrupt"_a,
             WithoutGil())
        .def("tally", tally_genotypes, "columns"_a, "flipped"_a, "r"_a, "one"_a, "two"_a, "exact"_a, "called"_a,
             "missing"_a, "check_interrupt"_a, WithoutGil())
        .def("copy_codes", copy_codes, "columns"_a, "out"_a, "check_interrupt"_a, WithoutGil())
        .def("unpack", unpack_genotypes, "columns"_a, "first"_a, "scale"_a, "out"_a, WithoutGil());
}

// native/losses

Vector evaluate_rows(const CompiledLoss& family, Index first, const Array<double, 3>& eta) {
    const VectorOut loss = zero_vector(length(eta, 2));
    family.evaluate({first, length(eta)}, length(loss), eta.data(), loss.data());
    return loss;
}

void make_pass(CompiledPass* pass, const DesignProducts& design, const CompiledLoss& loss, std::optional<Matrix> offset,
               Indices columns, std::optional<Indices> indices) {
    new (pass) CompiledPass{design, loss, offset, columns, indices};
}

auto evaluate_pass(const CompiledPass& pass, const Matrix& beta, Index first, Index end, InterruptCallback callback) {
    InterruptCheck check_interrupt(std::move(callback));
    const Evaluation result = pass.evaluate(beta, {first, end - first}, check_interrupt);
    return std::make_tuple(result.loss, result.gradient);
}

double move_rounded(const RoundedPass& pass, const Indices& listed, const Matrix& step, Index first, Index end,
                    const MatrixOut& out, InterruptCallback callback) {
    InterruptCheck check_interrupt(std::move(callback));
    return pass.move(listed, step, {first, end - first}, out, check_interrupt);
}

void bind_losses(nb::module_& m) {
    m.def("exponentiate", [](const VectorOut& x) { exponentiate_all(x.data(), length(x)); }, "x"_a, WithoutGil());
    nb::class_<CompiledLoss>(m, "CompiledLoss").def("evaluate", evaluate_rows, "first"_a, "eta"_a, WithoutGil());
    nb::class_<SingleOutputLoss, CompiledLoss>(m, "SingleOutputLoss")
        .def("to_curvatures", &SingleOutputLoss::to_curvatures, "first"_a, "eta"_a, WithoutGil());
    nb::class_<SquaredLoss, CompiledLoss>(m, "SquaredLoss").def(nb::init<Matrix, Vector>(), "y"_a, "weights"_a);
    nb::class_<LogisticLoss, SingleOutputLoss>(m, "LogisticLoss").def(nb::init<Vector, Vector>(), "y"_a, "weights"_a);
    nb::class_<PoissonLoss, SingleOutputLoss>(m, "PoissonLoss")
        .def(nb::init<Vector, Vector, Vector>(), "y"_a, "log_y"_a, "weights"_a);
    nb::class_<GammaLoss, SingleOutputLoss>(m, "GammaLoss").def(nb::init<Vector, Vector>(), "log_y"_a, "weights"_a);
    nb::class_<TweedieLoss, SingleOutputLoss>(m, "TweedieLoss")
        .def(nb::init<Vector, Vector, double, Vector>(), "y"_a, "minima"_a, "power"_a, "weights"_a);
    nb::class_<SoftplusLoss, SingleOutputLoss>(m, "SoftplusLoss")
        .def(nb::init<Vector, Vector, Vector, Vector, double, double, Vector>(), "centres"_a, "rising"_a, "falling"_a,
             "minima"_a, "width"_a, "floor"_a, "weights"_a);
    nb::class_<HuberLoss, SingleOutputLoss>(m, "HuberLoss")
        .def(nb::init<Vector, double, double, Vector>(), "y"_a, "threshold"_a, "floor"_a, "weights"_a);
    nb::class_<SoftmaxLoss, CompiledLoss>(m, "SoftmaxLoss")
        .def(nb::init<Indices, Index, Vector>(), "classes"_a, "n_classes"_a, "weights"_a);
    nb::class_<CompiledPass>(m, "CompiledPass")
        .def("__init__", make_pass, "design"_a, "loss"_a, "offset"_a.none(), "columns"_a, "indices"_a.none(),
             nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
        .def("evaluate", evaluate_pass, "beta"_a, "first"_a, "end"_a, "check_interrupt"_a, WithoutGil());
    nb::class_<RoundedPass>(m, "RoundedPass")
        .def(nb::init<const CompiledLoss&, const MatrixOut&, const MatrixOut&>(), "loss"_a, "eta"_a, "residuals"_a,
             nb::keep_alive<1, 2>())
        .def_prop_ro("n_tiles", [](const RoundedPass& pass) { return pass.columns.n_tiles(); })
        .def(
            "append", [](RoundedPass& pass, const Matrix& columns) { pass.columns.append(columns); }, "columns"_a,
            WithoutGil())
        .def("move", move_rounded, "listed"_a, "step"_a, "first"_a, "end"_a, "out"_a, "check_interrupt"_a,
             WithoutGil());
    nb::class_<RiskSetGraph>(m, "RiskSetGraph")
        .def(nb::init<Indices, Indices, Vector, Indices, Index>(), "tails"_a, "heads"_a, "shares"_a, "terms"_a,
             "n_nodes"_a)
        .def("propagate_max", propagate_max, "matrix"_a, WithoutGil())
        .def("propagate_sum", propagate_sum, "gains"_a, "backwards"_a, "matrix"_a, WithoutGil())
        .def("partial_likelihood", partial_likelihood, "weights"_a, "events"_a, "term_weights"_a, "level"_a, "eta"_a,
             "sums"_a, "loss"_a, WithoutGil());
    nb::class_<OrdinalRows>(m, "OrdinalRows")
        .def(nb::init<Indices, Indices, Vector>(), "order"_a, "starts"_a, "weights"_a)
        .def("profile_thresholds", profile_thresholds, "eta"_a, "first_point"_a, "end_point"_a, "thresholds"_a,
             "loss"_a.none(), WithoutGil());
    m.def("concordant_weight", concordant_weight, WithoutGil());
}

// native/quadratic

void bind_penalty(nb::module_& m) {
    m.attr("LAMBDA") = int{LAMBDA};
    m.attr("LOSS") = int{LOSS};
    m.attr("PENALTY") = int{PENALTY};
    m.attr("KKT") = int{KKT};
    m.attr("WORKING_KKT") = int{WORKING_KKT};
    m.attr("ITERATIONS") = int{ITERATIONS};
    m.attr("KKT_BEFORE") = int{KKT_BEFORE};
    m.attr("CHANGE") = int{CHANGE};
    m.attr("N_STATISTICS") = int{N_STATISTICS};
    using In = const Vector&;
    nb::class_<Penalty>(m, "CompiledPenalty")
        .def(nb::init<In, In, In, In, In, const Indices&, In, In, In, In, In>(), nb::kw_only(), "l1"_a, "l2"_a,
             "member_l1"_a, "lower"_a, "upper"_a, "group"_a, "slope_l1"_a, "slope_l2"_a, "floor"_a, "ceiling"_a,
             "rounding"_a)
        .def_ro("grouped", &Penalty::has_groups)
        .def("take", &Penalty::take, "indices"_a)
        .def(
            "set_taper", [](Penalty& penalty, double start, double end) { penalty.taper = Taper{start, end}; },
            "start"_a, "end"_a)
        .def("tangent", &Penalty::tangent, "beta"_a)
        .def("confine", &Penalty::confine, "limits"_a)
        .def("assess", &Penalty::assess, "statistics"_a, "beta"_a, "gradient"_a, "working"_a, "violations"_a,
             WithoutGil())
        .def("assess_tapered", &Penalty::assess_tapered, "start"_a, "end"_a, "statistics"_a, "beta"_a, "gradient"_a,
             "working"_a, "violations"_a, WithoutGil())
        .def("descent", &Penalty::descent, "lam"_a, "beta"_a, "gradient"_a, "out"_a)
        .def("may_enter", &Penalty::may_enter, "lambdas"_a, "gradient"_a, "out"_a, WithoutGil())
        .def("entry_lambdas", &Penalty::entry_lambdas, "gradient"_a, "out"_a);
}

template <class Op>
nb::class_<Op> bind_operator(nb::module_& m, const char* name) {
    return nb::class_<Op>(m, name)
        .def_rw("is_approximate", &Op::is_approximate)
        .def("minimize", &Op::minimize, "penalty"_a, "models"_a, "first"_a, "count"_a, "max_sweeps"_a, "out"_a,
             "check_interrupt"_a, WithoutGil());
}

void bind_descent(nb::module_& m) {
    m.attr("BATCH_SIZE") = batch_size;
    nb::class_<DescentResult>(m, "DescentResult")
        .def_ro("sweeps", &DescentResult::sweeps)
        .def_ro("unfinished", &DescentResult::unfinished);
    bind_operator<GramOperator>(m, "GramOperator")
        .def(nb::init<const StridedMatrix&, const Penalty&>(), "hessian"_a, "penalty"_a);
    bind_operator<DenseOperator>(m, "DenseOperator")
        .def(nb::init<Index>(), "n_rows"_a)
        .def_rw("n_threads", &DenseOperator::n_threads)
        .def("append", &DenseOperator::append, "new_columns"_a, WithoutGil())
        .def("keep", &DenseOperator::keep, "positions"_a, WithoutGil())
        .def("predictor", &DenseOperator::predictor, "beta"_a, WithoutGil())
        .def("set_weights", &DenseOperator::set_weights, "weights"_a, WithoutGil());
    bind_operator<SparseOperator>(m, "SparseOperator")
        .def(nb::init<Index, Index, bool, bool>(), "n_rows"_a, "n_outputs"_a, "coupled"_a, "centred"_a)
        .def_rw("n_threads", &SparseOperator::n_threads)
        .def_rw("trust_radius", &SparseOperator::trust_radius)
        .def("append", &SparseOperator::append, "columns"_a, "column"_a, "factor"_a, WithoutGil())
        .def("set_weights", &SparseOperator::set_weights, "weights"_a, WithoutGil());
}

void make_active_set_solver(ActiveSetSolver* solver, ActiveSetState& state, StridedMatrix hessian,
                            const Penalty& penalty, Indices rank, Index n_threads) {
    new (solver) ActiveSetSolver{state, hessian, penalty, rank, n_threads};
}

Matrix minimize_active_set(const ActiveSetSolver& solver, const Models& models, InterruptCallback callback) {
    InterruptCheck check_interrupt(std::move(callback));
    return solver.minimize(models, check_interrupt);
}

void set_class_block(ClassMetric& metric, Index k, const Matrix& block, const Vector& beta,
                     InterruptCallback callback) {
    InterruptCheck check_interrupt(std::move(callback));
    metric.set_block(k, block, beta, check_interrupt);
}

Vector step_classes(ClassMetric& metric, double lambda, double tolerance, double scale, const Vector& centre,
                    const Vector& gradient, const Mask& movable, Index n_threads, InterruptCallback callback) {
    InterruptCheck check_interrupt(std::move(callback));
    return metric.step({lambda, tolerance, scale, centre, gradient, movable}, n_threads, check_interrupt);
}

void bind_quadratic(nb::module_& m) {
    bind_penalty(m);
    bind_descent(m);
    nb::class_<ActiveSetState>(m, "ActiveSetState")
        .def(nb::init<>())
        .def(
            "set_norms",
            [](ActiveSetState& state, const Vector& norms) {
                state.sqrt_diagonal.assign(norms.data(), norms.data() + length(norms));
            },
            "norms"_a);
    nb::class_<PartialCholesky>(m, "PartialCholesky")
        .def(nb::init<StridedMatrixOut, Array<Index, 1>, Index, Index, bool>(), "matrix"_a, "order"_a, "count"_a,
             "threads"_a, "is_rounded"_a)
        .def_ro("count", &PartialCholesky::count)
        .def("eliminate", &PartialCholesky::eliminate, "positions"_a, "min_pivots"_a, "check_interrupt"_a, WithoutGil())
        .def("restore", &PartialCholesky::restore, "positions"_a, "check_interrupt"_a, WithoutGil())
        .def("reduce", &PartialCholesky::reduce, "vectors"_a, WithoutGil())
        .def("back_substitute", &PartialCholesky::back_substitute, "vectors"_a, WithoutGil());
    nb::class_<ActiveSetSolver>(m, "ActiveSetSolver")
        .def("__init__", make_active_set_solver, "state"_a, "hessian"_a, "penalty"_a, "rank"_a, "threads"_a,
             nb::keep_alive<1, 2>(), nb::keep_alive<1, 4>())
        .def("minimize", minimize_active_set, "models"_a, "check_interrupt"_a, WithoutGil());
    nb::class_<ClassMetric>(m, "ClassMetric")
        .def(nb::init<const Penalty&, const Indices&, Index, double>(), "penalty"_a, "starts"_a, "n_shared"_a, "lam"_a)
        .def("set_block", set_class_block, "k"_a, "block"_a, "beta"_a, "check_interrupt"_a, WithoutGil())
        .def("step", step_classes, "lam"_a, "tolerance"_a, "scale"_a, "centre"_a, "gradient"_a, "movable"_a,
             "threads"_a, "check_interrupt"_a, WithoutGil());
    nb::class_<ArrowheadSolver>(m, "ArrowheadSolver")
        .def(nb::init<const Penalty&, const Indices&, const Indices&, const Vector&, const Matrix&, const Matrix&,
                      const Vector&, const LevelTrend&>(),
             nb::kw_only(), "penalty"_a, "level_indices"_a, "other_indices"_a, "diagonal"_a, "border"_a, "corner"_a,
             "shift"_a, "trend"_a)
        .def("minimize", &ArrowheadSolver::minimize, "models"_a, "out"_a, "check_interrupt"_a, WithoutGil());
    nb::class_<LowRankSolver>(m, "LowRankSolver")
        .def(nb::init<const Penalty&, const Matrix&>(), "penalty"_a, "columns"_a)
        .def("minimize", &LowRankSolver::minimize, "models"_a, "out"_a, "check_interrupt"_a, WithoutGil());
    nb::class_<BandedSolver>(m, "BandedSolver")
        .def(nb::init<const StoredColumns&, const Vector&, bool>(), "columns"_a, "weights"_a, "centred"_a)
        .def_static("suits", &BandedSolver::suits, "columns"_a)
        .def("minimize", &BandedSolver::minimize, "penalty"_a, "models"_a, "out"_a, "check_interrupt"_a, WithoutGil());
}

// native/newton

// The Newton loop runs without the GIL, and takes it for each of these calls. The caller must keep both Python objects
// alive.
class PythonCallbacks : public NewtonCallbacks {
    nb::handle owner, quadratic;

    template <class Result, class... Arguments>
    static Result call(nb::handle object, const char* name, const Arguments&... arguments) {
        const nb::gil_scoped_acquire gil;
        const nb::object result = object.attr(name)(arguments...);
        if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
    }

public:
    PythonCallbacks(nb::handle owner, nb::handle quadratic) : owner(owner), quadratic(quadratic) {}

    Evaluation evaluate(const Matrix& beta) override {
        const auto [loss, gradient] = call<std::tuple<Vector, Matrix>>(owner, "evaluate", beta);
        return {loss, gradient};
    }
    double hessian_cost(const Indices& coordinates) override {
        return call<double>(owner, "hessian_cost", coordinates);
    }
    void refresh_hessian(const Points& point, bool exact) override {
        call<void>(owner, "refresh_hessian", point.beta, point(LOSS, 0), exact);
    }
    Plan prepare(const Indices& coordinates, double lambda, bool is_stuck, Index n_active) override {
        return call<Plan>(quadratic, "prepare", coordinates, lambda, is_stuck, n_active);
    }
    std::optional<Matrix> minimize(const Models& models) override {
        return call<std::optional<Matrix>>(quadratic, "minimize", models.lambdas, models.tolerances,
                                           models.expansion_points, models.gradients, models.starts, models.n_pending);
    }
};

void begin(NewtonLoop& loop, PythonCallbacks& callbacks, const Vector& lambdas, const Indices& strong_set,
           const Points& start, Index n_pending, std::shared_ptr<Penalty> penalty, std::shared_ptr<CompiledPass> pass,
           const StrongSetCost& cost) {
    loop.begin(callbacks, {strong_set, penalty, pass, cost}, lambdas, start, n_pending);
}

// Returns the indices of the coordinates that are nonzero at some finished point, and the points on just those.
auto advance(NewtonLoop& loop, PythonCallbacks& callbacks, double min_work, InterruptCallback callback) {
    InterruptCheck check_interrupt(std::move(callback));
    const std::vector<Points> parts = loop.advance(callbacks, min_work, check_interrupt);
    const Indices indices = support_of(parts);
    const Points points = concatenate(parts, indices);
    return std::make_tuple(indices, points.statistics, points.beta, points.gradient);
}

auto finish(NewtonLoop& loop, PythonCallbacks& callbacks, InterruptCallback callback) {
    InterruptCheck check_interrupt(std::move(callback));
    const Points points = concatenate(loop.advance(callbacks, INFINITY, check_interrupt));
    return std::make_tuple(points.statistics, points.beta, points.gradient);
}

Indices nonzero_rows(const StridedMatrix& matrix) { return support_of({Points{{}, matrix, {}}}); }

void bind_newton(nb::module_& m) {
    m.attr("MAX_ITERATIONS") = default_max_iterations;
    m.attr("HISTORY_LENGTH") = history_length;
    m.attr("TIE_TOLERANCE") = tie_tolerance;
    m.def("extrapolation_factor", extrapolation_factor, "earlier"_a, "last"_a, "lam"_a);
    m.def("nonzero_rows", nonzero_rows, "matrix"_a);
    nb::class_<PythonCallbacks>(m, "NewtonCallbacks").def(nb::init<nb::handle, nb::handle>(), "owner"_a, "quadratic"_a);
    nb::class_<WorkingSet>(m, "WorkingSet")
        .def_prop_ro("coordinates", &WorkingSet::coordinates)
        .def("keep", &WorkingSet::keep, "wanted"_a);
    nb::class_<IterationControl>(m, "IterationControl").def_rw("separation_loss", &IterationControl::separation_loss);
    nb::class_<NewtonLoop>(m, "NewtonLoop")
        .def(nb::init<double, Index, bool, double>(), "tol"_a, "max_iterations"_a, "quadratic"_a, "noise"_a)
        .def_ro("working", &NewtonLoop::working)
        .def_prop_ro("control", [](NewtonLoop& loop) -> IterationControl& { return loop.control; })
        .def_ro("n_iterations", &NewtonLoop::n_iterations)
        .def_ro("n_passes", &NewtonLoop::n_passes)
        .def_prop_ro("n_remaining", &NewtonLoop::n_remaining)
        .def("begin", begin, "callbacks"_a, "lambdas"_a, "strong_set"_a, "start"_a, "n_pending"_a, "penalty"_a,
             "compiled_pass"_a.none(), "cost"_a)
        .def("advance", advance, "callbacks"_a, "min_work"_a, "check_interrupt"_a, WithoutGil())
        .def("finish", finish, "callbacks"_a, "check_interrupt"_a, WithoutGil());
}

}  // namespace

#define MODULE_NAMED(name) NB_MODULE(name, m)  // This expands the name before nanobind pastes it.

MODULE_NAMED(LAMBDAPATH_MODULE) {
    m.attr("LANES") = lanes;
    m.def("aligned_matrix", empty_matrix);
    bind_products(m);
    bind_dense(m);
    bind_sparse(m);
    bind_table(m);
    bind_genotypes(m);
    bind_losses(m);
    bind_quadratic(m);
    bind_newton(m);
}
