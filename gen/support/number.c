#include "gen/support/number.h"

#include "gen/support/buffer.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

/* Whether the text starts with `mark` and exactly three digits. */
static bool is_group(const char *text, char mark) {
    return *text == mark && strspn(text + 1, DIGITS) == 3;
}

/* A copy without the marks between thousands, if they can be nothing else: "4 096", "1,048,576", "1.216,25".
 */
static char *ungrouped(const char *text) {
    const size_t lead = strspn(text, DIGITS);
    const char mark = text[lead];
    char *copy = sc_sprintf("%s", text);
    if (!lead || lead > 3 || *text == '0' || !mark || !strchr(" ,.", mark))
        return copy;
    const char *rest = text + lead;
    size_t groups = 0;
    for (; is_group(rest, mark); rest += 4)
        groups++;
    const bool has_decimals = (*rest == ',' || *rest == '.') && *rest != mark;
    if ((*rest && !has_decimals) || (mark != ' ' && groups < 2 && !has_decimals))
        return copy;
    char *out = copy + lead;
    for (const char *at = text + lead; *at; at++)
        if (at >= rest || *at != mark)
            *out++ = *at;
    *out = '\0';
    return copy;
}

/* Moves the decimals of 4.096E+03 into `value`, which holds the 4. All the digits must be there to move. */
static bool apply_exponent(const char *decimals, size_t places, int64_t *value) {
    const char *exponent = decimals + places;
    if (*value < 0 || *value > 9 || strncasecmp(exponent, "e+0", 3) != 0 ||
        strspn(exponent + 3, DIGITS) != 1 || exponent[4])
        return false;
    const size_t shift = (size_t)(exponent[3] - '0');
    if (shift > places || shift + strspn(decimals + shift, "0") != places)
        return false;
    for (size_t i = 0; i < shift; i++)
        *value = 10 * *value + (decimals[i] - '0');
    return true;
}

static bool read_whole(const char *text, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (errno || end == text)
        return false;
    if (!*end)
        return true;
    const char *decimals = end + 1;
    const size_t places = strspn(decimals, DIGITS);
    if ((*end != '.' && *end != ',') || !places)
        return false;
    if (decimals[places])
        return *text != '-' && apply_exponent(decimals, places, value);
    return places <= 2 && strspn(decimals, "0") == places;
}

bool sc_number_whole(const char *text, int64_t *value) {
    char *copy = ungrouped(text);
    const bool is_number = read_whole(copy, value);
    free(copy);
    return is_number;
}

bool sc_number_decimal(const char *text, double *value) {
    char *copy = ungrouped(text), *end = NULL;
    char *mark = copy + strspn(copy, DIGITS);
    if (*mark == ',')
        *mark = '.';
    *value = strtod(copy, &end);
    const bool is_number = end != copy && !*end && isfinite(*value);
    free(copy);
    return is_number;
}

bool sc_number_is_ambiguous(const char *text) {
    const size_t digits = strspn(text, DIGITS);
    const char *comma = text + digits;
    return digits && digits <= 3 && *text != '0' && is_group(comma, ',') && !comma[4];
}
