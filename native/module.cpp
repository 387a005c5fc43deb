#include "common.hpp"

void bind_dense(nb::module_&);
void bind_sparse(nb::module_&);
void bind_losses(nb::module_&);
void bind_survival(nb::module_&);
void bind_penalty(nb::module_&);
void bind_active_set(nb::module_&);
void bind_descent(nb::module_&);

NB_MODULE(_native, m) {
    for (auto bind : {bind_dense, bind_sparse, bind_losses, bind_survival, bind_penalty, bind_active_set, bind_descent})
        bind(m);
}
