// Extrapolating points of the path.
#include "common.hpp"

namespace {

// Fills the last columns of `out`, one for each of `lambdas`, from a parabola in the root of lambda through three
// columns of `known`: the last, and those `gap` and twice `gap` before it. Row 0 of `known` is lambda.
DISPATCHED void extrapolate(const Strided& known, Index gap, const Vector& lambdas, const TableOut& out) {
    const Index last = length(known, 1) - 1, count = length(lambdas), width = length(out, 1);
    const Index node[3] = {last, last - gap, last - 2 * gap};
    std::vector<double> weights(3 * count);
    for (int k = 0; k < 3; ++k) {
        const auto root = [&](int after) { return std::sqrt(known(0, node[(k + after) % 3])); };
        const double p = root(1), q = root(2), size = (root(0) - p) * (root(0) - q);
        for (Index l = 0; l < count; ++l)
            weights[k * count + l] = (std::sqrt(lambdas(l)) - p) * (std::sqrt(lambdas(l)) - q) / size;
    }
    const double* w = weights.data();
    for (Index j = 0; j < length(out); ++j) {
        const double a = known(j, node[0]), b = known(j, node[1]), c = known(j, node[2]);
        double* to = out.data() + (j + 1) * width - count;
        for (Index l = 0; l < count; ++l) to[l] = a * w[l] + b * w[count + l] + c * w[2 * count + l];
    }
}

}  // namespace

void bind_prediction(nb::module_& m) {
    m.def("extrapolate", extrapolate, "known"_a, "gap"_a, "lambdas"_a, "out"_a.noconvert());
}
