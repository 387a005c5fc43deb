#include "quadratic/terms.hpp"

#include <stdexcept>

namespace {

void require_rows_packed(const Strided& table) {
    if (length(table, 1) > 1 && length(table) > 0 && table.stride(1) != 1)
        throw std::invalid_argument("each coefficient's points must be contiguous");
}

// Whether body(V{}, l), which must not be negative, is zero for every point. A NaN is not.
template <class Body>
INLINED bool always_zero(Index width, Body body) {
    double sum = 0;
    for_each_vector(width, [&](auto v, Index l) { sum += total(body(v, l)); });
    return sum == 0;
}

// Reads a group's entries at some points, by their place in the group.
template <class V>
INLINED auto entries(V, const double* first, Index stride) {
    return [=](Index k) { return at(V{}, first + k * stride); };
}

}  // namespace

Terms::Terms(const Vector& l1, const Vector& l2, const Vector& lower, const Vector& upper, const Indices& group,
             const Vector& slope_l1, const Vector& slope_l2, const Vector& floor, const Vector& ceiling,
             const Vector& rounding) {
    terms.reserve(length(l1));
    for (Index j = 0; j < length(l1); ++j) {
        const auto label = static_cast<std::int32_t>(group(j));
        terms.push_back(
            {l1(j), l2(j), lower(j), upper(j), slope_l1(j), slope_l2(j), floor(j), ceiling(j), rounding(j), label, 1});
    }
    count_groups();
}

Terms Terms::take(const Indices& places) const {
    Terms taken;
    taken.terms.reserve(length(places));
    for (Index c = 0; c < length(places); ++c) taken.terms.push_back(terms[places(c)]);
    taken.count_groups();
    return taken;
}

void Terms::count_groups() {
    for (Index first = 0; first < size(); first += terms[first].size) {
        Index end = first + 1;
        while (end < size() && terms[end].group == terms[first].group) ++end;
        terms[first].size = static_cast<std::int32_t>(end - first);
        grouped = grouped || end > first + 1;
        ridged = ridged || terms[first].l2 > 0;
    }
}

KERNEL void Terms::assess(const StridedOut& facts, const Strided& beta, const Strided& gradient, const Flags& working,
                          const VectorOut& violations) const {
    require_rows_packed(beta);
    require_rows_packed(gradient);
    const Index width = length(facts, 1);
    std::vector<double> scratch(8 * width);
    const auto row = [&](int k) { return scratch.data() + k * width; };
    double *lambda = row(0), *sizes = row(1), *ridges = row(2), *poison = row(3), *penalty = row(4);
    double *worst_outside = row(5), *worst_working = row(6), *shares = row(7);
    for (Index l = 0; l < width; ++l) lambda[l] = facts(LAMBDA, l);
    std::fill_n(violations.data(), size(), 0.0);

    // Most groups are zero at every point, and pulled less than their threshold. They need no second look.
    std::vector<Index> stirring;
    for (Index j = 0; j < size(); j += terms[j].size) {
        const Term& term = terms[j];
        const bool rests = always_zero(width, [&](auto v, Index l) {
            const auto pull = term.pull(entries(v, &gradient(j, 0) + l, gradient.stride(0)));
            auto sum = greater(v, pull - at(v, lambda + l) * term.l1);
            for (Index k = j; k < j + term.size; ++k) sum += size_of(at(v, &beta(k, 0) + l));
            return sum;
        });
        if (rests) continue;
        stirring.push_back(j);
        for_each_vector(width, [&](auto v, Index l) {
            Largest<decltype(v)> largest{at(v, sizes + l), at(v, ridges + l)};
            auto squares = v, nan = at(v, poison + l);  // comparisons would let a NaN pass as optimal
            for (Index k = j; k < j + term.size; ++k) {
                const auto b = at(v, &beta(k, 0) + l);
                if (term.penalized()) largest.include(term.l2, b);
                squares = multiply_add(b, b, squares);
                nan += (b + at(v, &gradient(k, 0) + l)) * 0.0;
            }
            const auto norm = term.size == 1 ? size_of(at(v, &beta(j, 0) + l)) : root_of(squares);
            write(sizes + l, largest.size);
            write(ridges + l, largest.ridged);
            write(poison + l, nan);
            if (term.penalized()) write(penalty + l, at(v, penalty + l) + norm * (norm * (term.l2 / 2) + term.l1));
        });
    }

    for (Index j : stirring) {
        const Term& term = terms[j];
        double* worst = working(j) ? worst_working : worst_outside;
        for_each_vector(width, [&](auto v, Index l) {
            const auto b = entries(v, &beta(j, 0) + l, beta.stride(0));
            const auto g = entries(v, &gradient(j, 0) + l, gradient.stride(0));
            const auto here = at(v, lambda + l);
            const auto found =
                term.size == 1 ? size_of(term.descent(here, b(0), g(0))) : term.group_descent(here, b, g);
            const auto share = found / term.divisor(here, {at(v, sizes + l), at(v, ridges + l)});
            write(worst + l, greater(share, at(v, worst + l)));
            write(shares + l, share);
        });
        if (!working(j)) std::fill_n(&violations(j), term.size, *std::max_element(shares, shares + width));
    }
    for (Index l = 0; l < width; ++l) {
        facts(PENALTY, l) = penalty[l];
        facts(WORKING_KKT, l) = poison[l] == 0 ? worst_working[l] : INFINITY;
        facts(KKT, l) = std::max(facts(WORKING_KKT, l), worst_outside[l]);
    }
}

