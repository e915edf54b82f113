/* bf16, f16 and f32 on the host, for test data and for reading results. */
#ifndef SC_FLOATS_H
#define SC_FLOATS_H

#include "runtime/base/format.h"

void sc_floats_read(const sc_format *format, const void *from, size_t count, double *values);

/* Stores a number of the format that is close to `value`, and returns it. `value` is below 65504 in size. */
double sc_float_write(const sc_format *format, double value, void *to);

double sc_float_largest(const sc_format *format);

/* The same numbers for the same starting state, on every machine. */
uint32_t sc_random_bits(uint64_t *state);
double sc_random_between(uint64_t *state, double least, double most);

#endif
