// Finding the table that a sparse X encodes.
#include "products/sparse.hpp"

bool find_factors(const SparseArray& x, Index most, const Array<bool, 1>& opens, const Array<bool, 1>& indicator) {
    const SparseLines lines = x.lines();
    // A column's rival is the last earlier column that shares a row with it. Stored zeros share nothing.
    std::vector<std::int32_t> rivals(x.n_columns, -1), latest(x.by_row ? 0 : x.n_rows, -1);
    std::fill_n(indicator.data(), x.n_columns, true);
    for (Index i = 0; x.by_row && i < x.n_rows; ++i) {
        std::int32_t before = -1;
        lines.for_each_entry(i, [&, rival = rivals.data(), is_indicator = indicator.data()](Index j, double value) {
            if (value == 0) return;
            if (value != 1) is_indicator[j] = false;
            if (before > rival[j]) rival[j] = before;
            before = static_cast<std::int32_t>(j);
        });
    }
    Index parts = 0, first = 0;
    for (Index j = 0; j < x.n_columns; ++j) {
        std::int32_t rival = rivals[j];
        bool only_ones = indicator(j);
        if (!x.by_row) {
            lines.for_each_entry(j, [&, last = latest.data()](Index i, double value) {
                if (value == 0) return;
                only_ones &= value == 1;
                rival = std::max(rival, std::exchange(last[i], static_cast<std::int32_t>(j)));
            });
        }
        indicator(j) = only_ones;
        opens(j) = j == 0 || !only_ones || !indicator(j - 1) || rival >= first;
        if (!opens(j)) continue;
        first = j;
        if (++parts > most) return false;
    }
    return true;
}

void write_table(const SparseArray& x, const Indices& part, const Indices& level, const Array<std::int32_t, 2>& codes,
                 const TableOut& numbers) {
    x.for_each_entry([n = x.n_rows, width = length(numbers, 1), parts = part.data(), levels = level.data(),
                      code = codes.data(), number = numbers.data()](Index i, Index j, double value) {
        if (levels[j] < 0)
            number[i * width + parts[j]] = value;
        else if (value != 0)
            code[parts[j] * n + i] = static_cast<std::int32_t>(levels[j]);
    });
}
