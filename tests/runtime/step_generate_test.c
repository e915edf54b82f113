/* The host loops and the graphs of a step. */
#include "tests/support/counter.h"

#include <math.h>
#include <stdlib.h>

#define SIZES(...) ((shapecut_step_options){__VA_ARGS__})
#define HOW(...) (&(shapecut_generate_options){sizeof(shapecut_generate_options), __VA_ARGS__})
#define GENERATE(step, sequence) shapecut_step_generate(step, &(sequence), 1, NULL, NULL)

DEVICE_TEST(step, a_sequence_goes_on_to_the_end_of_its_cache) {
    shapecut_step *step = test_counter_load(device, SIZES(.context = 40));
    for (int64_t prompt = 1; prompt < 40; prompt += 19) {
        shapecut_sequence sequence = test_counter_request(prompt, 40 - prompt);
        ASSERT_OK(GENERATE(step, sequence));
        test_counter_expect(&sequence, 40 - prompt);
    }
    shapecut_step_destroy(step);
}

/* With 5 rows, one launch ends a prompt and starts the next. */
DEVICE_TEST(step, prompts_of_mixed_lengths_go_in_chunks_into_any_size_of_page) {
    static const int64_t pages[] = {0, 16, 7}, intervals[] = {0, 3, 256};
    for (size_t i = 0; i < SC_COUNT(pages); i++) {
        shapecut_step *step =
            test_counter_load(device, SIZES(.sequences = 5, .rows = 5, .page_size = pages[i]));
        shapecut_sequence all[] = {test_counter_request(13, 4), test_counter_request(0, 0),
                                   test_counter_request(1, 11), test_counter_request(34, 1),
                                   test_counter_request(7, 9)};
        ASSERT_OK(shapecut_step_generate(step, all, SC_COUNT(all), HOW(.interval = intervals[i]), NULL));
        for (size_t j = 0; j < SC_COUNT(all); j++)
            test_counter_expect(&all[j], all[j].max_tokens);
        shapecut_step_destroy(step);
    }
}

DEVICE_TEST(step, idle_rows_that_pad_a_batch_touch_no_cache) {
    shapecut_step *step = test_counter_load(
        device, SIZES(.program = test_counter_program("; batch 8; context 8; context 32"), .sequences = 2));
    shapecut_sequence all[] = {test_counter_request(3, 20), test_counter_request(2, 5)};
    ASSERT_OK(shapecut_step_generate(step, all, SC_COUNT(all), NULL, NULL));
    test_counter_expect(&all[0], 20);
    test_counter_expect(&all[1], 5);
    shapecut_step_destroy(step);
}

/* After the prompt t, the counter gives t + 1, t + 2 and so on. */
static shapecut_sequence counting_from(int32_t token, int64_t max_tokens) {
    const shapecut_sequence sequence = test_counter_request(1, max_tokens);
    sequence.tokens[-1] = token;
    return sequence;
}

DEVICE_TEST(step, each_sequence_ends_at_its_own_stop_token) {
    shapecut_step *step = test_counter_load(
        device, SIZES(.program = test_counter_program("; stop 3; stop 12"), .sequences = 3));
    static const int32_t own[] = {6};
    const struct {
        const shapecut_generate_options *how;
        int64_t counts[3];
    } cases[] = {{NULL, {2, 9, 7}},
                 {HOW(.interval = 4), {2, 9, 7}},
                 {HOW(.stop = own, .stop_count = 1), {5, 3, 10}},
                 {HOW(.stop = own), {10, 10, 10}}};
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        shapecut_sequence all[] = {counting_from(1, 10), counting_from(3, 10), counting_from(12, 10)};
        ASSERT_OK(shapecut_step_generate(step, all, SC_COUNT(all), cases[i].how, NULL));
        for (size_t j = 0; j < SC_COUNT(all); j++)
            test_counter_expect(&all[j], cases[i].counts[j]);
    }
    shapecut_step_destroy(step);
}

static int note_until_five(void *state, size_t sequence, int32_t token) {
    const char **notes = (const char **)state;
    notes[sequence] = test_text("%s%d ", notes[sequence], token);
    return token == 5;
}

