/* A step's sizes and memory: describing, binding, and loading weights. */
#include "tests/support/counter.h"
#include "tests/support/matrix.h"

#include "runtime/step/step.h"

#define SIZES(...) ((shapecut_step_options){__VA_ARGS__})
#define REFUSED(call, message) ASSERT_FAILS(call, SHAPECUT_ERROR_INVALID, message)

static shapecut_step_info info_of(const shapecut_step *step) {
    shapecut_step_info info = {.size = sizeof info};
    ASSERT_OK(shapecut_step_describe(step, &info));
    return info;
}

static shapecut_tensor tensor_of(const shapecut_step *step, const char *name) {
    shapecut_tensor tensor = {.size = sizeof tensor};
    ASSERT_OK(shapecut_step_tensor(step, name, &tensor));
    return tensor;
}

Test(step_memory, a_step_describes_itself_before_it_has_memory) {
    const char *program = test_counter_program("; stop 3\nsetting a.b; is 1; 2\nsetting c; absent");
    shapecut_step *step = test_counter_create(test_device_open("cpu"),
                                              SIZES(.program = program, .sequences = 3, .page_size = 24));
    const shapecut_step_info info = info_of(step);
    cr_expect_str_eq(info.name, "counter");
    cr_expect(info.context == 64 && info.rows == 64 && info.pages == 9 && info.vocabulary == 16);
    cr_expect(info.stop_count == 1 && info.stop[0] == 3 && info.source_count == 3 && info.setting_count == 2);
    const shapecut_tensor keys = tensor_of(step, "keys");
    cr_expect(!keys.data && keys.shape[0] == 9 && keys.shape[2] == 24 &&
              tensor_of(step, "pages").shape[1] == 3);

    shapecut_source_info source = {.size = sizeof source};
    ASSERT_OK(shapecut_step_describe_source(step, 2, &source));
    cr_expect_str_eq(test_text("%s %s %s", source.name, source.type, source.weight), "head.bottom f32 head");
    cr_expect(source.first_row == 6 && source.shape[0] == 10 && source.shape[1] == 32 &&
              source.bytes == 1280);
    shapecut_tensor_info head = {.size = sizeof head};
    ASSERT_OK(shapecut_step_describe_tensor(step, 1, &head));
    cr_expect(head.role == SHAPECUT_WEIGHT && head.first_source == 1 && head.source_count == 2);
    shapecut_setting_info setting = {.size = sizeof setting};
    ASSERT_OK(shapecut_step_describe_setting(step, 0, &setting));
    cr_expect_str_eq(setting.value, "1; 2");
    ASSERT_OK(shapecut_step_describe_setting(step, 1, &setting));
    cr_expect_null(setting.value);
    REFUSED(shapecut_step_describe_setting(step, 2, &setting), "has 2 settings");

    ASSERT_OK(shapecut_step_allocate(step));
    cr_expect(info.unbound_bytes > 0 && info_of(step).unbound_bytes == 0);
    cr_expect_eq(tensor_of(step, "shares").data, (char *)tensor_of(step, "both").data + 32);
    cr_expect_eq((uintptr_t)tensor_of(step, "bad_index").data % 256, 0);
    shapecut_step_destroy(step);
}

Test(step_memory, sizes_out_of_range_are_refused) {
    const struct {
        shapecut_step_options options;
        const char *message;
    } cases[] = {{{.context = 65}, "context=65 is more than the 64 positions"},
                 {{.context = -1}, "context=-1"},
                 {{.sequences = 32769}, "sequences=32769"},
                 {{.rows = -1}, "rows=-1"},
                 {{.page_size = -1}, "page_size=-1"},
                 {{.pages = 1 << 30, .page_size = 1 << 30}, "cache keys"},
                 {{.name = "counter"}, "not both"}};
    const test_device *device = test_device_open("cpu");
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        shapecut_step_options options = cases[i].options;
        shapecut_step *step = NULL;
        options.size = sizeof options;
        options.program = test_counter_program("");
        REFUSED(shapecut_step_create(device->context, &options, &step), cases[i].message);
        cr_expect_null(step);
    }
}