KERNEL void Terms::may_enter(const Vector& lambdas, const Survey& gradient, const Array<bool, 1>& out) const {
    const Index width = length(lambdas), depth = length(gradient.mix);
    // Most coefficients are so far from entering that one bound, on each part's share of lambda, clears all points.
    std::vector<double> most_mixed(depth);
    double most_blur = 0;
    const auto raise = [](double& most, double x) { most = x <= most || most != most ? most : x; };  // a NaN stays
    for (Index l = 0; l < width; ++l) {
        raise(most_blur, gradient.blur(l) / lambdas(l));
        for (Index d = 0; d < depth; ++d) raise(most_mixed[d], std::abs(gradient.mix(d, l)) / lambdas(l));
    }
    for (Index j = 0; j < size(); j += terms[j].size) {
        const Term& term = terms[j];
        const double* sizes = &gradient.sizes(j);
        if (term.size == 1) {
            double bound = *sizes * most_blur;
            for_each_vector(depth, [&](auto v, Index d) {
                bound += total(size_of(at(v, &gradient.parts(j, d))) * at(v, &most_mixed[d]));
            });
            out(j) = false;
            if (bound < term.l1) continue;
        }
        const double reach = term.size == 1 ? *sizes : std::sqrt(dot(sizes, sizes, term.size));
        const bool safe = term.pinned() || always_zero(width, [&](auto v, Index l) {
                              const auto pull = term.pull([&](Index k) {
                                  auto sum = v;
                                  for (Index d = 0; d < depth; ++d)
                                      sum = multiply_add(at(v, &gradient.mix(d, l)), gradient.parts(j + k, d), sum);
                                  return sum;
                              });
                              return greater(v, pull + at(v, &gradient.blur(l)) * reach - at(v, &lambdas(l)) * term.l1);
                          });
        for (Index k = j; k < j + term.size; ++k) out(k) = !safe;
    }
}

void Terms::entry_lambdas(const Array<const double, 1, Layout::strided>& gradient, const VectorOut& out) const {
    for (Index j = 0; j < size(); j += terms[j].size) {
        const double pull = terms[j].pull([&](Index k) { return gradient(j + k); });
        const double entry = pull > 0 ? pull / terms[j].l1 : 0;
        for (Index k = j; k < j + terms[j].size; ++k) out(k) = entry;
    }
}