DEVICE_TEST(step, a_callback_gets_each_token_in_order_and_may_end_a_sequence) {
    shapecut_step *step = test_counter_load(device, SIZES(.sequences = 2));
    const char *notes[] = {"", ""};
    shapecut_sequence all[] = {counting_from(2, 6), counting_from(8, 6)};
    ASSERT_OK(shapecut_step_generate(step, all, 2, HOW(.callback = note_until_five, (void *)notes, 4), NULL));
    cr_expect_str_eq(notes[0], "3 4 5 ");
    cr_expect_str_eq(notes[1], "9 10 11 12 13 14 ");
    test_counter_expect(&all[0], 3);
    shapecut_step_destroy(step);
}

DEVICE_TEST(step, what_is_cached_is_not_taken_again) {
    shapecut_step *step = test_counter_load(device, SIZES(0));
    shapecut_sequence turn = test_counter_request(20, 12);
    int32_t *all = turn.tokens - 20;
    shapecut_sequence start = {sizeof start, all, .prompt_length = 6};
    ASSERT_OK(GENERATE(step, start));
    shapecut_sequence first = {sizeof first, all, 9, all + 9, 4, .cached = 6};
    ASSERT_OK(GENERATE(step, first));
    test_counter_expect(&first, 4);

    int32_t spoilt[20] = {0}; /* so taking the cached tokens again would show */
    memcpy(spoilt + 12, all + 12, 8 * sizeof *all);
    turn.prompt = spoilt;
    turn.cached = 12;
    ASSERT_OK(GENERATE(step, turn));
    turn.prompt = all;
    test_counter_expect(&turn, 12);
    shapecut_step_destroy(step);
}

static shapecut_sequence sampled(uint64_t seed, int64_t top_k, double top_p) {
    shapecut_sequence sequence = counting_from(0, 12);
    sequence.temperature = 2;
    sequence.seed = seed;
    sequence.top_k = top_k;
    sequence.top_p = top_p;
    return sequence;
}

DEVICE_TEST(step, a_sample_depends_on_its_seed_and_not_on_its_neighbours) {
    shapecut_step *step = test_counter_load(device, SIZES(.sequences = 6));
    shapecut_sequence alone = sampled(7, 0, 0);
    shapecut_sequence all[] = {counting_from(4, 3), sampled(7, INT64_MAX, 1), sampled(7 + (1UL << 32), 0, 0),
                               sampled(8, 0, 0),    sampled(7, 1, 0),         sampled(7, 0, 1e-3)};
    ASSERT_OK(GENERATE(step, alone));
    ASSERT_OK(shapecut_step_generate(step, all, SC_COUNT(all), NULL, NULL));
    test_counter_expect(&all[0], 3);
    cr_expect_arr_eq(all[1].tokens, alone.tokens, 12 * sizeof(int32_t));
    cr_expect_arr_neq(all[2].tokens, alone.tokens, 12 * sizeof(int32_t));
    cr_expect_arr_neq(all[3].tokens, alone.tokens, 12 * sizeof(int32_t));
    test_counter_expect(&all[4], 12);
    test_counter_expect(&all[5], 12);
    shapecut_step_destroy(step);
}

DEVICE_TEST(step, logits_come_for_every_position_of_a_prompt) {
    enum { LENGTH = 23 };
    shapecut_step *step = test_counter_load(device, SIZES(.rows = 10, .page_size = 16));
    const int32_t *prompt = test_counter_request(LENGTH, 0).prompt;
    float logits[LENGTH][COUNTER_VOCABULARY];
    ASSERT_OK(shapecut_step_logits(step, prompt, LENGTH, logits[0], NULL));
    for (int64_t at = 0; at < LENGTH; at++)
        for (int32_t token = 0; token < COUNTER_VOCABULARY; token++) {
            const double wanted = test_counter_logit(prompt, at + 1, token);
            cr_assert_leq(fabs(logits[at][token] - wanted), fabs(wanted) / 128, "at %ld, token %d", at,
                          token);
        }
    shapecut_step_destroy(step);
}

/* ---- An engine's own loop ---- */

static int32_t *state_of(const shapecut_step *step, const char *name) {
    shapecut_tensor tensor = {.size = sizeof tensor};
    ASSERT_OK(shapecut_step_tensor(step, name, &tensor));
    return tensor.data;
}

static int32_t read_state(const test_device *device, const shapecut_step *step, const char *name, size_t at) {
    int32_t value = 0;
    test_device_copy(device, &value, state_of(step, name) + at, sizeof value);
    return value;
}

