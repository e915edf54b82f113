/* `rope` and `rope_attention` on values whose answer is known. The tool checks random ones against float64.
 */
#include "tests/support/matrix.h"

#include <math.h>

enum { HEADS = 2 };

/* One kv head. A row of `qkv` has the queries, the key and the value, as a stacked product leaves them. */
typedef struct {
    int64_t size, capacity;
    test_matrix qkv, k, v, lengths, pages, frequencies, gain, y, bad_index;
} layer;

static void put(test_matrix *matrix, int64_t row, int64_t column, double value) {
    const size_t width = test_matrix_row_bytes(matrix) / (size_t)matrix->length;
    test_type_encode(matrix->type, value, test_matrix_row(matrix, row) + (size_t)column * width);
}

/* All rows have the same pages. The caches start as NaN, and the rest as 0. */
static layer make(const test_device *device, int64_t rows, int64_t size, int64_t rotary, int64_t pages,
                  int64_t capacity) {
    const test_layout dense = {0}, padded = {.padding = 8};
    layer made = {size,
                  capacity,
                  test_matrix_make(device, "f16", rows, (HEADS + 2) * size, padded),
                  test_matrix_make(device, "f16", 2 * capacity, size, padded),
                  test_matrix_make(device, "f16", 2 * capacity, size, dense),
                  test_matrix_make(device, "i32", rows, 1, dense),
                  test_matrix_make(device, "i32", rows, pages, dense),
                  test_matrix_make(device, "f32", rotary / 2, 1, dense),
                  .y = test_matrix_make(device, "f16", rows, HEADS * size, padded),
                  test_matrix_make(device, "i32", 1, 1, dense)};
    test_matrix *const zeroed[] = {&made.qkv, &made.pages, &made.frequencies, &made.bad_index};
    for (size_t i = 0; i < SC_COUNT(zeroed); i++)
        test_matrix_fill(zeroed[i], 0);
    return made;
}

static shapecut_tensor heads_of(const test_matrix *rows, int64_t first, int64_t heads, int64_t size) {
    return (shapecut_tensor){
        sizeof(shapecut_tensor), (char *)rows->data + 2 * first * size, "f16", 3, {rows->rows, heads, size},
        {rows->stride, size, 1}};
}

static shapecut_tensor pages_of(const test_matrix *cache, int64_t capacity) {
    return (shapecut_tensor){sizeof(shapecut_tensor),
                             cache->data,
                             "f16",
                             4,
                             {2, 1, capacity, cache->length},
                             {capacity * cache->stride, 0, cache->stride, 1}};
}

static void run(layer *own, const char *problem) {
    const shapecut_tensor q = heads_of(&own->qkv, 0, HEADS, own->size),
                          y = heads_of(&own->y, 0, HEADS, own->size),
                          new_k = heads_of(&own->qkv, HEADS, 1, own->size),
                          new_v = heads_of(&own->qkv, HEADS + 1, 1, own->size),
                          k = pages_of(&own->k, own->capacity), v = pages_of(&own->v, own->capacity);
    const shapecut_tensor *gain = own->gain.data ? test_matrix_column(&own->gain) : NULL;
    const shapecut_argument arguments[] = {
        SHAPECUT_OPERAND("q", &q),
        SHAPECUT_OPERAND("new_k", &new_k),
        SHAPECUT_OPERAND("new_v", &new_v),
        SHAPECUT_OPERAND("k", &k),
        SHAPECUT_OPERAND("v", &v),
        SHAPECUT_OPERAND("y", &y),
        SHAPECUT_OPERAND("lengths", test_matrix_column(&own->lengths)),
        SHAPECUT_OPERAND("pages", test_matrix_tensor(&own->pages)),
        SHAPECUT_OPERAND("frequencies", test_matrix_column(&own->frequencies)),
        SHAPECUT_OPERAND("bad_index", test_matrix_column(&own->bad_index)),
        SHAPECUT_OPERAND("q_gain", gain),
        SHAPECUT_OPERAND("k_gain", gain),
    };
    test_matrix *const inputs[] = {&own->qkv, &own->lengths, &own->pages, &own->frequencies};
    for (size_t i = 0; i < SC_COUNT(inputs); i++)
        test_matrix_upload(inputs[i]);
    shapecut_graph *graph = NULL;
    ASSERT_OK(shapecut_graph_create(own->y.device->context, &graph));
    ASSERT_OK(shapecut_graph_op(graph, test_text("%s rotary=%d", problem, 2 * (int)own->frequencies.rows),
                                arguments, SC_COUNT(arguments) - (gain ? 0 : 2)));
    ASSERT_OK(shapecut_graph_finish(graph));
    ASSERT_OK(shapecut_graph_launch(graph, NULL));
    test_matrix *const outputs[] = {&own->y, &own->k, &own->v, &own->bad_index};
    for (size_t i = 0; i < SC_COUNT(outputs); i++)
        test_matrix_download(outputs[i]);
    shapecut_graph_destroy(graph);
}

static void release(layer *own) {
    test_matrix *const all[] = {&own->qkv,         &own->k,    &own->v, &own->lengths,  &own->pages,
                                &own->frequencies, &own->gain, &own->y, &own->bad_index};
    for (size_t i = 0; i < SC_COUNT(all); i++)
        test_matrix_free(all[i]);
}

