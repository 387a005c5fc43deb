#include "rounds/working_set.hpp"

namespace {

// One admission may grow the set by this many and by half, since correlated candidates stand in for one another.
constexpr Index least_growth = 32;
constexpr double most_spare = 24;  // runners-up that are admitted with those that must be
constexpr double near = 0.8;       // of lambda: a member that is zero, and would enter only below this, is shed
constexpr double most_kept = 0.9;  // of the members; shedding fewer would not repay finding them
constexpr double margin = 0.97;    // once anything must be admitted, so is what comes this near to entering
// The whole pool is admitted once its Hessian costs only this many times the members'. It can be more where rows
// outnumber the pool, since then nearly all of it will enter.
constexpr double extra = 1.5, tall_extra = 10;
constexpr Index most_tall_pool = 600;  // beyond this, idle members would slow every solve

}  // namespace

Indices WorkingSet::coordinates() const {
    const Array<Index, 1> copy = unset_vector<Index>(size());
    std::copy(members.begin(), members.end(), copy.data());
    return copy;
}

void WorkingSet::enter_pool(const Indices& coordinates, const Terms& on_pool, const PoolCost& cost, const Points& start,
                            const HessianCost& price) {
    pool = coordinates;
    terms = &on_pool;
    spare_cost = cost.set_up + 2 * cost.pass_fixed;
    pool_cost = cost.hessian;
    allowed_extra = cost.is_tall && length(pool) < most_tall_pool ? tall_extra : extra;
    is_member = zero_vector<bool>(length(pool));
    member_places.clear();
    for (Index coordinate : members) {
        member_places.push_back(std::lower_bound(pool.data(), pool.data() + length(pool), coordinate) - pool.data());
        is_member(member_places.back()) = true;
    }
    complete = false;
    changed = true;
    admit_all_if_cheap(price);
    if (complete) return;
    const std::vector<char> needed = needed_by(start);
    if (admit([&](Index j) { return needed[j] && !on_pool[j].pinned(); })) admit_all_if_cheap(price);
}

void WorkingSet::keep(const Flags& wanted) {
    members.erase(std::remove_if(members.begin(), members.end(), [&](Index j) { return !wanted(j); }), members.end());
}

void WorkingSet::shed(const Points& open) {
    if (complete) return;
    const Index last = open.size() - 1;
    const VectorOut entry = unset_vector(length(pool));
    terms->entry_lambdas({&open.gradient(0, last), {length(pool)}, {open.gradient.stride(0)}, {}}, entry);
    const std::vector<char> needed = needed_by(open);
    const auto stays = [&](Index j) { return needed[j] || entry(j) >= near * open(LAMBDA, last); };
    if (std::count_if(member_places.begin(), member_places.end(), stays) >= most_kept * size()) return;
    members.clear();
    for (Index j : std::exchange(member_places, {})) {
        is_member(j) = stays(j);
        if (!is_member(j)) continue;
        member_places.push_back(j);
        members.push_back(pool(j));
    }
    changed = true;
}

void WorkingSet::anticipate(const Trail& trail, double lambda, const HessianCost& price) {
    if (complete) return;
    const VectorOut entry = unset_vector(length(pool));
    terms->entry_lambdas(trail.forecast(lambda), entry);
    for (Index j : member_places) entry(j) = 0;
    if (std::none_of(entry.data(), entry.data() + length(entry), [&](double x) { return x > lambda; })) return;
    // Runners-up come too, for as much as the admission itself costs, so that the next one can wait.
    const double each = 2 * members_cost / std::max<Index>(size(), 1) + 1;
    admit_best(entry, margin * lambda, static_cast<Index>(std::min(spare_cost / each, most_spare)), price);
}

bool WorkingSet::admit_violators(const Points& points, const Vector& violations, double tol, const HessianCost& price) {
    for (Index l = 0; l < points.size() && !complete; ++l)
        if (points(KKT, l) > std::max(points(WORKING_KKT, l), tol)) return admit_best(violations, tol, 0, price);
    return false;
}

Table WorkingSet::on_pool(const Table& beta) const {
    if (size() == length(pool) && std::is_sorted(members.begin(), members.end())) return beta;
    const Index width = length(beta, 1);
    const TableOut widened = zero_table(length(pool), width);
    for (Index c = 0; c < size(); ++c) std::copy_n(&beta(c, 0), width, &widened(member_places[c], 0));
    return widened;
}

template <class Wanted>
bool WorkingSet::admit(Wanted wanted) {
    const Index before = size();
    for (Index j = 0; j < length(pool); ++j) {
        if (is_member(j) || !wanted(j)) continue;
        is_member(j) = true;
        member_places.push_back(j);
        members.push_back(pool(j));
    }
    changed = changed || size() > before;
    return size() > before;
}

// Those above `least`, and some `spare` ones. Members score 0.
bool WorkingSet::admit_best(const Vector& scores, double least, Index spare, const HessianCost& price) {
    std::vector<double> positive;
    std::copy_if(scores.data(), scores.data() + length(scores), std::back_inserter(positive),
                 [](double score) { return score > 0; });
    const Index urgent = std::count_if(positive.begin(), positive.end(), [&](double score) { return score > least; });
    const Index count = std::min({urgent + spare, least_growth + size() / 2, static_cast<Index>(positive.size())});
    if (count == 0) return false;
    std::nth_element(positive.begin(), positive.end() - count, positive.end());
    const double cutoff = *(positive.end() - count) * (1 - admission_tie);
    const bool grew = admit([&](Index j) { return scores(j) >= cutoff; });
    admit_all_if_cheap(price);
    return grew;
}

// Each admission costs a pass of its own, so near the whole pool it is cheaper to take it all.
void WorkingSet::admit_all_if_cheap(const HessianCost& price) {
    const double cost = pool_cost - spare_cost;
    members_cost = cost > 0 ? price(coordinates()) : 0;
    if (cost > allowed_extra * members_cost) return;
    admit([&](Index j) { return !(*terms)[j].pinned(); });
    complete = true;
}

// The coefficients that no threshold holds at zero, and the groups that are nonzero at some point.
std::vector<char> WorkingSet::needed_by(const Points& points) const {
    std::vector<char> needed(length(pool));
    const Indices nonzero = support_of({points});
    for (Index k = 0; k < length(nonzero); ++k) needed[nonzero(k)] = true;
    for (Index j = 0; j < terms->size(); j += (*terms)[j].size) {
        const auto first = needed.begin() + j, end = first + (*terms)[j].size;
        if ((*terms)[j].l1 == 0 || std::find(first, end, 1) != end) std::fill(first, end, 1);
    }
    return needed;
}
