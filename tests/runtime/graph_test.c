#include "tests/support/gpu.h"
#include "tests/support/matrix.h"

#include <math.h>

enum { HIDDEN = 256, INNER = 96, BATCH = 3 };

static test_matrix matrices[16];
static size_t matrix_count;

static test_matrix *random_matrix(const test_device *device, const char *type, int64_t rows, int64_t length,
                                  double size) {
    cr_assert_lt(matrix_count, SC_COUNT(matrices));
    test_matrix *matrix = &matrices[matrix_count++];
    *matrix = test_matrix_make(device, type, rows, length, (test_layout){0});
    test_matrix_randomise(matrix, size);
    return matrix;
}

static shapecut_graph *create(const test_device *device) {
    shapecut_graph *graph = NULL;
    ASSERT_OK(shapecut_graph_create(device->context, &graph));
    return graph;
}

static shapecut_status add_product(shapecut_graph *graph, const test_matrix *x, const test_matrix *w,
                                   const test_matrix *y) {
    const shapecut_linear_node node = {sizeof node, test_matrix_tensor(x), test_matrix_tensor(w),
                                       .y = test_matrix_tensor(y)};
    return shapecut_graph_linear(graph, &node);
}

static void run(shapecut_graph *graph, int times) {
    ASSERT_OK(shapecut_graph_finish(graph));
    for (int i = 0; i < times; i++)
        ASSERT_OK(shapecut_graph_launch(graph, NULL));
}

/* A letter for each op: p for plain, c for chained. */
static const char *modes(const shapecut_graph *graph) {
    const char *letters = "";
    for (const char *line = shapecut_graph_describe(graph); *line; line = strchr(line, '\n') + 1)
        letters = test_text("%s%c", letters, memmem(line, strcspn(line, "\n"), "chained", 7) ? 'c' : 'p');
    return letters;
}

DEVICE_TEST(graph, two_fused_launches_give_what_five_ops_give) {
    test_matrix *gate = random_matrix(device, "q8_0", INNER, HIDDEN, 0.06),
                *up = random_matrix(device, "q8_0", INNER, HIDDEN, 0.06);
    test_matrix *down = random_matrix(device, "f32", HIDDEN, INNER, 0.02),
                *x = random_matrix(device, "f32", BATCH, HIDDEN, 1);
    test_matrix *z = random_matrix(device, "f32", BATCH, HIDDEN, 1),
                *change = random_matrix(device, "f32", BATCH, HIDDEN, 1);
    test_matrix *g = random_matrix(device, "f32", BATCH, INNER, 1),
                *u = random_matrix(device, "f32", BATCH, INNER, 1);
    const double *before = test_matrix_values(x);
    ASSERT_OK(shapecut_copy(device->context, test_matrix_tensor(x), test_matrix_tensor(z), NULL));

    shapecut_graph *separate = create(device), *fused = create(device);
    ASSERT_OK(add_product(separate, x, gate, g));
    ASSERT_OK(add_product(separate, x, up, u));
    ASSERT_OK(shapecut_graph_glu(separate, "silu", test_matrix_tensor(u), test_matrix_tensor(g),
                                 test_matrix_tensor(u)));
    ASSERT_OK(add_product(separate, u, down, change));
    ASSERT_OK(shapecut_graph_add(separate, test_matrix_tensor(x), test_matrix_tensor(change),
                                 test_matrix_tensor(x)));
    const shapecut_linear_node nodes[] = {
        {sizeof nodes[0], test_matrix_tensor(z), test_matrix_tensor(gate), test_matrix_tensor(u),
         .w_up = test_matrix_tensor(up), .glu = "silu"},
        {sizeof nodes[1], test_matrix_tensor(u), test_matrix_tensor(down), test_matrix_tensor(z),
         .residual = test_matrix_tensor(z)},
    };
    for (size_t i = 0; i < SC_COUNT(nodes); i++)
        ASSERT_OK(shapecut_graph_linear(fused, &nodes[i]));
    cr_assert_str_eq(modes(separate), "pcccc");
    cr_assert_str_eq(modes(fused), "pc");
    run(separate, 3);
    run(fused, 3);
    test_matrix_download(x);
    test_matrix_download(z);
    const double *first = test_matrix_values(x), *second = test_matrix_values(z);
    double moved = 0;
    for (size_t i = 0; i < (size_t)BATCH * HIDDEN; i++) {
        cr_assert(fabs(first[i] - second[i]) < 1e-4, "element %zu: %g and %g", i, first[i], second[i]);
        moved = fmax(moved, fabs(first[i] - before[i]));
    }
    cr_assert_gt(moved, 0.1);
    shapecut_graph_destroy(separate);
    shapecut_graph_destroy(fused);
}

