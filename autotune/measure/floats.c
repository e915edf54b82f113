#include "autotune/measure/floats.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7C00, HALF_SHIFT = 13 };

static bool is_half(const sc_format *format) {
    return strcmp(format->name, "f16") == 0;
}

static double from_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Moving the fields of an f16 into an f32 leaves the number too small by the difference of their biases. */
static double from_half(uint32_t bits) {
    const uint32_t magnitude = bits & (HALF_SIGN - 1), sign = (bits & HALF_SIGN) << 16;
    if (magnitude >= HALF_INFINITY)
        return from_bits(sign | 0x7F800000U | magnitude << HALF_SHIFT);
    return from_bits(sign | magnitude << HALF_SHIFT) * 0x1p112;
}

void sc_floats_read(const sc_format *format, const void *from, size_t count, double *values) {
    const uint16_t *narrow = from;
    if (format->block_bytes == sizeof(float))
        for (size_t i = 0; i < count; i++)
            values[i] = ((const float *)from)[i];
    else if (is_half(format))
        for (size_t i = 0; i < count; i++)
            values[i] = from_half(narrow[i]);
    else
        for (size_t i = 0; i < count; i++)
            values[i] = from_bits((uint32_t)narrow[i] << 16);
}

double sc_float_write(const sc_format *format, double value, void *to) {
    if (format->block_bytes == sizeof(float))
        return *(float *)to = (float)value;
    const bool half = is_half(format);
    const float single = (float)(half ? value * 0x1p-112 : value);
    uint32_t bits = 0;
    memcpy(&bits, &single, sizeof bits);
    bits = half ? (bits >> 16 & HALF_SIGN) | (bits >> HALF_SHIFT & (HALF_SIGN - 1)) : bits >> 16;
    *(uint16_t *)to = (uint16_t)bits;
    return half ? from_half(bits) : from_bits(bits << 16);
}

double sc_float_largest(const sc_format *format) {
    return is_half(format) ? 65504 : FLT_MAX;
}

/* The high half of a linear congruential generator with Knuth's constants. */
uint32_t sc_random_bits(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

double sc_random_between(uint64_t *state, double least, double most) {
    return least + (most - least) * sc_random_bits(state) * 0x1p-32;
}
