#include "quadratic/gram_form.hpp"

class GramForm::Position {
    static constexpr int together = n_registers / 4 / Batch::n_parts + 1;  // rows whose moves stay in registers
    const Strided& hessian;
    const Index m;
    std::vector<Batch> moved, product;  // d and H d
    std::vector<Index> moving;

    // Moves the coefficients that are listed, each by its entry of `by`.
    KERNEL void move_listed(const Batch* by) {
        for (size_t first = 0; first < moving.size(); first += together)
            with_count<together>(moving.size() - first, [&](auto count) {
                const double* row[count.value];
                Batch times[count.value];
                UNROLLED for (int k = 0; k < count.value; ++k) {
                    row[k] = &hessian(moving[first + k], 0);
                    times[k] = by[first + k];
                    moved[moving[first + k]] += times[k];
                }
                for (Index i = 0; i < m; ++i) {
                    Batch sum = product[i];
                    UNROLLED for (int k = 0; k < count.value; ++k) sum = multiply_add(times[k], row[k][i], sum);
                    product[i] = sum;
                }
            });
    }

public:
    Position(const GramForm& form, const Batch&) : hessian(form.hessian), m(length(hessian)), moved(m), product(m) {}

    void follow(const Batch&) {}
    void slopes(Index first, Index count, Batch* out) const { std::copy_n(&product[first], count, out); }

    void move(Index first, Index count, const Batch* by) {
        moving.clear();
        for (Index j = first; j < first + count; ++j) moving.push_back(j);
        move_listed(by);
    }

    // `by` is used up.
    void move_all(Batch* by) {
        moving.clear();
        for (Index j = 0; j < m; ++j) {
            if (total(size_of(by[j])) == 0) continue;
            by[moving.size()] = by[j];
            moving.push_back(j);
        }
        move_listed(by);
    }

    Batch energy() const {
        Batch sum{};
        for (Index j = 0; j < m; ++j) sum = multiply_add(moved[j], product[j], sum);
        return sum * 0.5;
    }
};

GramForm::GramForm(const Strided& h, const Terms& terms) : hessian(h) {
    bounds.resize(terms.size());
    for (Index j = 0; j < terms.size(); j += terms[j].size)
        bounds.fit(j, terms[j].size, [&](Index a, Index b) { return h(j + a, j + b); });
}

std::vector<Batch> GramForm::block(const std::vector<Index>& which) const {
    std::vector<Batch> entries;
    for (Index a : which)
        for (Index b : which) entries.push_back(hessian(a, b));
    return entries;
}

Effort GramForm::minimize(const Terms& terms, const Models& models, Index first, Index count, Index most_sweeps,
                          const TableOut& out, Checkpoint checkpoint) const {
    return descend(*this, terms, models, first, count, most_sweeps, out, std::move(checkpoint));
}
