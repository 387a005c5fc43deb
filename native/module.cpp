#include "common.hpp"

void bind_dense(nb::module_&);
void bind_gram(nb::module_&);
void bind_rounded(nb::module_&);
void bind_sparse(nb::module_&);
void bind_factors(nb::module_&);
void bind_losses(nb::module_&);
void bind_survival(nb::module_&);
void bind_window(nb::module_&);
void bind_penalty(nb::module_&);
void bind_active_set(nb::module_&);
void bind_descent(nb::module_&);

// An unset table that starts on a cache line, which NumPy does not promise.
static nb::ndarray<nb::numpy, double, nb::ndim<2>> aligned_table(size_t rows, size_t width) {
    char* storage = new char[rows * width * sizeof(double) + 64];
    const nb::capsule owner(storage, [](void* p) noexcept { delete[] static_cast<char*>(p); });
    return {storage + (0 - reinterpret_cast<std::uintptr_t>(storage)) % 64, {rows, width}, owner};
}

NB_MODULE(_native, m) {
    m.def("aligned_table", aligned_table);
    for (auto bind : {bind_dense, bind_gram, bind_rounded, bind_sparse, bind_factors, bind_losses, bind_survival,
                      bind_window, bind_penalty, bind_active_set, bind_descent})
        bind(m);
}
