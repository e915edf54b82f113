/* What the C API refuses, and what it promises. */
#include "tests/support/product.h"

#include <pthread.h>
#include <stdio.h>

#define INVALID SHAPECUT_ERROR_INVALID

static test_product planned(void) {
    test_product product = test_product_make(test_device_open("cpu"),
                                             (test_shape){.n = 16, .k = 32, .batch = 4, .has_bias = true});
    test_product_plan(&product);
    return product;
}

/* The usual launch with one field changed is refused. */
#define ASSERT_REFUSED(product, field, value, message)                                   \
    do {                                                                                 \
        shapecut_linear_args changed = (product).args;                                   \
        changed.field = (value);                                                         \
        ASSERT_FAILS(shapecut_linear((product).plan, &changed, NULL), INVALID, message); \
    } while (0)

/* Also shows that no refusal wrote to y or harmed the plan. */
static void finish(test_product *product) {
    test_matrix_download(&product->y);
    for (size_t i = 0; i < product->y.bytes; i++)
        if (product->y.host[i] != 0xff)
            cr_assert_fail("a refused launch wrote to y");
    test_product_run(product);
    test_product_verify(product);
    test_product_free(product);
}

Test(api, versions) {
    cr_expect_str_eq(shapecut_version(), SC_VERSION);
    cr_expect_eq(shapecut_api_version(), SHAPECUT_API_VERSION);
}

Test(api, devices_are_opened_by_name) {
    shapecut_options options = {.size = sizeof options};
    shapecut_context *context = NULL;
    static const char *const wrong[] = {"", "tpu", "CUDA", "cuda:", "cuda:-1", "cuda:0x", "cpu32"};
    for (size_t i = 0; i < SC_COUNT(wrong); i++) {
        options.device = wrong[i];
        ASSERT_FAILS(shapecut_open(&options, &context), INVALID, "is not a device");
    }
    options.device = "cuda:999";
    ASSERT_FAILS(shapecut_open(&options, &context), SHAPECUT_ERROR_NO_DEVICE, "driver");
    cr_expect_null(context);
    cr_expect_str_eq(shapecut_device_name(test_device_open("cpu64")->context), "cpu64");
}

Test(api, null_is_refused_everywhere) {
    test_product product = planned();
    shapecut_context *context = product.device->context;
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_open(NULL, NULL), INVALID, "somewhere to put the context");
    ASSERT_FAILS(shapecut_add_pack(NULL, "", 0), INVALID, "needs a context");
    ASSERT_FAILS(shapecut_add_pack(context, NULL, 8), INVALID, "the pack's bytes");
    ASSERT_FAILS(shapecut_add_pack_file(context, NULL), INVALID, "a path");
    ASSERT_FAILS(shapecut_plan_text(context, NULL, &plan), INVALID, "the problem is NULL");
    ASSERT_FAILS(shapecut_plan_linear(context, NULL, &plan), INVALID, "shapecut_linear_problem is NULL");
    ASSERT_FAILS(shapecut_plan_linear(NULL, &product.problem, &plan), INVALID, "needs a context");
    ASSERT_FAILS(shapecut_plan_linear(context, &product.problem, NULL), INVALID, "somewhere to put the plan");
    ASSERT_FAILS(shapecut_linear(NULL, &product.args, NULL), INVALID, "the plan is NULL");
    ASSERT_FAILS(shapecut_linear(product.plan, NULL, NULL), INVALID, "shapecut_linear_args is NULL");
    ASSERT_FAILS(shapecut_linear_kernel(product.plan, &product.args, NULL), INVALID, "somewhere to put");
    ASSERT_REFUSED(product, x, NULL, "x is NULL");
    ASSERT_REFUSED(product, w, NULL, "w is NULL");
    ASSERT_REFUSED(product, bias, NULL, "bias is NULL");
    ASSERT_REFUSED(product, y, NULL, "y is NULL");
    shapecut_plan_destroy(NULL);
    shapecut_close(NULL);
    finish(&product);
}

