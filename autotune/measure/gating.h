/* The activations in float64, straight from their definitions. `act` is as kernels number it. */
#ifndef SC_GATING_H
#define SC_GATING_H

#include <stdint.h>

double sc_activation(uint64_t act, double x);

#endif
