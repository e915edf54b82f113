#include "autotune/measure/gating.h"

#include <math.h>

enum { GELU = 1, GELU_TANH = 2 };

static const double CUBIC = 0.044715;

static double gate(uint64_t act, double x) {
    if (act == GELU)
        return erfc(-x / M_SQRT2) / 2;
    return 1 / (1 + exp(act == GELU_TANH ? -2 * sqrt(2 / M_PI) * (x + CUBIC * x * x * x) : -x));
}

double sc_activation(uint64_t act, double x) {
    return x * gate(act, x);
}
