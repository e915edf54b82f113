/* `linear` on seeded random shapes, layouts, formats, fusions and variants, against float64. TEST_SEED picks
 * other cases than the usual ones. */
#include "tests/support/kernels.h"

#include <inttypes.h>
#include <stdlib.h>

#define PICK(...) \
    ((const char *const[]){__VA_ARGS__}[test_random_below(SC_COUNT(((const char *const[]){__VA_ARGS__})))])

static bool one_in(int64_t chances) {
    return test_random_below(chances) == 0;
}

/* Case i is the same whichever cases ran before it. */
static void begin_case(uint64_t index) {
    const char *seed = getenv("TEST_SEED");
    test_seed((seed ? strtoull(seed, NULL, 10) << 32 : 0) + index);
}

/* From 1 to `most`, with small ones as likely as large ones, and often at or next to a multiple of 2^i. */
static int64_t draw_size(int64_t most) {
    const int64_t size = 1 + test_random_below(1 + ((most - 1) >> test_random_below(5)));
    const int64_t tile = INT64_C(8) << test_random_below(5);
    const int64_t edge = size / tile * tile + (one_in(2) ? 0 : test_random_below(3) - 1);
    return edge > 0 && edge <= most && !one_in(3) ? edge : size;
}

static void draw_sizes(test_shape *shape, int64_t most_n, int64_t most_k) {
    const int64_t rows = shape->repacked ? 16 : shape->stacked && shape->scales ? 128 : 1;
    const int64_t length = shape->repacked ? 256 : (int64_t)test_type_named(shape->weights)->block_elements;
    shape->n = (draw_size(most_n) + rows - 1) / rows * rows;
    shape->k = (draw_size(most_k) + length - 1) / length * length;
}

/* All but the sizes and the layouts. */
static test_shape draw_problem(test_shapes formats) {
    test_shape shape = formats.items[test_random_below((int64_t)formats.count)];
    if (one_in(4))
        shape = test_every_format((test_shape){1, 1, 1, .weights = PICK("bf16", "f16")}).items[0];
    if (!test_is_float(shape.weights))
        shape.dtype = PICK("bf16", "bf16", "f16", "f16", "f32");
    shape.batch = draw_size(one_in(2) ? 8 : 64);
    shape.out = one_in(4) ? "f32" : shape.dtype;
    shape.norm = PICK(NULL, NULL, NULL, NULL, "rms", "rms1p");
    shape.glu = PICK(NULL, NULL, NULL, NULL, NULL, "gelu", "gelu_tanh", "silu");
    shape.stacked = shape.glu && one_in(2);
    shape.has_bias = one_in(2);
    shape.has_residual = one_in(3);
    shape.in_place = shape.has_residual && one_in(2);
    shape.chained = one_in(2);
    shape.stepwise = (shape.norm || shape.glu) && one_in(2);
    const sc_problem problem = test_shape_problem(shape);
    sc_facts facts;
    ASSERT_OK(sc_generator_facts(test_generator(), &problem, &facts));
    shape.tolerance = facts.tolerance;
    return shape;
}

/* Most keep to multiples of 16 bytes, which is what the fast kernels take. */
static test_layout draw_layout(size_t alignment, int64_t block) {
    const bool odd = one_in(5);
    const size_t shift = (odd ? alignment : 16) * (size_t)test_random_below(9);
    return (test_layout){shift, one_in(2) ? 0 : block * (odd ? 1 : 16) * test_random_below(4)};
}

static test_shape draw_layouts(test_shape shape) {
    const test_type *weights = test_type_named(shape.weights);
    const size_t in = test_type_named(shape.dtype)->block_bytes,
                 out = test_type_named(shape.out)->block_bytes;
    const size_t packed = shape.repacked ? 16 : test_is_float(weights->name) ? weights->block_bytes : 1;
    shape.x = draw_layout(in, 1);
    shape.y = draw_layout(out, 1);
    shape.residual = draw_layout(out, 1);
    shape.bias = draw_layout(in, 0);
    shape.gains = draw_layout(in, 0);
    shape.w = draw_layout(packed, one_in(2) ? 0 : (int64_t)weights->block_elements);
    shape.w_up_shift = draw_layout(packed, 0).shift;
    return shape;
}

static test_shapes all_formats(void) {
    static test_shapes formats;
    if (!formats.count)
        formats = test_every_format((test_shape){1, 1, .batch = 1});
    return formats;
}

/* What is wrong with the product, or NULL. */
static const char *find_fault(test_product product, uint64_t index) {
    test_product_run(&product);
    const char *fault = test_product_fault(&product);
    test_product_free(&product);
    return fault ? test_text("case %" PRIu64 ": %s", index, fault) : NULL;
}

DEVICE_TEST(property, general_kernels_agree_with_float64) {
    for (uint64_t i = 0; i < (test_is_thorough(device) ? 1500 : 150); i++) {
        begin_case(i);
        test_shape shape = draw_problem(all_formats());
        shape.batch += one_in(20) ? 64 : 0;
        draw_sizes(&shape, 100, 1100);
        const char *fault = find_fault(test_product_make(device, draw_layouts(shape)), i);
        if (fault)
            cr_assert_fail("%s", fault);
    }
}

/* ---- Specialised kernels ---- */

