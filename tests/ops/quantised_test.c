/* `linear` over quantised weights, against float64 on the exactly unpacked weights. */
#include "tests/support/kernels.h"

#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static const char *const dtypes[] = {"bf16", "f16", "f32"};
static const char *const scalings[] = {"tensor", "row", "block"};

DEVICE_TEST(quantised, every_format_dtype_and_layout) {
    static const int64_t batches[] = {1, 5, 19};
    for (size_t f = 0; f < TEST_GGUF_FORMATS; f++)
        for (size_t t = 0; t < SC_COUNT(dtypes); t++)
            for (size_t b = 0; b < SC_COUNT(batches); b++) {
                test_shape shape = {b ? 53 : 261,      768, batches[b], dtypes[t], test_gguf_formats[f],
                                    .has_bias = b == 1};
                test_product_check(device, shape);
                shape.n = b ? 48 : 272;
                shape.repacked = shape.chained = true;
                test_product_check(device, shape);
            }
}

DEVICE_TEST(quantised, fp8_with_each_kind_of_scale) {
    static const int64_t sizes[][3] = {{300, 384, 1}, {130, 1040, 9}, {257, 37, 3}, {16, 2048, 40}};
    for (size_t s = 0; s < SC_COUNT(scalings); s++) {
        SPECIALISE(device, test_text("linear n=300 k=384 dtype=bf16 weights=fp8 scales=%s", scalings[s]));
        for (size_t t = 0; t < SC_COUNT(dtypes); t++)
            for (size_t i = 0; i < SC_COUNT(sizes); i++)
                test_product_check(device, (test_shape){sizes[i][0], sizes[i][1], sizes[i][2], dtypes[t],
                                                        "fp8", .scales = scalings[s]});
    }
}

DEVICE_TEST(quantised, an_fp8_nan_reaches_its_own_output_only) {
    for (size_t t = 0; t < SC_COUNT(dtypes); t++) {
        test_product product =
            test_product_make(device, (test_shape){16, 128, 1, dtypes[t], "fp8", .scales = "row"});
        test_matrix_row(&product.w, 5)[77] = 0x7f;
        test_matrix_upload(&product.w);
        test_product_run(&product);
        double y[16];
        test_matrix_decode_row(&product.y, 0, y);
        for (int i = 0; i < 16; i++)
            cr_assert_eq(isnan(y[i]) != 0, i == 5, "%s: y[%d] is %g", dtypes[t], i, y[i]);
        test_product_free(&product);
    }
}

static double with_outliers(int64_t, int64_t column) {
    const double value = (double)(test_random() % 2001) / 1000 - 1;
    return column % 97 == 3 ? 5000 * value : value;
}

DEVICE_TEST(quantised, activations_with_outliers_in_the_thousands) {
    for (size_t f = 0; f <= TEST_GGUF_FORMATS; f++)
        for (size_t t = 0; t < SC_COUNT(dtypes); t++) {
            const bool fp8 = f == TEST_GGUF_FORMATS;
            test_product product = test_product_make(device, (test_shape){64, 1024, 8, dtypes[t],
                                                                          fp8 ? "fp8" : test_gguf_formats[f],
                                                                          .scales = fp8 ? "block" : NULL});
            test_matrix_set(&product.x, with_outliers);
            test_product_run(&product);
            test_product_verify(&product);
            test_product_free(&product);
        }
}

/* Rows of these lengths start at every alignment, and end inside a kernel's stage. NaNs follow the operands.
 */
