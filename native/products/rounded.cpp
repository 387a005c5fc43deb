// Products of lines rounded to 16-bit integers, which take a third of the time and a quarter of the bytes.
// Each line is scaled to one length, so by Cauchy and Schwarz no sum of products leaves 32 bits.
#include "products/dense.hpp"

namespace {

// The size of one step, and its inverse. A line too small to square becomes zeros, and one too large NaN.
std::pair<double, double> step_for(double squares) {
    if (!(squares > 1e-290 && squares < 1e306)) return {squares < 1 ? 0 : NAN, 0};
    return {std::sqrt(squares) / line_length, line_length / std::sqrt(squares)};
}

Short nearest(double x) { return static_cast<Short>(static_cast<int>(x + 32768.5) - 32768); }

void round_columns(const double* panel, Index n, Index m, Short* out, Index stride, double* steps) {
    for (Index c = 0; c < m; ++c, panel += n, out += stride) {
        const auto [step, inverse] = step_for(dot(panel, panel, n));
        const double times = inverse;
        const Index count = times > 0 ? n : 0;
        steps[c] = step;
#pragma omp simd simdlen(16)
        for (Index i = 0; i < count; ++i) out[i] = nearest(panel[i] * times);
        std::fill(out + count, out + stride, Short{});
    }
}

}  // namespace

KERNEL void round_lines(const Dense& d, const Indices& columns, Index first, const Vector& scale,
                        const Array<Short, 2>& lines, const VectorOut& steps) {
    const Index n = length(scale), stride = length(lines, 1), batch = d.column_major ? 4 : 16;
    const Selection used(d, columns.data(), length(columns));
    const Scratch panel(batch * n);
    for (Index c = 0; c < used.size(); c += batch) {
        const Range part{c, std::min(batch, used.size() - c)};
        copy_by_column(d, used, {first, n}, part, scale.data(), panel.data, n);
        round_columns(panel.data, n, part.size, lines.data() + c * stride, stride, steps.data() + c);
    }
}

KERNEL void add_rounded(const Array<const Short, 2>& left, const Vector& left_steps, const Array<const Short, 2>& right,
                        const Vector& right_steps, bool half, const TableOut& out) {
    const Index n = length(left, 1) / line_lanes * line_lanes, rows = length(left), width = length(right);
    const double *down = left_steps.data(), *along = right_steps.data();
    const Index kept =
        std::max<Index>(3, 3200 / std::max(n, line_lanes)) * 4;  // right lines that stay in the nearest cache
    for (Index from = 0; from < width; from += kept)
        for (Index a = half ? from : 0; a < rows; a += 2)
            for (Index b = from; b < std::min({from + kept, width, half ? a + 2 : width}); b += 4) {
                const Short *x[2], *y[4];
                int sum[2][4] = {};
                UNROLLED for (int j = 0; j < 2; ++j) x[j] = left.data() + std::min(a + j, rows - 1) * n;
                UNROLLED for (int k = 0; k < 4; ++k) y[k] = right.data() + std::min(b + k, width - 1) * n;
                if (b == from && !half && a + 8 <= rows)  // a sketch comes from far memory
                    for (Index i = 0; i < 2 * n; i += 32) prefetch(x[0] + 6 * n + i);
                for (Index i = 0; i < n; ++i)
                    UNROLLED for (int j = 0; j < 2; ++j) UNROLLED for (int k = 0; k < 4; ++k) sum[j][k] +=
                        x[j][i] * y[k][i];
                double* to = out.data() + a * width + b;
                UNROLLED for (int j = 0; j < 2; ++j)
                    UNROLLED for (int k = 0; k < 4; ++k) if (a + j < rows && b + k < width) to[j * width + k] +=
                    sum[j][k] * down[a + j] * along[b + k];
            }
}
