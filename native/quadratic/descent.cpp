#include "quadratic/descent.hpp"

ModelBatch::ModelBatch(const Models& models, const Terms& terms, Index first_point, Index n_points)
    : first(first_point), count(n_points) {
    const auto read = [&](const double* row) {
        if (count == batch_size) return Batch::load(row + first);
        return batch_of([&](Index l) { return row[first + std::min(l, count - 1)]; });
    };
    lambda = read(models.lambdas.data());
    tolerance = read(models.tolerances.data());
    for (auto* table : {&anchor, &gradient, &beta}) table->reserve(terms.size());
    for (Index j = 0; j < terms.size(); ++j) {
        anchor.push_back(read(&models.anchors(j, 0)));
        gradient.push_back(read(&models.gradients(j, 0)));
        beta.push_back(read(&models.starts(j, 0)));
    }
    // A fresh point's anchor is a better guess than its start, except where it has passed through zero or a limit.
    const Batch zero{}, fresh = batch_of([&](Index l) { return first + l >= models.n_open ? 1 : 0; });
    for (Index j = 0; j < terms.size() && first + count > models.n_open; j += terms[j].size) {
        const Term& term = terms[j];
        Batch along = term.l1 > 0 ? 0 : 1;
        for (Index k = j; k < j + term.size && term.l1 > 0; ++k) along = multiply_add(anchor[k], beta[k], along);
        for (Index k = j; k < j + term.size; ++k) {
            const Batch guess = if_less(zero, along, lesser(greater(anchor[k], term.lower), term.upper), zero);
            beta[k] = if_less(zero, fresh, guess, beta[k]);
        }
    }
}

void ModelBatch::write_beta(const TableOut& out) const {
    for (size_t j = 0; j < beta.size(); ++j) std::copy_n(beta[j].points().begin(), count, &out(j, first));
}
