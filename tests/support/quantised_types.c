/* The quantised formats, weight by weight. convert_test.c holds these against the `gguf` package's values. */
#include "tests/support/types.h"

#include "tests/support/harness.h"

#include <math.h>

static double half_at(const unsigned char *bytes) {
    const test_type *f16 = test_type_named("f16");
    double value = 0;
    f16->decode(f16, bytes, &value);
    return value;
}

static int nibble_of_32(const unsigned char *qs, int i) {
    return i < 16 ? qs[i] % 16 : qs[i - 16] / 16;
}

static int five_bits(const unsigned char *qh, int i) {
    return nibble_of_32(qh + 4, i) + 16 * (qh[i / 8] >> i % 8 & 1);
}

static int signed_byte(unsigned char byte) {
    return byte < 128 ? byte : byte - 256;
}

static double k_quant(const unsigned char *block, const unsigned char *qs, int fifth, int i) {
    const unsigned char *s = block + 4;
    const int j = i / 32, byte = qs[32 * (j / 2) + i % 32];
    const int scale = j < 4 ? s[j] % 64 : s[j + 4] % 16 + s[j - 4] / 64 * 16;
    const int min = j < 4 ? s[j + 4] % 64 : s[j + 4] / 16 + s[j] / 64 * 16;
    return half_at(block) * scale * ((j % 2 ? byte / 16 : byte % 16) + 16 * fifth) - half_at(block + 2) * min;
}

static double q4_0(const unsigned char *block, int i) {
    return half_at(block) * (nibble_of_32(block + 2, i) - 8);
}

static double q5_0(const unsigned char *block, int i) {
    return half_at(block) * (five_bits(block + 2, i) - 16);
}

static double q5_1(const unsigned char *block, int i) {
    return half_at(block) * five_bits(block + 4, i) + half_at(block + 2);
}

static double q8_0(const unsigned char *block, int i) {
    return half_at(block) * signed_byte(block[2 + i]);
}

static double q4_k(const unsigned char *block, int i) {
    return k_quant(block, block + 16, 0, i);
}

static double q5_k(const unsigned char *block, int i) {
    return k_quant(block, block + 48, block[16 + i % 32] >> i / 32 & 1, i);
}

static double q6_k(const unsigned char *block, int i) {
    const int h = i / 128, g = i % 128 / 32, l = i % 32, byte = block[64 * h + 32 * (g % 2) + l];
    const int q = (g < 2 ? byte % 16 : byte / 16) + 16 * (block[128 + 32 * h + l] >> 2 * g & 3);
    return half_at(block + 208) * signed_byte(block[192 + i / 16]) * (q - 32);
}

static double mxfp4(const unsigned char *block, int i) {
    static const int table[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    return ldexp(table[nibble_of_32(block + 1, i)], block[0] - 128);
}

static double fp8(const unsigned char *block, int) {
    const int size = *block % 128;
    const double value = size < 8 ? ldexp(size, -9) : ldexp(8 + size % 8, size / 8 - 10);
    return size == 127 ? NAN : *block < 128 ? value : -value;
}

typedef struct {
    test_type type;
    double (*weight)(const unsigned char *block, int i);
    /* Where its f16 scales lie, and by what the codes multiply each, roughly. A factor of 0 ends the list. */
    struct {
        size_t offset;
        double factor;
    } scales[2];
} quantised_type;

static void decode(const test_type *type, const unsigned char *block, double *values) {
    for (size_t i = 0; i < type->block_elements; i++)
        values[i] = ((const quantised_type *)type)->weight(block, (int)i);
}

static void randomise(const test_type *type, double size, unsigned char *block) {
    const quantised_type *own = (const quantised_type *)type;
    for (size_t i = 0; i < type->block_bytes; i++)
        block[i] = (unsigned char)test_random();
    for (size_t i = 0; i < SC_COUNT(own->scales) && own->scales[i].factor != 0; i++)
        test_type_encode(test_type_named("f16"),
                         size / own->scales[i].factor * (0.5 + (double)(test_random() % 1000) / 1000),
                         block + own->scales[i].offset);
    if (own->weight == mxfp4)
        *block = (unsigned char)(125 + ilogb(size) + (int)(test_random() % 3));
    if (own->weight == fp8 && *block % 128 == 127) /* its size is left to the scales */
        *block = 0;
}

#define TYPE(format, elements, bytes) \
    {#format, elements, bytes, .decode = decode, .randomise = randomise}, format

const test_type *test_quantised_type(const char *name) {
    static const quantised_type types[] = {
        {TYPE(q4_0, 32, 18), {{0, -5}}},
        {TYPE(q5_0, 32, 22), {{0, 9}}},
        {TYPE(q5_1, 32, 24), {{0, 9}, {2, -0.6}}},
        {TYPE(q8_0, 32, 34), {{0, 74}}},
        {TYPE(q4_k, 256, 144), {{0, 240}, {2, 32}}},
        {TYPE(q5_k, 256, 176), {{0, 500}, {2, 32}}},
        {TYPE(q6_k, 256, 210), {{208, 1400}}},
        {TYPE(mxfp4, 32, 17), {{0}}},
        {TYPE(fp8, 1, 1), {{0}}},
    };
    for (size_t i = 0; i < SC_COUNT(types); i++)
        if (strcmp(types[i].type.name, name) == 0)
            return &types[i].type;
    return NULL;
}

const char *const test_gguf_formats[TEST_GGUF_FORMATS] = {"q4_0", "q5_0", "q5_1", "q8_0",
                                                          "q4_k", "q5_k", "q6_k", "mxfp4"};
