// A table's design: dense columns of numbers beside the indicators of factors.
#pragma once

#include "products/dense.hpp"
#include "products/levels.hpp"

struct TableProducts : Products {
    const Dense& numbers;
    Indices number_of_column;  // each design column's place in `numbers`' design; 0 for a level
    Levels levels;

    TableProducts(const Dense& dense, Indices places, const std::vector<DesignFactor>& factors, Standardizing map)
        : Products(std::move(map)),
          numbers(dense),
          number_of_column(std::move(places)),
          levels(factors, dense.rows().size, length(number_of_column)) {}
    std::unique_ptr<Forward> forward(const Indices& columns, const Table& beta) const override;
    std::unique_ptr<Backward> backward(const Indices& columns, const TableOut& out) const override;
};