DEVICE_TEST(step_memory, a_second_step_runs_on_bound_weights_and_a_strided_cache) {
    shapecut_step *first = test_counter_load(device, SIZES(0));
    shapecut_step *second = test_counter_create(device, SIZES(.context = 32));
    const size_t before = info_of(second).unbound_bytes, cache_bytes = (size_t)32 * 24 * 2;
    shapecut_tensor table = tensor_of(first, "table"), head = tensor_of(first, "head"),
                    values = tensor_of(second, "values");
    values.data = test_device_allocate(device, cache_bytes);
    values.strides[2] = 24;
    test_device_fill(device, values.data, 0, cache_bytes);
    ASSERT_OK(shapecut_step_bind(second, "table", &table));
    ASSERT_OK(shapecut_step_bind(second, "head", &head));
    ASSERT_OK(shapecut_step_bind(second, "values", &values));
    cr_expect_eq(before - info_of(second).unbound_bytes, 512 + 1024 + 1024);
    ASSERT_OK(shapecut_step_allocate(second));
    shapecut_sequence sequence = test_counter_request(9, 12);
    ASSERT_OK(shapecut_step_generate(second, &sequence, 1, NULL, NULL));
    test_counter_expect(&sequence, 12);
    uint16_t second_position[16];
    test_device_copy(device, second_position, (uint16_t *)values.data + 24, sizeof second_position);
    cr_expect_eq(second_position[sequence.prompt[1]], 0x3F80);

    /* The graphs that were recorded with the old address are dropped. */
    head.data = test_device_allocate(device, 1024);
    test_device_fill(device, head.data, 0, 1024);
    ASSERT_OK(shapecut_step_bind(second, "head", &head));
    ASSERT_OK(shapecut_step_generate(second, &sequence, 1, NULL, NULL));
    cr_expect_arr_eq(sequence.tokens, (int32_t[12]){0}, 12 * sizeof(int32_t));
    shapecut_step_destroy(first);
    shapecut_step_destroy(second);
    test_device_free(device, values.data);
    test_device_free(device, head.data);
}

Test(step_memory, a_tensor_that_does_not_fit_is_neither_bound_nor_loaded) {
    shapecut_step *step = test_counter_create(test_device_open("cpu"), SIZES(.rows = 2));
    static float memory[1024];
    shapecut_tensor tensor = {sizeof tensor, memory, "f32", 2, {16, 16}, {16, 1}};
    REFUSED(shapecut_step_bind(step, "tabel", &tensor), "has no tensor 'tabel'");
    REFUSED(shapecut_step_bind(step, "table", &tensor), "binding table: the tensor is f32 [16");
    REFUSED(shapecut_step_bind(step, "frequencies", &tensor), "a constant cannot be bound");
    REFUSED(shapecut_step_bind(step, "shares", &tensor), "a view cannot be bound");
    REFUSED(shapecut_step_load(step, 0, &tensor, SHAPECUT_HOST_MEMORY, NULL), "table has no dense memory");
    ASSERT_OK(shapecut_step_allocate(step));
    REFUSED(shapecut_step_load(step, 1, &tensor, SHAPECUT_HOST_MEMORY, NULL),
            "loading head.top: the tensor is");
    REFUSED(shapecut_step_load(step, 3, &tensor, SHAPECUT_HOST_MEMORY, NULL), "has 3 sources");
    REFUSED(shapecut_step_load(step, 0, &tensor, 2, NULL), "memory=2");
    tensor.strides[0] = 20;
    REFUSED(shapecut_step_load(step, 0, &tensor, SHAPECUT_HOST_MEMORY, NULL), "must be dense");
    tensor.shape[0] = 2;
    REFUSED(shapecut_step_bind(step, "logits", &tensor), "must be dense");
    tensor = (shapecut_tensor){sizeof tensor, NULL, "f32", 2, {16, 16}, {16, 1}};
    REFUSED(shapecut_step_load(step, 0, &tensor, SHAPECUT_HOST_MEMORY, NULL), "NULL");
    tensor.data = tensor_of(step, "table").data;
    REFUSED(shapecut_step_load(step, 0, &tensor, SHAPECUT_DEVICE_MEMORY, NULL), "overlaps its weight");
    shapecut_step_destroy(step);
}

/* ---- Converting and repacking ---- */

