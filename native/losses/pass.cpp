#include "losses/pass.hpp"

namespace {

void add_offset(const double* offset, Index n, Index n_points, double* eta) {
    if (n_points == 1) return add_scaled(eta, offset, 1, n);
    for (Index i = 0; i < n; ++i, eta += n_points)
        for_each_vector(n_points, [&](auto v, Index l) { write(eta + l, at(v, eta + l) + offset[i]); });
}

}  // namespace

Evaluation Pass::evaluate(const Table& beta, Range rows, Pulse& pulse) const {
    const Index n_points = length(beta, 1), outputs = loss.n_outputs, width = outputs * n_points;
    Table table{beta.data(), {length(columns), width}, {width, 1}, {}};
    if (places) {
        const TableOut spread = zero_table(length(columns), width);
        for (Index c = 0; c < length(beta); ++c)
            std::copy_n(&beta(c, 0), n_points, spread.data() + (*places)(c)*n_points);
        table = spread;
    }
    const VectorOut losses = zero_vector(n_points);
    const TableOut sums = zero_table(length(columns), width);

    const auto forward = design.forward(columns, table);
    const auto backward = design.backward(columns, sums);
    const Index most = std::min(design.tile_height(width), rows.size);
    const Index n_tiles = (rows.size + most - 1) / most;
    const Unset<double> eta(most * width);
    for (Index k = 0; k < n_tiles; ++k) {
        const Index top = rows.size * k / n_tiles;
        const Range tile{rows.first + top, rows.size * (k + 1) / n_tiles - top};
        forward->write_rows(tile, eta.data);
        if (offset) add_offset(&(*offset)(tile.first, 0), tile.size * outputs, n_points, eta.data);
        loss.evaluate(tile, n_points, eta.data, losses.data());
        backward->add_rows(tile, eta.data);
        pulse(1.0 * tile.size * width * length(columns));
    }
    backward->finish();

    if (!places) return {losses, {sums.data(), beta.shape, {n_points, 1}, sums.owner}};
    const TableOut gradient = unset_table(length(beta), n_points);
    for (Index c = 0; c < length(beta); ++c)
        std::copy_n(sums.data() + (*places)(c)*n_points, n_points, &gradient(c, 0));
    return {losses, gradient};
}
