// The KKT checks and the screening test, vectorized across points. See penalty.hpp.
#include "quadratic/penalty.hpp"

#include <stdexcept>

namespace {

void require_contiguous_rows(const StridedMatrix& matrix) {
    if (length(matrix, 1) > 1 && length(matrix) > 0 && matrix.stride(1) != 1)
        throw std::invalid_argument("each coefficient's points must be contiguous");
}

// Returns whether body(V{}, l), which must not be negative, is zero at every point. A NaN counts as nonzero.
template <class Body>
ALWAYS_INLINE bool always_zero(Index width, Body body) {
    double sum = 0;
    for_each_vector(width, [&](auto v, Index l) { sum += sum_lanes(body(v, l)); });
    return sum == 0;
}

// Returns a function that loads a group's k-th entry at some points.
template <class V>
ALWAYS_INLINE auto entries(V, const double* first, Index stride) {
    return [=](Index k) { return load_as(V{}, first + k * stride); };
}

// Finds the lambda at which a sparse group's gradient_norm falls to lambda * l1. Their difference is convex and
// decreasing, so Newton's method rises to the root from 0.
template <class Gradient>
double sparse_group_entry(const PenaltyTerm& term, Gradient gradient) {
    constexpr int max_steps = 100;
    double lambda = 0;
    for (int steps = 0; steps < max_steps; ++steps) {
        const double norm = term.gradient_norm(lambda, gradient);
        double sum = 0;
        for (Index k = 0; k < term.size; ++k) sum += std::abs(soft_threshold(gradient(k), lambda * term.member_l1));
        const double next = lambda + (norm - lambda * term.l1) / (term.member_l1 * sum / norm + term.l1);
        if (!(next > lambda)) break;
        lambda = next;
    }
    return lambda;
}

}  // namespace

Penalty::Penalty(const Vector& l1, const Vector& l2, const Vector& member_l1, const Vector& lower, const Vector& upper,
                 const Indices& group, const Vector& slope_l1, const Vector& slope_l2, const Vector& floor,
                 const Vector& ceiling, const Vector& rounding) {
    terms.reserve(length(l1));
    for (Index j = 0; j < length(l1); ++j) {
        const auto label = static_cast<std::int32_t>(group(j));
        terms.push_back({l1(j), l2(j), lower(j), upper(j), member_l1(j), slope_l1(j), slope_l2(j), floor(j), ceiling(j),
                         rounding(j), label, 1});
    }
    count_groups();
}

Penalty Penalty::take(const Indices& indices) const {
    Penalty taken;
    taken.terms.reserve(length(indices));
    for (Index c = 0; c < length(indices); ++c) taken.terms.push_back(terms[indices(c)]);
    taken.count_groups();
    return taken;
}

Penalty Penalty::tangent(const Vector& beta) const {
    Penalty convex = *this;
    convex.taper.reset();
    for (Index j = 0; j < size(); j += terms[j].size) {
        const double share = taper.value().share(std::sqrt(dot(&beta(j), &beta(j), terms[j].size)), terms[j].l1);
        for (Index k = j; k < j + terms[j].size; ++k) convex.terms[k].l1 *= share;
    }
    return convex;
}

void Penalty::count_groups() {
    for (Index first = 0; first < size(); first += terms[first].size) {
        Index end = first + 1;
        while (end < size() && terms[end].group == terms[first].group) ++end;
        terms[first].size = static_cast<std::int32_t>(end - first);
        has_groups = has_groups || end > first + 1;
        has_ridge = has_ridge || terms[first].l2 > 0;
    }
}

