#include "autotune/measure/verify.h"

#include "autotune/measure/floats.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    POISON = 0xFF,       /* a NaN in every float type */
    OTHER_POISON = 0x7B, /* for the second run, since the first is also the integer -1 */
    GUARD = 0xA5,        /* no NaN, so that a stray NaN shows too */
    /* One output may be off by this many tolerances. The L2 error alone would lose it among millions. */
    ONE_OUTPUT_SLACK = 8,
    LENIENCE = 8,
};

typedef struct {
    double lenience;
    double errors[SC_MAX_OPERANDS], values[SC_MAX_OPERANDS]; /* sums of squares, for each output */
    char fault[200];                                         /* empty while all is well */
} tally;

/* ---- Running ---- */

static shapecut_status download(const sc_fixture *fixture, bool again) {
    const sc_buffers *buffers = fixture->buffers;
    const sc_device *device = buffers->device;
    SC_TRY(device->driver->synchronise(device, buffers->stream));
    for (const sc_output *output = fixture->outputs; output < fixture->outputs + fixture->output_count;
         output++) {
        const size_t bytes = output->bytes + 2 * fixture->guard_bytes;
        if (bytes)
            SC_TRY(device->driver->copy(device, again ? output->seen_again : output->seen,
                                        output->memory - fixture->guard_bytes, bytes, SC_DOWNLOAD,
                                        buffers->stream));
    }
    return SHAPECUT_OK;
}

static shapecut_status reset(const sc_fixture *fixture, const sc_output *output, unsigned char poison) {
    const sc_device *device = fixture->buffers->device;
    void *stream = fixture->buffers->stream;
    const size_t guard = fixture->guard_bytes;
    if (guard)
        SC_TRY(
            device->driver->fill(device, output->memory - guard, GUARD, output->bytes + 2 * guard, stream));
    if (!output->bytes)
        return SHAPECUT_OK;
    if (output->access == SHAPECUT_UPDATE)
        return sc_buffers_upload(fixture->buffers,
                                 &(sc_input){output->memory, output->bytes, 1, output->bytes},
                                 output->initial, output->initial_bytes);
    return device->driver->fill(device, output->memory, output->access == SHAPECUT_ZEROED ? 0 : poison,
                                output->bytes, stream);
}

static shapecut_status run(const sc_fixture *fixture, sc_launcher launcher, bool again) {
    const sc_device *device = fixture->buffers->device;
    for (size_t i = 0; i < fixture->output_count; i++)
        SC_TRY(reset(fixture, &fixture->outputs[i], again ? OTHER_POISON : POISON));
    /* A chained kernel may read its weights before the copies that made them have ended. */
    SC_TRY(device->driver->synchronise(device, fixture->buffers->stream));
    SC_TRY(launcher.launch(launcher.state, fixture, 0));
    return download(fixture, again);
}

/* ---- Judging ---- */

static void check_guards(const sc_fixture *fixture, const sc_output *output, tally *sums) {
    const unsigned char *start = output->seen + fixture->guard_bytes;
    for (size_t i = 0; !*sums->fault && i < fixture->guard_bytes; i++)
        if (start[output->bytes + i] != GUARD || *(start - 1 - i) != GUARD)
            snprintf(sums->fault, sizeof sums->fault, "it wrote out of bounds, at byte %zu %s %s", i + 1,
                     start[output->bytes + i] != GUARD ? "after" : "before", output->name);
    for (size_t i = 0; output->access == SHAPECUT_ZEROED && !*sums->fault && i < output->bytes; i++)
        if (start[i])
            snprintf(sums->fault, sizeof sums->fault, "it did not leave byte %zu of %s at 0", i,
                     output->name);
}

/* A row of an output, as it was found and as it should be. */
typedef struct {
    const sc_output *output;
    size_t row;
    const unsigned char *bytes;
    double *got, *expected;
} row_pair;

static bool is_poisoned(const row_pair *pair, size_t column) {
    const sc_format *format = &pair->output->format;
    bool poisoned = pair->output->access == SHAPECUT_WRITE;
    for (size_t i = 0; i < format->block_bytes; i++)
        poisoned =
            poisoned && pair->bytes[column / format->block_elements * format->block_bytes + i] == POISON;
    return poisoned;
}