/* Its one weight is bound to `place`. A chunk is a few rows, or one row of tiles. */
static shapecut_step *step_of_one_weight(const test_matrix *place, const char *fields) {
    const char *program =
        test_text("step one; version 1; vocabulary 1; positions 1\nweight w; type %s; dim %ld; dim %ld; %s",
                  place->type->name, place->rows, place->length, fields);
    shapecut_step *step = test_counter_create(place->device, SIZES(.program = program));
    step->chunk_bytes = 3000;
    ASSERT_OK(shapecut_step_bind(step, "w", test_matrix_tensor(place)));
    return step;
}

static void load_rows(shapecut_step *step, size_t source, const test_matrix *from, int64_t first,
                      int64_t rows, shapecut_memory memory) {
    shapecut_tensor tensor = *test_matrix_tensor(from);
    tensor.shape[0] = rows;
    tensor.data = memory == SHAPECUT_HOST_MEMORY
                      ? test_matrix_row(from, first)
                      : (unsigned char *)from->data + (size_t)first * test_matrix_row_bytes(from);
    ASSERT_OK(shapecut_step_load(step, source, &tensor, memory, NULL));
}

static test_matrix random_matrix(const test_device *device, const char *type) {
    test_matrix matrix = test_matrix_make(device, type, 80, 256, (test_layout){0});
    test_matrix_randomise(&matrix, 1);
    return matrix;
}

static void expect_same_and_free(test_matrix *got, test_matrix *wanted) {
    test_matrix_download(got);
    test_matrix_download(wanted);
    cr_expect_arr_eq(test_matrix_row(got, 0), test_matrix_row(wanted, 0),
                     (size_t)got->rows * test_matrix_row_bytes(got));
    test_matrix_free(got);
    test_matrix_free(wanted);
}

static void load_two_sources(test_matrix *place, test_matrix *from, const char *fields) {
    const char *type = from->type->name;
    shapecut_step *step =
        step_of_one_weight(place, test_text("from a %s 48; from b %s 32%s", type, type, fields));
    load_rows(step, 1, from, 48, 32, SHAPECUT_DEVICE_MEMORY);
    load_rows(step, 0, from, 0, 48, SHAPECUT_HOST_MEMORY);
    cr_expect_null(step->staging);
    shapecut_step_destroy(step);
    test_matrix_free(from);
}

DEVICE_TEST(step_memory, sources_are_stacked_and_repacked_a_chunk_at_a_time) {
    test_matrix from = random_matrix(device, "q4_k"), place = random_matrix(device, "q4_k");
    test_matrix wanted = test_matrix_repack(&from, shapecut_repack, 0);
    load_two_sources(&place, &from, "; repacked");
    expect_same_and_free(&place, &wanted);
}

DEVICE_TEST(step_memory, a_bound_weight_is_repacked_in_place) {
    test_matrix place = random_matrix(device, "q6_k"),
                wanted = test_matrix_repack(&place, shapecut_repack, 0);
    shapecut_step *step = step_of_one_weight(&place, "repacked; from a q6_k 80");
    load_rows(step, 0, &place, 0, 80, SHAPECUT_DEVICE_MEMORY);
    shapecut_step_destroy(step);
    expect_same_and_free(&place, &wanted);
}

DEVICE_TEST(step_memory, a_source_is_quantised_and_then_repacked) {
    test_matrix from = random_matrix(device, "bf16"), place = random_matrix(device, "q8_0"),
                native = random_matrix(device, "q8_0");
    ASSERT_OK(shapecut_copy(device->context, test_matrix_tensor(&from), test_matrix_tensor(&native), NULL));
    test_matrix wanted = test_matrix_repack(&native, shapecut_repack, 0);
    load_two_sources(&place, &from, "; repacked");
    expect_same_and_free(&place, &wanted);
    test_matrix_free(&native);
}

static double before_adding(int64_t row, int64_t column) {
    return 1 + (double)(row + column % 100) / 4096;
}

static double after_adding(int64_t row, int64_t column) {
    return before_adding(row, column) - 1;
}

/* Rounding first would lose nearly all of each value. */
DEVICE_TEST(step_memory, an_addend_is_added_before_the_rounding) {
    test_matrix from = random_matrix(device, "f32"), place = random_matrix(device, "bf16"),
                wanted = random_matrix(device, "bf16");
    test_matrix_set(&from, before_adding);
    test_matrix_set(&wanted, after_adding);
    load_two_sources(&place, &from, "; add -1");
    expect_same_and_free(&place, &wanted);
}
