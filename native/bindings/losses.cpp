#include "losses/losses.hpp"
#include "bindings/casters.hpp"

void bind_losses(nb::module_& m) {
    m.def(
        "exponentiate", [](const VectorOut& x) { exponentiate_all(x.data(), length(x)); }, "x"_a, WithoutGil());
    m.def("squared_error", squared_error, "y"_a, "weights"_a, "eta"_a, "loss"_a, WithoutGil());
    m.def("logistic", logistic, "y"_a, "weights"_a, "eta"_a, "loss"_a, WithoutGil());
    m.def("poisson", poisson, "y"_a, "log_y"_a, "weights"_a, "eta"_a, "loss"_a, WithoutGil());
    m.def("softmax", softmax, "classes"_a, "weights"_a, "eta"_a, "loss"_a, WithoutGil());
    nb::class_<Network>(m, "Network")
        .def(nb::init<Indices, Indices, Vector, Indices, Index>(), "tails"_a, "heads"_a, "shares"_a, "terms"_a,
             "n_nodes"_a)
        .def("spread_maximum", spread_maximum, "table"_a, WithoutGil())
        .def("spread_sum", spread_sum, "gains"_a, "backwards"_a, "table"_a, WithoutGil())
        .def("partial_likelihood", partial_likelihood, "weights"_a, "events"_a, "term_weights"_a, "level"_a, "eta"_a,
             "sums"_a, "loss"_a, WithoutGil());
    m.def("concordant_weight", concordant_weight, WithoutGil());
}
