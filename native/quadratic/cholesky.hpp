// A Cholesky factorization L L' that gains and loses variables.
#pragma once

#include <memory>
#include <vector>

#include "quadratic/triangle.hpp"
#include "support/team.hpp"

class Cholesky {
public:
    static constexpr Index block = Triangle::block;
    static constexpr Index most_offered = 3 * lanes;  // variables in one call of `append`: three registers of them

    // Variables that are offered, with their entries against the present ones and against each other.
    class Offer {
        friend class Cholesky;
        std::vector<double> storage;
        double* rows = nullptr;
        double square[most_offered][most_offered];
        Index count = 0, width = 0;

    public:
        void reset(Index n_offered, Index n_present);
        double& border(Index present, Index offered) { return rows[present * width + offered]; }
        double& corner(Index earlier, Index later) { return square[earlier][later]; }
    };

    enum class Taking { well_conditioned, independent, all };

    Index size() const { return count; }
    void clear() { count = 0; }

    // The length that `solve` needs, which is a whole number of blocks.
    Index padded_size() const { return (count + block - 1) / block * block; }

    // Overwrites v with the solution of L L' x = v. Its padding must be zero.
    void solve(double* v, Team& team) const;

    // Returns which were taken. The offer is used up.
    std::vector<int> append(Offer& offer, Taking taking, Team& team);

    // Starts again with the matrix of this size that has entry(a, b). Returns false if a variable had to be left out.
    template <class Entry>
    bool factor(Index size, Entry entry) {
        clear();
        Offer offer;
        Team alone;
        for (Index first = 0; first < size && count == first; first += most_offered) {
            const Index k = std::min(most_offered, size - first);
            offer.reset(k, first);
            for (Index c = 0; c < k; ++c) {
                for (Index i = 0; i < first; ++i) offer.border(i, c) = entry(first + c, i);
                for (Index later = c; later < k; ++later) offer.corner(c, later) = entry(first + c, first + later);
            }
            append(offer, Taking::all, alone);
        }
        return count == size;
    }

    // The positions are in increasing order.
    void remove(const std::vector<int>& positions, Team& team);

private:
    // L by columns, which start on cache lines. Rows past `count` are zero to the end of their block.
    std::unique_ptr<double[]> storage;
    double* lower = nullptr;
    std::vector<double> inverse;    // of its diagonal
    std::vector<double> variances;  // the diagonal of L L'
    Index capacity = 0, count = 0;

    double* column(Index j) const { return lower + j * capacity; }
    void reserve(Index needed);
    void pad();
    void forward(Index first, double* v, Team& team) const;
    void backward(double* v, Team& team) const;
    double squares_of_fit(Offer& offer, const std::vector<int>& taken, int k, Team& team) const;
    template <int Packs>
    void forward_many(double* rows, Team& team) const;
    void drop_rows(Index j, const std::vector<int>& positions, Index gone, Index old, double* to) const;
    template <int Packs>
    void subtract_squares(Offer& offer) const;
};
