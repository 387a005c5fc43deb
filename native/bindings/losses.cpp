#include "losses/losses.hpp"
#include "bindings/casters.hpp"

void bind_losses(nb::module_& m) {
    m.def("exponentiate", exponentiate, "x"_a, WithoutGil());
    m.def("squared_error", squared_error, "y"_a, "weights"_a, "eta"_a, "loss"_a, WithoutGil());
    m.def("logistic", logistic, "y"_a, "weights"_a, "eta"_a, "loss"_a, WithoutGil());
    m.def("poisson", poisson, "y"_a, "log_y"_a, "weights"_a, "eta"_a, "loss"_a, WithoutGil());
    m.def("softmax", softmax, "classes"_a, "weights"_a, "eta"_a, "loss"_a, WithoutGil());
    m.def("spread_maximum", spread_maximum, "tails"_a, "heads"_a, "table"_a, WithoutGil());
    m.def("spread_sum", spread_sum, "tails"_a, "heads"_a, "gains"_a, "backwards"_a, "table"_a, WithoutGil());
    m.def("concordant_weight", concordant_weight, WithoutGil());
}
