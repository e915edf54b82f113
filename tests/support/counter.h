/* A step program written by hand, whose tokens can be worked out exactly, and depend on all of the cache.
 *
 * Its embedding is one-hot and its queries are zero, so attention gives each token's share of the sequence.
 * The head then picks the rarest token so far, and among those the first after the present one. */
#ifndef TEST_COUNTER_H
#define TEST_COUNTER_H

#include "tests/support/device.h"

enum { COUNTER_VOCABULARY = 16, COUNTER_POSITIONS = 64, COUNTER_SOURCES = 3 };

/* `header` is more fields for its first line, and then any lines that follow that one. */
const char *test_counter_program(const char *header);

typedef struct {
    const char *name;
    int64_t shape[2];
    float *values;
} test_counter_source;

test_counter_source test_counter_source_at(size_t index);

/* With no memory yet. Without a program in the options it has the counter's. */
shapecut_step *test_counter_create(const test_device *device, shapecut_step_options options);

/* Allocated and loaded. */
shapecut_step *test_counter_load(const test_device *device, shapecut_step_options options);

/* The logit of `token` after a sequence, and the token whose logit is the highest. */
double test_counter_logit(const int32_t *sequence, int64_t length, int32_t token);
int32_t test_counter_next(const int32_t *sequence, int64_t length);

/* A greedy request with a random prompt. */
shapecut_sequence test_counter_request(int64_t prompt_length, int64_t max_tokens);

/* Its new tokens must be this many, and the right ones. */
void test_counter_expect(const shapecut_sequence *sequence, int64_t count);

#endif
