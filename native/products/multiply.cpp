// The dense product's inner loops: four lines of X against a strip of path points, in registers.
#include "products/columns.hpp"

namespace {

// out[a] += sum over b of x[outer a + inner b] * table[b], for `Lines` values of a, `apart` apart. Meanwhile it fetches
// the `upcoming` lines, since the hardware does not see such short runs coming.
template <class S, int Lines, class T>
void multiply_lines(const T* x, const Index* outer, Index apart, Axis inner, const double* table, Index width,
                    double* out, const Index* upcoming, const T* later) {
    S sum[Lines], row;
    const T* line[Lines];
    Index coming[Lines];
    UNROLLED for (int a = 0; a < Lines; ++a) {
        sum[a].load(out + a * apart * width);
        line[a] = x + outer[a * apart], coming[a] = upcoming[a * apart];
    }
    for (Index b = 0; b < inner.size; ++b, table += width) {
        row.load(table);
        const Index at = inner.offset[b];
        prefetch(later + coming[b & (Lines - 1)] + at);
        UNROLLED for (int a = 0; a < Lines; ++a) sum[a].add(row, line[a][at]);
    }
    UNROLLED for (int a = 0; a < Lines; ++a) sum[a].store(out + a * apart * width);
}

template <class T>
void multiply_panels(const T* x, Axis outer, Axis inner, bool inner_contiguous, const double* table, Index width,
                     double* out) {
    // Across the grain, only a few lines are open at once, so that each cache line is used whole.
    const Index depth = !inner_contiguous ? 32 : width > 12 ? 128 : 1024, span = inner_contiguous ? 128 : 4096;
    const Index lead = inner_contiguous ? std::min<Index>(1 + 256 / (inner.size + 1), 8) : 32,
                parts = (inner.size + depth - 1) / depth;
    for (Index top = 0; top < outer.size; top += span)
        for (Index k = 0; k < parts; ++k)
            for_each_strip(width, [&](auto strip, Index at) {
                using S = decltype(strip);
                const Index b = inner.size * k / parts, next = inner.size * (k + 1) / parts;
                const Index end = std::min(top + span, outer.size);
                const Axis part{inner.offset + b, next - b};
                const double* rows = table + b * width + at;
                const T* next_part = k + 1 < parts ? x + (inner.offset[next] - inner.offset[b]) : x;
                Index a = top;
                const auto run = [&](auto count) {
                    constexpr int lines = count.value;
                    // Memory serves several distant streams faster than one, so contiguous lines are taken far apart.
                    const Index groups = (end - a) / lines, apart = inner_contiguous ? groups : 1;
                    for (Index g = 0; g < groups; ++g) {
                        const Index first = a + (inner_contiguous ? g : g * lines), further = first + lead;
                        // The lines `lead` further on; or, past the span's end, its first lines' next part.
                        const bool wraps = !inner_contiguous && further + lines > end && k + 1 < parts;
                        const Index ahead = std::min(wraps ? std::max(top, top + further - end) : further,
                                                     outer.size - 1 - (lines - 1) * apart);
                        multiply_lines<S, lines>(x, outer.offset + first, apart, part, rows, width,
                                                 out + first * width + at, outer.offset + ahead, wraps ? next_part : x);
                    }
                    a += groups * lines;
                };
                // Eight sums in flight hide the latency of each.
                if constexpr (S::width <= lanes) run(std::integral_constant<int, 8>{});
                run(std::integral_constant<int, 4>{}), run(std::integral_constant<int, 1>{});
            });
}

#define DISPATCH_FOR(T)                                                                               \
    KERNEL void dispatch(const T* x, Axis o, Axis i, bool c, const double* t, Index w, double* out) { \
        multiply_panels(x, o, i, c, t, w, out);                                                       \
    }
DISPATCH_FOR(double)
DISPATCH_FOR(float)

}  // namespace

template <class T>
void multiply(const T* x, Axis outer, Axis inner, bool inner_contiguous, const double* table, Index width,
              double* out) {
    dispatch(x, outer, inner, inner_contiguous, table, width, out);
}
template void multiply(const double*, Axis, Axis, bool, const double*, Index, double*);
template void multiply(const float*, Axis, Axis, bool, const double*, Index, double*);
