// Products with a table. Each bundle of factors has a row of coefficients, or of sums, for each combination of its
// levels, so every row of X has the same work, in loops of a fixed length. Indicators are centred implicitly.
#include "products/table.hpp"

namespace {

constexpr int at_once = 5;  // bundles, whose pointers then stay in registers

// A table too large for the second cache has its rows fetched this many rows of X ahead.
constexpr Index cached_entries = 1 << 16, lead = 16;

// A few bundles' codes, from a tile's first row on, and their tables.
template <int Count>
struct Group {
    const Levels::Code* code[Count];
    double* table[Count];
    Index stride;
    Index fetching;  // the rows of the tile that fetch ahead

    template <class S>
    INLINED void find(Index i, S strip, double* (&rows)[Count]) const {
        UNROLLED for (int k = 0; k < Count; ++k) rows[k] = table[k] + code[k][i] * stride;
        if (i >= fetching) return;
        UNROLLED for (int k = 0; k < Count; ++k) strip.spaced().fetch(table[k] + code[k][i + lead] * stride);
    }
};

// eta[i] = start[i] + the rows of the tables. The rows of `start` are `start_stride` apart.
template <int Count, class S>
KERNEL OUTLINED void gather(const Group<Count>& given, S strip, Index n, const double* start, Index start_stride,
                            double* eta, Index width) {
    const Group<Count> group = given;
    for (Index i = 0; i < n; ++i) {
        double* rows[Count];
        ValuesOf<S> sum;
        group.find(i, strip, rows);
        strip.load(sum, start + i * start_stride);
        UNROLLED for (int k = 0; k < Count; ++k) strip.spaced().add_from(sum, rows[k]);
        strip.store(eta + i * width, sum);
    }
}

template <int Count, class S>
KERNEL OUTLINED void scatter(const Group<Count>& given, S strip, Index n, const double* r, Index width) {
    const Group<Count> group = given;
    for (Index i = 0; i < n; ++i) {
        double* rows[Count];
        ValuesOf<S> own;
        group.find(i, strip, rows);
        strip.load(own, r + i * width);
        UNROLLED for (int k = 0; k < Count; ++k) strip.spaced().add_to(rows[k], own);
    }
}

// The zeroed tables of the bundles that a product needs.
class BundleTables {
    const Levels& levels;
    const Index width;
    std::vector<std::unique_ptr<SpacedTable>> tables;
    std::vector<Index> used;
    Index entries = 0;

public:
    BundleTables(const Levels& all, Index row_width) : levels(all), width(row_width), tables(levels.bundles.size()) {}

    bool empty() const { return used.empty(); }

    // The table of design column j's bundle.
    const SpacedTable& of_column(Index j) {
        const Index bundle = levels.factors[levels.places[j].factor].bundle;
        if (!tables[bundle]) {
            tables[bundle] = std::make_unique<SpacedTable>(levels.bundles[bundle].size, width);
            entries += levels.bundles[bundle].size * width;
            used.push_back(bundle);
        }
        return *tables[bundle];
    }

    // Calls body(group, strip, whether it is the first group) to cover all tables.
    template <class Body>
    void for_each_group(Range rows, Body body) const {
        const Index n_used = used.size(), n_groups = (n_used + at_once - 1) / at_once;
        for (Index g = 0; g < n_groups; ++g) {
            const Index first = n_used * g / n_groups;
            with_count<at_once>(n_used * (g + 1) / n_groups - first, [&](auto count) {
                Group<count.value> group{{}, {}, spaced_width(width), entries > cached_entries ? rows.size - lead : 0};
                for (int k = 0; k < count.value; ++k) {
                    group.code[k] = levels.bundles[used[first + k]].codes.data() + rows.first;
                    group.table[k] = tables[used[first + k]]->row(0);
                }
                for_each_strip(width, [&](auto strip) { body(group, strip, g == 0); });
            });
        }
    }
};

// The numbers among some design columns, after the intercept, as columns of the numbers' own design.
struct Numbers {
    std::vector<Index> columns{0}, positions{-1};

