"""Hand-written kernels with published times, and the fit of the simulator's costs to them."""
