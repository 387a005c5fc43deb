// A kernel's own working memory.
#pragma once

#include <algorithm>

#include "support/views.hpp"

constexpr Index cache_line = 64;  // bytes, and no less than the widest register

template <class T>
T* next_cache_line(T* address) {
    return address + (0 - reinterpret_cast<std::uintptr_t>(address)) % cache_line / sizeof(T);
}

// Numbers that start on a cache line, so that no vector straddles two.
template <class T>
class Unset {
    std::unique_ptr<T[]> storage;

public:
    T* const data;
    explicit Unset(Index size) : storage(new T[size + cache_line / sizeof(T)]), data(next_cache_line(storage.get())) {}
};

// The same, as zeros.
struct Scratch : Unset<double> {
    explicit Scratch(Index size) : Unset(size) { std::fill_n(data, size, 0.0); }
};
