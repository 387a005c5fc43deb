// Arithmetic on plain tables, where NumPy's would make copies or take several times as long.
#pragma once

#include "support/views.hpp"

// left @ right. Rows of `right` that are zero cost nothing.
Table table_product(const Strided& left, const Table& right);

// out[a, b] = table[rows[a], columns[b]].
void pick(const Strided& table, const Indices& rows, const Indices& columns, const TableOut& out);

// Makes `border` the last rows of a symmetric table, whose rows are contiguous, and its transpose the last columns.
void write_border(const Strided& border, const StridedOut& square);

// Numbers with no simple relation among them, and always the same. They add up to 0, and their squares to about 1.
Vector irregular(Index count);
