#include <nanobind/stl/pair.h>

#include "bindings/casters.hpp"
#include "quadratic/active_set.hpp"
#include "quadratic/descent.hpp"
#include "quadratic/window.hpp"

template <class H, class... Arguments>
static nb::class_<H> bind_descent(nb::module_& m, const char* name) {
    return nb::class_<H>(m, name)
        .def(nb::init<Arguments...>())
        .def("descend", descend<H>, "table"_a, "lam"_a, "tolerance"_a, "anchor"_a, "gradient"_a, "beta"_a,
             "most_sweeps"_a, "checkpoint"_a, WithoutGil());
}

void bind_quadratic(nb::module_& m) {
    m.def("fill_window", fill_window, "trail"_a, "visited"_a, "lambdas"_a, "window"_a);
    m.def("extrapolate", extrapolate, "trail"_a, "fresh"_a, "points"_a);
    m.def("compare", compare, "before"_a, "after"_a, "visited"_a, "noise"_a, "tol"_a);
    m.def("assess", assess, "table"_a, "lambdas"_a, "beta"_a, "gradient"_a, "working"_a, "by_point"_a, "by_term"_a,
          WithoutGil());
    m.def("may_enter", may_enter, "table"_a, "lambdas"_a, "gradient"_a, "sizes"_a, "blur"_a, "out"_a, WithoutGil());
    m.def("entry_lambdas", entry_lambdas, "table"_a, "gradient"_a, "out"_a, WithoutGil());
    nb::class_<ActiveSet>(m, "ActiveSet")
        .def("__init__",
             [](ActiveSet* set) {
                 load_blas();
                 new (set) ActiveSet;
             })
        .def("walk", walk, "hessian"_a, "table"_a, "priority"_a, "lambdas"_a, "anchors"_a, "gradients"_a, "starts"_a,
             "fresh"_a, "tolerances"_a, "out"_a, "checkpoint"_a, WithoutGil());
    bind_descent<Explicit, Strided, const Table&>(m, "ExplicitDescent");
    bind_descent<MaybeBanded, Vector, Array<const std::int32_t, 1>, Indices, Indices, Indices, Vector, Table, Table,
                 Table, const Table&>(m, "ImplicitDescent");
    bind_descent<DenseColumns>(m, "DenseDescent").def("extend", extend, "columns"_a, "table"_a, WithoutGil());
}
