/* The host loop that continues prompts. The device feeds each token back by itself, and the host only looks
 * at the history now and then, to see which sequences have ended. */
#include "runtime/base/sized.h"
#include "runtime/step/rows.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_INTERVAL = 8, MOST_INTERVAL = 256 };

typedef struct {
    shapecut_generate_options options;
    shapecut_sequence *sequences; /* copies of the caller's */
    size_t count;
    bool samples;
    sc_step_rows rows;
    size_t *live; /* the sequence in each row */
    size_t live_count;
    int32_t *seen; /* the tokens of one look, row by row */
} generation;

/* The elements of the array are as large as the first says. */
static shapecut_sequence *element(shapecut_sequence *sequences, size_t index) {
    return index ? (shapecut_sequence *)((char *)sequences + index * sequences->size) : sequences;
}

static shapecut_status read_sequence(const shapecut_step *step, shapecut_sequence *given,
                                     shapecut_sequence *own) {
    SC_TRY(SC_READ_SIZED(shapecut_sequence, cached, given, own));
    given->count = own->count = 0;
    if (own->max_tokens < 0 || (own->max_tokens && !own->tokens))
        return sc_invalid("max_tokens=%" PRId64 " must not be negative, and needs room in `tokens`",
                          own->max_tokens);
    if (own->prompt_length || own->max_tokens)
        SC_TRY(sc_rows_check_prompt(step, own->prompt, own->prompt_length, own->max_tokens));
    if (own->cached < 0 || own->cached > own->prompt_length)
        return sc_invalid("cached=%" PRId64 " is not between 0 and the prompt's %" PRId64 " tokens",
                          own->cached, own->prompt_length);
    if (!(own->temperature >= 0 && own->temperature <= FLT_MAX))
        return sc_invalid("temperature=%g is not a finite number of 0 or more", own->temperature);
    if (own->top_k < 0)
        return sc_invalid("top_k=%" PRId64 " is negative; 0 keeps every token", own->top_k);
    if (!(own->top_p >= 0 && own->top_p <= 1))
        return sc_invalid("top_p=%g is not between 0 and 1", own->top_p);
    return SHAPECUT_OK;
}

static shapecut_status read_options(const shapecut_step *step, const shapecut_generate_options *given,
                                    shapecut_generate_options *own) {
    if (given)
        SC_TRY(SC_READ_SIZED(shapecut_generate_options, interval, given, own));
    if (own->interval < 0 || own->interval > MOST_INTERVAL)
        return sc_invalid("interval=%" PRId64 " is not between 0 and %d", own->interval, MOST_INTERVAL);
    if (!own->stop && own->stop_count)
        return sc_invalid("stop is NULL, but stop_count is %zu", own->stop_count);
    if (!own->stop) {
        own->stop = step->program.stop.items;
        own->stop_count = step->program.stop.count;
    }
    if (own->interval)
        return SHAPECUT_OK;
    if (step->context->device.driver->emulated) /* where a look costs nothing, and a wasted step much */
        own->interval = 1;
    else
        own->interval = own->stop_count || own->callback ? DEFAULT_INTERVAL : MOST_INTERVAL;
    return SHAPECUT_OK;
}

static shapecut_status launch_prompt_rows(sc_step_rows *rows) {
    SC_TRY(sc_rows_upload(rows, SC_PAGES));
    return sc_rows_launch(rows, "body", rows->longest);
}

/* A prompt's last token is left for the first step of decoding, which needs its logits. */
static shapecut_status take_prompts(generation *job) {
    for (size_t i = 0; i < job->count; i++) {
        const shapecut_sequence *sequence = &job->sequences[i];
        for (int64_t at = sequence->cached; at < sequence->prompt_length - (sequence->max_tokens > 0); at++) {
            sc_rows_add(&job->rows, i, sequence->prompt[at], at);
            if (sc_rows_full(&job->rows))
                SC_TRY(launch_prompt_rows(&job->rows));
        }
    }
    return job->rows.count ? launch_prompt_rows(&job->rows) : SHAPECUT_OK;
}

static int64_t length_of(const shapecut_sequence *sequence) {
    return sequence->prompt_length + sequence->count;
}

static shapecut_status upload_live_rows(generation *job) {
    sc_constant *const *host = job->rows.host;
    for (size_t i = 0; i < job->live_count; i++) {
        const shapecut_sequence *sequence = &job->sequences[job->live[i]];
        const int32_t last = sequence->count ? sequence->tokens[sequence->count - 1]
                                             : sequence->prompt[sequence->prompt_length - 1];
        const int64_t row = sc_rows_add(&job->rows, job->live[i], last, length_of(sequence) - 1);
        host[SC_TEMPERATURE][row].f32 = (float)sequence->temperature;
        host[SC_TOP_K][row].i32 =
            sequence->top_k < job->rows.widths[SC_LOGITS] ? (int32_t)sequence->top_k : 0;
        host[SC_TOP_P][row].f32 = sequence->top_p > 0 ? (float)sequence->top_p : 1;
        memcpy(&host[SC_SEEDS][2 * row], &sequence->seed, sizeof sequence->seed);
    }
    return sc_rows_upload(&job->rows, job->samples ? SC_SEEDS : SC_PAGES);
}

