#include "gen/support/number.h"

#include "gen/support/buffer.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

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

bool sc_number_whole(const char *text, int64_t *value) {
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

bool sc_number_decimal(const char *text, double *value) {
    char *copy = sc_sprintf("%s", text), *end = NULL;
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
    return digits && digits <= 3 && *text != '0' && *comma == ',' && strspn(comma + 1, DIGITS) == 3 &&
           strcspn(comma + 1, ",.") == 3;
}
