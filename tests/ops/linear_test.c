/* `linear` on random operands, against float64. */
#include "tests/support/kernels.h"

static const char *const dtypes[] = {"bf16", "f16", "f32"};

/* With these the defaults come from three different families. */
static const int64_t family_batches[] = {1, 8, 32};

/* Past the widest kernel of the type. That of f32 takes 8 rows, and is the slowest to emulate. */
static int64_t last_batch(const test_device *device, const char *dtype) {
    return strcmp(dtype, "f32") == 0 && !test_is_thorough(device) ? 18 : 70;
}

DEVICE_TEST(linear, general_kernels_at_every_batch) {
    for (size_t t = 0; t < SC_COUNT(dtypes); t++)
        for (int64_t batch = 1; batch <= last_batch(device, dtypes[t]); batch++) {
            const test_shape shape = {
                .n = 41, .k = 192, .batch = batch, .dtype = dtypes[t], .has_bias = batch % 2};
            ASSERT_CONTAINS(test_product_check(device, shape), "(general");
        }
}

DEVICE_TEST(linear, general_kernels_at_odd_sizes) {
    const int64_t wide = device->is_gpu ? 2500 : 100; /* more than 16 rows for each SM */
    const int64_t sizes[][2] = {{1, 1},    {1, 4096}, {3, 7},     {17, 37},   {16, 8},    {33, 40},
                                {257, 63}, {63, 257}, {300, 520}, {15, 1031}, {77, 1056}, {wide, 64}};
    static const int64_t batches[] = {1, 2, 7, 13, 35};
    for (size_t t = 0; t < SC_COUNT(dtypes); t++)
        for (size_t s = 0; s < SC_COUNT(sizes); s++)
            for (size_t b = 0; b < SC_COUNT(batches) && batches[b] <= last_batch(device, dtypes[t]); b++)
                test_product_check(device, (test_shape){sizes[s][0], sizes[s][1], batches[b], dtypes[t],
                                                        .out = (s + b) % 3 ? NULL : "f32",
                                                        .has_bias = (s + b) % 2, .chained = s % 2});
}

DEVICE_TEST(linear, general_kernels_for_few_long_rows) {
    for (size_t t = 0; t < 2; t++)
        for (int64_t batch = 1; batch <= 4; batch++) {
            const test_shape shape = {
                43, 2432, batch, dtypes[t], .has_bias = true, .has_residual = batch % 2};
            ASSERT_CONTAINS(test_product_check(device, shape), batch <= 2 ? "segments=4" : "batch=4");
        }
}

/* The rows start where wide loads may, but such a load at a row's end would bring in the NaN that follows. */
DEVICE_TEST(linear, odd_k_in_aligned_rows) {
    static const int64_t lengths[] = {1, 7, 37, 68, 255, 1031};
    for (size_t t = 0; t < SC_COUNT(dtypes); t++)
        for (size_t i = 0; i < SC_COUNT(lengths); i++)
            for (size_t b = 0; b < SC_COUNT(family_batches); b++) {
                const test_layout padded = {.padding = 64 - lengths[i] % 64};
                test_product_check(device, (test_shape){19, lengths[i], family_batches[b], dtypes[t],
                                                        .x = padded, .w = padded});
            }
}

/* A specialised kernel also takes the batches down to half its own, and general ones take the rest. */
static void check_specialised_batches(test_device *device, const char *dtype) {
    SPECIALISE(device, test_text("linear n=75 k=320 dtype=%s bias=1", dtype), "--set",
               "batch=1,2,4,8,16,32,64");
    const int64_t most = strcmp(dtype, "f32") == 0 ? 8 : 64;
    for (int64_t batch = 1; batch <= last_batch(device, dtype); batch++) {
        const char *kernel =
            test_product_check(device, (test_shape){75, 320, batch, dtype, .has_bias = true});
        if (batch <= most || batch > 64)
            ASSERT_CONTAINS(kernel, batch <= most ? "(specialised)" : "(general");
    }
}

DEVICE_TEST(linear, specialised_bf16_at_every_batch) {
    check_specialised_batches(device, "bf16");
}

DEVICE_TEST(linear, specialised_f16_at_every_batch) {
    check_specialised_batches(device, "f16");
}

