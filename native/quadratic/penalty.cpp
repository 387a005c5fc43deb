// The certificate: violations of the optimality conditions, for many points at once.
#include "quadratic/penalty.hpp"

KERNEL void assess(const Table& table, const Vector& lambdas, const Table& beta, const Table& gradient,
                   const Array<const bool, 1>& working, const TableOut& by_point, const VectorOut& by_term) {
    const Terms terms(table);
    const Index width = length(lambdas);
    const double* lambda = lambdas.data();
    std::vector<double> scratch(3 * width);
    std::vector<char> at_rest(terms.size);  // zero at every point, and pulled less than its threshold
    double *largest = scratch.data(), *found = largest + width, *poison = found + width;
    double *worst = by_point.data(), *worst_working = worst + width, *value = worst + 2 * width;
    std::fill(worst, worst + 3 * width, 0.0);
    for (Index j = 0; j < terms.size; ++j) {
        const double *b = beta.data() + j * width, *g = gradient.data() + j * width, l1 = terms[j].l1;
        Index resting = 0;
#pragma omp simd reduction(+ : resting)
        for (Index l = 0; l < width; ++l) resting += (b[l] == 0) & (std::abs(g[l]) <= lambda[l] * l1);
        if ((at_rest[j] = resting == width)) continue;
        const double counted = !terms[j].is_intercept();
#pragma omp simd
        for (Index l = 0; l < width; ++l) {
            const double size = counted * std::abs(b[l]);
            largest[l] = size > largest[l] ? size : largest[l];
            poison[l] += 0 * g[l] + 0 * b[l];  // comparisons would let a NaN pass as optimal
        }
    }
    std::fill_n(by_term.data(), terms.size, 0.0);
    for (Index j = 0, count; j < terms.size; j += count) {
        count = terms.group_size(j);
        if (count == 1 && at_rest[j]) continue;
        const Term term = terms[j];
        const double *b = beta.data() + j * width, *g = gradient.data() + j * width;
        if (count == 1) {
#pragma omp simd
            for (Index l = 0; l < width; ++l) {
                found[l] = std::abs(term.descent(lambda[l], b[l], g[l]));
                value[l] += term.l1 * std::abs(b[l]) + term.l2 * b[l] * b[l] / 2;
            }
        } else {
            Terms group = terms;
            group.term += j, group.size = count;
            for (Index l = 0; l < width; ++l)
                found[l] = term.group_descent(lambda[l], b + l, g + l, count, width),
                value[l] += group.value(b + l, width);
        }
        double most = 0, *record = working(j) ? worst_working : worst;
#pragma omp simd reduction(max : most)
        for (Index l = 0; l < width; ++l) {
            const double share = found[l] / term.divisor(lambda[l], largest[l]);
            record[l] = share > record[l] ? share : record[l];
            most = share > most ? share : most;
        }
        std::fill_n(by_term.data() + j, count, most);
    }
    for (Index l = 0; l < width; ++l) worst[l] = poison[l] != 0 ? INFINITY : std::max(worst[l], worst_working[l]);
}

KERNEL void may_enter(const Table& table, const Vector& lambdas, const Table& gradient, const Vector& sizes,
                      const Vector& blur, const Array<bool, 1>& out) {
    const Terms terms(table);
    const Index width = length(lambdas);
    const double *lambda = lambdas.data(), *off = blur.data();
    for (Index j = 0, count; j < terms.size; j += count) {
        count = terms.group_size(j);
        const Term term = terms[j];
        const double *g = gradient.data() + j * width, *size = sizes.data() + j, l1 = term.l1;
        Index safe = 0;
        if (count == 1) {
#pragma omp simd reduction(+ : safe)
            for (Index l = 0; l < width; ++l) safe += term.pull(g + l) + *size * off[l] <= lambda[l] * l1;
        } else {
            const double spread = std::sqrt(dot(size, size, count));
            for (Index l = 0; l < width; ++l) {
                double squares = 0;
                for (Index k = 0; k < count; ++k) squares += g[k * width + l] * g[k * width + l];
                safe += (term.lower < 0) * std::sqrt(squares) + spread * off[l] <= lambda[l] * l1;
            }
        }
        std::fill_n(out.data() + j, count, safe < width);
    }
}

KERNEL void entry_lambdas(const Table& table, const Vector& gradient, const VectorOut& out) {
    const Terms terms(table);
    const double* g = gradient.data();
    double* entry = out.data();
    for (Index j = 0, count; j < terms.size; j += count) {
        count = terms.group_size(j);
        const double pull = terms[j].pull(g + j, count);
        entry[j] = pull > 0 ? pull / terms[j].l1 : 0;
        for (Index k = 1; k < count; ++k) entry[j + k] = entry[j];
    }
}
