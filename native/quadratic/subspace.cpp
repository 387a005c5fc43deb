// The parts of coordinate descent that are the same for every operator: batches of models, and the small problems of
// the subspace search. See subspace.hpp.
#include "quadratic/subspace.hpp"

ModelBatch::ModelBatch(const Models& models, const Penalty& penalty, Index first_point, Index n_points)
    : first(first_point), count(n_points) {
    const auto read = [&](const double* row) {
        if (count == batch_size) return Batch::load(row + first);
        return batch_of([&](Index l) { return row[first + std::min(l, count - 1)]; });
    };
    lambda = read(models.lambdas.data());
    tolerance = read(models.tolerances.data());
    for (auto* matrix : {&expansion_point, &gradient, &beta}) matrix->reserve(penalty.size());
    for (Index j = 0; j < penalty.size(); ++j) {
        expansion_point.push_back(read(&models.expansion_points(j, 0)));
        gradient.push_back(read(&models.gradients(j, 0)));
        beta.push_back(read(&models.starts(j, 0)));
    }
    // A new point's expansion point is a better guess than its start, except where it has crossed zero or a bound.
    const Batch zero{}, is_new = batch_of([&](Index l) { return first + l >= models.n_pending ? 1 : 0; });
    for (Index j = 0; j < penalty.size() && first + count > models.n_pending; j += penalty[j].size) {
        const PenaltyTerm& term = penalty[j];
        Batch alignment = term.l1 > 0 ? 0 : 1;
        for (Index k = j; k < j + term.size && term.l1 > 0; ++k)
            alignment = multiply_add(expansion_point[k], beta[k], alignment);
        for (Index k = j; k < j + term.size; ++k) {
            if (term.member_l1 > 0) alignment = expansion_point[k] * beta[k];
            const Batch guess =
                if_less(zero, alignment, min_of(max_of(expansion_point[k], term.lower), term.upper), zero);
            beta[k] = if_less(zero, is_new, guess, beta[k]);
        }
    }
}

void ModelBatch::write_beta(const MatrixOut& out) const {
    for (size_t j = 0; j < beta.size(); ++j) std::copy_n(beta[j].points().begin(), count, &out(j, first));
}

FLATTEN ClippedStep best_length(const ModelBatch& batch, const Penalty& penalty, const std::vector<Batch>& diagonal,
                                const Moves& moves, const Batch& gain) {
    constexpr int newton_steps = 4;
    const Batch zero{};
    ClippedStep best{1, zero};
    for (int steps = 0; steps <= newton_steps && moves.size(); ++steps) {
        Batch slope = gain * (best.length - 1) * 2, curvature = gain * 2;
        best.loss = zero;
        for (Index c = 0; c < moves.size(); ++c) {
            const Index j = moves.indices[c];
            const Batch step = moves.steps[c], scaled = step * best.length;
            const Batch excess = batch.beta[j] + scaled - batch.clipped(penalty[j], j, scaled);
            const Batch stiffness = if_less(zero, abs_of(excess), diagonal[j] + batch.lambda * penalty[j].l2, zero);
            best.loss += stiffness * excess * excess * 0.5;
            slope += stiffness * excess * step;
            curvature += stiffness * step * step;
        }
        if (steps < newton_steps) best.length -= if_less(zero, curvature, slope / curvature, zero);
    }
    return best;
}

// Gaussian elimination needs no pivoting, since the system is positive semidefinite. A step that is zero, or that
// depends on the earlier ones, is left out.
std::array<Batch, subspace_depth> minimize_on_steps(const StepProducts<Batch>& quadratic, double damping) {
    const Batch zero{};
    StepProducts<Batch> reduced = quadratic;
    std::array<Batch, subspace_depth> inverse_pivots, multiples;
    for (int a = 0; a < subspace_depth; ++a) {
        const Batch pivot = reduced.between[a][a], margin = abs_of(quadratic.between[a][a]) * damping;
        inverse_pivots[a] = if_less(margin, pivot, Batch(1) / (pivot + margin), zero);
        for (int b = a + 1; b < subspace_depth; ++b) {
            const Batch ratio = reduced.between[b][a] * inverse_pivots[a];
            for (int c = a + 1; c <= b; ++c) reduced.between[b][c] -= ratio * reduced.between[c][a];
            reduced.with_current[b] -= ratio * reduced.with_current[a];
        }
    }
    for (int a = subspace_depth - 1; a >= 0; --a) {
        Batch slope = reduced.with_current[a];
        for (int b = a + 1; b < subspace_depth; ++b) slope += reduced.between[b][a] * multiples[b];
        multiples[a] = -slope * inverse_pivots[a];
    }
    return multiples;
}
