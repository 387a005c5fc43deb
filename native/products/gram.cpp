// Columns are copied side by side, a panel of rows at a time, and a block of their dot products is kept in registers.
#include "products/gram.hpp"

namespace {

// The right lines are taken in groups of this many bytes, which stay in the second cache.
constexpr Index group_bytes = 384 * 1024;

struct Exact {
    using Entry = double;
    using Sums = Pack;
    static INLINED Pack zeros() { return Pack{}; }
    static INLINED Pack load(const double* from) { return at(Pack{}, from); }
    static INLINED Pack add_products(Pack x, Pack y, Pack sums) { return multiply_add(x, y, sums); }
    static INLINED Pack to_doubles(Pack sums) { return sums; }
};

struct Rounded : Integers {
    using Entry = Short;
    static INLINED Sums add_products(Shorts x, Shorts y, Sums sums) { return multiply_add(x, y, sums); }
};

// Lines of equal length, padded with zeros to whole registers. Each stands for itself times its step.
template <class Entry>
struct Lines {
    const Entry* first;
    Index count, stride;
    const double* steps;

    const Entry* line(Index k) const { return first + std::min(k, count - 1) * stride; }
};

// Adds the products of left lines from a on with right lines from b on. With `Fetches`, the next left lines are
// fetched meanwhile.
template <class Kind, bool Fetches, class Entry = typename Kind::Entry>
KERNEL OUTLINED void add_block(const Lines<Entry>& left, Index a, const Lines<Entry>& right, Index b, Index n,
                               const TableOut& out) {
    typename Kind::Sums sums[held][passing];
    const Entry *x[held], *y[passing];
    UNROLLED for (int j = 0; j < held; ++j) {
        x[j] = left.line(a + j);
        UNROLLED for (int k = 0; k < passing; ++k) sums[j][k] = Kind::zeros();
    }
    UNROLLED for (int k = 0; k < passing; ++k) y[k] = right.line(b + k);
    const Entry* upcoming = left.line(a + held);
    Index i = 0;
    do {
        decltype(Kind::load(upcoming)) own[held];
        UNROLLED for (int j = 0; j < held; ++j) {
            own[j] = Kind::load(x[j] + i);
            if constexpr (Fetches) prefetch(upcoming + i * held + j * register_bytes / sizeof(Entry));
        }
        UNROLLED for (int k = 0; k < passing; ++k) {
            const auto other = Kind::load(y[k] + i);
            prefetch(y[k] + i + passing * right.stride);
            UNROLLED for (int j = 0; j < held; ++j) sums[j][k] = Kind::add_products(own[j], other, sums[j][k]);
        }
        i += register_bytes / sizeof(Entry);
    } while (i < n);

    double block[held][passing];
    UNROLLED for (int j = 0; j < held; ++j) {
        Pack packs[passing];
        UNROLLED for (int k = 0; k < passing; ++k) packs[k] = Kind::to_doubles(sums[j][k]);
        UNROLLED for (int k = 0; k < passing; k += square_side) write(&block[j][k], totals(packs + k));
    }
    const Index rows = std::min<Index>(held, left.count - a), columns = std::min<Index>(passing, right.count - b);
    for (Index j = 0; j < rows; ++j) {
        double* to = &out(a + j, b);
        const auto add = [&, step = left.steps[a + j]](auto v, Index k) {
            write(to + k, multiply_add(at(v, &block[j][k]) * step, at(v, right.steps + b + k), at(v, to + k)));
        };
        if (columns == passing) {
            UNROLLED for (int k = 0; k < passing; k += square_side) add(Side{}, k);
        } else {
            for (Index k = 0; k < columns; ++k) add(0.0, k);
        }
    }
}

// out[a, b] += the product of the first n entries of left line a and right line b. Where b is above
// a + diagonal, it may be left out.
template <class Kind, class Entry = typename Kind::Entry>
void add_products(const Lines<Entry>& left, const Lines<Entry>& right, Index n, Index diagonal, const TableOut& out) {
    const Index group = std::max<Index>(group_bytes / (right.stride * sizeof(Entry)) / passing, 1) * passing;
    for (Index first = 0; first < right.count; first += group)
        for (Index a = std::max<Index>(first - diagonal, 0); a < left.count; a += held) {
            const Index end = std::min({first + group, right.count, a + diagonal + held});
            add_block<Kind, true>(left, a, right, first, n, out);
            for (Index b = first + passing; b < end; b += passing) add_block<Kind, false>(left, a, right, b, n, out);
        }
}

Index padded(Index n, Index multiple) { return (n + multiple - 1) / multiple * multiple; }

// A stride for lines of n entries that is an odd number of cache lines, so that they do not share cache sets.
template <class Entry>
Index stride_for(Index n) {
    constexpr Index line = cache_line / sizeof(Entry);
    return (padded(n, line) / line | 1) * line;
}

// Calls body with each of the fewest equal ranges, none above `height`, that cover n rows.
template <class Body>
void in_panels(Index n, Index height, Body body) {
    const Index count = (n + height - 1) / height;
    const Index size = count ? padded((n + count - 1) / count, short_lanes) : 0;
    for (Index top = 0; top < n; top += size) body(Range{top, std::min(size, n - top)});
}

// Rounds a line of doubles, which is padded with zeros, and returns its step. One too small to square becomes zeros,
// and one too large gets a step of NaN.
KERNEL double round_line(const double* line, Index n, Short* out) {
    constexpr double least = 1e-290, most = 1e306;
    const double squares = dot(line, line, n);
    if (!(squares > least && squares < most)) {
        std::fill_n(out, n, Short{});
        return squares < 1 ? 0 : NAN;
    }
    const double step = std::sqrt(squares) / line_length;
    const Pack times = 1 / step;
    for (Index i = 0; i < n; i += 2 * lanes)
        Integers::store_nearest(out + i, (at(times, line + i) * times).raw, (at(times, line + i + lanes) * times).raw);
    return step;
}

void round_panel(const Dense& d, const Selection& used, Range rows, const double* scale, Short* out, Index stride,
                 double* steps) {
    // The doubles stay in the nearest cache, or else are enough to use each of X's cache lines whole.
    const Index batch = d.column_major && d.rows_unbroken ? 2 : 64;
    const Index n = padded(rows.size, short_lanes), apart = stride_for<double>(n);
    const Scratch panel(batch * apart);
    for (Index first = 0; first < used.size(); first += batch) {
        const Range columns{first, std::min(batch, used.size() - first)};
        copy_panel(d, used, rows, columns, scale, {panel.data, apart, true});
        for (Index c = first; c < columns.end(); ++c)
            steps[c] = round_line(panel.data + (c - first) * apart, n, out + c * stride);
    }
}

}  // namespace