DEVICE_TEST(graph, weights_that_it_writes_itself_are_not_read_early) {
    test_matrix *w = random_matrix(device, "bf16", INNER, HIDDEN, 1),
                *other = random_matrix(device, "bf16", INNER, HIDDEN, 1);
    test_matrix *ones = random_matrix(device, "bf16", INNER, HIDDEN, 1),
                *x = random_matrix(device, "bf16", 1, HIDDEN, 1);
    test_matrix *y = random_matrix(device, "bf16", 1, INNER, 1),
                *empty = random_matrix(device, "bf16", 0, HIDDEN, 1);
    test_matrix_fill(w, 0);
    test_matrix_fill(ones, 1);
    test_matrix_fill(x, 1);
    shapecut_graph *graph = create(device);
    ASSERT_OK(
        shapecut_graph_add(graph, test_matrix_tensor(w), test_matrix_tensor(ones), test_matrix_tensor(w)));
    ASSERT_OK(add_product(graph, x, other, y));
    ASSERT_OK(
        add_product(graph, empty, w, random_matrix(device, "bf16", 0, INNER, 1))); /* launches nothing */
    ASSERT_OK(add_product(graph, x, w, y));
    ASSERT_OK(add_product(graph, x, w, y));
    cr_assert_str_eq(modes(graph), "pcpc");
    run(graph, 5);
    test_matrix_download(y);
    test_matrix_assert_row(y, 0, 5 * HIDDEN);
    shapecut_graph_destroy(graph);
}

/* Each round, two products of x write the halves of y's rows, and a third makes the next x of y. The second
 * is much the slower. */
DEVICE_TEST(graph, the_op_after_two_products_of_one_input_waits_for_both) {
    const int64_t slow = device->is_gpu ? 65536 : 64, width = 8 + slow;
    test_matrix *x = random_matrix(device, "f32", BATCH, HIDDEN, 1),
                *y = random_matrix(device, "f32", BATCH, width, 1);
    test_matrix *w[] = {random_matrix(device, "f32", 8, HIDDEN, 1),
                        random_matrix(device, "f32", slow, HIDDEN, 1)};
    test_matrix *back = random_matrix(device, "f32", HIDDEN, width, 1);
    test_matrix_fill(x, 1);
    test_matrix_fill(w[0], 0);
    test_matrix_fill(w[1], 2.0 / HIDDEN);
    test_matrix_fill(back, 1 / (double)slow);
    shapecut_graph *graph = create(device);
    for (int round = 0; round < 5; round++) {
        for (int i = 0; i < 2; i++) {
            shapecut_tensor part = *test_matrix_tensor(y);
            part.data = (float *)part.data + (i ? 8 : 0);
            part.shape[1] = i ? slow : 8;
            ASSERT_OK(shapecut_graph_linear(
                graph, &(shapecut_linear_node){sizeof(shapecut_linear_node), test_matrix_tensor(x),
                                               test_matrix_tensor(w[i]), .y = &part}));
        }
        ASSERT_OK(add_product(graph, y, back, x));
    }
    run(graph, 2);
    test_matrix_download(x);
    test_matrix_assert_row(x, BATCH - 1, 1024);
    shapecut_graph_destroy(graph);
}

static shapecut_tensor *view_of(float *memory, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    shapecut_tensor *view = test_allocate(1, sizeof *view);
    *view = (shapecut_tensor){sizeof *view, memory + 16 * row + column, "f32", 2, {rows, columns}, {16, 1}};
    return view;
}

/* Products read random windows of one buffer early, and write others. A map of its elements says which may be
 * chained. */
Test(graph, an_op_is_chained_exactly_when_nothing_in_flight_writes_its_weights) {
    enum { ROWS = 300, OPS = 2000 };
    static float memory[ROWS][16], x[4][4];
    static bool written[ROWS][16];
    shapecut_graph *graph = create(test_device_open("cpu"));
    char *wanted = test_allocate(OPS + 1, 1);
    for (int op = 0; op < OPS; op++) {
        const int64_t w_row = test_random_below(ROWS - 4), w_column = 4 * test_random_below(4);
        const int64_t y_row = (w_row + 4 + test_random_below(ROWS - 12)) % (ROWS - 4),
                      y_column = 4 * test_random_below(4);
        const shapecut_linear_node node = {
            sizeof node, &(shapecut_tensor){sizeof *node.x, x, "f32", 2, {4, 4}, {4, 1}},
            view_of(*memory, w_row, w_column, 4, 4), .y = view_of(*memory, y_row, y_column, 4, 4)};
        ASSERT_OK(shapecut_graph_linear(graph, &node));
        bool plain = op == 0;
        for (int row = 0; row < 4; row++)
            plain |= written[w_row + row][w_column];
        wanted[op] = plain ? 'p' : 'c';
        if (plain)
            memset(written, 0, sizeof written);
        for (int row = 0; row < 4; row++)
            written[y_row + row][y_column] = true;
    }
    cr_expect_str_eq(modes(graph), wanted);
    cr_expect(test_count(wanted, "p") > 50 && test_count(wanted, "cccccccccccccccccccc") > 10);
    shapecut_graph_destroy(graph);
}