DEVICE_TEST(rope, every_head_is_normalised_and_then_turned_in_part) {
    static const double wanted[] = {1.080605, 0, 1.682942, 0, 2, 0, 0, 0};
    layer own = make(device, 1, 8, 4, 1, 2);
    own.gain = test_matrix_make(device, "f16", 8, 1, (test_layout){0});
    test_matrix_fill(&own.gain, 1);
    for (int64_t i = 0; i < own.qkv.length; i += 4)
        put(&own.qkv, 0, i, 3);
    put(&own.frequencies, 0, 0, 1);
    put(&own.lengths, 0, 0, 2);
    run(&own, "rope norm=rms");
    for (int64_t i = 0; i < own.y.length; i++) {
        cr_expect_float_eq(test_matrix_at(&own.y, 0, i), wanted[i % 8], 1e-3);
        cr_expect_float_eq(test_matrix_at(&own.k, 1, i % 8), wanted[i % 8], 1e-3);
        cr_expect_eq(test_matrix_at(&own.v, 1, i % 8), i % 4 ? 0 : 3);
    }
    release(&own);
}

DEVICE_TEST(rope, the_angles_of_a_far_position_are_those_of_an_f32_table) {
    enum { SIZE = 128, POSITION = 262143, CAPACITY = 64 };
    layer own = make(device, 1, SIZE, SIZE, (POSITION + 1) / CAPACITY, CAPACITY);
    for (int i = 0; i < SIZE / 2; i++) {
        put(&own.frequencies, i, 0, pow(1e6, -2.0 * i / SIZE));
        put(&own.qkv, 0, i, 1);
    }
    put(&own.lengths, 0, 0, POSITION + 1);
    run(&own, "rope");
    for (int i = 0; i < SIZE / 2; i++) {
        const double angle = (float)POSITION * (float)test_matrix_at(&own.frequencies, i, 0);
        cr_expect_float_eq(test_matrix_at(&own.y, 0, i), cos(angle), 1e-3);
        cr_expect_float_eq(test_matrix_at(&own.y, 0, SIZE / 2 + i), sin(angle), 1e-3);
    }
    release(&own);
}

DEVICE_TEST(rope, a_position_or_page_out_of_range_writes_nothing_and_is_reported) {
    static const char *const ops[] = {"rope", "rope_attention"};
    static const int cases[][2] = {{5, 0}, {1, 2}, {1, -1}, {-1, 0}};
    for (size_t i = 0; i < SC_COUNT(ops) * SC_COUNT(cases); i++) {
        layer own = make(device, 1, 64, 64, 1, 4);
        const int *length_and_page = cases[i / 2];
        put(&own.lengths, 0, 0, length_and_page[0]);
        put(&own.pages, 0, 0, length_and_page[1]);
        run(&own, ops[i % 2]);
        test_matrix_assert_row(&own.bad_index, 0, 1);
        for (int64_t slot = 0; slot < own.k.rows; slot++)
            cr_expect(isnan(test_matrix_at(&own.k, slot, 0)) && isnan(test_matrix_at(&own.v, slot, 0)));
        release(&own);
    }
}

/* With q = 0 a row gives the mean of the values that it sees. The rows are in no order, and one is idle. */
DEVICE_TEST(rope, rows_of_one_sequence_see_each_others_new_tokens) {
    enum { ROWS = 41, SIZE = 64 };
    layer own = make(device, ROWS, SIZE, SIZE, 2, 24);
    for (int64_t row = 0; row < ROWS; row++) {
        const int64_t length = row * 7 % ROWS;
        put(&own.lengths, row, 0, (double)length);
        put(&own.pages, row, 0, 1);
        for (int i = 0; i < SIZE; i++)
            put(&own.qkv, row, (HEADS + 1) * SIZE + i, 2.0 * (double)length);
    }
    run(&own, "rope_attention");
    for (int64_t row = 0; row < ROWS; row++)
        test_matrix_assert_row(&own.y, row, row ? (double)(row * 7 % ROWS + 1) : 0);
    test_matrix_assert_row(&own.v, 24, 2);
    test_matrix_assert_row(&own.bad_index, 0, 0);
    release(&own);
}

static const char *list_of_problems(void) {
    return test_write(
        "rope.csv",
        "op,heads,kv_heads,head_size,context,batch,dtype,pages,sinks,rotary,pairs,norm,value_norm\n"
        "rope_attention,12,2,128,700,1,bf16,1,0,128,halves,none,0\n"
        "rope_attention,4,4,64,100,7,f16,1,1,32,neighbours,rms,1\n"
        "rope_attention,20,1,80,300,2,bf16,0,1,80,halves,rms1p,0\n"
        "rope_attention,4,2,256,200,6,bf16,1,0,256,halves,rms1p,0\n"
        "rope_attention,4,1,512,70,6,bf16,1,0,512,halves,rms,1\n"
        "rope,4,2,96,,6,bf16,1,,48,halves,rms,1\n"
        "rope,4,2,512,,3,f16,0,,256,neighbours,none,0\n");
}

DEVICE_TEST(rope, general_and_specialised_kernels_agree_with_float64) {
    TOOL_OK("check", "--shapes", list_of_problems(), "--general", "--device", device->name);
    TOOL_OK("check", "--shapes", list_of_problems(), "--set", "launch=chained", "--device", device->name);
}

Test(rope, it_is_right_with_waves_of_64) {
    TOOL_OK("check", "--shapes", list_of_problems(), "--device", "cpu64");
}
