#pragma once

#include <vector>

#include "support/views.hpp"

constexpr Index cache_line = 64;  // bytes, and no less than the widest register

template <class T>
T* next_cache_line(T* address) {
    return address + (0 - reinterpret_cast<std::uintptr_t>(address)) % cache_line / sizeof(T);
}

// Zeros that start on a cache line, so that no vector straddles two.
class Scratch {
    std::vector<double> storage;

public:
    double* const data;
    explicit Scratch(Index size) : storage(size + cache_line / sizeof(double)), data(next_cache_line(storage.data())) {}
};
