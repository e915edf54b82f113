#include "autotune/measure/floats.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7C00, HALF_SHIFT = 13 };

const sc_format sc_byte_format = {.name = "(byte)", .block_elements = 1, .block_bytes = 1, .alignment = 1};

bool sc_format_is_integer(const sc_format *format) {
    return strcmp(format->name, "i32") == 0 || strcmp(format->name, sc_byte_format.name) == 0;
}

bool sc_format_is_plain(const sc_format *format) {
    return sc_format_is_integer(format) || sc_word_is_listed("bf16, f16, f32", format->name);
}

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
    if (sc_format_is_integer(format))
        for (size_t i = 0; i < count; i++)
            values[i] =
                format->block_bytes == 1 ? ((const unsigned char *)from)[i] : ((const int32_t *)from)[i];
    else if (format->block_bytes == sizeof(float))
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

/* Ties go to the even number. */
static double nearest_float(double value, int mantissa_bits, int least_exponent, double largest) {
    if (!isfinite(value) || value == 0)
        return value;
    const int exponent = (ilogb(value) > least_exponent ? ilogb(value) : least_exponent) - mantissa_bits;
    const double rounded = ldexp(nearbyint(ldexp(value, -exponent)), exponent);
    return fabs(rounded) > largest ? copysign(INFINITY, value) : rounded;
}

/* Integers wrap around. */
static void write_integers(size_t bytes, double *values, size_t count, unsigned char *to) {
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = (uint32_t)llrint(values[i]);
        values[i] = bytes == 1 ? (double)(unsigned char)bits : (double)(int32_t)bits;
        if (to)
            memcpy(to + i * bytes, &bits, bytes);
    }
}

void sc_floats_write_nearest(const sc_format *format, double *values, size_t count, void *to) {
    if (sc_format_is_integer(format)) {
        write_integers(format->block_bytes, values, count, to);
        return;
    }
    const bool half = is_half(format);
    const int mantissa_bits = half ? 10 : format->block_bytes == 2 ? 7 : 23;
    const double largest = sc_float_largest(format);
    for (size_t i = 0; i < count; i++) {
        values[i] = nearest_float(values[i], mantissa_bits, half ? -14 : -126, largest);
        if (to) /* the fields of an infinity or a NaN carry over too */
            sc_float_write(format, values[i], (char *)to + i * format->block_bytes);
    }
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
