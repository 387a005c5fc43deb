#include "rounds/pacing.hpp"

namespace {

constexpr Index longest_window = 100;  // for least squares with the whole pool working, whose models are then exact
constexpr Index screened_window = 8;   // for other least squares: further ahead, it is hard to foresee what will enter
// For other losses. These fill the registers, and further guesses are worthless.
constexpr Index window_lengths[] = {1, 2, 4, 8, 16, 24};
constexpr double guessing_length = 16;  // points ahead at which a guess is so much worse that it doubles their rounds
constexpr double coarsest_step = 0.89;  // a window spans no more than this ratio of lambda for each of its points

constexpr double exact_share = 0.7;        // of tol, for an exact model; the rest is left for rounding
constexpr double inexact_share = 0.2;      // of tol, for another
constexpr double cheap_solve = 0.1;        // of a round's overhead: below this, solving a model loosely saves nothing
constexpr double revisit_share = 0.03;     // of an open point's violation, which is about what one round can leave
constexpr double first_visit_share = 0.3;  // of the violation that first visits have lately been left with
constexpr double loosest_first = 0.01;     // beyond this a model's solution is too rough to extrapolate from
constexpr double loosest = 0.1;            // and beyond this it has not even found which coefficients are nonzero

// A round's gain is the mean log of the factor by which it cut the open points' violations.
const double useless_gain = std::log(1.5);  // renew the curvature, whatever that costs
const double poor_gain = std::log(2.5);     // on fresh curvature: the window is too long for one Hessian
const double good_gain = std::log(5.0);     // it can be longer
// Of a window: new curvature is taken this far ahead, amid the points that it will serve.
constexpr double renewal_lead = 0.75;
constexpr double least_ratio = 1e-3, most_ratio = 2;  // so that no one point decides the mean

// Rounds without a point finishing, after which the first gets exact curvature of its own in each round.
constexpr Index slow_rounds = 6;
constexpr double stuck_ratio = 0.7;        // of the violation at the last gain: a round that ends above has not gained
constexpr double negligible_fall = 1e-13;  // of the objective: nor has one that lowers it by less
constexpr double astray = 10;              // times that violation: a point that is given up there goes back to it
constexpr Index most_failures = 6;         // such rounds in a row, after which it gets a last chance, and is given up
constexpr Index crawling_rounds = 100;     // and so it does after this many that gained too little

// What defeats one point is likely to defeat the next. That gets this many rounds, shared among the misses in a row.
constexpr double rounds_after_miss = 25;
constexpr double least_rounds = 6;  // after however many

// The nearest in ratio.
Index nearest_window_length(double ideal) {
    Index nearest = window_lengths[0];
    for (Index longer : window_lengths)
        if (ideal * ideal >= nearest * longer) nearest = longer;
    return nearest;
}

}  // namespace

Pacing::Pacing(double tolerance, Index most_rounds, bool is_quadratic)
    : tol(tolerance), max_rounds(most_rounds), quadratic(is_quadratic), reach(longest_window) {}

Vector Pacing::window(Vector lambdas, const RoundCost& cost) const {
    Index& count = lambdas.shape[0];
    count = std::min(count, length_for(cost));
    if (quadratic && !cost.foresees) return lambdas;
    const double limit = lambdas(0) * std::pow(coarsest_step, count);
    while (lambdas(count - 1) < limit) --count;
    return lambdas;
}

Vector Pacing::tolerances(const Points& anchors, Index n_open, const RoundCost& cost) const {
    const double strictest = (quadratic ? exact_share : inexact_share) * tol;
    const bool is_strict = quadratic || cost.solve < cheap_solve * cost.overhead;
    const double of_first_visit = std::min(first_visit_share * first_violation, loosest_first);
    const VectorOut tolerances = unset_vector(anchors.size());
    for (Index l = 0; l < anchors.size(); ++l) {
        const double loose = l < n_open ? lesser(revisit_share * anchors(KKT_BEFORE, l), loosest) : of_first_visit;
        tolerances(l) = is_strict ? strictest : greater(loose, strictest);
    }
    return tolerances;
}

Index Pacing::count_acceptable(const Points& trial) {
    Index count = 0;
    while (count < trial.size() && (trial(CHANGE, count) <= 0 || trial(KKT, count) <= tol)) ++count;
    trusts_guesses = count == trial.size();
    if (!trusts_guesses) reach = std::max<Index>(count, 1);
    return count;
}

