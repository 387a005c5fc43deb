#include "bindings/casters.hpp"
#include "products/dense.hpp"
#include "products/factors.hpp"
#include "products/sparse.hpp"

template <class X>
using Product = void (*)(const X&, const Indices&, const Table&, Index, const TableOut&);

void bind_products(nb::module_& m) {
    nb::class_<Dense>(m, "Dense")
        .def(nb::init<AnyMatrix, Indices, Indices, Vector, Vector>())
        .def_ro("column_major", &Dense::column_major)
        .def("product", static_cast<Product<Dense>>(product), "columns"_a, "beta"_a, "first"_a, "eta"_a, WithoutGil())
        .def("add_transposed", static_cast<Product<Dense>>(add_transposed), "columns"_a, "r"_a, "first"_a, "out"_a,
             WithoutGil())
        .def("copy_tile", copy_tile, "columns"_a, "first"_a, "scale"_a, "out"_a, WithoutGil())
        .def("power_sums", nb::overload_cast<const Dense&, const Indices&, const Vector&, const TableOut&>(power_sums),
             "columns"_a, "weights"_a, "out"_a, WithoutGil());
    m.attr("GRAM_BLOCK") = gram_block;
    m.attr("GRAM_RIVALS_BLAS") = lanes == 4;
    m.def("add_gram", add_gram, "x"_a, "columns"_a, "first"_a, "scale"_a, "extra"_a, "blocks"_a, WithoutGil());
    m.def("unpack_gram", unpack_gram, "blocks"_a, "out"_a, WithoutGil());
    m.attr("LINE_LENGTH") = line_length;
    m.attr("LINE_LANES") = line_lanes;
    m.def("round_lines", round_lines, "x"_a, "columns"_a, "first"_a, "scale"_a, "lines"_a, "steps"_a, WithoutGil());
    m.def("add_rounded", add_rounded, "left"_a, "left_steps"_a, "right"_a, "right_steps"_a, "half"_a, "out"_a,
          WithoutGil());
    nb::class_<Sparse>(m, "Sparse")
        .def(nb::init<Vector, Places, Indices, bool, Index, Indices, Vector, Vector>())
        .def("product", static_cast<Product<Sparse>>(product), "columns"_a, "beta"_a, "first"_a, "eta"_a, WithoutGil())
        .def("add_transposed", static_cast<Product<Sparse>>(add_transposed), "columns"_a, "r"_a, "first"_a, "out"_a,
             WithoutGil())
        .def("add_gram", add_sparse_gram, "left"_a, "right"_a, "half"_a, "first"_a, "weights"_a, "out"_a, WithoutGil())
        .def("find_rivals", find_rivals, "n_rows"_a, "rival"_a, "indicator"_a, WithoutGil())
        .def("write_codes", write_codes, "place"_a, "step"_a, "codes"_a, "dense"_a, WithoutGil())
        .def("power_sums", nb::overload_cast<const Sparse&, const Vector&, const Vector&, const TableOut&>(power_sums),
             "weights"_a, "about"_a, "out"_a, WithoutGil());
    nb::class_<Factors>(m, "Factors")
        .def(nb::init<Array<const Code, 2>, Array<const Code, 2>, Array<const Index, 2>, Table, Index, Indices, Vector,
                      Vector>())
        .def("product", static_cast<Product<Factors>>(product), "columns"_a, "beta"_a, "first"_a, "eta"_a, WithoutGil())
        .def("add_transposed", static_cast<Product<Factors>>(add_transposed), "columns"_a, "r"_a, "first"_a, "out"_a,
             WithoutGil())
        .def("add_pairs", add_pairs, "left"_a, "right"_a, "half"_a, "first"_a, "weights"_a, "out"_a, WithoutGil());
}
