/* The plain formats on the host, for test data and for reading results: bf16, f16, f32, i32 and bytes. */
#ifndef SC_FLOATS_H
#define SC_FLOATS_H

#include "runtime/base/format.h"

extern const sc_format sc_byte_format;

bool sc_format_is_plain(const sc_format *format);
bool sc_format_is_integer(const sc_format *format);

/* Rounds each value in place to the nearest of the format, and stores those at `to` unless it is NULL. */
void sc_floats_write_nearest(const sc_format *format, double *values, size_t count, void *to);

void sc_floats_read(const sc_format *format, const void *from, size_t count, double *values);

/* Stores a float of the format that is close to `value`, and returns it. `value` is below 65504 in size. */
double sc_float_write(const sc_format *format, double value, void *to);

double sc_float_largest(const sc_format *format);

/* The same numbers for the same starting state, on every machine. */
uint32_t sc_random_bits(uint64_t *state);
double sc_random_between(uint64_t *state, double least, double most);

#endif
