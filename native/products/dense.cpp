// Products with a dense X.
#include "products/dense.hpp"

#include "products/packed_lines.hpp"

namespace {

// A column is far if most of its first few entries are this much nearer to its centre than zero is. Centring after a
// product then costs under three digits. A vote ignores outliers, and unlike the scale it knows the true spread.
constexpr double far_ratio = 256;
constexpr Index voters = 7;

// A panel that is copied before it is multiplied: it stays in cache, and its lines do not share cache sets.
constexpr Index staged_length = 520, staged_lines = 32;

// Columns whose sums are kept at once. More would only push them out of cache.
constexpr Index batch = 1024;

// Packs of X's own entries pay if it comes from a cache, and if many lines share the turning of each point's table.
constexpr Index cached_entries = 1 << 21, lines_per_point = 16, fewest_packs = 6;

enum class Direction { forward, backward };

template <class T>
void multiply_as_stored(const T* x, Axis rows, Axis columns, bool column_major, Direction direction,
                        const double* table, Index width, double* out) {
    if (direction == Direction::forward)
        multiply(x, rows, columns, column_major ? Grain::outer : Grain::inner, table, width, out);
    else
        multiply(x, columns, rows, column_major ? Grain::inner : Grain::outer, table, width, out);
}

// The same for a few points. Returns false, and does nothing, if that would be slower.
template <class T>
bool multiply_packed(const T* x, Axis rows, Axis columns, bool column_major, Direction direction, const double* table,
                     Index width, double* out) {
    const Axis along = column_major ? rows : columns, lines = column_major ? columns : rows;
    if (width > lanes || (width == 1 && along.unbroken)) return false;
    if (lines.size < lines_per_point * width || along.size < fewest_packs * lanes) return false;
    const std::optional<Cover> cover = Cover::of(along);
    if (!cover) return false;
    if (column_major == (direction == Direction::forward))
        add_multiples(x, lines, *cover, table, width, out);
    else
        add_dots(x, lines, *cover, table, width, out);
    return true;
}

void multiply_staged(const Dense& d, const Selection& used, Range rows, Range columns, Direction direction,
                     const double* table, Index width, double* out) {
    std::vector<Index> entries(staged_length), lines(staged_lines);
    for (Index k = 0; k < staged_length; ++k) entries[k] = k;
    for (Index k = 0; k < staged_lines; ++k) lines[k] = k * staged_length;
    const std::vector<double> ones(staged_length, 1.0);
    const Unset<double> panel(staged_length * staged_lines);
    const Index n_lines = d.column_major ? columns.size : rows.size, n = d.column_major ? rows.size : columns.size;
    for (Index line = 0; line < n_lines; line += staged_lines)
        for (Index entry = 0; entry < n; entry += staged_length) {
            const Axis across{lines.data(), std::min(staged_lines, n_lines - line), false};
            const Axis along{entries.data(), std::min(staged_length, n - entry), true};
            const Axis down = d.column_major ? along : across, right = d.column_major ? across : along;
            const Index i = d.column_major ? entry : line, c = d.column_major ? line : entry;
            copy_panel(d, used, {rows.first + i, down.size}, {columns.first + c, right.size}, ones.data(),
                       {panel.data, staged_length, d.column_major});
            const bool forward = direction == Direction::forward;
            multiply_as_stored<double>(panel.data, down, right, d.column_major, direction,
                                       table + (forward ? c : i) * width, width, out + (forward ? i : c) * width);
        }
}

// out += Z table, or Z' table. Z is X's bare columns if `used.in_place`, and the design's if not.
void multiply_selection(const Dense& d, const Selection& used, Range rows, Range columns, Direction direction,
                        const double* table, Index width, double* out) {
    const auto in_place = [&](const auto* x) {
        const Axis down = d.rows().part(rows), across = used.columns().part(columns);
        const bool is_cached = d.rows().size * used.size() <= cached_entries;
        if (is_cached && multiply_packed(x, down, across, d.column_major, direction, table, width, out)) return;
        multiply_as_stored(x, down, across, d.column_major, direction, table, width, out);
    };
    if (!used.in_place)
        multiply_staged(d, used, rows, columns, direction, table, width, out);
    else if (d.x.number == Number::float32)
        in_place(static_cast<const float*>(d.x.first));
    else
        in_place(static_cast<const double*>(d.x.first));
}

// Some of the columns given, and their positions among them.
struct Kept {
    std::vector<Index> columns, positions;
    Index intercept = -1;

