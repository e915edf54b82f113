/* The thread's error message. */
#ifndef SC_ERROR_H
#define SC_ERROR_H

#include "shapecut.h"

enum { SC_MESSAGE_BYTES = 2048 };

#define SC_PRINTF(string, first) __attribute__((format(printf, string, first)))
#define SC_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the calling function if `call` fails. Only for functions that hold nothing to free. */
#define SC_TRY(call)                           \
    do {                                       \
        const shapecut_status tried_ = (call); \
        if (tried_ != SHAPECUT_OK)             \
            return tried_;                     \
    } while (0)

void sc_set_error(const char *format, ...) SC_PRINTF(1, 2);
void sc_prefix_error(const char *format, ...) SC_PRINTF(1, 2);

/* Macros, so that the compiler and the analyser see which status comes back. */
#define sc_fail(status, ...) (sc_set_error(__VA_ARGS__), (shapecut_status)(status))
#define sc_invalid(...) sc_fail(SHAPECUT_ERROR_INVALID, __VA_ARGS__)
#define sc_no_memory() sc_fail(SHAPECUT_ERROR_NO_MEMORY, "out of memory")

/* Puts "where: " before the message of a failure that is on its way up. */
#define sc_fail_at(status, ...) (sc_prefix_error(__VA_ARGS__), (shapecut_status)(status))

#endif