static void describe_fault(const row_pair *pair, size_t column, tally *sums) {
    const double got = pair->got[column], expected = pair->expected[column];
    const int length =
        snprintf(sums->fault, sizeof sums->fault, "%s[%zu][%zu] ", pair->output->name, pair->row, column);
    char *rest = sums->fault + length;
    const size_t room = sizeof sums->fault - (size_t)length;
    const int digits = pair->output->tolerance > 0 ? 6 : 10;
    if (is_poisoned(pair, column))
        snprintf(rest, room, "was not written");
    else if (isnan(got))
        snprintf(rest, room, "is NaN, not %.*g", digits, expected);
    else
        snprintf(rest, room, "is %.*g, not %.*g", digits, got, digits, expected);
}

static void compare_exactly(const row_pair *pair, tally *sums) {
    const sc_format *format = &pair->output->format;
    if (sc_format_is_plain(format))
        sc_floats_write_nearest(format, pair->expected, pair->output->columns, NULL);
    for (size_t i = 0; !*sums->fault && i < pair->output->columns; i++)
        if (pair->got[i] != pair->expected[i] && !(isnan(pair->got[i]) && isnan(pair->expected[i])))
            describe_fault(pair, i, sums);
}

static void compare_within(const row_pair *pair, size_t output, double size, tally *sums) {
    const double *got = pair->got, *expected = pair->expected;
    const double slack = ONE_OUTPUT_SLACK * sums->lenience * pair->output->tolerance;
    const double largest = sc_float_largest(&pair->output->format);
    double errors = 0, values = 0;
    for (size_t i = 0; i < pair->output->columns; i++) {
        const double error = got[i] - expected[i];
        if (fabs(error) <= slack * (fabs(expected[i]) + size) && isfinite(expected[i])) {
            errors += error * error;
            values += expected[i] * expected[i];
        } else if (isnan(expected[i])
                       ? !isnan(got[i]) || is_poisoned(pair, i)
                       : !(isinf(got[i]) && copysign(1 + slack, got[i]) * expected[i] > largest)) {
            describe_fault(pair, i, sums);
            return;
        }
    }
    sums->errors[output] += errors;
    sums->values[output] += values;
}

/* Lua decodes a quantised format, which is slow. So a row whose right values repeat an earlier one's must
 * have that one's bytes. */
static shapecut_status compare_row(const sc_fixture *fixture, size_t index, row_pair *pair, tally *sums) {
    const sc_output *output = pair->output;
    const sc_format *format = &output->format;
    const size_t row_bytes = sc_format_bytes(format, (int64_t)output->columns);
    pair->bytes = output->seen + fixture->guard_bytes + pair->row * row_bytes;
    if (sc_format_is_plain(format)) {
        sc_floats_read(format, pair->bytes, output->columns, pair->got);
    } else if (pair->row < output->period) {
        SC_TRY(sc_generator_decode(fixture->buffers->generator, format,
                                   output->columns / format->block_elements, pair->bytes, pair->got));
    } else {
        if (memcmp(pair->bytes, pair->bytes - output->period * row_bytes, row_bytes) != 0)
            snprintf(sums->fault, sizeof sums->fault,
                     "rows %zu and %zu of %s differ, though their inputs do not", pair->row - output->period,
                     pair->row, output->name);
        return SHAPECUT_OK;
    }
    const double size = fixture->op->expect(fixture, index, pair->row, pair->expected);
    if (output->tolerance > 0)
        compare_within(pair, index, size, sums);
    else
        compare_exactly(pair, sums);
    return SHAPECUT_OK;
}

static shapecut_status compare(const sc_fixture *fixture, size_t index, tally *sums) {
    const sc_output *output = &fixture->outputs[index];
    check_guards(fixture, output, sums);
    if (output->access == SHAPECUT_SCRATCH || output->access == SHAPECUT_ZEROED)
        return SHAPECUT_OK;
    double *got = sc_allocate(2 * output->columns, sizeof *got);
    row_pair pair = {.output = output, .got = got, .expected = got + output->columns};
    shapecut_status status = SHAPECUT_OK;
    for (; status == SHAPECUT_OK && !*sums->fault && pair.row < output->rows; pair.row++)
        status = compare_row(fixture, index, &pair, sums);
    free(got);
    return status;
}