/* One of those that the tuner would try for the problem, or NULL. */
static const char *draw_variant(const sc_target *target, test_shape shape, const char *family) {
    const sc_problem problem = test_shape_problem(shape);
    sc_variants variants = {0};
    ASSERT_OK(sc_generator_variants(test_generator(), &problem, target, &variants));
    const char *start = test_text("%s ", family), *drawn = NULL;
    for (size_t i = 0, met = 0; i < variants.all.count; i++)
        if (strncmp(variants.all.items[i], start, strlen(start)) == 0 && one_in((int64_t)++met))
            drawn = variants.all.items[i];
    drawn = drawn ? test_text("%s", drawn) : NULL;
    sc_strings_free(&variants.all);
    return drawn;
}

/* The kernel's source, or NULL if the variant is not valid for the shape. */
static const char *source_of(const sc_target *target, test_shape shape) {
    const sc_problem problem = test_shape_problem(shape);
    sc_source source = {0};
    const shapecut_status status =
        sc_generator_emit(test_generator(), &problem, target, shape.variant, &source);
    if (status == SHAPECUT_ERROR_UNSUPPORTED)
        return NULL;
    ASSERT_OK(status);
    const char *text = test_text("%s", source.text.data);
    sc_source_free(&source);
    return text;
}

/* The variant is one for a layer of real proportions, and the sizes are any others for which it is valid. */
static test_shape draw_kernel(const test_device *device, const char *family) {
    enum { ATTEMPTS = 500, SIZES = 12 };
    const sc_target target = test_target(device);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        test_shape shape = draw_problem(all_formats());
        shape.n = (int64_t)target.sm_count * 4 << test_random_below(6) >> 4 << 4;
        shape.k = 256 * (1 + test_random_below(16));
        if (!test_family_default(device, shape, family))
            continue;
        shape.variant = draw_variant(&target, shape, family);
        for (int size = 0; shape.variant && size < SIZES; size++) {
            const bool tall = device->is_gpu && one_in(8);
            draw_sizes(&shape, tall ? 5000 : 150, tall ? 600 : 2600);
            if (source_of(&target, shape))
                return shape;
        }
    }
    cr_assert_fail("%s serves none of %d random problems", family, ATTEMPTS);
    return (test_shape){0};
}

static test_shape kernel_of_case(const test_device *device, uint64_t index) {
    const sc_families families = test_families(device);
    begin_case(index);
    return draw_kernel(device, families.items[index % families.count].name);
}

/* The first launch is the very one that the kernel was made for. The others have fewer rows and any layout,
 * and so may pass to a general kernel. */
static const char *launch_kernel(test_device *device, test_shape shape, uint64_t index) {
    begin_case(index);
    test_shape aligned = shape;
    aligned.stacked = false; /* the second matrix would start wherever the first ends */
    const char *fault = find_fault(test_product_on_its_kernel(device, aligned), index);
    for (int launch = 0; !fault && launch < 2; launch++) {
        test_shape other = draw_layouts(shape);
        other.batch -= test_random_below((shape.batch + 1) / 2);
        fault = find_fault(test_product_make(device, other), index);
    }
    return fault;
}

static size_t kernel_count(const test_device *device) {
    return test_families(device).count * (test_is_thorough(device) ? 50 : 2);
}

DEVICE_TEST(property, specialised_kernels_agree_with_float64) {
    test_shapes kernels = {.count = kernel_count(device)};
    kernels.items = test_allocate(kernels.count, sizeof *kernels.items);
    for (size_t i = 0; i < kernels.count; i++)
        kernels.items[i] = kernel_of_case(device, i);
    test_specialise(device, kernels);
    for (size_t i = 0; i < kernels.count; i++) {
        const char *fault = launch_kernel(device, kernels.items[i], i);
        cr_expect_null(fault, "%s", fault);
    }
}

/* ---- The same cases, from templates with a fault ---- */

#define MARK "/* planted */"

static void plant(const char *file, const char *right, const char *wrong) {
    const char *text = test_read(test_path(test_text("share/shapecut/templates/%s", file)), NULL);
    const char *at = strstr(text, right);
    cr_assert(at, "%s no longer has '%s'", file, right);
    test_write(test_text("templates/%s", file),
               test_text("%.*s%s " MARK "%s", (int)(at - text), text, wrong, at + strlen(right)));
}

/* Only the kernels that have the planted text are compiled, and only until one is caught. */
static void expect_red(void) {
    test_device *device = test_device_open("cpu");
    const sc_target target = test_target(device);
    test_use_templates(test_scratch("templates"));
    const char *fault = NULL;
    for (size_t i = 0; !fault && i < kernel_count(device); i++) {
        test_shape kernel = kernel_of_case(device, i);
        if (!strstr(source_of(&target, kernel), MARK))
            continue;
        test_specialise(device, (test_shapes){.items = &kernel, .count = 1});
        fault = launch_kernel(device, kernel, i);
    }
    cr_assert(fault, "no case noticed the fault");
    ASSERT_CONTAINS(fault, "(specialised): ");
}

Test(property, a_dropped_barrier_is_caught) {
    plant("families/staged.cu.in", "    barrier();\n\n    Sums sums", "    Sums sums");
    expect_red();
}

Test(property, a_wrong_tail_is_caught) {
    plant("families/staged.cu.in", "(call.k + STAGE_CHUNKS * CHUNK - 1) /", "call.k /");
    expect_red();
}

Test(property, a_wrong_bit_of_a_scale_is_caught) {
    plant("pieces/quant/codes.cu.in", "block_bytes(block, offset, 2)", "block_bytes(block, offset, 2) & ~4u");
    expect_red();
}
