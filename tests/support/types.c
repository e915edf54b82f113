#include "tests/support/types.h"

#include "runtime/base/word.h"

#include "tests/support/harness.h"

#include <math.h>

static uint64_t state;

void test_seed(uint64_t seed) {
    state = seed;
}

int64_t test_random_below(int64_t limit) {
    return (int64_t)(test_random() % (uint64_t)limit);
}

uint64_t test_random(void) {
    uint64_t mixed = state += UINT64_C(0x9e3779b97f4a7c15); /* SplitMix64 */
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ mixed >> 31;
}

static int bias_of(const test_type *type) {
    return (1 << (type->exponent_bits - 1)) - 1;
}

static void decode_float(const test_type *type, const unsigned char *block, double *values) {
    uint32_t bits = 0;
    memcpy(&bits, block, type->block_bytes);
    const uint32_t one = 1U << type->fraction_bits, top = (1U << type->exponent_bits) - 1;
    const uint32_t fraction = bits % one, exponent = bits / one & top;
    double size = fraction ? NAN : INFINITY;
    if (exponent != top)
        size = ldexp(exponent ? one + fraction : 2 * fraction,
                     (int)exponent - bias_of(type) - type->fraction_bits);
    *values = bits >> (type->exponent_bits + type->fraction_bits) ? -size : size;
}

/* `value` is not infinite. A fraction that rounds up to 2 carries into the exponent by itself. */
void test_type_encode(const test_type *type, double value, unsigned char *element) {
    if (!type->exponent_bits) {
        memcpy(element, &(int32_t){(int32_t)value}, sizeof(int32_t));
        return;
    }
    if (isnan(value)) {
        memset(element, 0xff, type->block_bytes);
        return;
    }
    const int least = 1 - bias_of(type);
    const int exponent = fabs(value) < ldexp(1, least) ? least : ilogb(value);
    uint32_t bits = (uint32_t)nearbyint(ldexp(fabs(value), type->fraction_bits - exponent));
    bits += (uint32_t)(exponent - least) << type->fraction_bits;
    bits |= (uint32_t)(value < 0) << (type->exponent_bits + type->fraction_bits);
    memcpy(element, &bits, type->block_bytes);
}

/* Uniform, with a standard deviation of `size`. */
static void randomise_float(const test_type *type, double size, unsigned char *block) {
    test_type_encode(type, ((double)(test_random() >> 11) * 0x1p-52 - 1) * sqrt(3) * size, block);
}

static void decode_integer(const test_type *, const unsigned char *block, double *values) {
    int32_t value = 0;
    memcpy(&value, block, sizeof value);
    *values = value;
}

const test_type *test_type_named(const char *name) {
    static const test_type types[] = {
        {"bf16", 1, 2, decode_float, randomise_float, 8, 7, 2.5e-3},
        {"f16", 1, 2, decode_float, randomise_float, 5, 10, 4e-4},
        {"f32", 1, 4, decode_float, randomise_float, 8, 23, 1e-5},
        {"i32", 1, 4, .decode = decode_integer},
    };
    for (size_t i = 0; i < SC_COUNT(types); i++)
        if (strcmp(types[i].name, name) == 0)
            return &types[i];
    if (!test_quantised_type(name))
        cr_assert_fail("the tests have no reference for %s; add one to quantised_types.c", name);
    return test_quantised_type(name);
}

static long double activation(const char *act, long double x) {
    if (strcmp(act, "gelu") == 0)
        return x / 2 * erfcl(-x / sqrtl(2));
    /* (1 + tanh(u)) / 2, without the cancellation for negative u */
    const long double u = strcmp(act, "silu") == 0 ? x / 2 : sqrtl(2 / M_PIl) * (x + 0.044715L * x * x * x);
    return x / (1 + expl(-2 * u));
}

double test_activation(const char *act, double x) {
    return (double)activation(act, x);
}

/* By differences, so that it shares no algebra with the kernels. */
double test_activation_slope(const char *act, double x) {
    const long double step = 1e-6L * fmax(1, fabs(x));
    return (double)((activation(act, x + step) - activation(act, x - step)) / (2 * step));
}

bool test_is_float(const char *type) {
    return sc_word_is_listed("bf16, f16, f32", type);
}
