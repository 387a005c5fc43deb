// Threads for a kernel whose parallel steps last only microseconds, far less than it takes Python to hand one over.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "support/views.hpp"

// Its helpers start when they are first needed, and poll until it is destroyed, so it should last for one call only.
// The caller takes any part that no helper has, so a helper that the system has put aside holds up nothing.
class Team {
    static constexpr Index least_entries = 1 << 14;  // read by one part: a few microseconds' worth
    std::vector<std::thread> helpers;
    std::function<void(Index)> job;
    std::atomic<Index> untaken{0}, unfinished{0};
    std::atomic<bool> dismissed{false};

    void work() {
        for (Index left = untaken; left > 0;) {
            if (!untaken.compare_exchange_weak(left, left - 1)) continue;
            job(left - 1);
            --unfinished;
            left = untaken;
        }
    }

    void help() {
        for (; !dismissed; std::this_thread::yield()) work();
    }

public:
    const Index size;

    explicit Team(Index threads = 1) : size(threads) {}
    ~Team() {
        dismissed = true;
        for (std::thread& helper : helpers) helper.join();
    }

    // Calls body(range), which must not throw, for parts of a range that start on multiples of `unit` from its first.
    // Each place in it stands for reading `entries_each`.
    template <class Body>
    void share(Range whole, Index unit, Index entries_each, Body body) {
        const Index units = (whole.size + unit - 1) / unit;
        const Index n_parts = std::min({size, units, whole.size * entries_each / least_entries});
        if (n_parts < 2) return body(whole);
        while (static_cast<Index>(helpers.size()) + 1 < n_parts) helpers.emplace_back(&Team::help, this);
        const auto edge = [&](Index part) { return whole.first + std::min(units * part / n_parts * unit, whole.size); };
        job = [&](Index part) { body(Range{edge(part), edge(part + 1) - edge(part)}); };
        unfinished = n_parts;
        untaken = n_parts;
        for (work(); unfinished > 0;) std::this_thread::yield();
    }
};