Test(api, structs_carry_their_size) {
    test_product product = planned();
    ASSERT_REFUSED(product, size, 0, "set it to sizeof(shapecut_linear_args)");
    ASSERT_REFUSED(product, size, offsetof(shapecut_linear_args, y), "set it to sizeof");
    ASSERT_REFUSED(product, size, SIZE_MAX, "set it to sizeof");
    shapecut_context *context = NULL;
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_open(&(shapecut_options){.device = "cpu"}, &context), INVALID,
                 "sizeof(shapecut_options)");
    ASSERT_FAILS(shapecut_plan_linear(product.device->context, &(shapecut_linear_problem){.n = 1}, &plan),
                 INVALID, "sizeof(shapecut_linear_problem)");
    struct {
        shapecut_linear_args known;
        int64_t from_a_later_header;
    } later = {product.args, 1};
    later.known.size = sizeof later;
    ASSERT_FAILS(shapecut_linear(product.plan, &later.known, NULL), SHAPECUT_ERROR_UNSUPPORTED, "newer than");
    later.from_a_later_header = 0;
    ASSERT_OK(shapecut_linear(product.plan, &later.known, NULL));
    test_matrix_download(&product.y);
    test_product_verify(&product);
    test_product_free(&product);
}

Test(api, problems_that_make_no_sense_are_refused) {
    static const struct {
        shapecut_linear_problem problem;
        const char *message;
    } faults[] = {
        {{.n = -1, .k = 8, .dtype = "f32"}, "n=-1 is not between 0 and"},
        {{.n = 8, .k = INT64_MAX, .dtype = "f32"}, "k=9223372036854775807 is not between 0 and"},
        {{.n = 8, .k = 8}, "linear needs dtype"},
        {{.n = 8, .k = 8, .dtype = "f32", .launch = 2}, "neither SHAPECUT_PLAIN nor SHAPECUT_CHAINED"},
        {{.n = 8, .k = 256, .dtype = "q4_k"}, "a quantised format goes in weights="},
        {{.n = 8, .k = 8, .dtype = "bf16", .weights = "f16"}, "weights=f16 differs from dtype=bf16"},
        {{.n = 8, .k = 8, .dtype = "bf16", .out = "f16"}, "out=f16 is neither the dtype nor f32"},
        {{.n = 8, .k = 1000, .dtype = "f16", .weights = "q4_k"}, "k=1000 is not a multiple of 256"},
        {{.n = 8, .k = 8, .dtype = "f16", .scales = "row"}, "f16 takes no separate scales"},
        {{.n = 8, .k = 8, .dtype = "f16", .layout = "repacked"}, "f16 has no repacked layout"},
    };
    shapecut_context *context = test_device_open("cpu")->context;
    for (size_t i = 0; i < SC_COUNT(faults); i++) {
        shapecut_linear_problem problem = faults[i].problem;
        problem.size = sizeof problem;
        shapecut_plan *plan = (shapecut_plan *)context;
        ASSERT_FAILS(shapecut_plan_linear(context, &problem, &plan), INVALID, faults[i].message);
        cr_expect_null(plan);
    }
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_plan_text(context, "linear n=8 k=8 dtype=f16 weights=q9", &plan),
                 SHAPECUT_ERROR_UNSUPPORTED, "weights=q9 is not a format of any loaded pack");
}

Test(api, impossible_sizes_strides_and_addresses_are_refused) {
    test_product product = planned();
    ASSERT_REFUSED(product, batch, -1, "batch=-1 is not between");
    ASSERT_REFUSED(product, batch, INT64_MAX, "is not between");
    ASSERT_REFUSED(product, x_stride, -32, "x_stride=-32 must be 0 or between");
    ASSERT_REFUSED(product, y_stride, 15, "y_stride=15 must be 0 or between");
    ASSERT_REFUSED(product, w_stride, INT64_MAX, "w_stride=");
    ASSERT_REFUSED(product, w_stride, 1, "a transposed w must be copied first");
    ASSERT_REFUSED(product, x, (char *)product.x.data + 1, "bf16 lies at multiples of 2 bytes");
    ASSERT_REFUSED(product, w, (void *)(UINTPTR_MAX - 15), "larger than any memory");
    ASSERT_REFUSED(product, scales, product.x.data, "takes it only if scales != 'none'");
    shapecut_linear_args huge = product.args;
    huge.batch = INT64_C(1) << 30;
    huge.x_stride = INT64_C(1) << 40;
    ASSERT_FAILS(shapecut_linear(product.plan, &huge, NULL), INVALID, "larger than any memory");
    shapecut_plan *unbiased = NULL;
    ASSERT_OK(shapecut_plan_text(product.device->context, "linear n=16 k=32 dtype=bf16", &unbiased));
    ASSERT_FAILS(shapecut_linear(unbiased, &product.args, NULL), INVALID, "takes it only if bias == 1");
    shapecut_plan_destroy(unbiased);
    finish(&product);
}