Verdict Pacing::review(Points& trial, Index n_open, bool grew, const RoundCost& cost) {
    if (n_open < trial.size()) first_violation = trial(WORKING_KKT, n_open);
    const Index n_done = count_done(trial, n_open > 0 && !grew);
    if (quadratic) {
        if (n_done) lengthen();
        return {n_done, {}};
    }
    const bool struggles = lead.waited >= slow_rounds || lead.failures > 1;
    if (struggles) wants_exact = true;
    Index ahead = 0;
    if (!struggles && trusts_guesses) {
        if (!is_stale(trial, n_open, cost)) return {n_done, {}};
        ahead = static_cast<Index>(renewal_lead * length_for(cost));
    }
    total_gain = 0;
    n_gains = 0;
    return {n_done, std::min(n_done + ahead, trial.size() - 1)};
}

// A longer window shares a round's fixed cost, but its far points start from worse guesses.
Index Pacing::length_for(const RoundCost& cost) const {
    Index best;
    if (cost.batch > 1 && (cost.foresees || !quadratic))
        best = cost.batch;
    else if (quadratic)
        best = cost.foresees ? screened_window : longest_window;
    else
        best = nearest_window_length(std::sqrt(guessing_length * cost.fixed / cost.per_point));
    return std::min({best, reach, cost.most_points});
}

void Pacing::lengthen() { reach = std::min(2 * reach, longest_window); }

Index Pacing::count_done(Points& trial, bool revisited) {
    const auto has_converged = [&](Index l) { return trial(KKT, l) <= tol; };
    Index n_done = 0;
    if (!has_converged(0)) {
        lead.record(trial, revisited);
        const bool is_spent = lead.failures > most_failures || lead.waited == crawling_rounds;
        if (is_spent && !(lead.is_stuck || lead.misses_before || quadratic)) {
            lead.is_stuck = true;
            lead.failures = 0;
        }
        if (lead.failures > most_failures || is_weary(trial(ROUNDS, 0)) || trial(LOSS, 0) < hopeless_loss) n_done = 1;
        if (lead.failures > 1) reach = 1;
    }
    while (n_done < trial.size() && (has_converged(n_done) || trial(ROUNDS, n_done) >= max_rounds)) ++n_done;
    if (n_done) {
        const Index misses = has_converged(n_done - 1) ? 0 : lead.misses_before + 1;
        if (!has_converged(0)) lead.restore(trial);
        lead = Lead();
        lead.misses_before = misses;
    }
    return n_done;
}

bool Pacing::is_weary(double rounds) const {
    if (lead.misses_before == 0 || max_rounds > usual_max_rounds) return false;
    return rounds >= std::max(rounds_after_miss / lead.misses_before, least_rounds);
}

// Whether this round gained less than the average since the curvature was taken, counting what that cost.
bool Pacing::is_stale(const Points& trial, Index n_open, const RoundCost& cost) {
    if (!n_open) {
        lengthen();
        return false;
    }
    const Index count = std::min(n_open, trial.size());
    double product = 1;
    for (Index l = 0; l < count; ++l)
        product *= greater(lesser(trial(WORKING_KKT, l) / trial(KKT_BEFORE, l), most_ratio), least_ratio);
    const double gain = -std::log(product) / count;
    if (gain < poor_gain && n_gains == 0)
        reach = std::max<Index>(length_for(cost) / 2, 1);
    else if (gain > good_gain)
        lengthen();
    total_gain += gain;
    ++n_gains;
    const double average = total_gain / (n_gains + cost.renewal / cost.of_round(trial.size()));
    return gain < std::max(useless_gain, average);
}

void Pacing::Lead::record(const Points& trial, bool revisited) {
    ++waited;
    if (trial(KKT, 0) < stuck_ratio * kkt) {
        kkt = trial(KKT, 0);
        best = trial.part(0, 1);
        failures = 0;
    } else if (revisited && trial(CHANGE, 0) > -negligible_fall * std::abs(trial.objective(0))) {
        ++failures;
    } else {
        failures = 0;
    }
}

// Where the Hessian is singular to rounding, a loss can seem to fall while the point goes far astray.
void Pacing::Lead::restore(Points& trial) const {
    if (!best || trial(KKT, 0) <= astray * kkt) return;
    const double rounds = trial(ROUNDS, 0);
    trial = joined({*best, trial.last(trial.size() - 1)});
    trial(ROUNDS, 0) = rounds;
}
