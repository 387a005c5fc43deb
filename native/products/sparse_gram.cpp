// Gram matrices of sparse columns: each row adds the products of its own entries.
#include "products/sparse.hpp"

namespace {

constexpr double flops_per_product = 16;  // roughly, for the pulse

// The entries of one row that lie in some chosen columns, and those columns' positions among the chosen.
struct RowEntries {
    const std::int32_t* positions;
    const double* values;
    Index size;
};

// Some of a design's columns, read a row at a time. Stored by column they are copied, and by row they are filtered.
class ChosenRows {
    const SparseArray& x;
    std::vector<std::int32_t> position_of_source, positions;
    std::vector<double> values;
    std::vector<Index> starts;

public:
    ChosenRows(const Sparse& s, const Indices& columns) : x(s.x) {
        const auto for_each_stored = [&](auto body) {
            for (Index c = 0; c < length(columns); ++c)
                if (columns(c) != 0) body(static_cast<std::int32_t>(c), s.source(columns(c)));
        };
        if (x.by_row) {
            position_of_source.assign(x.n_columns, -1);
            for_each_stored([&](std::int32_t c, Index source) { position_of_source[source] = c; });
            positions.resize(length(columns) + 1);
            values.resize(length(columns) + 1);
            return;
        }
        // A counting sort. Filling moves each row's cursor, one place on in `starts`, from its start to its end.
        const SparseLines lines = x.lines();
        starts.resize(x.n_rows + 2);
        for_each_stored([&](std::int32_t, Index source) {
            lines.for_each_entry(source, [&](Index i, double) { ++starts[i + 2]; });
        });
        for (Index i = 0; i < x.n_rows; ++i) starts[i + 2] += starts[i + 1];
        positions.resize(starts.back());
        values.resize(starts.back());
        for_each_stored([&](std::int32_t c, Index source) {
            lines.for_each_entry(source, [&](Index i, double value) {
                const Index e = starts[i + 1]++;
                positions[e] = c;
                values[e] = value;
            });
        });
    }

    // Valid until the next call.
    INLINED RowEntries row(Index i) {
        if (!x.by_row) return {positions.data() + starts[i], values.data() + starts[i], starts[i + 1] - starts[i]};
        Index count = 0;
        x.lines().for_each_entry(i, [&](Index j, double value) {
            const std::int32_t position = position_of_source[j];
            positions[count] = position;
            values[count] = value;
            count += position >= 0;
        });
        return {positions.data(), values.data(), count};
    }
};

// Adds `times` the entries from `first` on to their places in a row of the Gram matrix.
INLINED void add_entries(const RowEntries& entries, Index first, double times, double* row) {
    const Index ends[] = {first, entries.size};
    SparseLines{entries.values, entries.positions, ends, entries.size}.for_each_entry(
        0, [=](Index place, double value) { row[place] += times * value; });
}

}  // namespace

KERNEL void add_stored_gram(const Sparse& s, const Indices& columns, const Vector& weights, const TableOut& out,
                            Checkpoint checkpoint) {
    ChosenRows chosen(s, columns);
    Pulse pulse(checkpoint);
    for (Index i = 0; i < length(weights); ++i) {
        const RowEntries own = chosen.row(i);
        for (Index a = 0; a < own.size; ++a) add_entries(own, a, weights(i) * own.values[a], &out(own.positions[a], 0));
        pulse(flops_per_product * own.size * own.size);
    }
}

KERNEL void add_stored_cross(const Sparse& s, const Indices& left, const Indices& right, const Vector& weights,
                             const TableOut& out, Checkpoint checkpoint) {
    ChosenRows lefts(s, left), rights(s, right);
    Pulse pulse(checkpoint);
    for (Index i = 0; i < length(weights); ++i) {
        const RowEntries down = lefts.row(i);
        if (down.size == 0) continue;
        const RowEntries across = rights.row(i);
        for (Index a = 0; a < down.size; ++a)
            add_entries(across, 0, weights(i) * down.values[a], &out(down.positions[a], 0));
        pulse(flops_per_product * down.size * across.size);
    }
}
