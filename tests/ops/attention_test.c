/* `attention` on values whose answer is plain to see. The tool checks random ones against float64. */
#include "tests/support/matrix.h"

enum { HEADS = 2, SIZE = 64, MOST_ARGUMENTS = 8, MOST_ROWS = 4 };

/* One kv head, and q = 0, so that a row's result is the mean of the values that it sees. */
typedef struct {
    test_matrix q, cache, lengths, pages, y, bad_index;
    int64_t capacity;
    shapecut_argument extra;
} setting;

static test_matrix integers(const test_device *device, int64_t rows, int64_t length, const int32_t *values) {
    test_matrix matrix = test_matrix_make(device, "i32", rows, length, (test_layout){.padding = 1});
    for (int64_t row = 0; row < rows; row++)
        memcpy(test_matrix_row(&matrix, row), values + row * length, (size_t)length * sizeof *values);
    test_matrix_upload(&matrix);
    return matrix;
}

/* Every slot starts as NaN. */
static setting make(const test_device *device, int64_t batch, const int32_t *lengths, int64_t pools,
                    int64_t capacity) {
    setting made = {
        .q = test_matrix_make(device, "bf16", batch, (int64_t)HEADS * SIZE, (test_layout){.padding = 8}),
        .cache = test_matrix_make(device, "bf16", pools * capacity, SIZE, (test_layout){.padding = 16}),
        .lengths = integers(device, batch, 1, lengths),
        .y = test_matrix_make(device, "bf16", batch, (int64_t)HEADS * SIZE, (test_layout){.padding = 24}),
        .bad_index = integers(device, 1, 1, (const int32_t[]){0}),
        .capacity = capacity,
        .extra = SHAPECUT_SCALAR("window", 0),
    };
    test_matrix_fill(&made.q, 0);
    return made;
}

static void store(setting *own, int64_t slot, double value) {
    for (size_t i = 0; i < SIZE; i++)
        test_type_encode(own->cache.type, value, test_matrix_row(&own->cache, slot) + 2 * i);
}

static shapecut_tensor by_heads(const test_matrix *rows) {
    return (shapecut_tensor){sizeof(shapecut_tensor), rows->data, "bf16", 3, {rows->rows, HEADS, SIZE},
                             {rows->stride, SIZE, 1}};
}

/* The cache serves as the keys too. Frees the setting. */
static void expect(setting *own, const double means[static MOST_ROWS], int bad_index) {
    const int64_t stride = own->cache.stride;
    const shapecut_tensor q = by_heads(&own->q), y = by_heads(&own->y);
    const shapecut_tensor cache = {sizeof cache,
                                   own->cache.data,
                                   "bf16",
                                   4,
                                   {own->cache.rows / own->capacity, 1, own->capacity, SIZE},
                                   {own->capacity * stride, 0, stride, 1}};
    const shapecut_argument arguments[MOST_ARGUMENTS] = {
        SHAPECUT_OPERAND("q", &q),
        SHAPECUT_OPERAND("k", &cache),
        SHAPECUT_OPERAND("v", &cache),
        SHAPECUT_OPERAND("y", &y),
        SHAPECUT_OPERAND("lengths", test_matrix_column(&own->lengths)),
        SHAPECUT_OPERAND("bad_index", test_matrix_column(&own->bad_index)),
        own->extra,
        SHAPECUT_OPERAND("pages", own->pages.data ? test_matrix_tensor(&own->pages) : NULL),
    };
    shapecut_graph *graph = NULL;
    test_matrix_upload(&own->cache);
    ASSERT_OK(shapecut_graph_create(own->q.device->context, &graph));
    ASSERT_OK(shapecut_graph_op(graph, "attention", arguments,
                                own->pages.data ? MOST_ARGUMENTS : MOST_ARGUMENTS - 1));
    ASSERT_OK(shapecut_graph_finish(graph));
    for (int i = 0; i < 2; i++) /* the second finds the workspace as the first left it */
        ASSERT_OK(shapecut_graph_launch(graph, NULL));
    test_matrix_download(&own->y);
    test_matrix_download(&own->bad_index);
    for (int64_t row = 0; row < own->y.rows; row++)
        test_matrix_assert_row(&own->y, row, means[row]);
    test_matrix_assert_row(&own->bad_index, 0, bad_index);
    shapecut_graph_destroy(graph);
    test_matrix *const all[] = {&own->q, &own->cache, &own->lengths, &own->pages, &own->y, &own->bad_index};
    for (size_t i = 0; i < SC_COUNT(all); i++)
        test_matrix_free(all[i]);
}

