#include "tests/support/matrix.h"

#include <math.h>

typedef struct {
    float temperature;
    int32_t top_k;
    float top_p;
    int32_t seed_step, length_step; /* from each row to the next; both start at 0 */
} sampling;

static test_matrix repeat(const test_device *device, const char *type, int64_t rows, const void *row,
                          int64_t length) {
    test_matrix matrix = test_matrix_make(device, type, rows, length, (test_layout){.padding = 1});
    for (int64_t i = 0; i < rows; i++)
        memcpy(test_matrix_row(&matrix, i), row, test_matrix_row_bytes(&matrix));
    test_matrix_upload(&matrix);
    return matrix;
}

static test_matrix count_up(const test_device *device, int64_t rows, int64_t length, int32_t step) {
    test_matrix matrix = repeat(device, "i32", rows, (int32_t[]){0, 0}, length);
    for (int64_t i = 0; i < rows; i++)
        memcpy(test_matrix_row(&matrix, i), &(int32_t){(int32_t)i * step}, sizeof step);
    test_matrix_upload(&matrix);
    return matrix;
}

/* The tokens of `rows` rows that all have these logits. The bytes between the rows are NaNs. */
static int *draw(const test_device *device, const float *logits, int64_t n, sampling how, int64_t rows) {
    test_matrix all[] = {
        repeat(device, "f32", rows, logits, n),           count_up(device, rows, 1, how.length_step),
        repeat(device, "f32", rows, &how.temperature, 1), repeat(device, "i32", rows, &how.top_k, 1),
        repeat(device, "f32", rows, &how.top_p, 1),       count_up(device, rows, 2, how.seed_step),
        repeat(device, "i32", rows, &(int32_t){-1}, 1)};
    test_matrix *ids = &all[6];
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("logits", test_matrix_tensor(&all[0])),
                                           SHAPECUT_OPERAND("lengths", test_matrix_column(&all[1])),
                                           SHAPECUT_OPERAND("temperature", test_matrix_column(&all[2])),
                                           SHAPECUT_OPERAND("top_k", test_matrix_column(&all[3])),
                                           SHAPECUT_OPERAND("top_p", test_matrix_column(&all[4])),
                                           SHAPECUT_OPERAND("seeds", test_matrix_tensor(&all[5])),
                                           SHAPECUT_OPERAND("ids", test_matrix_column(ids))};
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_op(device->context, "sample", arguments, SC_COUNT(arguments), NULL, &plan));
    ASSERT_OK(shapecut_run(plan, arguments, SC_COUNT(arguments), NULL));
    test_matrix_download(ids);
    int *tokens = test_allocate((size_t)rows, sizeof *tokens);
    for (int64_t row = 0; row < rows; row++) {
        tokens[row] = (int)test_matrix_at(ids, row, 0);
        cr_assert(tokens[row] >= 0 && tokens[row] < n, "row %d drew %d", (int)row, tokens[row]);
    }
    shapecut_plan_destroy(plan);
    for (size_t i = 0; i < SC_COUNT(all); i++)
        test_matrix_free(&all[i]);
    return tokens;
}

/* Pearson's test, against weights that need not add up to 1. A token of weight 0 must never be drawn. */
static void expect_distribution(const int *tokens, int draws, const double *weights, int n, size_t which) {
    int *counts = test_allocate((size_t)n, sizeof *counts), freedom = -1;
    double total = 0, statistic = 0;
    for (int i = 0; i < draws; i++)
        counts[tokens[i]]++;
    for (int i = 0; i < n; i++)
        total += weights[i];
    for (int i = 0; i < n; i++) {
        const double expected = draws * weights[i] / total;
        cr_expect(expected > 0 || counts[i] == 0, "case %zu drew token %d, which is left out", which, i);
        statistic += expected > 0 ? pow(counts[i] - expected, 2) / expected : 0;
        freedom += expected > 0;
    }
    /* Laurent and Massart's bound, which chance exceeds less than once in e^7 times. */
    cr_expect_leq(statistic, freedom + 2 * sqrt(7.0 * freedom) + 14, "case %zu: chi-squared is %g", which,
                  statistic);
}

DEVICE_TEST(sample, tokens_follow_the_distribution_that_temperature_top_k_and_top_p_leave) {
    enum { N = 7, DRAWS = 3000 };
    static const double odds[N] = {4, 16, 0, 1, 9, 4, 2}; /* 36 in all */
    static const struct {
        sampling how;
        double weights[N];
    } cases[] = {
        {{1, 0, 1, .seed_step = 1}, {4, 16, 0, 1, 9, 4, 2}},
        {{1, N, 1, .length_step = 1}, {4, 16, 0, 1, 9, 4, 2}},
        {{2, -1, 2, .seed_step = 1}, {2, 4, 0, 1, 3, 2, M_SQRT2}},
        {{0.5F, 2, 1, .length_step = 1}, {0, 256, 0, 0, 81, 0, 0}},
        {{1, 3, 1, .seed_step = 1}, {4, 16, 0, 0, 9, 4, 0}},       /* top-k keeps ties */
        {{1, 0, 0.7F, .seed_step = 1}, {4, 16, 0, 0, 9, 0, 0}},    /* top-p takes the first of them */
        {{1, 0, 0.69F, .length_step = 1}, {0, 16, 0, 0, 9, 0, 0}}, /* 25/36 is just enough */
        {{1, 4, 0.75F, .seed_step = 1}, {0, 16, 0, 0, 9, 0, 0}},   /* 25/33, since top-k comes first */
        {{2, 0, 0.69F, .seed_step = 1}, {2, 4, 0, 0, 3, 2, 0}},    /* and temperature before both */
        {{INFINITY, 0, 1, .seed_step = 1}, {1, 1, 0, 1, 1, 1, 1}},
    };
    float logits[N];
    for (int i = 0; i < N; i++)
        logits[i] = (float)(log(odds[i]) - 2);
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        expect_distribution(draw(device, logits, N, cases[i].how, DRAWS), DRAWS, cases[i].weights, N, i);
}

