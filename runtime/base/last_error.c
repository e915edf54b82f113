/* Apart from error.c, of which the shared library of models has a copy: a thread has only one message. */
#include "runtime/base/error.h"

#include <string.h>

static _Thread_local char message[SC_MESSAGE_BYTES];

const char *shapecut_last_error(void) {
    return message;
}

void shapecut_set_last_error(const char *text) {
    const size_t length = text ? strnlen(text, sizeof message - 1) : 0;
    if (length)
        memmove(message, text, length); /* it may be a part of the old message */
    message[length] = '\0';
}