DEVICE_TEST(quantised, rows_that_are_not_whole_stages) {
    for (size_t f = 0; f < TEST_GGUF_FORMATS; f++) {
        const int64_t block = (int64_t)test_type_named(test_gguf_formats[f])->block_elements;
        const int64_t lengths[] = {block, 3 * block, block == 32 ? 2880 : 1280, block == 32 ? 13696 : 6912};
        for (size_t i = 0; i < SC_COUNT(lengths); i++) {
            test_product product =
                test_product_make(device, (test_shape){19, lengths[i], 3, .weights = test_gguf_formats[f]});
            const bool own_kernel = i > 1 && (i % 2 == f % 2 || test_is_thorough(device));
            for (int specialised = 0; specialised <= own_kernel; specialised++) {
                if (specialised)
                    SPECIALISE(device, test_product_spell(&product));
                test_product_plan(&product);
                test_product_run(&product);
                test_product_verify(&product);
                ASSERT_CONTAINS(test_product_kernel(&product), specialised ? "(specialised)" : "(general");
            }
            test_product_free(&product);
        }
    }
}

/* Repacked rows may have any length, as sixteen of them lie together. */
DEVICE_TEST(quantised, repacked_rows_of_an_odd_length_still_use_tensor_cores) {
    static const char *const formats[] = {"q6_k", "mxfp4"};
    for (size_t f = 0; f < SC_COUNT(formats); f++) {
        test_shape shape = {32, 1280, 8, .weights = formats[f], .repacked = true};
        ASSERT_CONTAINS(test_product_check(device, shape), "staged");
        cr_assert_not_null(test_family_default(device, shape, "staged"), "%s", formats[f]);
    }
}

/* Each format meets each batch, layout and family that has bands, if thorough, and otherwise two of them. */
static void check_bands(test_device *device) {
    static const char mma[] =
        "mma batch_blocks=1 depth=2 early=0 fill=0 rows=16 segments=1 warps=2 wide_fetch=1";
    static const char staged[] =
        "staged chunks=1 early=0 fill=0 k_blocks=1 k_warps=2 row_warps=1 stages=2 warp_tiles=2";
    static const test_shape cases[] = {
        {.batch = 1, .variant = mma, .repacked = true, .norm = "rms"},
        {.batch = 1, .variant = staged, .glu = "silu"},
        {.batch = 2, .variant = staged, .repacked = true, .has_bias = true},
        {.batch = 3, .variant = staged, .dtype = "f16"},
        {.batch = 1, .variant = staged, .repacked = true, .dtype = "f16", .has_residual = true},
        {.batch = 2, .variant = staged, .norm = "rms"},
        {.batch = 4, .variant = staged, .repacked = true},
        {.batch = 1, .variant = mma, .dtype = "f16"},
    };
    test_shapes shapes = {0};
    for (size_t f = 0; f < TEST_GGUF_FORMATS; f++)
        for (size_t i = 0; i < SC_COUNT(cases); i++)
            if (test_is_thorough(device) || i / 2 == f % 4) {
                test_shape *shape = SC_PUSH(&shapes);
                *shape = cases[i];
                shape->n = shape->repacked ? 48 : 37;
                shape->k = 1280;
                shape->weights = test_gguf_formats[f];
            }
    test_specialise(device, shapes);
    FOR_EACH_SHAPE(shapes) {
        ASSERT_CONTAINS(test_product_check(device, *shape), shape->variant);
    }
    free(shapes.items);
}

DEVICE_TEST(quantised, spare_columns_of_a_tile_hold_bands) {
    check_bands(device);
}

Test(quantised, bands_in_warps_of_64) {
    test_device *device = test_device_open("cpu64");
    SPECIALISE(device, "repack n=48 k=1280 weights=q4_0", "--set",
               "weights=q4_0,q5_0,q5_1,q8_0,q4_k,q5_k,q6_k,mxfp4");
    check_bands(device);
}

DEVICE_TEST(quantised, weights_at_any_byte_and_with_any_stride) {
    for (size_t f = 0; f < TEST_GGUF_FORMATS; f++) {
        const int64_t block = (int64_t)test_type_named(test_gguf_formats[f])->block_elements;
        test_shape shape = {21, 512, 2, .weights = test_gguf_formats[f]};
        for (shape.w.shift = 1; shape.w.shift <= 16; shape.w.shift *= 2)
            test_product_check(device, shape);
        for (shape.w.padding = block, shape.w.shift = 0; shape.w.padding <= 2 * block;
             shape.w.padding += block)
            test_product_check(device, shape);
        test_product_check(
            device, (test_shape){32, 512, 2, .weights = shape.weights, .repacked = true, .x.shift = 2});
    }
}