FLATTEN void Penalty::assess(const StridedMatrixOut& statistics, const StridedMatrix& beta,
                             const StridedMatrix& gradient, const Mask& working, const VectorOut& violations) const {
    require_contiguous_rows(beta);
    require_contiguous_rows(gradient);
    const Index width = length(statistics, 1);
    std::vector<double> scratch(8 * width);
    const auto row = [&](int k) { return scratch.data() + k * width; };
    double *lambda = row(0), *max_magnitudes = row(1), *max_weighted = row(2), *nan_flags = row(3), *penalty = row(4);
    double *worst_outside = row(5), *worst_working = row(6), *relative_violations = row(7);
    for (Index l = 0; l < width; ++l) lambda[l] = statistics(LAMBDA, l);
    std::fill_n(violations.data(), size(), 0.0);

    // Most groups are zero at every point, with gradients below their thresholds. They need no further work.
    std::vector<Index> groups_to_check;
    for (Index j = 0; j < size(); j += terms[j].size) {
        const PenaltyTerm& term = terms[j];
        const bool is_inactive = always_zero(width, [&](auto v, Index l) {
            const auto at = load_as(v, lambda + l);
            const auto gradient_norm = term.gradient_norm(at, entries(v, &gradient(j, 0) + l, gradient.stride(0)));
            auto sum = max_of(v, gradient_norm - at * term.l1);
            for (Index k = j; k < j + term.size; ++k) sum += abs_of(load_as(v, &beta(k, 0) + l));
            return sum;
        });
        if (is_inactive) continue;
        groups_to_check.push_back(j);
        for_each_vector(width, [&](auto v, Index l) {
            MaxCoefficients<decltype(v)> maxima{load_as(v, max_magnitudes + l), load_as(v, max_weighted + l)};
            auto squares = v, members = v;
            auto nan = load_as(v, nan_flags + l);  // Comparisons alone would let a NaN pass as optimal.
            for (Index k = j; k < j + term.size; ++k) {
                const auto b = load_as(v, &beta(k, 0) + l);
                if (term.is_penalized()) maxima.include(term.l2, b);
                squares = multiply_add(b, b, squares);
                members += abs_of(b) * term.member_l1;
                // The product is 0 unless an entry is NaN or infinite.
                nan += (b + load_as(v, &gradient(k, 0) + l)) * 0.0;
            }
            const auto norm = term.size == 1 ? abs_of(load_as(v, &beta(j, 0) + l)) : sqrt_of(squares);
            write(max_magnitudes + l, maxima.magnitude);
            write(max_weighted + l, maxima.weighted);
            write(nan_flags + l, nan);
            if (term.is_penalized())
                write(penalty + l, load_as(v, penalty + l) + norm * (norm * (term.l2 / 2) + term.l1) + members);
        });
    }

    for (Index j : groups_to_check) {
        const PenaltyTerm& term = terms[j];
        double* worst = working(j) ? worst_working : worst_outside;
        for_each_vector(width, [&](auto v, Index l) {
            const auto b = entries(v, &beta(j, 0) + l, beta.stride(0));
            const auto g = entries(v, &gradient(j, 0) + l, gradient.stride(0));
            const auto point_lambda = load_as(v, lambda + l);
            const auto violation = term.size == 1 ? abs_of(term.signed_violation(point_lambda, b(0), g(0)))
                                                  : term.group_violation(point_lambda, b, g);
            const auto relative = violation / term.violation_scale(point_lambda, {load_as(v, max_magnitudes + l),
                                                                                  load_as(v, max_weighted + l)});
            write(worst + l, max_of(relative, load_as(v, worst + l)));
            write(relative_violations + l, relative);
        });
        if (!working(j))
            std::fill_n(&violations(j), term.size, *std::max_element(relative_violations, relative_violations + width));
    }
    for (Index l = 0; l < width; ++l) {
        statistics(PENALTY, l) = penalty[l];
        statistics(WORKING_KKT, l) = nan_flags[l] == 0 ? worst_working[l] : INFINITY;
        statistics(KKT, l) = std::max(statistics(WORKING_KKT, l), worst_outside[l]);
    }
}

void Penalty::assess_tapered(double start, double end, const StridedMatrixOut& statistics, const StridedMatrix& beta,
                             const StridedMatrix& gradient, const Mask& working, const VectorOut& violations) const {
    const Index width = length(statistics, 1);
    const MatrixOut adjusted = empty_matrix(size(), width);
    std::vector<double> values(width);
    for (Index l = 0; l < width; ++l) {
        const double lambda = statistics(LAMBDA, l);
        const Taper at_lambda{start * lambda, end * lambda};
        for (Index j = 0; j < size(); j += terms[j].size) {
            const PenaltyTerm& term = terms[j];
            double squares = 0, relief = 0;
            for (Index k = j; k < j + term.size; ++k) squares += beta(k, l) * beta(k, l);
            if (squares > 0 && lambda > 0) {
                const double norm = std::sqrt(squares);
                relief = lambda * term.l1 * (1 - at_lambda.share(norm, term.l1)) / norm;
                values[l] += at_lambda.value(norm, term.l1) + term.l2 * squares / 2;
            }
            for (Index k = j; k < j + term.size; ++k) adjusted(k, l) = gradient(k, l) - relief * beta(k, l);
        }
    }
    assess(statistics, beta, adjusted, working, violations);
    for (Index l = 0; l < width; ++l) statistics(PENALTY, l) = values[l];
}

