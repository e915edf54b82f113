/* The kernel before a launch lets it start early, idles, and only then writes its operands. */
#include "tests/support/gpu.h"
#include "tests/support/kernels.h"

enum { LAUNCHES = 250, ROUNDS_OF_10000 = 40, SOME_10_US = 20000, MOST_WRITTEN = 8 };

typedef enum { ACTIVATIONS = 1, WEIGHTS = 2, ALL = ACTIVATIONS | WEIGHTS } operands;

/* The operands that get written lie side by side, so that one kernel writes them all and any that is read
 * early spoils the result. Launches alternate between two versions of them, and each has a y of its own. */
typedef struct {
    test_product product;
    shapecut_linear_args args;
    struct {
        test_matrix *values;      /* that the reference reads */
        const test_matrix *bytes; /* that the kernel reads */
        size_t offset;
    } parts[MOST_WRITTEN];
    size_t part_count, written_bytes, y_bytes;
    unsigned char *written, *versions[2], *outputs;
    const void *wanted[2];
    void *stream;
} race;

static size_t dense_bytes(const test_matrix *matrix) {
    return (size_t)matrix->rows * test_matrix_row_bytes(matrix);
}

/* Gives the operand's place among those that are written, or NULL if the product has none such. */
static const void *include(race *run, test_matrix *values, const test_matrix *bytes) {
    if (!values->rows)
        return NULL;
    const size_t offset = run->written_bytes;
    run->parts[run->part_count].values = values;
    run->parts[run->part_count].bytes = bytes;
    run->parts[run->part_count++].offset = offset;
    run->written_bytes += (dense_bytes(values) + 255) / 256 * 256;
    return run->written + offset;
}

static void gather(race *run, operands which) {
    enum { ROOM = 4 << 20 };
    test_product *product = &run->product;
    shapecut_linear_args *args = &run->args;
    *args = product->args;
    run->written = test_device_allocate(product->device, ROOM);
    if (which & ACTIVATIONS) {
        args->x = include(run, &product->x, &product->x);
        args->bias = include(run, &product->bias, &product->bias);
        args->bias_up = include(run, &product->bias_up, &product->bias_up);
        args->residual = include(run, &product->residual, &product->residual);
        args->norm_weight = include(run, &product->gains, &product->gains);
    }
    if (which & WEIGHTS) {
        args->w = include(run, &product->w, product->shape.repacked ? &product->repacked : &product->w);
        args->scales = include(run, &product->scales, &product->scales);
    }
    cr_assert(run->written_bytes <= ROOM);
}

static void make_version(race *run, int version) {
    test_product *product = &run->product;
    for (size_t i = 0; i < run->part_count; i++) {
        const test_matrix *values = run->parts[i].values;
        const double size = values == &product->w ? 0.03 : values == &product->scales ? 0.0003 : 1;
        test_matrix_randomise(run->parts[i].values, size);
    }
    test_product_repack(product);
    test_product_run(product);
    test_product_verify(product);
    run->wanted[version] =
        memcpy(test_allocate(run->y_bytes, 1), test_matrix_row(&product->y, 0), run->y_bytes);
    run->versions[version] = test_device_allocate(product->device, run->written_bytes);
    for (size_t i = 0; i < run->part_count; i++)
        test_device_copy(product->device, run->versions[version] + run->parts[i].offset,
                         run->parts[i].bytes->data, dense_bytes(run->parts[i].bytes));
}

static void prepare(race *run, operands which) {
    test_product *product = &run->product;
    gather(run, which);
    run->y_bytes = dense_bytes(&product->y);
    run->outputs = test_device_allocate(product->device, LAUNCHES * run->y_bytes);
    make_version(run, 0);
    make_version(run, 1);
    if (!(which & WEIGHTS)) { /* repacking has moved them */
        run->args.w = product->args.w;
        run->args.w_up = product->args.w_up;
    }
}

