#include "runtime/base/error.h"

#include <stdarg.h>
#include <stdio.h>

void sc_set_error(const char *format, ...) {
    char text[SC_MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    shapecut_set_last_error(text);
}

void sc_prefix_error(const char *format, ...) {
    char where[SC_MESSAGE_BYTES / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(where, sizeof where, format, args);
    va_end(args);
    sc_set_error("%s: %s", where, shapecut_last_error());
}
