#include "quadratic/cholesky.hpp"

#include "support/blas.hpp"

namespace {

const double one = 1, minus_one = -1;

// A pivot this small against its diagonal entry is rounding error: the variable depends on the others.
constexpr double dependent = 1e-11, least_pivot = 1e-13;

// Plane rotations that fold each spike into this column, whose diagonal is entry j.
KERNEL void fold(double* column, Index j, Index size, double* spikes, Index count) {
    for (double* spike = spikes; spike < spikes + count * size; spike += size) {
        const double norm = std::sqrt(column[j] * column[j] + spike[j] * spike[j]), c = column[j] / norm,
                     s = spike[j] / norm;
#pragma omp simd
        for (Index i = j; i < size; ++i) {
            const double a = column[i], b = spike[i];
            column[i] = c * a + s * b, spike[i] = c * b - s * a;
        }
    }
}

// The two triangular solves take four columns at a time, so that v is read a quarter as often.
// This one solves L x = v, where v is zero before `first`.
KERNEL void forward(const double* lower, Index capacity, Index first, Index size, double* v) {
    for (Index j = first / 4 * 4; j < size; j += 4) {
        const double* block = lower + j * capacity;
        double x[4];
        UNROLLED for (int k = 0; k < 4; ++k) {
            if (j + k == size) return;
            x[k] = v[j + k];
            UNROLLED for (int c = 0; c < k; ++c) x[k] -= block[c * capacity + j + k] * x[c];
            v[j + k] = x[k] *= 1 / block[k * capacity + j + k];
        }
        for_each_vector(size - j - 4, [&](auto kind, Index i) {
            auto rest = at(kind, v + j + 4 + i);
            UNROLLED for (int c = 0; c < 4; ++c) rest += at(kind, block + c * capacity + j + 4 + i) * -x[c];
            write(v + j + 4 + i, rest);
        });
    }
}

// Solves L' x = v.
KERNEL void backward(const double* lower, Index capacity, Index size, double* v) {
    Index j = size;
    for (; j >= 4; j -= 4) {
        const double* block = lower + (j - 4) * capacity;
        Pack sums[4] = {};
        double rest[4] = {};
        Index i = size;
        for (; i - lanes >= j; i -= lanes) {
            const Pack known = at(Pack{}, v + i - lanes);
            UNROLLED for (int c = 0; c < 4; ++c) sums[c] += at(Pack{}, block + c * capacity + i - lanes) * known;
        }
        for_each_vector(i - j, [&](auto kind, Index k) {
            UNROLLED for (int c = 0; c < 4; ++c) rest[c] +=
                total(at(kind, block + c * capacity + j + k) * at(kind, v + j + k));
        });
        double x[4];
        UNROLLED for (int c = 3; c >= 0; --c) {
            const double* column = block + c * capacity + j - 4;
            x[c] = v[j - 4 + c] - (total(sums[c]) + rest[c]);
            UNROLLED for (int k = 3; k > c; --k) x[c] -= column[k] * x[k];
            x[c] *= 1 / column[c];
        }
        std::copy_n(x, 4, v + j - 4);
    }
    while (j-- > 0) {
        const double* column = lower + j * capacity;
        v[j] = (v[j] - dot(column + j + 1, v + j + 1, size - j - 1)) / column[j];
    }
}

KERNEL void eliminate(double* corner, Index k, Index j, double root) {
    double* pivot_column = corner + j * k;
    for (Index i = j + 1; i < k; ++i) pivot_column[i] /= root;
    pivot_column[j] = root;
    for (Index i = j + 1; i < k; ++i) add_scaled(corner + i * k + i, pivot_column + i, -pivot_column[i], k - i);
}

}  // namespace

void Cholesky::reserve(int needed) {
    if (needed <= capacity) return;
    const int wider = (needed + needed / 2 + 32) / 16 * 16 + 8;  // never a power of two, which would thrash the cache
    std::unique_ptr<double[]> grown(new double[Index{wider} * wider]);
    for (Index j = 0; j < count; ++j) std::copy(column(j) + j, column(j) + count, grown.get() + j * wider + j);
    lower = std::move(grown), capacity = wider;
}

void Cholesky::solve(double* v) const {
    // When only the newest variables have a residual, the forward solve is theirs alone.
    const int first = static_cast<int>(std::find_if(v, v + count, [](double x) { return x != 0; }) - v);
    if (first < count) forward(lower.get(), capacity, first, count, v), backward(lower.get(), capacity, count, v);
}

std::vector<int> Cholesky::append(int k, double* border, double* corner, bool force) {
    reserve(count + k);
    std::vector<double> diagonal(k);
    for (Index j = 0; j < k; ++j) diagonal[j] = corner[j * k + j];
    if (count > 0) {
        if (k > 3)
            dtrsm("L", "L", "N", "N", &count, &k, &one, column(0), &capacity, border, &count);
        else
            for (Index j = 0; j < k; ++j) forward(lower.get(), capacity, 0, count, border + j * count);
        dsyrk("L", "T", &k, &count, &minus_one, border, &count, &one, corner, &k);
    }
    std::vector<int> taken;
    for (int j = 0; j < k; ++j) {
        const double pivot = corner[Index{j} * k + j];
        if (!(diagonal[j] > 0) || !(force || pivot > dependent * diagonal[j])) continue;
        eliminate(corner, k, j, std::sqrt(std::max(pivot, least_pivot * diagonal[j])));
        taken.push_back(j);
    }
    const int added = static_cast<int>(taken.size());
    for (Index c = 0; c < count; ++c)
        for (int r = 0; r < added; ++r) column(c)[count + r] = border[Index{taken[r]} * count + c];
    for (int c = 0; c < added; ++c)
        for (int r = c; r < added; ++r) column(count + c)[count + r] = corner[Index{taken[c]} * k + taken[r]];
    count += added;
    return taken;
}

// One pass over the factor serves all, since reading it is most of the cost.
void Cholesky::remove(const std::vector<int>& positions) {
    const Index leaving = positions.size(), left = count - leaving;
    std::vector<double> spikes(leaving * left);
    for (Index j = 0, gone = 0; j < count && leaving; ++j) {
        const bool leaves = gone < leaving && positions[gone] == j;
        double *from = column(j), *to = leaves ? spikes.data() + gone * left : column(j - gone);
        for (Index k = gone, top = j; k <= leaving; ++k) {  // the rows that stay, a run at a time
            const Index end = k < leaving ? positions[k] : count;
            if (end > top && (to != from || k > 0)) std::copy(from + top, from + end, to + top - k);
            top = end + 1;
        }
        if (leaves)
            ++gone;
        else if (gone)
            fold(to, j - gone, left, spikes.data(), gone);
    }
    count = static_cast<int>(left);
}
