// The kernels for one instruction set. The build names the module after it.
#include <nanobind/ndarray.h>

#include "bindings/casters.hpp"
#include "simd/loops.hpp"

void bind_products(nb::module_&);
void bind_losses(nb::module_&);
void bind_quadratic(nb::module_&);

// An unset table that starts on a cache line, which NumPy does not promise.
static nb::ndarray<nb::numpy, double, nb::ndim<2>> aligned_table(size_t rows, size_t width) {
    double* storage = new double[rows * width + cache_line / sizeof(double)];
    const nb::capsule owner(storage, [](void* p) noexcept { delete[] static_cast<double*>(p); });
    return {next_cache_line(storage), {rows, width}, owner};
}

#define MODULE_NAMED(name) NB_MODULE(name, m)  // expands the name before nanobind pastes it

MODULE_NAMED(LAMBDAPATH_MODULE) {
    m.attr("LANES") = lanes;
    m.def("aligned_table", aligned_table);
    bind_products(m);
    bind_losses(m);
    bind_quadratic(m);
}
