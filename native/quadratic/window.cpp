// A round's arithmetic on its window of points. On a small problem, NumPy's calls for it would outweigh the pass.
#include "quadratic/window.hpp"

#include "simd/loops.hpp"

namespace {

enum Fact { LAMBDA, LOSS, ROUNDS, KKT, WORKING_KKT, PENALTY };  // the first rows of `Points.data`

}  // namespace

void fill_window(const Strided& trail, Index visited, const Vector& lambdas, const TableOut& window) {
    const Index last = length(trail, 1) - 1, first = last + 1 - visited, width = length(lambdas);
    const Strided& from = trail;
    const TableOut& to = window;
    for (Index j = 0; j < length(window); ++j)
        for (Index l = 0; l < width; ++l) to(j, l) = from(j, std::min(first + l, last));
    for (Index l = 0; l < width; ++l) to(LAMBDA, l) = lambdas(l), to(ROUNDS, l) = l < visited ? to(ROUNDS, l) + 1 : 1;
}

KERNEL void extrapolate(const Strided& trail, Index fresh, const TableOut& points) {
    const Index first = length(trail, 1) - 3, width = length(points, 1), count = width - fresh;
    std::vector<double> weights(3 * count);
    for (int k = 0; k < 3; ++k) {
        const auto node = [&](int after) { return trail(LAMBDA, first + (k + after) % 3); };
        const double own = node(0), p = node(1), q = node(2), *x = &points(LAMBDA, 0) + fresh;
        for (Index l = 0; l < count; ++l) weights[k * count + l] = (x[l] - p) / (own - p) * ((x[l] - q) / (own - q));
    }
    const double* w = weights.data();
    for (Index j = 0; j < length(points); ++j) {
        const double a = trail(j, first), b = trail(j, first + 1), c = trail(j, first + 2);
        double* to = points.data() + j * width + fresh;
        for (Index l = 0; l < count; ++l) to[l] = a * w[l] + b * w[count + l] + c * w[2 * count + l];
    }
}

std::pair<Index, double> compare(const Table& before, const Table& after, Index visited, double noise, double tol) {
    const auto objective = [](const Table& t, Index l) { return t(LOSS, l) + t(LAMBDA, l) * t(PENALTY, l); };
    Index kept = 0;
    while (kept < length(after, 1) &&
           (objective(after, kept) <= objective(before, kept) + noise || after(KKT, kept) <= tol))
        ++kept;
    const Index compared = std::min(visited, kept);
    double left = 1;
    for (Index l = 0; l < compared; ++l) left *= std::fmax(std::fmin(after(WORKING_KKT, l) / before(KKT, l), 2), 1e-3);
    return {kept, compared ? -std::log(left) / compared : 0};
}