static void set_row(const test_device *device, const shapecut_step *step, int32_t token, int32_t length,
                    int32_t page) {
    test_device_copy(device, state_of(step, "tokens"), &token, sizeof token);
    test_device_copy(device, state_of(step, "lengths"), &length, sizeof length);
    test_device_copy(device, state_of(step, "pages"), &page, sizeof page);
    test_device_fill(device, state_of(step, "bad_token"), 0, sizeof(int32_t));
    test_device_fill(device, state_of(step, "bad_index"), 0, sizeof(int32_t));
}

static shapecut_graph *record_one_row(const test_device *device, const shapecut_step *step) {
    shapecut_graph *graph = NULL;
    ASSERT_OK(shapecut_graph_create(device->context, &graph));
    ASSERT_OK(shapecut_step_record(step, "body head greedy advance", 1, 8, graph));
    ASSERT_OK(shapecut_graph_finish(graph));
    return graph;
}

DEVICE_TEST(step, one_graph_feeds_its_tokens_back_and_is_chained_throughout) {
    shapecut_step *step = test_counter_load(device, SIZES(.context = 8, .pages = 3));
    shapecut_graph *graph = record_one_row(device, step);
    cr_expect_eq(test_count(shapecut_graph_describe(graph), "launch=chained"), 4, "%s",
                 shapecut_graph_describe(graph));
    set_row(device, step, 5, 1, 2);
    for (int i = 0; i < 7; i++)
        ASSERT_OK(shapecut_graph_launch(graph, NULL));
    cr_expect_eq(read_state(device, step, "lengths", 0), 8);
    for (size_t at = 1; at < 8; at++)
        cr_expect_eq(read_state(device, step, "history", at), 5 + (int32_t)at);
    shapecut_graph_destroy(graph);
    shapecut_step_destroy(step);
}

DEVICE_TEST(step, a_token_a_position_or_a_page_out_of_range_raises_a_flag_and_spoils_no_cache) {
    static const struct {
        int32_t token, length, page, bad_token, bad_index;
    } cases[] = {{16, 1, 0, 1, 0}, {-1, 1, 0, 1, 0}, {1, 9, 0, 0, 1},         {1, INT32_MAX - 1, 0, 0, 1},
                 {1, 1, 2, 0, 1},  {1, 1, -1, 0, 1}, {1, 8, INT32_MAX, 0, 1}, {1, 8, 0, 0, 0}};
    shapecut_step *step = test_counter_load(device, SIZES(.context = 8, .pages = 2));
    shapecut_graph *graph = record_one_row(device, step);
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        set_row(device, step, cases[i].token, cases[i].length, cases[i].page);
        ASSERT_OK(shapecut_graph_launch(graph, NULL));
        cr_expect_eq(!!read_state(device, step, "bad_token", 0), cases[i].bad_token, "case %zu", i);
        cr_expect_eq(!!read_state(device, step, "bad_index", 0), cases[i].bad_index, "case %zu", i);
    }
    static const int32_t zeros[64]; /* a page of 8 positions, of 16 values in bf16 */
    int32_t second_page[SC_COUNT(zeros)];
    test_device_copy(device, second_page, state_of(step, "values") + SC_COUNT(zeros), sizeof zeros);
    cr_expect_arr_eq(second_page, zeros, sizeof zeros);
    shapecut_graph_destroy(graph);
    shapecut_step_destroy(step);
}

/* ---- Errors ---- */

DEVICE_TEST(step, a_loop_reports_a_flag_that_a_kernel_raised) {
    char *program = (char *)test_counter_program("");
    strstr(program, "16; dim 16; from embed")[1] = '2'; /* a table of 12 rows */
    strstr(program, "16\nweight head")[1] = '2';
    shapecut_step *step = test_counter_create(device, SIZES(.program = program));
    ASSERT_OK(shapecut_step_allocate(step));
    for (size_t i = 0; i < 2; i++) { /* binding a weight to its own memory counts as loading it */
        shapecut_tensor weight = {.size = sizeof weight};
        ASSERT_OK(shapecut_step_tensor(step, i ? "head" : "table", &weight));
        test_device_fill(device, weight.data, 0, (size_t)(weight.shape[0] * weight.shape[1]) * 2);
        ASSERT_OK(shapecut_step_bind(step, i ? "head" : "table", &weight));
    }
    shapecut_sequence sequence = counting_from(13, 2);
    ASSERT_FAILS(GENERATE(step, sequence), SHAPECUT_ERROR_INVALID, "met a token id outside its table");
    sequence = counting_from(3, 2);
    ASSERT_OK(GENERATE(step, sequence));
    shapecut_step_destroy(step);
}

