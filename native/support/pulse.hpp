// How Ctrl-C and cancellation reach a long kernel.
#pragma once

#include <chrono>
#include <functional>
#include <utility>

// A Python function that may throw. Calling it takes the GIL. It is valid only during the call that was given it.
struct Checkpoint {
    std::function<void()> call;
};

// Calls a checkpoint about ten times a second.
class Pulse {
    using Clock = std::chrono::steady_clock;
    static constexpr double flops_between_looks = 1e6;  // so that reading the clock costs nothing to speak of
    static constexpr std::chrono::milliseconds interval{100};
    Checkpoint checkpoint;
    Clock::time_point last = Clock::now();
    double work = 0;

public:
    explicit Pulse(Checkpoint given) : checkpoint(std::move(given)) {}

    void operator()(double flops = flops_between_looks) {
        work += flops;
        if (work < flops_between_looks) return;
        work = 0;
        if (Clock::now() - last < interval) return;
        checkpoint.call();
        last = Clock::now();
    }
};
