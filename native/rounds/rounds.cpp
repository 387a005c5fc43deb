#include "rounds/rounds.hpp"

#include "rounds/secants.hpp"

namespace {

// When a whole step fails, this many shorter ones are tried in one pass.
constexpr Index n_step_lengths = 8;
constexpr double longest_step = 0.6, step_ratio = 0.3;
constexpr int most_searches = 8;       // such passes, each shorter than the last, which together span 33 powers of ten
constexpr double most_rescaling = 10;  // of the loss, beyond which a power of it says little of the curvature

HessianCost hessian_cost_of(Host& host) {
    return [&host](const Indices& coordinates) { return host.hessian_cost(coordinates); };
}

// Scaling a stale Hessian to match each point's loss is dividing the rest of its model.
void rescale(Models& models, const Points& anchors, const Plan& plan) {
    const Index width = anchors.size();
    const VectorOut lambdas = unset_vector(width), shares = unset_vector(width);
    const TableOut gradients = unset_table(length(models.gradients), width);
    for (Index l = 0; l < width; ++l) {
        const double ratio = std::clamp(anchors(LOSS, l) / plan.loss_there, 1 / most_rescaling, most_rescaling);
        shares(l) = std::pow(ratio, -plan.power);
        lambdas(l) = models.lambdas(l) * shares(l);
    }
    for (Index j = 0; j < length(gradients); ++j)
        for (Index l = 0; l < width; ++l) gradients(j, l) = models.gradients(j, l) * shares(l);
    models.lambdas = lambdas;
    models.gradients = gradients;
}

}  // namespace

void Rounds::begin(Host& host, const Pool& given, const Vector& lambdas, const Points& start, Index n_open) {
    pool = given;
    left = lambdas;
    const Points needed = start.last(std::max<Index>(n_open, 1));
    working.enter_pool(pool.coordinates, *pool.terms, pool.cost, needed, hessian_cost_of(host));
    if (!has_curvature) {
        host.renew(needed.part(0, 1), pacing.wants_exact);
        n_active = count_nonzero(needed.beta, 0);
        has_curvature = true;
    }
    trail = Trail(start, n_open);
}

std::vector<Points> Rounds::advance(Host& host, double least_work, Pulse& pulse) {
    const HessianCost hessian_cost = hessian_cost_of(host);
    const VectorOut violations = unset_vector(length(pool.coordinates));
    std::vector<Points> finished;
    double work = 0;
    while (n_left() && (finished.empty() || work < least_work)) {
        // 2. Take a window of lambda, and guess its points and the columns that they need.
        const Vector window = pacing.window(left, cost());
        const double end = window(length(window) - 1);
        const Index n_open = trail.n_open;
        if (n_open < length(window)) working.anticipate(trail, end, hessian_cost);
        prepare(host, end);
        const Guess guess = guess_at(window);
        // 3. Minimize each point's quadratic model.
        const Table beta = minimize(host, guess, pulse);
        // 4. Get the true gradients in one pass.
        Points trial = evaluate(host, working.on_pool(beta), guess.facts, violations, pulse);
        trial = without_rises(host, trial, pulse);
        // 5. Slide past the points that are done.
        const bool grew = working.admit_violators(trial, violations, pacing.tol, hessian_cost);
        const Verdict verdict = pacing.review(trial, n_open, grew, cost());
        trail.advance(trial, verdict.n_done);
        left.first += verdict.n_done;
        left.shape[0] -= verdict.n_done;
        if (verdict.renew_at || (!plan.kernel && host.is_worn()))
            renew(host, trial, verdict.renew_at.value_or(trial.size() - 1));

        // A copy, so that the rest of the window can be freed.
        if (verdict.n_done) finished.push_back(joined({trial.part(0, verdict.n_done)}));
        work += cost().of_round(trial.size());
        pulse(cost().of_round(trial.size()));
    }
    return finished;
}

RoundCost Rounds::cost() const {
    return {pool.cost, length(pool.coordinates), plan.cost, plan.calling, !working.complete};
}

void Rounds::renew(Host& host, const Points& trial, Index which) {
    host.renew(trial.part(which, 1), pacing.wants_exact);
    plan_holds = false;
    if (pacing.trusts_guesses && !trail.outreaches(trial)) working.shed(trial.last(std::max<Index>(trail.n_open, 1)));
}