static void enqueue(const race *run) {
    shapecut_linear_args args = run->args;
    for (size_t i = 0; i < LAUNCHES; i++) {
        test_gpu_late_copy(run->written, run->versions[i % 2], run->written_bytes, SOME_10_US, run->stream);
        args.y = run->outputs + i * run->y_bytes;
        ASSERT_OK(shapecut_linear(run->product.plan, &args, run->stream));
    }
}

/* Half of the rounds are launched directly, and half replayed from a graph. */
static size_t count_stale(test_device *device, test_shape shape, operands which, int rounds) {
    race run = {.product = test_product_on_its_kernel(device, shape), .stream = test_gpu_stream()};
    prepare(&run, which);
    unsigned char *got = test_allocate(LAUNCHES, run.y_bytes);
    void *graph = NULL;
    size_t stale = 0;
    for (int round = 0; round < rounds; round++) {
        test_device_fill(device, run.outputs, 0xff, LAUNCHES * run.y_bytes);
        if (round == 1) {
            test_gpu_capture(run.stream);
            enqueue(&run);
            graph = test_gpu_end_capture(run.stream);
        }
        if (round % 2)
            CUDA(cuGraphLaunch, graph, run.stream);
        else
            enqueue(&run);
        test_device_copy(device, got, run.outputs, LAUNCHES * run.y_bytes);
        for (size_t i = 0; i < LAUNCHES; i++)
            stale += memcmp(got + i * run.y_bytes, run.wanted[i % 2], run.y_bytes) != 0;
    }
    CUDA(cuGraphExecDestroy, graph);
    CUDA(cuStreamDestroy, run.stream);
    void *const buffers[] = {run.outputs, run.written, run.versions[0], run.versions[1]};
    for (size_t i = 0; i < SC_COUNT(buffers); i++)
        test_device_free(device, buffers[i]);
    test_product_free(&run.product);
    return stale;
}

static void expect_fresh(test_shape small, operands which) {
    test_device *device = test_device_open("cuda");
    FOR_EACH_SHAPE(test_every_kernel(device, small)) {
        const size_t stale = count_stale(device, *shape, which, ROUNDS_OF_10000);
        cr_expect_eq(stale, 0, "%s, by %s: %zu of %d were wrong", test_shape_spell(*shape), shape->variant,
                     stale, ROUNDS_OF_10000 * LAUNCHES);
    }
}

Test(gpu_chaining, plain_sees_the_new_x_bias_residual_and_weights) {
    expect_fresh(test_gpu_small_shape(false), ALL);
}

Test(gpu_chaining, chained_sees_the_new_x_bias_and_residual) {
    expect_fresh(test_gpu_small_shape(true), ACTIVATIONS);
}

Test(gpu_chaining, chained_sees_the_new_gains_and_second_bias) {
    test_shape shape = test_gpu_small_shape(true);
    shape.weights = "bf16";
    shape.norm = "rms";
    shape.glu = "silu";
    expect_fresh(shape, ACTIVATIONS);
}

/* Breaks the caller's promise on purpose. Unless that shows, the kernels never overlapped, and the tests
 * above prove nothing. */
Test(gpu_chaining, chained_reads_the_weights_early) {
    test_device *device = test_device_open("cuda");
    if (test_cuda.version < 90)
        cr_skip_test("the GPU has no dependent launch");
    test_shape small = test_gpu_small_shape(true);
    small.weights = "bf16";
    FOR_EACH_SHAPE(test_every_kernel(device, small))
        cr_expect_gt(count_stale(device, *shape, WEIGHTS, 4), 0, "%s never overlapped", shape->variant);
}

/* So that a slip in the PTX is found on machines without a GPU too. */
Test(cross_chaining, the_helper_kernel_assembles) {
    test_need_program("ptxas");
    for (int triggers = 0; triggers < 2; triggers++)
        ASSERT_EXIT(RUN("ptxas", "-arch=sm_90", test_write("late.ptx", test_gpu_late_copy_ptx(triggers))), 0,
                    "");
}
