// A product takes a few lines of X at a time against a strip of path points, and keeps their sums in registers.
#include "products/multiply.hpp"

namespace {

// Of the table, a block of this many entries at a time is copied side by side, and stays in the nearest cache.
constexpr Index packed_entries = 3072;
// Across the grain only this many lines are open at once, so that each cache line is used whole before it is evicted.
constexpr Index open_lines = 32;
// The outer lines that share a packed block. With the grain, they are few enough to stay cached for the next strip.
constexpr Index span_with_grain = 128, span_across_grain = 2048;
// How far ahead X is fetched, in entries. The hardware does not see such short runs coming.
constexpr Index lead_with_grain = 256, lead_across_grain = 32;
// Sums in flight, enough to hide the latency of each.
constexpr int chains = 8;

// One packed block of the table, and the part of X that it multiplies.
template <class T>
struct Block {
    const T* x;
    const T* next_x;  // shifted to the block that follows, if there is one
    Axis outer, inner;
    const double* packed;
    Index lead;  // in outer lines
};

// Adds the products of `Count` outer lines to their rows of `out`, and fetches the lines `upcoming` meanwhile.
template <int Count, class S, class T>
KERNEL OUTLINED void multiply_lines(S strip, const Block<T>& block, const Index* outer, const T* upcoming_x,
                                    const Index* upcoming, Index width, double* out) {
    ValuesOf<S> sum[Count] = {};
    const T* line[Count];
    UNROLLED for (int a = 0; a < Count; ++a) line[a] = block.x + outer[a];
    const double* packed = block.packed;
    const Index* inner = block.inner.offset;
    Index b = block.inner.size;
    do {
        const Index offset = *inner++;
        ValuesOf<S> row;
        S::alone().load(row, packed);
        prefetch(upcoming_x + offset + upcoming[b & (Count - 1)]);
        UNROLLED for (int a = 0; a < Count; ++a) {
            const double entry = line[a][offset];
            UNROLLED for (int k = 0; k < S::n_packs; ++k) {
                sum[a][k] = multiply_add(row[k], entry, sum[a][k]);
                settle(sum[a][k]);
            }
        }
        packed += S::size;
    } while (--b);
    UNROLLED for (int a = 0; a < Count; ++a) strip.add_to(out + a * width, sum[a]);
}

template <class S, class T>
void multiply_span(S strip, const Block<T>& block, Range span, Index width, double* out) {
    Index a = span.first;
    const auto take = [&](auto count) {
        for (; a + count.value <= span.end(); a += count.value) {
            // Past the span's end come its first lines again, with the next block.
            const bool wraps = a + block.lead >= span.end() && block.next_x != block.x;
            const Index ahead = std::min(a + block.lead - (wraps ? span.size : 0), block.outer.size - count.value);
            const Index* outer = block.outer.offset;
            multiply_lines<count.value>(strip, block, outer + a, wraps ? block.next_x : block.x, outer + ahead, width,
                                        out + a * width);
        }
    };
    if constexpr (chains * S::n_packs < n_registers) take(std::integral_constant<int, chains>{});
    take(std::integral_constant<int, chains / 2>{});
    take(std::integral_constant<int, 1>{});
}

template <class T>
void multiply_blocks(const T* x, Axis outer, Axis inner, Grain grain, const double* table, Index width, double* out) {
    alignas(cache_line) double packed[packed_entries];
    Index offsets[packed_entries / lanes];
    const Index widest = std::clamp<Index>((width + lanes - 1) / lanes, 1, longest_strip) * lanes;
    const Index depth = grain == Grain::inner ? packed_entries / widest : open_lines;
    const Index span = grain == Grain::inner ? span_with_grain : span_across_grain;
    const Index blocks = (inner.size + depth - 1) / depth;
    for (Index top = 0; top < outer.size; top += span)
        for (Index k = 0; k < blocks; ++k) {
            const Index first = inner.size * k / blocks, end = inner.size * (k + 1) / blocks;
            const T* next_block = k + 1 < blocks ? x + (inner.offset[end] - inner.offset[first]) : x;
            for_each_strip(width, [&](auto strip) {
                // With many classes, most of a column's strips are zero.
                Index count = 0;
                for (Index b = first; b < end; ++b) {
                    if (all_zero(table + b * width + strip.first, strip.end() - strip.first)) continue;
                    ValuesOf<decltype(strip)> row;
                    strip.load(row, table + b * width);
                    strip.alone().store(packed + count * strip.size, row);
                    offsets[count++] = inner.offset[b];
                }
                if (count == 0) return;
                const Index lead = grain == Grain::inner ? chains * (1 + lead_with_grain / (end - first + open_lines))
                                                         : lead_across_grain;
                const Block<T> block{x, next_block, outer, {offsets, count, false}, packed, lead};
                multiply_span(strip, block, {top, std::min(span, outer.size - top)}, width, out);
            });
        }
}

// For one point, a pack holds neighbouring entries of X instead. Several lines are read at once, far apart.
constexpr int streams = 4;

template <class Body>
void in_streams(Index n_lines, Body body) {
    const Index apart = n_lines / streams;
    for (Index a = 0; a < apart; ++a) body(std::integral_constant<int, streams>{}, a, apart);
    for (Index a = apart * streams; a < n_lines; ++a) body(std::integral_constant<int, 1>{}, a, 0);
}

template <class T>
KERNEL void add_dots(const T* x, Axis lines, Index n, const double* vector, double* out) {
    in_streams(lines.size, [=](auto count, Index first, Index apart) {
        const T* line[count.value];
        Pack sums[count.value][2] = {};
        UNROLLED for (int k = 0; k < count.value; ++k) line[k] = x + lines.offset[first + k * apart];
        Index i = 0;
        for (; i + 2 * lanes <= n; i += 2 * lanes) {
            UNROLLED for (int half = 0; half < 2; ++half) {
                const Pack shared = at(Pack{}, vector + i + half * lanes);
                UNROLLED for (int k = 0; k < count.value; ++k) sums[k][half] =
                    multiply_add(at(Pack{}, line[k] + i + half * lanes), shared, sums[k][half]);
            }
        }
        UNROLLED for (int k = 0; k < count.value; ++k) {
            double sum = total(sums[k][0] + sums[k][1]);
            for_each_vector(n - i,
                            [&](auto v, Index e) { sum += total(at(v, line[k] + i + e) * at(v, vector + i + e)); });
            out[first + k * apart] += sum;
        }
    });
}

template <class T>
KERNEL void add_multiples(const T* x, Axis lines, Index n, const double* vector, double* out) {
    in_streams(lines.size, [=](auto count, Index first, Index apart) {
        constexpr int size = count.value;
        const T* line[size];
        double times[size];
        UNROLLED for (int k = 0; k < size; ++k) {
            line[k] = x + lines.offset[first + k * apart];
            times[k] = vector[first + k * apart];
        }
        for_each_vector(n, [&](auto v, Index i) {
            auto sum = at(v, out + i);
            UNROLLED for (int k = 0; k < size; ++k) sum = multiply_add(at(v, line[k] + i), times[k], sum);
            write(out + i, sum);
        });
    });
}

}  // namespace

template <class T>
void multiply(const T* x, Axis outer, Axis inner, Grain grain, const double* table, Index width, double* out) {
    if (outer.size == 0 || inner.size == 0) return;
    const Axis along = grain == Grain::inner ? inner : outer;
    if (width > 1 || !along.unbroken || along.size < 2 * lanes)
        multiply_blocks(x, outer, inner, grain, table, width, out);
    else if (grain == Grain::inner)
        add_dots(x + inner.offset[0], outer, inner.size, table, out);
    else
        add_multiples(x + outer.offset[0], inner, outer.size, table, out);
}

template void multiply(const double*, Axis, Axis, Grain, const double*, Index, double*);
template void multiply(const float*, Axis, Axis, Grain, const double*, Index, double*);