void add_gram(const Dense& d, const Indices& columns, Index first, const Vector& scale, const Table& extra, Index top,
              const TableOut& out, Checkpoint checkpoint) {
    const Index all = top + length(out), m = std::min(length(columns), all);  // later columns lie above the diagonal
    const Index stride = stride_for<double>(std::min(length(scale), exact_height));
    const Selection used(d, columns.data(), m);
    const Unset<double> panel(all * stride);
    const std::vector<double> ones(all, 1.0);
    const Lines<double> lines{panel.data, all, stride, ones.data()},
        band{lines.line(top), length(out), stride, ones.data()};
    Pulse pulse(checkpoint);
    in_panels(length(scale), exact_height, [&](Range rows) {
        const double* own_scale = scale.data() + rows.first;
        copy_panel(d, used, {first + rows.first, rows.size}, {0, m}, own_scale, {panel.data, stride, true});
        for (Index c = m; c < all; ++c)
            for (Index i = 0; i < rows.size; ++i)
                panel.data[c * stride + i] = extra(rows.first + i, c - m) * own_scale[i];
        for (Index c = 0; c < all; ++c)
            std::fill(panel.data + c * stride + rows.size, panel.data + c * stride + padded(rows.size, lanes), 0.0);
        add_products<Exact>(band, lines, rows.size, top, out);
        pulse(1.0 * rows.size * all * all);
    });
}

void add_rounded_gram(const Dense& d, const Indices& columns, Index first, const Vector& scale, const TableOut& out,
                      Checkpoint checkpoint) {
    const Selection used(d, columns.data(), length(columns));
    const Index m = used.size(), stride = stride_for<Short>(std::min(length(scale), rounded_height));
    const Unset<Short> panel(m * stride);
    std::vector<double> steps(m);
    const Lines<Short> lines{panel.data, m, stride, steps.data()};
    Pulse pulse(checkpoint);
    in_panels(length(scale), rounded_height, [&](Range rows) {
        round_panel(d, used, {first + rows.first, rows.size}, scale.data() + rows.first, panel.data, stride,
                    steps.data());
        add_products<Rounded>(lines, lines, rows.size, 0, out);
        pulse(1.0 * rows.size * m * m);
    });
}

void round_columns(const Dense& d, const Indices& columns, Index first, Index n_rows, const RoundedLines& out) {
    const std::vector<double> ones(n_rows, 1.0);
    round_panel(d, Selection(d, columns.data(), length(columns)), {first, n_rows}, ones.data(), out.integers.data(),
                length(out.integers, 1), out.steps.data());
}

void add_rounded_product(const RoundedLines& lines, const Table& r, const TableOut& out) {
    const Index n = padded(length(r), short_lanes), width = length(r, 1), stride = stride_for<Short>(n);
    const Scratch turned(width * n);
    const Unset<Short> rounded(width * stride);
    std::vector<double> steps(width);
    copy_transposed(r.data(), width, length(r), width, turned.data, n);
    for (Index l = 0; l < width; ++l) steps[l] = round_line(turned.data + l * n, n, rounded.data + l * stride);
    const Lines<Short> left{lines.integers.data(), length(lines.steps), length(lines.integers, 1), lines.steps.data()};
    add_products<Rounded>(left, Lines<Short>{rounded.data, width, stride, steps.data()}, n, width, out);
}