DEVICE_TEST(linear, specialised_f32_at_every_batch) {
    check_specialised_batches(device, "f32");
}

DEVICE_TEST(linear, specialised_kernels_at_odd_sizes) {
    const test_shape shapes[] = {
        {.n = 17, .k = 37, .batch = 1},
        {.n = 1, .k = 1, .batch = 3, .dtype = "f16", .has_bias = true},
        {.n = 301, .k = 1031, .batch = 5, .dtype = "f32", .chained = true},
        {.n = 263, .k = 1048, .batch = 1, .dtype = "f16", .out = "f32", .chained = true},
        {.n = 99, .k = 1056, .batch = 11, .out = "f32", .has_bias = true, .chained = true},
        {.n = 35, .k = 200, .batch = 45, .dtype = "f16", .chained = true},
    };
    for (size_t i = 0; i < SC_COUNT(shapes); i++) {
        test_product product = test_product_make(device, shapes[i]);
        SPECIALISE(device, test_product_spell(&product));
        test_product_run(&product);
        test_product_verify(&product);
        ASSERT_CONTAINS(test_product_kernel(&product), "(specialised)");
        test_product_free(&product);
    }
}

/* An operand that a kernel cannot take must pass the launch on to another. Dense weights meet each alignment
 * below the widest load's, and all formats a shift of one element. */
static void shift_each_operand(test_device *device, test_shape shape) {
    const test_type *weights = test_type_named(shape.weights);
    const size_t element = test_type_named(shape.dtype)->block_bytes;
    const size_t most = strcmp(shape.weights, "bf16") == 0 ? 16 : element;
    test_layout *const layouts[] = {&shape.x, &shape.bias, &shape.y, &shape.w};
    for (size_t i = 0; i < SC_COUNT(layouts); i++) {
        for (size_t shift = element; shift <= most; shift *= 2) {
            const bool packed = layouts[i] == &shape.w && !test_is_float(weights->name);
            layouts[i]->shift = !packed ? shift : shape.repacked ? 16 : 1;
            test_product_check(device, shape);
        }
        layouts[i]->shift = 0;
    }
}

static void pad_each_operand(test_device *device, test_shape shape) {
    static const int64_t paddings[] = {1, 4, 64};
    const int64_t block = (int64_t)test_type_named(shape.weights)->block_elements;
    test_layout *const layouts[] = {&shape.x, &shape.y, &shape.w};
    for (size_t i = 0; i < SC_COUNT(layouts) && strcmp(shape.weights, "bf16") == 0; i++) {
        for (size_t p = 0; p < SC_COUNT(paddings); p++) {
            layouts[i]->padding = paddings[p];
            test_product_check(device, shape);
        }
        layouts[i]->padding = 0;
    }
    shape.x = shape.y = (test_layout){.shift = 64, .padding = 72};
    test_product_check(device, shape);
    shape.w.padding = block > 64 ? block : 64;
    if (!shape.repacked)
        test_product_check(device, shape);
}

static void run_again_and_again(test_product *product) {
    test_product_run(product);
    test_product_verify(product);
    const void *first = memcpy(test_allocate(product->y.bytes, 1), product->y.host, product->y.bytes);
    for (int i = 0; i < (product->device->is_gpu ? 10 : 1); i++) {
        test_product_plan(product);
        test_product_run(product);
        cr_assert(memcmp(first, product->y.host, product->y.bytes) == 0, "%s, by %s, gave other bits",
                  test_product_spell(product), test_product_kernel(product));
    }
}

DEVICE_TEST(linear, every_kernel_repeats_its_bits_and_takes_or_passes_on_any_layout) {
    FOR_EACH_SHAPE(test_every_kernel(device, (test_shape){21, 320, 2, .has_bias = true})) {
        test_product product = test_product_on_its_kernel(device, *shape);
        run_again_and_again(&product);
        product.args.w_stride = 1; /* as of a transposed matrix */
        ASSERT_FAILS(shapecut_linear(product.plan, &product.args, NULL), SHAPECUT_ERROR_INVALID,
                     "a transposed w must be copied first");
        product.args.w_stride = 2 * shape->k;
        product.args.w_bytes = 0;
        product.args.y = NULL;
        product.args.batch = 0; /* so that the rows, now twice as far apart, overlap nothing */
        ASSERT_FAILS(shapecut_linear(product.plan, &product.args, NULL),
                     shape->repacked ? SHAPECUT_ERROR_INVALID : SHAPECUT_OK,
                     shape->repacked ? "no row stride" : "");
        test_product_free(&product);
        shift_each_operand(device, *shape);
        pad_each_operand(device, *shape);
    }
}