static void judge_errors(const sc_fixture *fixture, tally *sums, sc_result *result) {
    for (size_t i = 0; !*sums->fault && i < fixture->output_count; i++) {
        const double error = sums->values[i] > 0 ? sqrt(sums->errors[i] / sums->values[i]) : 0;
        const double limit = sums->lenience * fixture->outputs[i].tolerance;
        result->error = fmax(result->error, error);
        if (error > limit)
            snprintf(sums->fault, sizeof sums->fault,
                     "in %s, the relative L2 error is %.2e, above the limit of %.2e",
                     fixture->outputs[i].name, error, limit);
    }
}

static bool repeated(const sc_fixture *fixture) {
    for (const sc_output *output = fixture->outputs; output < fixture->outputs + fixture->output_count;
         output++)
        if (output->access != SHAPECUT_SCRATCH &&
            memcmp(output->seen, output->seen_again, output->bytes + 2 * fixture->guard_bytes) != 0)
            return false;
    return true;
}

static shapecut_status verify_draws(sc_fixture *fixture, sc_launcher launcher, bool outliers, bool lenient,
                                    sc_result *result) {
    tally sums = {.lenience = lenient ? LENIENCE : 1};
    for (size_t number = 0; !*sums.fault && number < fixture->draws; number++) {
        SC_TRY(fixture->op->draw(fixture, number, outliers));
        SC_TRY(run(fixture, launcher, false));
        for (size_t i = 0; i < fixture->output_count; i++)
            SC_TRY(compare(fixture, i, &sums));
        if (fixture->op->check_sparse)
            SC_TRY(fixture->op->check_sparse(fixture, ONE_OUTPUT_SLACK * sums.lenience, sums.fault,
                                             sizeof sums.fault));
    }
    judge_errors(fixture, &sums, result);
    if (!*sums.fault && !lenient) {
        SC_TRY(run(fixture, launcher, true));
        if (!repeated(fixture))
            snprintf(sums.fault, sizeof sums.fault, "two runs on the same input gave different bits");
    }
    if (*sums.fault) {
        char *reason =
            sc_sprintf("%s%s%s", outliers ? fixture->op->hard_case : "", outliers ? ", " : "", sums.fault);
        sc_result_reject(result, SC_WRONG, reason);
        free(reason);
    }
    return SHAPECUT_OK;
}

shapecut_status sc_verify(sc_fixture *fixture, sc_launcher launcher, sc_rigour rigour, sc_result *result) {
    SC_TRY(verify_draws(fixture, launcher, false, rigour.lenient, result));
    if (!rigour.outliers || result->verdict == SC_WRONG)
        return SHAPECUT_OK;
    SC_TRY(verify_draws(fixture, launcher, true, rigour.lenient, result));
    if (fixture->op->times_hard_case || result->verdict == SC_WRONG)
        return SHAPECUT_OK;
    SC_TRY(fixture->op->draw(fixture, fixture->draws - 1, false));
    return run(fixture, launcher, false);
}

/* Whether the last launch that was verified changed an operand that it also reads. */
static bool was_updated(const sc_fixture *fixture, const sc_output *output) {
    for (size_t i = 0; output->access == SHAPECUT_UPDATE && i < output->bytes; i++)
        if (output->seen[fixture->guard_bytes + i] != output->initial[i % output->initial_bytes])
            return true;
    return false;
}

shapecut_status sc_verify_unchanged(sc_fixture *fixture, sc_result *result) {
    for (size_t i = 0; i < fixture->output_count; i++)
        if (was_updated(fixture, &fixture->outputs[i])) /* each launch started from other values */
            return SHAPECUT_OK;
    SC_TRY(download(fixture, true));
    if (!repeated(fixture))
        sc_result_reject(result, SC_WRONG, "launches back to back gave other bits than a launch alone");
    return SHAPECUT_OK;
}
