// The coefficients that the quadratic models are allowed to move.
#pragma once

#include "rounds/costs.hpp"
#include "rounds/trail.hpp"

constexpr double admission_tie = 1e-6;  // scores that differ by less than this share are admitted together

// Of forming the Hessian on some coordinates.
using HessianCost = std::function<double(const Indices&)>;

// A growing part of the pool, which is the coordinates that the rounds evaluate. Members are in the order of their
// admission, so that a Hessian on them only gains borders.
class WorkingSet {
public:
    bool complete = false;  // whether all of the pool that can move is in
    bool changed = true;    // since its user last cleared this

    Index size() const { return static_cast<Index>(members.size()); }
    Indices coordinates() const;
    Indices places() const { return {member_places.data(), {size()}, {1}, {}}; }  // in the pool
    Flags flags() const { return is_member; }

    // The pool is sorted, and includes all members. The terms, which must outlive its use, and the points are on it.
    void enter_pool(const Indices& coordinates, const Terms& on_pool, const PoolCost& cost, const Points& start,
                    const HessianCost& price);

    // Between pools: drops the members that a mask over all coordinates does not have.
    void keep(const Flags& wanted);

    // Drops the members that are far from entering at these points. It costs nothing as the Hessian is renewed.
    void shed(const Points& open);

    // Admits what the gradient's trend says will have entered by this lambda.
    void anticipate(const Trail& trail, double lambda, const HessianCost& price);

    // Returns whether there were any that mattered more than the members' own violations.
    bool admit_violators(const Points& points, const Vector& violations, double tol, const HessianCost& price);

    // The members' coefficients, with zeros for the rest of the pool.
    Table on_pool(const Table& beta) const;

private:
    std::vector<Index> members, member_places;
    Array<bool, 1> is_member;
    Indices pool;
    const Terms* terms = nullptr;
    double spare_cost = 0, pool_cost = 0, members_cost = 0, allowed_extra = 0;

    template <class Wanted>
    bool admit(Wanted wanted);
    bool admit_best(const Vector& scores, double least, Index spare, const HessianCost& price);
    void admit_all_if_cheap(const HessianCost& price);
    std::vector<char> needed_by(const Points& points) const;
};