// A method that the host runs may change its mind in any round.
void Rounds::prepare(Host& host, double lambda) {
    if (plan.kernel && plan_holds && !working.changed && planned_stuck == pacing.is_stuck()) return;
    if (working.size() == 0) return;
    plan.kernel.reset();  // so that its Hessian can be freed
    plan = host.prepare(working.coordinates(), lambda, pacing.is_stuck(), n_active);
    plan_holds = true;
    working.changed = false;
    planned_stuck = pacing.is_stuck();
}

Guess Rounds::guess_at(const Vector& window) const {
    const Indices places = working.places();
    const bool extrapolates = pacing.trusts_guesses && plan.wants_guesses;
    const Guess guess = trail.guess(window, places, extrapolates);
    if (extrapolates && plan.is_stale && !pacing.wants_exact && !pool.terms->grouped)
        follow_secants(guess, trail.last_steps(length(window), places), *pool.terms, places);
    return guess;
}

Table Rounds::minimize(Host& host, const Guess& guess, Pulse& pulse) {
    if (working.size() == 0) return guess.starts;
    const Points anchors = guess.points();
    const Index width = anchors.size();
    const Vector lambdas{&guess.facts(LAMBDA, 0), {width}, {1}, guess.facts.owner};
    const Vector tolerances = pacing.tolerances(anchors, trail.n_open, cost());
    while (true) {
        Models models{lambdas, tolerances, guess.anchors, guess.gradients, guess.starts, trail.n_open};
        if (plan.power != 0) rescale(models, anchors, plan);
        const std::optional<Table> beta = plan.kernel ? plan.kernel->minimize(models, pulse) : host.minimize(models);
        if (beta) {
            n_active = count_nonzero(*beta, width - 1);
            return *beta;
        }
        prepare(host, lambdas(width - 1));
    }
}

// `violations` gets those of the coordinates that are not members.
Points Rounds::evaluate(Host& host, const Table& beta, const StridedOut& facts, const VectorOut& violations,
                        Pulse& pulse) {
    const Evaluation found = pool.pass ? pool.pass->evaluate(beta, pool.pass->all_rows(), pulse) : host.evaluate(beta);
    const Points points{facts, beta, found.gradient};
    for (Index l = 0; l < points.size(); ++l) points(LOSS, l) = found.loss(l);
    pool.terms->assess(facts, beta, found.gradient, working.flags(), violations);
    return points;
}

// The points before the first whose objective rose; or, if that is the very first, a shorter step to it.
Points Rounds::without_rises(Host& host, const Points& trial, Pulse& pulse) {
    trail.compare(*pool.terms, trial, noise);
    const Index count = pacing.count_acceptable(trial);
    return count ? trial.part(0, count) : search(host, trial.part(0, 1), pulse);
}

// The best of ever shorter steps towards a point that failed; or its start, if none is any better.
Points Rounds::search(Host& host, const Points& failed, Pulse& pulse) {
    const Index size = length(pool.coordinates);
    const VectorOut violations = unset_vector(size);
    // On a new pool, the start's gradient may be only an estimate. That could be the cause, and can certify nothing.
    const Guess from = trail.first_start(failed(LAMBDA, 0));
    const Points start = evaluate(host, from.starts, from.facts, violations, pulse);
    start(CHANGE, 0) = 0;
    double shortest = 1;
    for (int searches = 0; searches < most_searches; ++searches) {
        const TableOut facts = unset_table(N_FACTS, n_step_lengths), beta = unset_table(size, n_step_lengths);
        for (Index l = 0; l < n_step_lengths; ++l) {
            shortest *= l == 0 ? longest_step : step_ratio;
            for (int fact = 0; fact < N_FACTS; ++fact) facts(fact, l) = start.facts(fact, 0);
            for (Index j = 0; j < size; ++j) {
                const double step = failed.beta(j, 0) - start.beta(j, 0);
                beta(j, l) = start.beta(j, 0) + (std::isfinite(step) ? shortest * step : 0);
            }
        }
        const Points tried = evaluate(host, beta, facts, violations, pulse);
        Trail(start, 0).compare(*pool.terms, tried, noise);
        const double* changes = &facts(CHANGE, 0);
        const Index best = std::min_element(changes, changes + n_step_lengths) - changes;
        if (changes[best] < 0) return tried.part(best, 1);
        if (changes[n_step_lengths - 1] <= noise) break;  // so short a step that a shorter could gain nothing
    }
    return start;
}