/* Users store repacked weights, so these hashes of the layout must never change. */
DEVICE_TEST(quantised, repacking_is_fixed_and_reversible) {
    static const uint64_t hashes[TEST_GGUF_FORMATS] = {
        0xcb6409d532a4bc17, 0xf802f75a55e0ffb3, 0xc8f40f685b994d02, 0xc525f5fa45af33d5,
        0x32817d36e5a645c3, 0xdf121e4cec1905a2, 0xe14a3fe40eda8877, 0x82d1b4d7bf5ce452};
    for (size_t f = 0; f < TEST_GGUF_FORMATS; f++) {
        test_matrix native =
            test_matrix_make(device, test_gguf_formats[f], 32, 512, (test_layout){.shift = 1});
        const size_t bytes = (size_t)(test_matrix_row(&native, 32) - test_matrix_row(&native, 0));
        for (size_t i = 0; i < bytes; i++)
            test_matrix_row(&native, 0)[i] = (unsigned char)(i * 7 + i / 251);
        test_matrix_upload(&native);
        test_matrix repacked = test_matrix_repack(&native, shapecut_repack, 0);
        test_matrix restored = test_matrix_repack(&repacked, shapecut_restore, 0);
        const uint64_t hash = XXH64(test_matrix_row(&repacked, 0), bytes, 0);
        cr_expect_eq(hash, hashes[f], "%s: 0x%016llx", test_gguf_formats[f], (unsigned long long)hash);
        cr_assert_arr_eq(test_matrix_row(&restored, 0), test_matrix_row(&native, 0), bytes);
        test_matrix_free(&native);
        test_matrix_free(&repacked);
        test_matrix_free(&restored);
    }
}

Test(quantised, what_breaks_a_format_is_refused_with_its_rule) {
    static const char *const cases[][2] = {
        {"n=16 k=1000 weights=q4_k", "k=1000 is not a multiple of 256, which q4_k needs"},
        {"n=16 k=48 weights=mxfp4", "k=48 is not a multiple of 32, which mxfp4 needs"},
        {"n=16 k=64 weights=fp8", "fp8 keeps its scales apart"},
        {"n=16 k=64 weights=q8_0 scales=row", "q8_0 takes no separate scales"},
        {"n=17 k=256 weights=q4_0 layout=repacked",
         "repacked q4_0 needs n to be a multiple of 16 and k of 256"},
        {"n=16 k=256 layout=repacked", "bf16 has no repacked layout"},
    };
    test_device *device = test_device_open("cpu");
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *problem = test_text("linear dtype=bf16 %s", cases[i][0]);
        shapecut_plan *plan = NULL;
        ASSERT_FAILS(shapecut_plan_text(device->context, problem, &plan), SHAPECUT_ERROR_INVALID,
                     cases[i][1]);
        ASSERT_EXIT(RUN_TOOL("gen", problem, "--arch", "sm_90"), 2, cases[i][1]);
    }
    test_product product =
        test_product_make(device, (test_shape){16, 512, 1, .weights = "q4_k", .repacked = true});
    test_product_plan(&product);
    product.args.w_bytes = (size_t)16 * 2 * 176;
    ASSERT_FAILS(shapecut_linear(product.plan, &product.args, NULL), SHAPECUT_ERROR_INVALID,
                 "w has 5632 bytes, but its 16 rows take 4608: q4_k stores each 256 elements in 144 bytes");
    product.args.w_bytes = 4608;
    ASSERT_OK(shapecut_linear(product.plan, &product.args, NULL));
    product.args.w = (const char *)product.args.w + 8;
    ASSERT_FAILS(shapecut_linear(product.plan, &product.args, NULL), SHAPECUT_ERROR_INVALID,
                 "multiples of 16 bytes");
    test_product_free(&product);
}