Test(graph, a_bad_op_is_refused_and_leaves_the_graph_as_it_was) {
    const test_device *device = test_device_open("cpu");
    test_matrix *x = random_matrix(device, "f16", 2, 64, 1), *w = random_matrix(device, "f16", 8, 64, 1);
    test_matrix *y = random_matrix(device, "f16", 2, 8, 1), *floats = random_matrix(device, "f32", 1, 8, 1);
    shapecut_graph *graph = create(device);
    ASSERT_FAILS(add_product(graph, x, x, y), SHAPECUT_ERROR_INVALID,
                 "w has the shape [2, 64], but must have [8, 64]");
    ASSERT_FAILS(add_product(graph, x, y, y), SHAPECUT_ERROR_INVALID,
                 "w has the shape [2, 8], but must have [8, 64]");
    shapecut_linear_node node = {sizeof node, test_matrix_tensor(x), test_matrix_tensor(w),
                                 test_matrix_tensor(y), .bias = test_matrix_tensor(floats)};
    ASSERT_FAILS(shapecut_graph_linear(graph, &node), SHAPECUT_ERROR_INVALID, "bias is f32, but must be f16");
    node.bias = node.x;
    ASSERT_FAILS(shapecut_graph_linear(graph, &node), SHAPECUT_ERROR_INVALID,
                 "bias must have 8 elements, but has 128");
    node.w = &(shapecut_tensor){sizeof(shapecut_tensor), w->data, "f16", 2, {8, 64}, {1, 8}};
    ASSERT_FAILS(shapecut_graph_linear(graph, &node), SHAPECUT_ERROR_INVALID, "w must have contiguous rows");
    ASSERT_FAILS(shapecut_graph_launch(graph, NULL), SHAPECUT_ERROR_INVALID, "after shapecut_graph_finish");
    cr_assert_str_eq(shapecut_graph_describe(graph), "");
    ASSERT_OK(add_product(graph, x, w, y));
    run(graph, 1);
    cr_assert_str_eq(shapecut_graph_describe(graph), "linear n=8 k=64 batch=2 dtype=f16\n");
    ASSERT_FAILS(add_product(graph, x, w, y), SHAPECUT_ERROR_INVALID, "the graph is finished");
    shapecut_graph_destroy(graph);
}

DEVICE_TEST(graph, the_example_runs_a_feed_forward_block_in_two_launches) {
    const test_result result = ASSERT_EXIT(RUN(test_path("bin/example-feed-forward"), device->name), 0, "");
    cr_assert_eq(test_count(result.out, "linear "), 2);
    cr_assert_eq(test_count(result.out, "launch=chained"), 1);
    ASSERT_CONTAINS(result.out, "y[0] = 10.0,");
}

Test(gpu_graph, a_launch_during_capture_joins_it) {
    const test_device *device = test_device_open("cuda");
    test_matrix *count = random_matrix(device, "f32", 1, HIDDEN, 1),
                *ones = random_matrix(device, "f16", 1, HIDDEN, 1);
    test_matrix_fill(count, 0);
    test_matrix_fill(ones, 1);
    shapecut_graph *graph = create(device);
    for (int i = 0; i < 3; i++)
        ASSERT_OK(shapecut_graph_add(graph, test_matrix_tensor(count), test_matrix_tensor(ones),
                                     test_matrix_tensor(count)));
    ASSERT_OK(shapecut_graph_finish(graph));
    void *stream = test_gpu_stream();
    test_gpu_capture(stream);
    ASSERT_OK(shapecut_graph_launch(graph, stream));
    void *outer = test_gpu_end_capture(stream);
    shapecut_graph_destroy(graph);
    CUDA(cuGraphLaunch, outer, stream);
    CUDA(cuGraphLaunch, outer, stream);
    test_matrix_download(count);
    test_matrix_assert_row(count, 0, 6);
}