    template <class Keeps>
    Kept(const Indices& given, Keeps keeps) {
        columns.reserve(length(given));
        positions.reserve(length(given));
        for (Index c = 0; c < length(given); ++c) {
            if (given(c) == 0) {
                intercept = c;
            } else if (keeps(c)) {
                columns.push_back(given(c));
                positions.push_back(c);
            }
        }
    }
};

class DenseForward : public Forward {
    const Dense& d;
    const Index width;
    const Kept nonzero;
    const Selection used;
    const Scratch table, constant;

public:
    DenseForward(const Dense& dense, const Indices& columns, const Table& beta)
        : d(dense),
          width(length(beta, 1)),
          nonzero(columns, [&](Index c) { return !all_zero(beta.data() + c * width, width); }),
          used(d, nonzero.columns.data(), nonzero.columns.size()),
          table(used.size() * width),
          constant(width) {
        if (nonzero.intercept >= 0) std::copy_n(beta.data() + nonzero.intercept * width, width, constant.data);
        for (Index c = 0; c < used.size(); ++c) {
            double* row = table.data + c * width;
            add_scaled(row, beta.data() + nonzero.positions[c] * width, used.in_place ? used.multiplier[c] : 1, width);
            if (used.in_place) add_scaled(constant.data, row, -used.centre[c], width);
        }
    }

    void write_rows(Range rows, double* eta) const override {
        fill_rows(eta, rows.size, width, constant.data);
        multiply_selection(d, used, rows, {0, used.size()}, Direction::forward, table.data, width, eta);
    }
};

class DenseBackward : public Backward {
    const Dense& d;
    const TableOut out;
    const Index width;
    const Kept stored;
    const Selection used;
    const Unset<double> sums;

public:
    DenseBackward(const Dense& dense, const Indices& columns, const TableOut& table)
        : d(dense),
          out(table),
          width(length(out, 1)),
          stored(columns, [](Index) { return true; }),
          used(d, stored.columns.data(), stored.columns.size()),
          sums(std::min(batch, used.size()) * width) {}

    void add_rows(Range rows, const double* r) override {
        std::vector<double> total(width);
        ::add_rows(r, rows.size, width, total.data());
        if (stored.intercept >= 0) add_scaled(out.data() + stored.intercept * width, total.data(), 1, width);
        for (Index first = 0; first < used.size(); first += batch) {
            const Range columns{first, std::min(batch, used.size() - first)};
            std::fill_n(sums.data, columns.size * width, 0.0);
            multiply_selection(d, used, rows, columns, Direction::backward, r, width, sums.data);
            for (Index c = first; c < columns.end(); ++c) {
                const double centre = used.in_place ? used.centre[c] : 0,
                             times = used.in_place ? used.multiplier[c] : 1;
                const double* sum = sums.data + (c - first) * width;
                double* to = out.data() + stored.positions[c] * width;
                for_each_vector(width, [&](auto v, Index l) {
                    write(to + l, at(v, to + l) + (at(v, sum + l) - centre * at(v, &total[l])) * times);
                });
            }
        }
    }
};

}  // namespace

Dense::Dense(AnyMatrix values, const Indices& rows, Indices sources, Standardizing standardizing)
    : Products(std::move(standardizing)),
      x(std::move(values)),
      source(std::move(sources)),
      row_offsets(length(rows)),
      is_far(length(source)),
      column_major(x.shape[1] == 1 || (x.shape[0] > 1 && std::abs(x.stride(0)) <= std::abs(x.stride(1)))) {
    for (Index i = 0; i < length(rows); ++i) {
        row_offsets[i] = rows(i) * x.stride(0);
        rows_unbroken &= row_offsets[i] == rows(0) * x.stride(0) + i;
    }
    const Index votes = std::min(voters, length(rows));
    x.with_values([&](auto entries) {
        for (Index j = 1; j < length(source); ++j) {
            const double centre = map.centre(j);
            if (centre == 0) continue;
            Index close = 0;
            for (Index i = 0; i < votes; ++i)
                close +=
                    far_ratio * std::abs(entries[row_offsets[i] + source(j) * x.stride(1)] - centre) < std::abs(centre);
            is_far[j] = 2 * close > votes;
        }
    });
}

std::unique_ptr<Forward> Dense::forward(const Indices& columns, const Table& beta) const {
    return std::make_unique<DenseForward>(*this, columns, beta);
}

std::unique_ptr<Backward> Dense::backward(const Indices& columns, const TableOut& out) const {
    return std::make_unique<DenseBackward>(*this, columns, out);
}

Selection::Selection(const Dense& d, const Index* columns, Index count)
    : offset(count),
      centre(count),
      multiplier(count),
      base(count),
      in_place(d.x.number == Number::float64 || d.x.number == Number::float32) {
    for (Index c = 0; c < count; ++c) {
        const Index j = columns[c];
        offset[c] = d.source(j) * d.x.stride(1);
        centre[c] = d.map.centre(j);
        multiplier[c] = j == 0 ? 0 : d.map.multiplier(j);
        base[c] = j == 0 ? 1 : 0;
        unbroken &= offset[c] == offset[0] + c;
        in_place &= !d.is_far[j];
    }
}