/* Among many tokens only tiny variates win, so this tests the far end of their distribution. */
DEVICE_TEST(sample, a_long_tail_gets_its_share) {
    enum { N = 4001, DRAWS = 2000, PARTS = 9 };
    float *logits = test_allocate(N, sizeof *logits);
    logits[N - 1] = logf(N - 1);
    int *tokens = draw(device, logits, N, (sampling){1, 0, 1, .length_step = 1}, DRAWS);
    for (int i = 0; i < DRAWS; i++)
        tokens[i] = tokens[i] == N - 1 ? PARTS - 1 : tokens[i] / 2000 * 4 + tokens[i] % 4;
    expect_distribution(tokens, DRAWS, (double[PARTS]){1, 1, 1, 1, 1, 1, 1, 1, 8}, PARTS, 0);
}

/* For a key and a counter of zeros, Philox4x32-10 gives 6627e8d5 e169c58d bc57ac4c 9b00dbd8, and so the
 * variates 0.5093, 2.1249, 1.3307 and 0.9300. */
DEVICE_TEST(sample, the_random_stream_is_philox) {
    static const float variates[4] = {0.5093F, 2.1249F, 1.3307F, 0.9300F};
    for (int winner = 0; winner < 4; winner++) {
        float logits[4];
        for (int i = 0; i < 4; i++)
            logits[i] = logf(variates[i]) + (i == winner ? 0.001F : 0);
        cr_expect_eq(*draw(device, logits, 4, (sampling){1, 0, 1, 0, 0}, 1), winner);
    }
}

DEVICE_TEST(sample, rows_that_cannot_be_drawn_from_are_greedy) {
    static const struct {
        sampling how;
        float rest, at_300, at_700;
        int token;
    } cases[] = {
        {{0, 0, 1, 1, 1}, 1, 1.5F, 1.5F, 300},
        {{-1, 0, 1, 1, 1}, 1, 1, 1.5F, 700},
        {{NAN, 0, 1, 1, 1}, 1, 1, 1.5F, 700},
        {{1e-44F, 0, 1, 1, 1}, 1, 1, 1.5F, 700},
        {{1, 1, 1, 1, 1}, 1, 1, 1.0000001F, 700},
        {{1, 0, 0, 1, 1}, -1, -0.0F, 0, 300},
        {{1, 5, 0.5F, 1, 1}, 1, INFINITY, -NAN, 700},
        {{1, 0, 1, 1, 1}, 1, INFINITY, INFINITY, 300},
        {{1, 9, 0.5F, 1, 1}, -INFINITY, -INFINITY, -INFINITY, 0},
        {{1, 9, NAN, 1, 1}, -INFINITY, -INFINITY, -3e38F, 700},
        {{1e30F, 0, 0.5F, 1, 1}, -3e38F, -3e38F, 3e38F, 700},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        float logits[1001];
        for (size_t token = 0; token < SC_COUNT(logits); token++)
            logits[token] = token == 300 ? cases[i].at_300 : token == 700 ? cases[i].at_700 : cases[i].rest;
        const int *tokens = draw(device, logits, SC_COUNT(logits), cases[i].how, 8);
        for (int row = 0; row < 8; row++)
            cr_expect_eq(tokens[row], cases[i].token, "case %zu drew %d", i, tokens[row]);
    }
}

/* Each of these batches has another kernel, on the emulator or on a GPU. */
DEVICE_TEST(sample, a_row_draws_the_same_token_at_any_batch) {
    enum { N = 16385 };
    float *logits = test_allocate(N, sizeof *logits);
    for (int i = 0; i < N; i++)
        logits[i] = (float)test_random_below(1000) / 500;
    const sampling how = {1, 9000, 0.3F, .length_step = 1};
    const int *most = draw(device, logits, N, how, device->is_gpu ? 400 : 5);
    cr_expect(most[0] != most[1]);
    cr_expect_arr_eq(draw(device, logits, N, how, device->is_gpu ? 40 : 4), most, 4 * sizeof *most);
    cr_expect_eq(*draw(device, logits, N, how, 1), *most);
}

DEVICE_TEST(sample, every_variant_is_right) {
    TOOL_OK("check", "sample n=7001 batch=2", "--variant", "sample cluster=3 threads=192", "--device",
            device->name);
    TOOL_OK("check", "sample n=1003 batch=3 launch=chained", "--all", "--device", device->name);
    TOOL_OK("check", device->is_gpu ? "sample n=262144 batch=5" : "sample n=20000", "sample n=1 batch=2",
            "--general", "--device", device->name);
}

Test(sample, it_is_right_with_waves_of_64) {
    TOOL_OK("check", "sample n=5001 batch=2", "sample n=70 batch=7", "--general", "--device", "cpu64");
}

Test(sample, only_f32_logits_are_taken) {
    ASSERT_EXIT(RUN_TOOL("gen", "sample n=8 dtype=bf16", "--arch", "cpu"), 2, "takes logits in f32");
}
