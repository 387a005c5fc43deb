#include "losses/pass.hpp"

namespace {

// With more outputs than this, leaving one out of the second product saves less than it costs.
constexpr Index most_outputs_to_balance = 8;

void add_offset(const double* offset, Index n, Index n_points, double* eta) {
    if (n_points == 1) return add_scaled(eta, offset, 1, n);
    for (Index i = 0; i < n; ++i, eta += n_points)
        for_each_vector(n_points, [&](auto v, Index l) { write(eta + l, at(v, eta + l) + offset[i]); });
}

// Closes up a table's rows, of which only the first `kept` entries remain.
void narrow(double* table, Index n_rows, Index width, Index kept) {
    for (Index i = 1; i < n_rows; ++i)
        for_each_vector(kept, [&](auto v, Index l) { write(table + i * kept + l, at(v, table + i * width + l)); });
}

// With one more output, whose entries are minus the sums of the others'.
TableOut balanced(const TableOut& sums, Index n_points) {
    const Index kept = length(sums, 1);
    const TableOut whole = zero_table(length(sums), kept + n_points);
    for (Index c = 0; c < length(sums); ++c) {
        std::copy_n(&sums(c, 0), kept, &whole(c, 0));
        for (Index first = 0; first < kept; first += n_points)
            add_scaled(&whole(c, kept), &sums(c, first), -1, n_points);
    }
    return whole;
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
    const Index kept = loss.is_balanced() && outputs <= most_outputs_to_balance ? width - n_points : width;
    TableOut sums = zero_table(length(columns), kept);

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
        if (kept < width) narrow(eta.data, tile.size, width, kept);
        backward->add_rows(tile, eta.data);
        pulse(1.0 * tile.size * width * length(columns));
    }
    backward->finish();
    if (kept < width) sums = balanced(sums, n_points);

    if (!places) return {losses, {sums.data(), beta.shape, {n_points, 1}, sums.owner}};
    const TableOut gradient = unset_table(length(beta), n_points);
    for (Index c = 0; c < length(beta); ++c)
        std::copy_n(sums.data() + (*places)(c)*n_points, n_points, &gradient(c, 0));
    return {losses, gradient};
}