FLATTEN void Penalty::may_enter(const Vector& lambdas, const ScreeningBound& gradient,
                                const Array<bool, 1>& out) const {
    const Index width = length(lambdas), n_directions = length(gradient.combination);
    // Most coefficients are so far from entering that a single bound, relative to lambda, excludes them everywhere.
    std::vector<double> max_combination(n_directions);
    double max_error = 0;
    // Unlike std::max, this propagates a NaN from either side.
    const auto update_maximum = [](double& maximum, double x) {
        maximum = x <= maximum || maximum != maximum ? maximum : x;
    };
    for (Index l = 0; l < width; ++l) {
        update_maximum(max_error, gradient.error(l) / lambdas(l));
        for (Index d = 0; d < n_directions; ++d)
            update_maximum(max_combination[d], std::abs(gradient.combination(d, l)) / lambdas(l));
    }
    for (Index j = 0; j < size(); j += terms[j].size) {
        const PenaltyTerm& term = terms[j];
        const double* column_norms = &gradient.column_norms(j);
        if (term.size == 1) {
            double bound = *column_norms * max_error;
            for_each_vector(n_directions, [&](auto v, Index d) {
                bound += sum_lanes(abs_of(load_as(v, &gradient.products(j, d))) * load_as(v, &max_combination[d]));
            });
            out(j) = false;
            if (bound < term.l1) continue;
        }
        const double group_norm =
            term.size == 1 ? *column_norms : std::sqrt(dot(column_norms, column_norms, term.size));
        const bool stays_zero =
            term.is_fixed() || always_zero(width, [&](auto v, Index l) {
                const auto gradient_norm = term.gradient_norm(load_as(v, &lambdas(l)), [&](Index k) {
                    auto sum = v;
                    for (Index d = 0; d < n_directions; ++d)
                        sum = multiply_add(load_as(v, &gradient.combination(d, l)), gradient.products(j + k, d), sum);
                    return sum;
                });
                return max_of(
                    v, gradient_norm + load_as(v, &gradient.error(l)) * group_norm - load_as(v, &lambdas(l)) * term.l1);
            });
        for (Index k = j; k < j + term.size; ++k) out(k) = !stays_zero;
    }
}

void Penalty::entry_lambdas(const Array<const double, 1, Layout::strided>& gradient, const VectorOut& out) const {
    for (Index j = 0; j < size(); j += terms[j].size) {
        const auto of_group = [&](Index k) { return gradient(j + k); };
        const double gradient_norm = terms[j].gradient_norm(0.0, of_group);
        const double entry = !(gradient_norm > 0)     ? 0
                             : terms[j].member_l1 > 0 ? sparse_group_entry(terms[j], of_group)
                                                      : gradient_norm / terms[j].l1;
        for (Index k = j; k < j + terms[j].size; ++k) out(k) = entry;
    }
}

double Penalty::descent(double lambda, const Vector& beta, const Vector& gradient, const VectorOut& out) const {
    MaxCoefficients<double> maxima;
    for (Index j = 0; j < size() && has_ridge; ++j)
        if (terms[j].is_penalized()) maxima.include(terms[j].l2, beta(j));
    double worst = 0;
    for (Index j = 0; j < size(); ++j) {
        out(j) = terms[j].signed_violation(lambda, beta(j), gradient(j));
        worst = max_of(std::abs(out(j)) / terms[j].violation_scale(lambda, maxima), worst);
    }
    return std::isfinite(dot(gradient.data(), gradient.data(), size())) ? worst : INFINITY;
}
