/* The host time that shapecut_linear adds to the driver's own call. */
#include "tests/support/gpu.h"
#include "tests/support/product.h"

#include "runtime/plan/plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Few enough launches that the driver's queue never fills, and makes the host wait for the GPU. */
enum { ROUNDS = 201, LAUNCHES = 100 };

/* The same launch, worked out beforehand. */
typedef struct {
    sc_cu_tensor_map maps[SC_MAX_MAPS];
    sc_values values;
    void *arguments[SC_MAX_ARGUMENTS + SC_MAX_MAPS];
    sc_cu_launch_attribute early;
    sc_cu_launch_config config;
    void *function;
} bare_launch;

static void prepare(const test_product *product, void *stream, bare_launch *bare) {
    const test_shape *shape = &product->shape;
    uint64_t *slots = bare->values.slots;
    bare->values = product->plan->values;
    sc_values_set_batch(&bare->values, (uint64_t)shape->batch);
    slots[SC_SLOT_X] = (uintptr_t)product->x.data;
    slots[SC_SLOT_W] = (uintptr_t)product->w.data;
    slots[SC_SLOT_Y] = (uintptr_t)product->y.data;
    slots[SC_SLOT_X_STRIDE] = slots[SC_SLOT_W_STRIDE] = 2 * (uint64_t)shape->k;
    slots[SC_SLOT_Y_STRIDE] = 2 * (uint64_t)shape->n;
    const sc_kernel *kernel = NULL;
    ASSERT_OK(sc_plan_choose(product->plan, &bare->values, &kernel));
    cr_assert_str_eq(kernel->label, test_product_kernel(product));
    const sc_launch *launch = &kernel->rule->launch;
    for (uint32_t i = 0; i < launch->argument_count; i++)
        bare->arguments[i] = &slots[launch->arguments[i]];
    for (uint32_t i = 0; i < launch->map_count; i++) {
        ASSERT_OK(sc_cuda_encode_map(&launch->maps[i], &bare->values, &bare->maps[i]));
        bare->arguments[launch->argument_count + i] = &bare->maps[i];
    }
    bare->early = (sc_cu_launch_attribute){SC_CU_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION, .value.flag = 1};
    bare->config = (sc_cu_launch_config){
        .block = {launch->threads, 1, 1},
        .shared_bytes = launch->shared_bytes,
        .stream = stream,
        .attributes = &bare->early,
        .attribute_count = shape->chained && launch->waits,
    };
    cr_assert(sc_launch_grid(launch, &bare->values, bare->config.grid));
    bare->function = kernel->function.function;
}

static double microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec * 1e-3;
}

static double time_launches(const test_product *product, bare_launch *bare, bool through_shapecut) {
    test_gpu_wait();
    int failures = 0;
    const double start = microseconds();
    for (int i = 0; i < LAUNCHES; i++)
        if (through_shapecut)
            failures += shapecut_linear(product->plan, &product->args, bare->config.stream) != SHAPECUT_OK;
        else
            failures += test_cuda.cuLaunchKernelEx(&bare->config, bare->function, bare->arguments, NULL) != 0;
    const double taken = microseconds() - start;
    if (failures)
        cr_assert_fail("%d launches failed", failures);
    return taken / LAUNCHES;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times) {
    qsort(times, ROUNDS, sizeof *times, ascending);
    return times[ROUNDS / 2];
}

static void measure(test_device *device, test_shape shape) {
    test_product product = test_product_make(device, shape);
    test_product_plan(&product);
    bare_launch bare;
    prepare(&product, test_gpu_stream(), &bare);
    time_launches(&product, &bare, false);
    test_matrix_download(&product.y);
    test_product_verify(&product);
    double driver[ROUNDS], added[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double times[2];
        for (int turn = round; turn < round + 2; turn++) /* each goes first half the time */
            times[turn % 2] = time_launches(&product, &bare, turn % 2);
        driver[round] = times[0];
        added[round] = times[1] - times[0];
    }
    fprintf(stderr, "%s: cuLaunchKernelEx takes %.2f us of host time, and shapecut_linear adds %.3f us\n",
            test_product_spell(&product), median(driver), median(added));
    cr_expect_lt(median(added), 1.0);
    test_gpu_wait();
    test_product_free(&product);
}

/* Batch 65 passes over every specialised kernel of the default pack, which is the longest search. On Hopper
 * its kernel also needs two maps. */
Test(gpu_overhead, a_launch_adds_under_a_microsecond) {
    test_device *device = test_device_open("cuda");
    measure(device, (test_shape){.n = 256, .k = 1536, .batch = 1});
    measure(device, (test_shape){.n = 256, .k = 1536, .batch = 8, .chained = true});
    measure(device, (test_shape){.n = 256, .k = 1536, .batch = 65});
}
