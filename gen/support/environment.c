#include "gen/support/environment.h"

#include "gen/support/number.h"

#include <stdlib.h>

shapecut_status sc_environment_seconds(const char *variable, double *seconds) {
    const char *text = getenv(variable);
    if (!text || !*text)
        return SHAPECUT_OK;
    if (!sc_number_decimal(text, seconds) || sc_number_is_ambiguous(text) ||
        !(*seconds > 0 && *seconds < 1e9))
        return sc_invalid("%s=%s is not a number of seconds", variable, text);
    return SHAPECUT_OK;
}
