// SciPy's BLAS, so that no other needs linking. The bindings of a kernel that uses it call `load_blas` first.
#pragma once

inline void (*dtrsm)(const char* side, const char* triangle, const char* transposed, const char* unit, const int* m,
                     const int* n, const double* alpha, const double* a, const int* lda, double* b, const int* ldb);
inline void (*dsyrk)(const char* triangle, const char* transposed, const int* n, const int* k, const double* alpha,
                     const double* a, const int* lda, const double* beta, double* c, const int* ldc);