Test(step, a_bad_request_is_refused_before_any_work) {
    static const int32_t prompt[] = {1, 2, 16, -1};
    int32_t tokens[16];
#define ASK(...) {sizeof(shapecut_sequence), .tokens = tokens, __VA_ARGS__}
#define ASK_TWO(...) ASK(.prompt = prompt, .prompt_length = 2, __VA_ARGS__)
    struct {
        shapecut_sequence sequence;
        const char *message;
    } cases[] = {
        {ASK_TWO(.max_tokens = 15), "sequence 0: the cache would be full: a prompt of 2 tokens and 15 new"},
        {ASK_TWO(.max_tokens = INT64_MAX), "the cache would be full"},
        {ASK_TWO(.max_tokens = -1), "max_tokens=-1"},
        {ASK_TWO(.cached = 3), "cached=3"},
        {ASK_TWO(.temperature = NAN), "temperature=nan"},
        {ASK_TWO(.top_k = -2), "top_k=-2"},
        {ASK_TWO(.top_p = 1.5), "top_p=1.5"},
        {ASK(.prompt = prompt, .prompt_length = 3), "token 2 of the prompt is 16"},
        {ASK(.prompt = prompt + 3, .prompt_length = 1), "token 0 of the prompt is -1"},
        {ASK(.prompt = prompt, .max_tokens = 1), "the prompt is empty"},
        {ASK(.prompt_length = 1), "the prompt is NULL"},
        {{0}, "size"},
    };
    shapecut_step *step = test_counter_load(test_device_open("cpu"), SIZES(.context = 16));
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_FAILS(GENERATE(step, cases[i].sequence), SHAPECUT_ERROR_INVALID, cases[i].message);
    shapecut_sequence two[] = {counting_from(1, 1), counting_from(1, 1)};
#define REFUSED(call, message) ASSERT_FAILS(call, SHAPECUT_ERROR_INVALID, message)
    REFUSED(shapecut_step_generate(step, two, 2, NULL, NULL), "2 sequences do not fit");
    REFUSED(shapecut_step_generate(step, NULL, 1, NULL, NULL), "NULL");
    REFUSED(shapecut_step_generate(NULL, two, 1, NULL, NULL), "the step is NULL");
    REFUSED(shapecut_step_generate(step, two, 1, HOW(.interval = 257), NULL), "interval=257");
    REFUSED(shapecut_step_generate(step, two, 1, HOW(.stop_count = 1), NULL), "stop is NULL");
    REFUSED(shapecut_step_logits(step, prompt, 2, NULL, NULL), "somewhere to put the logits");
    REFUSED(shapecut_step_logits(step, prompt, 17, &(float){0}, NULL), "the cache would be full");
    shapecut_step_destroy(step);
}

Test(step, a_graph_needs_memory_parts_that_exist_and_sizes_in_range) {
    const test_device *device = test_device_open("cpu");
    shapecut_step *step = test_counter_create(device, SIZES(.rows = 4));
    shapecut_graph *graph = NULL, *foreign = NULL;
    ASSERT_OK(shapecut_graph_create(device->context, &graph));
    ASSERT_OK(shapecut_graph_create(test_device_open("cpu64")->context, &foreign));
    REFUSED(shapecut_step_record(step, "body", 1, 1, graph), "op embedding: the state tokens has no memory");
    ASSERT_OK(shapecut_step_allocate(step));
    REFUSED(shapecut_step_record(step, "body tail", 1, 1, graph),
            "no part 'tail'; it has body, head, greedy");
    REFUSED(shapecut_step_record(step, "", 1, 1, graph), "no part is named");
    REFUSED(shapecut_step_record(step, "body", 5, 1, graph), "rows=5 is not between 1 and 4");
    REFUSED(shapecut_step_record(step, "body", 1, 0, graph), "context=0");
    REFUSED(shapecut_step_record(step, "body", 1, 1, foreign), "a graph of the same context");
    shapecut_sequence sequence = counting_from(1, 1);
    REFUSED(GENERATE(step, sequence),
            "embed has not been loaded, nor has its weight table been bound; 3 sources");
    shapecut_graph_destroy(graph);
    shapecut_graph_destroy(foreign);
    shapecut_step_destroy(step);
}
