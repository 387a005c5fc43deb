// Coordinate descent on an explicit Hessian, like glmnet's covariance updates. See operators.hpp.
#include "quadratic/descent.hpp"

class GramOperator::Displacement {
public:
    static constexpr bool has_factors = false;
    struct Image {
        std::vector<Batch> moved, product;  // These are d and H d.
    };

private:
    // The steps of this many rows stay in registers.
    static constexpr int rows_at_once = n_registers / 4 / Batch::n_parts + 1;
    const StridedMatrix& hessian;
    const Index m;
    Image current;

    template <class IndexAt>
    ALWAYS_INLINE void add_rows(Index n_moves, IndexAt index_at, const Batch* steps, Image& image) const {
        for (Index first = 0; first < n_moves; first += rows_at_once)
            with_constant<rows_at_once>(n_moves - first, [&](auto count) {
                const double* row[count.value];
                Batch factor[count.value], *product = image.product.data();
                UNROLL for (int k = 0; k < count.value; ++k) {
                    row[k] = &hessian(index_at(first + k), 0);
                    factor[k] = steps[first + k];
                    image.moved[index_at(first + k)] += factor[k];
                }
                for (Index i = 0, end = m; i < end; ++i) {
                    Batch sum = product[i];
                    UNROLL for (int k = 0; k < count.value; ++k) sum = multiply_add(factor[k], row[k][i], sum);
                    product[i] = sum;
                }
            });
    }

    auto entries_of(std::vector<Batch> Image::* part, const Image* const* copies) const {
        std::array<const Batch*, subspace_depth + 1> all{(current.*part).data()};
        for (int a = 0; a < subspace_depth; ++a) all[a + 1] = (copies[a]->*part).data();
        return [all](int k, Index i) { return all[k][i]; };
    }

public:
    Displacement(const GramOperator& op, const Batch&, ThreadPool&)
        : hessian(op.hessian), m(length(hessian)), current{std::vector<Batch>(m), std::vector<Batch>(m)} {}

    void set_unconverged(const Batch&) {}
    void open(Index, const std::vector<Index>&) {}
    void close() {}
    double plain_sweeps() const { return 0; }
    double spare_visits() const { return 0; }
    void save(Image& copy) const { copy = current; }
    void clear() { current = {std::vector<Batch>(m), std::vector<Batch>(m)}; }

    void subtract_current(Image& copy) const {
        subtract(copy.moved, current.moved);
        subtract(copy.product, current.product);
    }

    void gradient_change(Index first, Index count, Batch* out) const {
        std::copy_n(&current.product[first], count, out);
    }

    FLATTEN NOINLINE void move(Index first, Index count, const Batch* steps) {
        add_rows(count, [=](Index k) { return first + k; }, steps, current);
    }

    FLATTEN NOINLINE void add_moves(const Moves& moves, Image* copy = nullptr) {
        add_rows(moves.size(), [&](Index k) { return moves.indices[k]; }, moves.steps.data(), copy ? *copy : current);
    }

    std::vector<Batch> submatrix(const std::vector<Index>& indices) const {
        std::vector<Batch> entries;
        for (Index a : indices)
            for (Index b : indices) entries.push_back(hessian(a, b));
        return entries;
    }

    Batch quadratic_term() const {
        Batch sum{};
        for (Index j = 0; j < m; ++j) sum = multiply_add(current.moved[j], current.product[j], sum);
        return sum * 0.5;
    }

    FLATTEN StepProducts<Batch> step_products(const Image* const* copies) const {
        const auto moved = entries_of(&Image::moved, copies), product = entries_of(&Image::product, copies);
        StepProducts<Batch> sums;
        for (Index j = 0; j < m; ++j) {
            UNROLL for (int a = 0; a < subspace_depth; ++a) {
                const Batch step = moved(a, j) - moved(a + 1, j);
                sums.with_current[a] += step * product(0, j);
                UNROLL for (int b = 0; b <= a; ++b) sums.between[a][b] += step * (product(b, j) - product(b + 1, j));
            }
        }
        return sums;
    }

    FLATTEN void add_steps(const Image* const* copies, const Batch* multiples) {
        for (const auto part : {&Image::moved, &Image::product}) {
            const auto entries = entries_of(part, copies);
            for (Index j = 0; j < m; ++j) (current.*part)[j] = with_steps(multiples, entries, j);
        }
    }
};

GramOperator::GramOperator(const StridedMatrix& h, const Penalty& penalty) : hessian(h) {
    bounds.resize(penalty.size());
    for (Index j = 0; j < penalty.size(); j += penalty[j].size)
        bounds.fit(j, penalty[j], [&](Index a, Index b) { return h(j + a, j + b); });
}

DescentResult GramOperator::minimize(const Penalty& penalty, const Models& models, Index first, Index count,
                                     Index max_sweeps, const MatrixOut& out, InterruptCallback callback) {
    InterruptCheck check_interrupt(std::move(callback));
    ThreadPool one_thread;
    ModelBatch batch(models, penalty, first, count);
    const DescentResult result = Descent(*this, penalty, batch, one_thread, check_interrupt).run(max_sweeps);
    batch.write_beta(out);
    return result;
}
