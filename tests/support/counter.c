#include "tests/support/counter.h"

#include "tests/support/types.h"

enum { V = COUNTER_VOCABULARY, SHARE_WEIGHT = -64 };

const char *test_counter_program(const char *header) {
    return test_text(
        "step counter; version 1; vocabulary 16; positions 64%s\n"
        "weight table; type bf16; dim 16; dim 16; from embed f32 16\n"
        "weight head; type bf16; dim 16; dim 32; from head.top f32 6; from head.bottom f32 10\n"
        "constant frequencies; type f32; dim 2; values 1 0.5\n"
        "state tokens; type i32; dim rows\n"
        "state lengths; type i32; dim rows\n"
        "state pages; type i32; dim rows; dim row_pages\n"
        "state logits; type f32; dim rows; dim 16\n"
        "state history; type i32; dim rows; dim history\n"
        "state temperature; type f32; dim rows\n"
        "state top_k; type i32; dim rows\n"
        "state top_p; type f32; dim rows\n"
        "state seeds; type i32; dim rows; dim 2\n"
        "state bad_token; type i32; dim 1\n"
        "state bad_index; type i32; dim 1\n"
        "cache keys; type bf16; dim pools; dim 1; dim capacity; dim 16\n"
        "cache values; type bf16; dim pools; dim 1; dim capacity; dim 16\n"
        "activation zeros; type bf16; dim rows; dim 1; dim 16\n"
        "activation both; type bf16; dim rows; dim 32\n"
        "view present; of both; offset 0; dim rows; dim 16\n"
        "view value; of both; offset 0; dim rows; dim 1; dim 16\n"
        "view shares; of both; offset 16; dim rows; dim 1; dim 16\n"
        "op embedding; part body; ids tokens; table table; y present; bad_id bad_token\n"
        "op rope_attention rotary=4; part body; context context; q zeros; new_k zeros; new_v value; k keys; "
        "v values; lengths lengths; pages pages; frequencies frequencies; y shares; bad_index bad_index\n"
        "op linear; part head; x both; w head; y logits\n"
        "op argmax; part greedy; logits logits; ids tokens\n"
        "op sample; part sample; logits logits; lengths lengths; temperature temperature; top_k top_k; "
        "top_p top_p; seeds seeds; ids tokens\n"
        "op advance; part advance; tokens tokens; lengths lengths; history history\n",
        header);
}

/* It spans less than what one more occurrence costs. */
static float preference(int32_t present, int32_t token) {
    return -(float)((token - present - 1 + V) % V) * 3 / 64;
}

test_counter_source test_counter_source_at(size_t index) {
    float *table = test_allocate(V, V * sizeof *table), *head = test_allocate(V, sizeof *head * 2 * V);
    for (int32_t token = 0; token < V; token++) {
        table[token * V + token] = 1;
        head[token * 2 * V + V + token] = SHARE_WEIGHT;
        for (int32_t present = 0; present < V; present++)
            head[token * 2 * V + present] = preference(present, token);
    }
    const test_counter_source all[] = {
        {"embed", {16, 16}, table}, {"head.top", {6, 32}, head}, {"head.bottom", {10, 32}, &head[192]}};
    return all[index];
}

shapecut_step *test_counter_create(const test_device *device, shapecut_step_options options) {
    shapecut_step *step = NULL;
    options.size = sizeof options;
    options.program = options.program ? options.program : test_counter_program("");
    ASSERT_OK(shapecut_step_create(device->context, &options, &step));
    return step;
}

shapecut_step *test_counter_load(const test_device *device, shapecut_step_options options) {
    shapecut_step *step = test_counter_create(device, options);
    ASSERT_OK(shapecut_step_allocate(step));
    for (size_t i = COUNTER_SOURCES; i--;) {
        const test_counter_source source = test_counter_source_at(i);
        shapecut_tensor tensor = {.size = sizeof tensor};
        ASSERT_OK(shapecut_tensor_wrap(&tensor, source.values, "f32", 2, source.shape));
        ASSERT_OK(shapecut_step_load(step, i, &tensor, SHAPECUT_HOST_MEMORY, NULL));
    }
    return step;
}

double test_counter_logit(const int32_t *sequence, int64_t length, int32_t token) {
    double count = 0;
    for (int64_t i = 0; i < length; i++)
        count += sequence[i] == token;
    return SHARE_WEIGHT * count / (double)length + preference(sequence[length - 1], token);
}

int32_t test_counter_next(const int32_t *sequence, int64_t length) {
    int32_t best = 0;
    for (int32_t token = 1; token < V; token++)
        if (test_counter_logit(sequence, length, token) > test_counter_logit(sequence, length, best))
            best = token;
    return best;
}

shapecut_sequence test_counter_request(int64_t prompt_length, int64_t max_tokens) {
    int32_t *all = test_allocate((size_t)(prompt_length + max_tokens + 1), sizeof *all);
    for (int64_t i = 0; i < prompt_length; i++)
        all[i] = (int32_t)test_random_below(V);
    return (shapecut_sequence){sizeof(shapecut_sequence), all, prompt_length, all + prompt_length,
                               .max_tokens = max_tokens};
}

void test_counter_expect(const shapecut_sequence *sequence, int64_t count) {
    cr_assert_eq(sequence->count, count, "%ld tokens, not %ld", sequence->count, count);
    for (int64_t i = 0; i < count; i++) { /* the new tokens follow the prompt in memory */
        const int32_t wanted = test_counter_next(sequence->prompt, sequence->prompt_length + i);
        cr_assert_eq(sequence->tokens[i], wanted, "token %ld is %d, not %d", i, sequence->tokens[i], wanted);
    }
}
