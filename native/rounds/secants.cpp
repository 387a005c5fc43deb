#include "rounds/secants.hpp"

namespace {

constexpr double least_sine_squared = 0.04;  // of the angle between the two steps; nearer, they count as one
// A secant says little of a longer move than these. Where the loss is flat, one could also feed on itself.
constexpr double most_chords = 0.5, most_steps = 2;
constexpr double most_rounds = 6;  // a point that needs more is not being held up by a stale Hessian alone

// For each point, the model on the plane: its slopes down along the chord and the step, and its curvatures.
enum Sum { CHORD_SLOPE, STEP_SLOPE, CHORD_CURVATURE, STEP_CURVATURE, CROSSED_CURVATURE, N_SUMS };

struct Move {
    double chords = 0, steps = 0;
};

Move minimum_on_plane(const TableOut& sums, Index l) {
    const double chord = sums(CHORD_CURVATURE, l), step = sums(STEP_CURVATURE, l), crossed = sums(CROSSED_CURVATURE, l);
    const double along_chord = sums(CHORD_SLOPE, l), along_step = sums(STEP_SLOPE, l);
    const double determinant = chord * step - crossed * crossed;
    Move move;
    if (chord > 0 && step > 0 && determinant > least_sine_squared * chord * step)
        move = {(step * along_chord - crossed * along_step) / determinant,
                (chord * along_step - crossed * along_chord) / determinant};
    else if (step > 0)
        move.steps = along_step / step;
    else if (chord > 0)
        move.chords = along_chord / chord;
    return std::abs(move.chords) <= most_chords && std::abs(move.steps) <= most_steps ? move : Move();
}

// The change in each row between each point's two neighbours. A point at an end stands in for the one that it lacks.
KERNEL TableOut chords_of(const TableOut& table) {
    const Index width = length(table, 1), last = width - 1;
    const TableOut chords = unset_table(length(table), width);
    for (Index j = 0; j < length(table); ++j) {
        const double* row = &table(j, 0);
        double* to = &chords(j, 0);
        for_each_vector(last - 1, [&](auto v, Index l) { write(to + l + 1, at(v, row + l + 2) - at(v, row + l)); });
        to[0] = row[std::min<Index>(1, last)] - row[0];
        to[last] = row[last] - row[std::max<Index>(last - 1, 0)];
    }
    return chords;
}

}  // namespace

KERNEL void follow_secants(const Guess& guess, const Steps& last_steps, const Terms& terms, const Indices& places) {
    const Index size = length(places), width = length(guess.facts, 1);
    const Steps chords{chords_of(guess.anchors), chords_of(guess.gradients)};
    const TableOut sums = zero_table(N_SUMS, width);
    for (Index j = 0; j < size; ++j) {
        const Term& term = terms[places(j)];
        for_each_vector(width, [&](auto v, Index l) {
            const auto own = [&](const TableOut& table) { return at(v, &table(j, l)); };
            const auto add = [&](Sum sum, auto x) { write(&sums(sum, l), at(v, &sums(sum, l)) + x); };
            const auto lambda = at(v, &guess.facts(LAMBDA, l)), chord = own(chords.beta), step = own(last_steps.beta);
            const auto descent = term.descent(lambda, own(guess.anchors), own(guess.gradients));
            const auto of_chord = own(chords.gradient) + lambda * term.l2 * chord;
            const auto of_step = own(last_steps.gradient) + lambda * term.l2 * step;
            add(CHORD_SLOPE, descent * chord);
            add(STEP_SLOPE, descent * step);
            add(CHORD_CURVATURE, chord * of_chord);
            add(STEP_CURVATURE, step * of_step);
            add(CROSSED_CURVATURE, (chord * of_step + step * of_chord) * 0.5);
        });
    }
    std::vector<double> of_chord(width), of_step(width);
    for (Index l = 0; l < width; ++l) {
        const Move move = guess.facts(ROUNDS, l) <= most_rounds ? minimum_on_plane(sums, l) : Move();
        of_chord[l] = move.chords;
        of_step[l] = move.steps;
    }
    const auto shift = [&](const TableOut& table, const TableOut& chord, const TableOut& step) {
        for (Index j = 0; j < size; ++j)
            for_each_vector(width, [&](auto v, Index l) {
                const auto moved = multiply_add(at(v, &of_chord[l]), at(v, &chord(j, l)), at(v, &table(j, l)));
                write(&table(j, l), multiply_add(at(v, &of_step[l]), at(v, &step(j, l)), moved));
            });
    };
    shift(guess.anchors, chords.beta, last_steps.beta);
    shift(guess.gradients, chords.gradient, last_steps.gradient);
}