DEVICE_TEST(linear, more_rows_than_one_grid_can_cover) {
    test_product_check(device,
                       (test_shape){.n = 2, .k = 8, .batch = 70001, .has_bias = true, .y.padding = 1});
}

/* In each of these some warps have no work in the last round, and the last block has too few rows. */
static void check_segments(test_device *device) {
    static const test_shape cases[] = {
        {.batch = 13, .variant = "rows=8 segments=2 warps=3", .dtype = "f16", .has_bias = true},
        {.batch = 3, .variant = "rows=6 segments=4 warps=4", .norm = "rms", .glu = "silu"},
        {.batch = 2, .variant = "rows=3 segments=8 warps=2", .has_residual = true},
        {.batch = 1, .variant = "rows=4 segments=4 warps=2", .weights = "fp8", .scales = "block"},
    };
    test_shapes shapes = {0};
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        test_shape *shape = SC_PUSH(&shapes);
        *shape = cases[i];
        shape->n = 37;
        shape->k = 1280;
        shape->variant = test_text("mma batch_blocks=1 depth=2 early=0 fill=0 %s", cases[i].variant);
    }
    test_specialise(device, shapes);
    FOR_EACH_SHAPE(shapes) {
        ASSERT_CONTAINS(test_product_check(device, *shape), shape->variant);
    }
    free(shapes.items);
}

DEVICE_TEST(linear, a_tile_may_hold_several_segments_of_a_row) {
    check_segments(device);
}

Test(linear, segments_in_warps_of_64) {
    check_segments(test_device_open("cpu64"));
}

/* AMD's GPUs have warps of 64, which change every reduction and every tile. */
Test(linear, warps_of_64) {
    test_device *device = test_device_open("cpu64");
    SPECIALISE(device, "linear n=75 k=320 dtype=bf16 bias=1", "--set", "batch=1,8,32");
    for (size_t b = 0; b < SC_COUNT(family_batches); b++) {
        test_shape shape = {.n = 75, .k = 320, .batch = family_batches[b], .has_bias = true};
        ASSERT_CONTAINS(test_product_check(device, shape), "(specialised)");
        shape.n = 33;
        ASSERT_CONTAINS(test_product_check(device, shape), "(general)");
        shape.k = 37;
        test_product_check(device, shape);
    }
}

Test(gpu_linear, the_shapes_of_the_default_pack) {
    static const int64_t sizes[][2] = {{256, 1536}, {1536, 1536}, {6912, 1536}, {1536, 6912}};
    test_device *device = test_device_open("cuda");
    for (size_t s = 0; s < SC_COUNT(sizes); s++) {
        test_product product = test_product_make(device, (test_shape){sizes[s][0], sizes[s][1], .batch = 64});
        for (int64_t batch = 64; batch; batch /= 2)
            for (int chained = 0; chained < 2; chained++) {
                /* Fewer rows of the same x and y, since making the weights is what takes the time. */
                product.args.batch = product.shape.batch = product.x.rows = product.y.rows = batch;
                product.shape.chained = chained;
                product.problem.launch = chained ? SHAPECUT_CHAINED : SHAPECUT_PLAIN;
                test_product_plan(&product);
                test_product_run(&product);
                test_product_verify(&product);
            }
        test_product_free(&product);
    }
}

/* The first two have whole stages of k, and so no code for the end of a row. The last must not get that
 * kernel. */
Test(linear, large_batches_without_tma_have_general_kernels_of_their_own) {
    test_device *device = test_device_open("cpu");
    ASSERT_CONTAINS(test_product_check(device, (test_shape){37, 384, 50, .has_bias = true}),
                    "staged batch=64");
    ASSERT_CONTAINS(test_product_check(device, (test_shape){170, 640, 20, "f16", .has_residual = true}),
                    "warp_tiles=2");
    ASSERT_CONTAINS(test_product_check(device, (test_shape){37, 392, .batch = 50}), "staged batch=32");
}