    Numbers(const TableProducts& x, const Indices& given) {
        for (Index c = 0; c < length(given); ++c) {
            if (x.number_of_column(given(c)) == 0) continue;
            columns.push_back(x.number_of_column(given(c)));
            positions.push_back(c);
        }
    }
    Index size() const { return static_cast<Index>(columns.size()); }
    Indices view() const { return {columns.data(), {size()}, {1}, {}}; }
};

class TableForward : public Forward {
    const Index width;
    const Numbers numbers;
    const Scratch number_beta;  // its first row is the constant
    BundleTables tables;
    std::unique_ptr<Forward> of_numbers;  // unless the constant is all

public:
    TableForward(const TableProducts& x, const Indices& columns, const Table& beta)
        : width(length(beta, 1)), numbers(x, columns), number_beta(numbers.size() * width), tables(x.levels, width) {
        for (Index k = 1; k < numbers.size(); ++k)
            std::copy_n(beta.data() + numbers.positions[k] * width, width, number_beta.data + k * width);
        for (Index c = 0; c < length(columns); ++c) {
            const Index j = columns(c);
            const double* row = beta.data() + c * width;
            if (x.number_of_column(j) != 0 || all_zero(row, width)) continue;
            add_scaled(number_beta.data, row, x.map.shift(j), width);
            if (x.levels.places[j].factor < 0) continue;
            const SpacedTable& table = tables.of_column(j);
            for_each_strip(width, [&](auto strip) {
                ValuesOf<decltype(strip)> own = {};
                strip.add_from(own, row, x.map.multiplier(j));
                x.levels.for_each_combination(j, [&](Index k) { strip.spaced().add_to(table.row(k), own); });
            });
        }
        if (numbers.size() > 1 || tables.empty())
            of_numbers = x.numbers.forward(numbers.view(), {number_beta.data, {numbers.size(), width}, {width, 1}, {}});
    }

    void write_rows(Range rows, double* eta) const override {
        if (of_numbers) of_numbers->write_rows(rows, eta);
        tables.for_each_group(rows, [&](const auto& group, auto strip, bool first) {
            if (first && !of_numbers)
                gather(group, strip, rows.size, number_beta.data, 0, eta, width);
            else
                gather(group, strip, rows.size, eta, width, eta, width);
        });
    }
};

class TableBackward : public Backward {
    const TableProducts& x;
    const Indices columns;
    const TableOut out;
    const Index width;
    const Numbers numbers;
    const Scratch number_sums;  // its first row is the total of r
    BundleTables tables;
    const std::unique_ptr<Backward> of_numbers;

public:
    TableBackward(const TableProducts& table, const Indices& given, const TableOut& sums)
        : x(table),
          columns(given),
          out(sums),
          width(length(out, 1)),
          numbers(x, columns),
          number_sums(numbers.size() * width),
          tables(x.levels, width),
          of_numbers(x.numbers.backward(numbers.view(), {number_sums.data, {numbers.size(), width}, {width, 1}, {}})) {
        for (Index c = 0; c < length(columns); ++c)
            if (x.levels.places[columns(c)].factor >= 0) tables.of_column(columns(c));
    }

    void add_rows(Range rows, const double* r) override {
        of_numbers->add_rows(rows, r);
        tables.for_each_group(rows,
                              [&](const auto& group, auto strip, bool) { scatter(group, strip, rows.size, r, width); });
    }

    void finish() override {
        of_numbers->finish();
        for (Index k = 1; k < numbers.size(); ++k)
            add_scaled(out.data() + numbers.positions[k] * width, number_sums.data + k * width, 1, width);
        for (Index c = 0; c < length(columns); ++c) {
            const Index j = columns(c);
            if (x.number_of_column(j) != 0) continue;
            double* row = out.data() + c * width;
            add_scaled(row, number_sums.data, x.map.shift(j), width);
            if (x.levels.places[j].factor < 0) continue;
            const SpacedTable& table = tables.of_column(j);
            for_each_strip(width, [&](auto strip) {
                ValuesOf<decltype(strip)> sum = {};
                x.levels.for_each_combination(j, [&](Index k) { strip.spaced().add_from(sum, table.row(k)); });
                strip.add_to(row, sum, x.map.multiplier(j));
            });
        }
    }
};

}  // namespace

std::unique_ptr<Forward> TableProducts::forward(const Indices& columns, const Table& beta) const {
    return std::make_unique<TableForward>(*this, columns, beta);
}

std::unique_ptr<Backward> TableProducts::backward(const Indices& columns, const TableOut& out) const {
    return std::make_unique<TableBackward>(*this, columns, out);
}
