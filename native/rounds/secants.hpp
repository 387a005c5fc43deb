// Two nearby points give the true curvature along the step between them, where a stale Hessian would misjudge it.
#pragma once

#include "rounds/trail.hpp"

// Moves each anchor, with its gradient, to the model's minimum in the plane of two such steps: the chord between its
// neighbours, and its own last step. That is where a stale Hessian's error is mostly found. The terms, which must have
// no groups, are those of the anchors at `places`.
void follow_secants(const Guess& guess, const Steps& last_steps, const Terms& terms, const Indices& places);