Test(api, the_size_of_the_weights_is_checked_if_given) {
    test_device *device = test_device_open("cpu");
    for (size_t n = 1; n <= 2; n++) {
        test_product product = test_product_make(device, (test_shape){(int64_t)n, 32, 1, .w.padding = 8});
        test_product_plan(&product);
        ASSERT_REFUSED(product, w_bytes, 80 * n - 17, "bytes, but its");
        ASSERT_REFUSED(product, w_bytes, 80 * n + 1, "bytes, but its");
        product.args.w_bytes = 80 * n - 16; /* the last row may or may not have its padding */
        test_product_run(&product);
        product.args.w_bytes = 80 * n;
        test_product_run(&product);
        test_product_free(&product);
    }
}

Test(api, an_output_that_overlaps_an_input_is_refused) {
    test_product product = planned();
    char *x = product.x.data;
    ASSERT_REFUSED(product, y, x, "y overlaps x");
    ASSERT_REFUSED(product, y, x + sizeof(uint16_t[4][32]) - 2, "y overlaps x");
    ASSERT_REFUSED(product, y, x - sizeof(uint16_t[4][16]) + 2, "y overlaps x");
    ASSERT_REFUSED(product, y, (char *)product.w.data + 64, "y overlaps w");
    ASSERT_REFUSED(product, bias, (char *)product.y.data + 96, "y overlaps bias");
    finish(&product);
}

Test(api, slices_of_one_buffer_may_interleave) {
    test_product product = planned();
    test_matrix wide = test_matrix_make(product.device, "bf16", 4, 48, (test_layout){0});
    test_matrix_fill(&wide, 1);
    test_matrix_fill(&product.w, 1);
    test_matrix_fill(&product.bias, 1);
    product.args.x = wide.data;
    product.args.x_stride = product.args.y_stride = 48;
    ASSERT_REFUSED(product, y, (uint16_t *)wide.data + 31, "y overlaps x");
    ASSERT_REFUSED(product, y, (uint16_t *)wide.data + 33, "y overlaps x");
    product.args.y = (uint16_t *)wide.data + 32;
    ASSERT_REFUSED(product, y_stride, 40, "y overlaps x");
    ASSERT_OK(shapecut_linear(product.plan, &product.args, NULL));
    test_matrix_download(&wide);
    double last[48];
    test_matrix_decode_row(&wide, 3, last);
    cr_expect(last[31] == 1 && last[32] == 33 && last[47] == 33);
    test_matrix_free(&wide);
    test_product_free(&product);
}

/* Each thread has a message of its own too. Returns NULL if all went well. */
static void *plan_and_launch(void *argument) {
    test_product *product = argument;
    shapecut_context *context = product->device->context;
    char fault[64];
    snprintf(fault, sizeof fault, "linear n=-%d", (int)product->shape.n);
    for (int i = 0; i < 20; i++) {
        shapecut_plan_destroy(product->plan);
        if (shapecut_plan_text(context, fault, &product->plan) != INVALID ||
            !strstr(shapecut_last_error(), fault + strlen("linear ")) ||
            shapecut_plan_linear(context, &product->problem, &product->plan) != SHAPECUT_OK ||
            shapecut_linear(product->plan, &product->args, NULL) != SHAPECUT_OK)
            return product;
    }
    return NULL;
}

DEVICE_TEST(api, many_threads_share_a_context) {
    enum { THREADS = 8 };
    test_product products[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        products[i] =
            test_product_make(device, (test_shape){20 + i, 64, 1 + 5 * i, .dtype = i % 2 ? "f16" : "bf16"});
    for (int i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, plan_and_launch, &products[i]), 0);
    for (int i = 0; i < THREADS; i++) {
        void *failed = NULL;
        pthread_join(threads[i], &failed);
        cr_assert_null(failed);
    }
    for (int i = 0; i < THREADS; i++) {
        test_matrix_download(&products[i].y);
        test_product_verify(&products[i]);
        test_product_free(&products[i]);
    }
}

/* Kernels are unloaded at each close, and the loader must not mistake a new one for an old one. */
DEVICE_TEST(api, contexts_come_and_go) {
    const shapecut_options options = {.size = sizeof options, .device = device->name};
    for (int i = 0; i < 6; i++) {
        test_product_check(device,
                           (test_shape){.n = 20, .k = 64, .batch = 3, .dtype = i % 2 ? "f16" : "f32"});
        shapecut_close(device->context);
        ASSERT_OK(shapecut_open(&options, &device->context));
    }
}