/* Each row's new tokens lie elsewhere in the history. Gathering them on the device takes one wait for all. */
static shapecut_status look(generation *job, int64_t steps) {
    const sc_step_rows *rows = &job->rows;
    const sc_device *device = &rows->step->context->device;
    const size_t bytes = (size_t)steps * sizeof *job->seen;
    for (size_t row = 0; row < job->live_count; row++) {
        const int64_t at =
            (int64_t)row * rows->widths[SC_TOKEN_HISTORY] + length_of(&job->sequences[job->live[row]]);
        SC_TRY(device->driver->copy(device, (char *)rows->step->gathered + row * bytes,
                                    rows->device[SC_TOKEN_HISTORY] + at, bytes, SC_ON_DEVICE, rows->stream));
    }
    return device->driver->copy(device, job->seen, rows->step->gathered, job->live_count * bytes, SC_DOWNLOAD,
                                rows->stream);
}

/* Returns whether the sequence goes on. */
static bool take_token(generation *job, size_t index, int32_t token) {
    const shapecut_generate_options *options = &job->options;
    shapecut_sequence *sequence = &job->sequences[index];
    sequence->tokens[sequence->count++] = token;
    bool ends = options->callback && options->callback(options->state, index, token);
    for (size_t i = 0; i < options->stop_count; i++)
        ends |= options->stop[i] == token;
    return !ends && sequence->count < sequence->max_tokens;
}

/* The sequences that go on move up to the first rows. */
static void take_tokens(generation *job, int64_t steps) {
    size_t kept = 0;
    for (size_t row = 0; row < job->live_count; row++) {
        bool goes_on = true;
        for (int64_t i = 0; goes_on && i < steps; i++)
            goes_on = take_token(job, job->live[row], job->seen[(int64_t)row * steps + i]);
        if (goes_on)
            job->live[kept++] = job->live[row];
    }
    job->live_count = kept;
}

/* No row runs past its last token, so none can overflow its cache. */
static shapecut_status decode_some(generation *job) {
    const char *parts = job->samples ? "body head sample advance" : "body head greedy advance";
    int64_t steps = job->options.interval, longest = 0;
    for (size_t row = 0; row < job->live_count; row++) {
        const shapecut_sequence *sequence = &job->sequences[job->live[row]];
        const int64_t left = sequence->max_tokens - sequence->count;
        steps = left < steps ? left : steps;
        longest = length_of(sequence) > longest ? length_of(sequence) : longest;
    }
    for (int64_t i = 0; i < steps; i++)
        SC_TRY(sc_rows_launch(&job->rows, parts, longest + i));
    SC_TRY(look(job, steps));
    take_tokens(job, steps);
    return SHAPECUT_OK;
}

static shapecut_status decode(generation *job) {
    for (size_t uploaded = 0; job->live_count;) {
        if (job->live_count != uploaded)
            SC_TRY(upload_live_rows(job));
        uploaded = job->live_count;
        SC_TRY(decode_some(job));
    }
    return sc_rows_check_flags(&job->rows);
}

static shapecut_status reserve_gathered(shapecut_step *step) {
    const sc_device *device = &step->context->device;
    void *memory = step->gathered;
    if (!memory)
        SC_TRY(device->driver->allocate(device, (size_t)step->sequences * MOST_INTERVAL * sizeof(int32_t),
                                        &memory));
    step->gathered = memory;
    return SHAPECUT_OK;
}

static shapecut_status run(shapecut_step *step, shapecut_sequence *given, void *stream, generation *job) {
    const unsigned sampling = 1U << SC_TEMPERATURE | 1U << SC_TOP_K | 1U << SC_TOP_P | 1U << SC_SEEDS;
    for (size_t i = 0; i < job->count; i++) {
        const shapecut_status status = read_sequence(step, element(given, i), &job->sequences[i]);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "sequence %zu", i);
        if (job->sequences[i].max_tokens)
            job->live[job->live_count++] = i;
        job->samples |= job->sequences[i].temperature > 0;
    }
    SC_TRY(sc_rows_begin(step, 1U << SC_TOKEN_HISTORY | (job->samples ? sampling : 0), job->count, stream,
                         &job->rows));
    SC_TRY(reserve_gathered(step));
    SC_TRY(take_prompts(job));
    SC_TRY(decode(job));
    for (size_t i = 0; i < job->count; i++)
        element(given, i)->count = job->sequences[i].count;
    return SHAPECUT_OK;
}

shapecut_status shapecut_step_generate(shapecut_step *step, shapecut_sequence *sequences, size_t count,
                                       const shapecut_generate_options *options, void *stream) {
    if (!step)
        return sc_invalid("the step is NULL");
    generation job = {.count = count};
    SC_TRY(read_options(step, options, &job.options));
    if (!count)
        return SHAPECUT_OK;
    job.sequences = calloc(count, sizeof *job.sequences);
    job.live = calloc(count, sizeof *job.live);
    job.seen = calloc(count, (size_t)job.options.interval * sizeof *job.seen);
    const shapecut_status status =
        job.sequences && job.live && job.seen ? run(step, sequences, stream, &job) : sc_no_memory();
    sc_rows_end(&job.rows);
    free(job.sequences);
    free(job.live);
    free(job.seen);
    return status;
}
