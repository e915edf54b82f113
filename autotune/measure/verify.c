#include "autotune/measure/verify.h"

#include "autotune/measure/floats.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    POISON = 0xFF, /* a NaN in every float type */
    GUARD = 0xA5,  /* not one, so that a stray NaN shows too */
    /* One output may be off by this many tolerances. The L2 error alone would lose it among millions. */
    ONE_OUTPUT_SLACK = 8,
    LENIENCE = 8,
};

typedef struct {
    double tolerance;
    double errors, values; /* sums of squares */
    char fault[200];       /* empty while all is well */
} tally;

static shapecut_status download(const sc_fixture *fixture, unsigned char *to) {
    const sc_buffers *buffers = fixture->buffers;
    const size_t bytes = fixture->y_bytes + 2 * fixture->guard_bytes;
    SC_TRY(buffers->device->driver->synchronise(buffers->device, buffers->stream));
    if (!bytes)
        return SHAPECUT_OK;
    return buffers->device->driver->copy(buffers->device, to, fixture->y - fixture->guard_bytes, bytes,
                                         SC_DOWNLOAD, buffers->stream);
}

static shapecut_status run(const sc_fixture *fixture, sc_launcher launcher, unsigned char *to) {
    const sc_device *device = fixture->buffers->device;
    void *stream = fixture->buffers->stream;
    const size_t guard = fixture->guard_bytes;
    if (guard)
        SC_TRY(device->driver->fill(device, fixture->y - guard, GUARD, fixture->y_bytes + 2 * guard, stream));
    if (fixture->y_bytes)
        SC_TRY(device->driver->fill(device, fixture->y, POISON, fixture->y_bytes, stream));
    /* A chained kernel may read its weights before the copies that made them have ended. */
    SC_TRY(device->driver->synchronise(device, stream));
    SC_TRY(launcher.launch(launcher.state, fixture, 0));
    return download(fixture, to);
}

static void check_guards(const sc_fixture *fixture, tally *sums) {
    const unsigned char *y = fixture->seen + fixture->guard_bytes;
    for (size_t i = 0; !*sums->fault && i < fixture->guard_bytes; i++)
        if (y[fixture->y_bytes + i] != GUARD)
            snprintf(sums->fault, sizeof sums->fault, "it wrote out of bounds, at byte %zu after y", i + 1);
        else if (*(y - 1 - i) != GUARD)
            snprintf(sums->fault, sizeof sums->fault, "it wrote out of bounds, at byte %zu before y", i + 1);
}

static void describe_output(const sc_fixture *fixture, size_t row, size_t column, double got, double expected,
                            tally *sums) {
    const size_t size = fixture->facts.formats.y.block_bytes;
    const unsigned char *bytes =
        fixture->seen + fixture->guard_bytes + (row * fixture->columns + column) * size;
    bool poisoned = true;
    for (size_t i = 0; i < size; i++)
        poisoned = poisoned && bytes[i] == POISON;
    if (poisoned)
        snprintf(sums->fault, sizeof sums->fault, "y[%zu][%zu] was not written", row, column);
    else if (isnan(got))
        snprintf(sums->fault, sizeof sums->fault, "y[%zu][%zu] is NaN, not %.6g", row, column, expected);
    else
        snprintf(sums->fault, sizeof sums->fault, "y[%zu][%zu] is %.6g, not %.6g", row, column, got,
                 expected);
}

static void compare_row(const sc_fixture *fixture, size_t row, double *got, double *expected, tally *sums) {
    const sc_format *format = &fixture->facts.formats.y;
    const size_t count = fixture->columns;
    const double size = fixture->op->expect(fixture, row, expected);
    const double slack = ONE_OUTPUT_SLACK * sums->tolerance, largest = sc_float_largest(format);
    sc_floats_read(format, fixture->seen + fixture->guard_bytes + row * count * format->block_bytes, count,
                   got);
    double errors = 0, values = 0;
    for (size_t i = 0; i < count; i++) {
        const double error = got[i] - expected[i];
        if (fabs(error) <= slack * (fabs(expected[i]) + size)) {
            errors += error * error;
            values += expected[i] * expected[i];
        } else if (!(isinf(got[i]) && copysign(1 + slack, got[i]) * expected[i] > largest)) {
            describe_output(fixture, row, i, got[i], expected[i], sums);
            return;
        }
    }
    sums->errors += errors;
    sums->values += values;
}

static void compare(const sc_fixture *fixture, tally *sums) {
    double *got = sc_allocate(2 * fixture->columns, sizeof *got);
    check_guards(fixture, sums);
    for (size_t row = 0; !*sums->fault && row < fixture->rows; row++)
        compare_row(fixture, row, got, got + fixture->columns, sums);
    free(got);
}

static bool repeated(const sc_fixture *fixture) {
    return memcmp(fixture->seen, fixture->seen_again, fixture->y_bytes + 2 * fixture->guard_bytes) == 0;
}

static shapecut_status verify_draws(sc_fixture *fixture, sc_launcher launcher, bool outliers, bool lenient,
                                    sc_result *result) {
    tally sums = {.tolerance = fixture->facts.tolerance * (lenient ? LENIENCE : 1)};
    for (size_t number = 0; !*sums.fault && number < fixture->draws; number++) {
        SC_TRY(fixture->op->draw(fixture, number, outliers));
        SC_TRY(run(fixture, launcher, fixture->seen));
        compare(fixture, &sums);
    }
    const double error = sums.values > 0 ? sqrt(sums.errors / sums.values) : 0;
    if (!*sums.fault)
        result->error = fmax(result->error, error);
    if (!*sums.fault && error > sums.tolerance)
        snprintf(sums.fault, sizeof sums.fault, "the relative L2 error is %.2e, above the limit of %.2e",
                 error, sums.tolerance);
    if (!*sums.fault && !lenient) {
        SC_TRY(run(fixture, launcher, fixture->seen_again));
        if (!repeated(fixture))
            snprintf(sums.fault, sizeof sums.fault, "two runs on the same input gave different bits");
    }
    if (*sums.fault) {
        char *reason = sc_sprintf("%s%s", outliers ? "with outliers in x, " : "", sums.fault);
        sc_result_reject(result, SC_WRONG, reason);
        free(reason);
    }
    return SHAPECUT_OK;
}

shapecut_status sc_verify(sc_fixture *fixture, sc_launcher launcher, sc_rigour rigour, sc_result *result) {
    SC_TRY(verify_draws(fixture, launcher, false, rigour.lenient, result));
    if (rigour.outliers && result->verdict != SC_WRONG)
        return verify_draws(fixture, launcher, true, rigour.lenient, result);
    return SHAPECUT_OK;
}

shapecut_status sc_verify_unchanged(sc_fixture *fixture, sc_result *result) {
    SC_TRY(download(fixture, fixture->seen_again));
    if (!repeated(fixture))
        sc_result_reject(result, SC_WRONG, "launches back to back gave other bits than a launch alone");
    return SHAPECUT_OK;
}
