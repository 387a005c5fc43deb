"""One objective on one set of rows, between the units of X and those of the solver."""
