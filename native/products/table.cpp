// Products with a table. Each bundle of factors has a row of coefficients, or of sums, for each combination of its
// levels, so every row of X has the same work, in loops of a fixed length. Indicators are centred implicitly.
#include "products/table.hpp"

namespace {

constexpr int at_once = 4;  // bundles, whose pointers then stay in registers

// A table too large for the second cache has its rows fetched this many rows of X ahead.
constexpr Index cached_entries = 1 << 16, lead = 16;

// The zeroed tables of the bundles that a product needs.
class BundleTables {
    const Levels& levels;
    const Index width;
    std::vector<std::unique_ptr<Scratch>> tables;
    std::vector<Index> used;
    Index entries = 0;

public:
    BundleTables(const Levels& all, Index row_width) : levels(all), width(row_width), tables(levels.bundles.size()) {}

    bool empty() const { return used.empty(); }

    // The table of design column j's bundle.
    double* of_column(Index j) {
        const Index bundle = levels.factors[levels.places[j].factor].bundle;
        if (!tables[bundle]) {
            tables[bundle] = std::make_unique<Scratch>(levels.bundles[bundle].size * width);
            entries += levels.bundles[bundle].size * width;
            used.push_back(bundle);
        }
        return tables[bundle]->data;
    }

    // Calls body(zeroed strip, row of the tile, its rows of a few tables, whether these are the first tables).
    template <class Body>
    INLINED void for_each_row(Range rows, Body body) const {
        const Index n_used = used.size(), row_width = width;
        const Index fetching = entries > cached_entries ? rows.size - lead : 0;
        for (Index first = 0; first < n_used; first += at_once)
            with_count<at_once>(n_used - first, [&](auto count) {
                const Levels::Code* code[count.value];
                double* table[count.value];
                UNROLLED for (int k = 0; k < count.value; ++k) {
                    code[k] = levels.bundles[used[first + k]].codes.data() + rows.first;
                    table[k] = tables[used[first + k]]->data;
                }
                for_each_strip(row_width, [=](auto zero) {
                    for (Index i = 0; i < rows.size; ++i) {
                        double* own[count.value];
                        UNROLLED for (int k = 0; k < count.value; ++k) own[k] = table[k] + code[k][i] * row_width;
                        if (i < fetching) {
                            UNROLLED for (int k = 0; k < count.value; ++k)
                                zero.fetch(table[k] + code[k][i + lead] * row_width);
                        }
                        body(zero, i, own, first == 0);
                    }
                });
            });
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
            double* table = tables.of_column(j);
            x.levels.for_each_combination(
                j, [&](Index k) { add_scaled(table + k * width, row, x.map.multiplier(j), width); });
        }
        if (numbers.size() > 1 || tables.empty())
            of_numbers = x.numbers.forward(numbers.view(), {number_beta.data, {numbers.size(), width}, {width, 1}, {}});
    }

    KERNEL void write_rows(Range rows, double* eta) const override {
        if (of_numbers) of_numbers->write_rows(rows, eta);
        const bool started = of_numbers != nullptr;
        tables.for_each_row(rows,
                            [=, width = width, constant = number_beta.data](auto zero, Index i, auto& own, bool first) {
                                auto sum = zero.loaded(first && !started ? constant : eta + i * width);
                                UNROLLED for (const double* row : own) sum.add(zero.loaded(row));
                                sum.store(eta + i * width);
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

    KERNEL void add_rows(Range rows, const double* r) override {
        of_numbers->add_rows(rows, r);
        tables.for_each_row(rows, [=, width = width](auto zero, Index i, auto& own, bool) {
            const auto strip = zero.loaded(r + i * width);
            reads_before_writes();
            UNROLLED for (double* row : own) strip.add_to(row);
        });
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
            const double* table = tables.of_column(j);
            x.levels.for_each_combination(
                j, [&](Index k) { add_scaled(row, table + k * width, x.map.multiplier(j), width); });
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