DEVICE_TEST(attention, a_window_sees_exactly_its_last_positions) {
    setting own = make(device, 1, (const int32_t[]){10}, 1, 12);
    for (int slot = 6; slot < 10; slot++)
        store(&own, slot, slot);
    own.extra.number = 4;
    expect(&own, (const double[MOST_ROWS]){7.5}, 0);
}

DEVICE_TEST(attention, rows_that_share_pages_are_causal_and_unused_slots_are_never_read) {
    setting own = make(device, 4, (const int32_t[]){5, 0, 3, 1}, 3, 4);
    own.pages = integers(device, 4, 2, (const int32_t[]){2, 0, -1, -1, 2, 99, 2, 0});
    for (int position = 0; position < 5; position++)
        store(&own, position < 4 ? 8 + position : 0, 1 + position);
    expect(&own, (const double[MOST_ROWS]){3, 0, 2, 1}, 0);
}

DEVICE_TEST(attention, a_length_or_page_out_of_range_is_left_out_and_reported) {
    static const int32_t cases[][4] = {{9, 0, 1, 3}, {-1, 0, 1, 0}, {8, 0, 2, 2}, {8, INT32_MIN, 1, 4}};
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        setting own = make(device, 1, cases[i], 2, 4);
        own.pages = integers(device, 1, 2, cases[i] + 1);
        for (int slot = 0; slot < 8; slot++)
            store(&own, slot, slot < 4 ? 2 : 4);
        expect(&own, (const double[MOST_ROWS]){cases[i][3]}, 1);
    }
}

DEVICE_TEST(attention, a_sink_takes_its_share_of_the_weight) {
    setting own = make(device, 1, (const int32_t[]){3}, 1, 3);
    test_matrix sinks = test_matrix_make(device, "f32", HEADS, 1, (test_layout){0});
    test_matrix_fill(&sinks, 0);
    for (int slot = 0; slot < 3; slot++)
        store(&own, slot, 4);
    own.extra = (shapecut_argument)SHAPECUT_OPERAND("sinks", test_matrix_column(&sinks));
    expect(&own, (const double[MOST_ROWS]){3}, 0);
    test_matrix_free(&sinks);
}

DEVICE_TEST(attention, every_position_of_a_long_context_counts_once) {
    const int32_t length = device->is_gpu ? 131072 : 4096;
    setting own = make(device, 1, &length, 1, length + 1);
    for (int slot = 0; slot < length; slot++)
        store(&own, slot, slot == 0 || slot == length - 1 || slot == length / 2 + 17 ? length : 0);
    expect(&own, (const double[MOST_ROWS]){3}, 0);
}

static const char *list_of_problems(void) {
    return test_write("attention.csv", "op,heads,kv_heads,head_size,context,batch,dtype,pages,sinks,gated\n"
                                       "attention,12,2,128,700,1,bf16,0,0,0\n"
                                       "attention,4,4,64,100,5,f16,0,1,1\n"
                                       "attention,20,1,80,300,2,bf16,1,1,0\n"
                                       "attention,3,1,96,50,4,f16,1,0,0\n"
                                       "attention,4,2,256,600,1,bf16,0,0,0\n"
                                       "attention,2,1,320,150,1,bf16,0,0,1\n");
}

DEVICE_TEST(attention, general_and_specialised_kernels_agree_with_float64) {
    TOOL_OK("check", "--shapes", list_of_problems(), "--general", "--device", device->name);
    TOOL_OK("check", "--shapes", list_of_problems(), "--set", "launch=chained", "--device", device->name);
    ASSERT_CONTAINS(TOOL_OK("check", "attention heads=2 kv_heads=1 head_size=64 context=100 dtype=f16",
                            "--all", "--device", device->name)
                        .out,
                    "splits=2");
}

Test(attention, it_is_right_with_waves_of_64) {
    TOOL_OK("check", "--shapes", list_of_problems(), "--device", "cpu64");
}

Test(attention, what_it_cannot_serve_is_refused_with_the_reason) {
    static const char *const cases[][2] = {
        {"heads=5 kv_heads=2 head_size=64 dtype=f16", "heads=5 is not a multiple of kv_heads=2"},
        {"heads=4 kv_heads=2 head_size=100 dtype=f16", "head_size=100 is not a multiple of 8"},
        {"heads=4 kv_heads=2 head_size=64 dtype=f32", "dtype=f32 is neither bf16 nor f16"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_EXIT(RUN_TOOL("gen", test_text("attention %s", cases[i][0]), "--arch", "cpu"), 2, cases[i][1]);
}
