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

// Arrays that own such numbers, and so may be kept, or handed to Python.
template <class T = double>
Array<T, 1> unset_vector(Index size) {
    const auto numbers = std::make_shared<Unset<T>>(size);
    return {numbers->data, {size}, {1}, numbers};
}

template <class T = double>
Array<T, 1> zero_vector(Index size) {
    Array<T, 1> vector = unset_vector<T>(size);
    std::fill_n(vector.data(), size, T{});
    return vector;
}

inline TableOut unset_table(Index n_rows, Index width) {
    const auto numbers = std::make_shared<Unset<double>>(n_rows * width);
    return {numbers->data, {n_rows, width}, {width, 1}, numbers};
}

inline TableOut zero_table(Index n_rows, Index width) {
    TableOut table = unset_table(n_rows, width);
    std::fill_n(table.data(), table.size(), 0.0);
    return table;
}
