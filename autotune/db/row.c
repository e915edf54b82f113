#include "autotune/db/row.h"

#include "gen/support/csv.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MOST_NUMBER 4e9
#define FIELD(member) .offset = offsetof(sc_row, member), .size = sizeof(((sc_row *)0)->member)

const sc_column sc_columns[SC_COLUMN_COUNT] = {
    {"problem", SC_TEXT, FIELD(problem)},
    {"variant", SC_TEXT, FIELD(variant)},
    {"us", SC_DECIMAL, FIELD(result.microseconds), .format = "%.3f"},
    {"spread", SC_DECIMAL, FIELD(result.spread), .format = "%.4f"},
    {"error", SC_DECIMAL, FIELD(result.error), .format = "%.2e"},
    {"status", SC_VERDICT, FIELD(result.verdict)},
    {"reason", SC_TEXT, FIELD(result.reason)},
    {"arch", SC_TEXT, FIELD(arch)},
    {"device", SC_TEXT, FIELD(device)},
    {"sm_count", SC_INTEGER, FIELD(sm_count)},
    {"bandwidth_gbs", SC_INTEGER, FIELD(bandwidth_gbs)},
    {"driver", SC_TEXT, FIELD(driver)},
    {"compiler", SC_TEXT, FIELD(compiler)},
    {"source", SC_TEXT, FIELD(source.hex)},
    {"search", SC_TEXT, FIELD(search.hex)},
    {"measured", SC_MOMENT, FIELD(measured)},
    {"context", SC_TEXT, FIELD(context.text)},
};

static const char *const verdict_names[SC_VERDICT_COUNT] = {
    [SC_TIMED] = "ok",        [SC_DROPPED] = "dropped", [SC_WRONG] = "wrong",
    [SC_REFUSED] = "refused", [SC_CRASHED] = "crashed", [SC_TIMED_OUT] = "timeout",
    [SC_STALE] = "stale",     [SC_PARTIAL] = "partial", [SC_SETTLED] = "settled",
};

const char *sc_verdict_name(sc_verdict verdict) {
    return verdict_names[verdict];
}

bool sc_verdict_find(const char *name, sc_verdict *verdict) {
    for (sc_verdict i = 0; i < SC_VERDICT_COUNT; i++)
        if (strcasecmp(verdict_names[i], name) == 0) {
            *verdict = i;
            return true;
        }
    return false;
}

void sc_set_text(char *array, size_t size, const char *text) {
    size_t length = 0;
    for (; text[length] && length + 1 < size; length++)
        array[length] = (char)((unsigned char)text[length] < ' ' ? ' ' : text[length]);
    array[length] = '\0';
}

void sc_result_reject(sc_result *result, sc_verdict verdict, const char *reason) {
    result->verdict = verdict;
    result->microseconds = result->spread = 0;
    SC_SET_TEXT(result->reason, reason);
}

static void print_moment(int64_t milliseconds, sc_buffer *text) {
    const time_t seconds = milliseconds / 1000;
    struct tm parts = {0};
    char day_and_time[64] = "";
    if (gmtime_r(&seconds, &parts))
        strftime(day_and_time, sizeof day_and_time, "%Y-%m-%dT%H:%M:%S", &parts);
    sc_buffer_printf(text, "%s.%03dZ", day_and_time, (int)(milliseconds % 1000));
}

/* Also as pandas and others write it back: "2030-01-31 23:59:00.123000+00:00". Without a zone it is UTC. */
static bool scan_moment(const char *text, int64_t *milliseconds) {
    struct tm parts = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    rest = rest && *rest && strchr("Tt ", *rest) ? strptime(rest + 1, "%H:%M:%S", &parts) : NULL;
    if (!rest)
        return false;
    *milliseconds = 0;
    const bool has_fraction = *rest == '.';
    rest += has_fraction;
    for (int64_t worth = 100; has_fraction && *rest >= '0' && *rest <= '9'; worth /= 10)
        *milliseconds += worth * (*rest++ - '0');
    if (*rest)
        rest = *rest == 'z' ? rest + 1 : strptime(rest, "%z", &zone);
    *milliseconds += (timegm(&parts) - zone.tm_gmtoff) * 1000;
    return rest && !*rest && *milliseconds >= 0 && (double)*milliseconds <= SC_LAST_MOMENT;
}

void sc_row_print(const sc_row *row, const sc_column *column, sc_buffer *text) {
    const void *field = (const char *)row + column->offset;
    char digits[512];
    switch (column->kind) {
    case SC_TEXT:
        sc_csv_write(text, field);
        break;
    case SC_INTEGER:
        sc_buffer_printf(text, "%" PRId64, *(const int64_t *)field);
        break;
    case SC_DECIMAL:
        strfromd(digits, sizeof digits, column->format, *(const double *)field);
        sc_buffer_printf(text, "%s", digits);
        break;
    case SC_MOMENT:
        print_moment(*(const int64_t *)field, text);
        break;
    case SC_VERDICT:
        sc_buffer_printf(text, "%s", sc_verdict_name(*(const sc_verdict *)field));
        break;
    }
}

static double rounded(double value, const sc_column *column) {
    char digits[512];
    strfromd(digits, sizeof digits, column->format, isfinite(value) ? value : 0);
    return strtod(digits, NULL);
}

shapecut_status sc_row_set_number(sc_row *row, const sc_column *column, double value) {
    void *field = (char *)row + column->offset;
    const bool whole = column->kind == SC_INTEGER;
    if (!(value >= 0 && value <= MOST_NUMBER) || (whole && value != floor(value)))
        return sc_invalid("%s is '%g', not %s from 0 to %g", column->name, value,
                          whole ? "a whole number" : "a number", MOST_NUMBER);
    if (whole)
        *(int64_t *)field = (int64_t)value;
    else
        *(double *)field = rounded(value, column);
    return SHAPECUT_OK;
}

shapecut_status sc_row_scan(sc_row *row, const sc_column *column, const char *text) {
    void *field = (char *)row + column->offset;
    if (column->kind == SC_MOMENT && !scan_moment(text, field))
        return sc_invalid("%s is '%.40s', not a time such as 2030-01-31T23:59:00.000Z", column->name, text);
    if (column->kind == SC_VERDICT && !sc_verdict_find(text, field))
        return sc_invalid("%s is '%.40s', not a status such as settled", column->name, text);
    if (column->kind == SC_TEXT && strlen(text) >= column->size)
        return sc_invalid("%s is longer than %zu characters", column->name, column->size - 1);
    if (column->kind == SC_TEXT)
        sc_set_text(field, column->size, text);
    return SHAPECUT_OK;
}

void sc_row_stamp(sc_row *row) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    row->measured = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    for (const sc_column *column = sc_columns; column < sc_columns + SC_COLUMN_COUNT; column++)
        if (column->kind == SC_DECIMAL) {
            double *field = (void *)((char *)row + column->offset);
            *field = rounded(*field, column);
        }
}
