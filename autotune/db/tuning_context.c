#include "autotune/db/tuning_context.h"

#include <stdio.h>
#include <string.h>

#define WITHOUT "without="
#define SEQUENCE "sequence="

sc_tuning_context sc_tuning_context_make(const char *left_out, const char *sequence) {
    sc_tuning_context context;
    snprintf(context.text, sizeof context.text, "%s%s%s%s%s", *left_out ? WITHOUT : "", left_out,
             *left_out && *sequence ? " " : "", *sequence ? SEQUENCE : "", sequence);
    return context;
}

sc_left_out sc_tuning_context_left_out(const sc_tuning_context *context) {
    sc_left_out left_out = {0};
    if (strncmp(context->text, WITHOUT, strlen(WITHOUT)) == 0) {
        const char *names = context->text + strlen(WITHOUT);
        snprintf(left_out.names, sizeof left_out.names, "%.*s", (int)strcspn(names, " "), names);
    }
    return left_out;
}

bool sc_tuning_context_has_sequence(const sc_tuning_context *context) {
    return strstr(context->text, SEQUENCE);
}

bool sc_tuning_contexts_are_kin(const sc_tuning_context *first, const sc_tuning_context *second) {
    const size_t shared = strcspn(first->text, ".") + 1;
    return strncmp(first->text, second->text, shared) == 0 && strcmp(first->text, second->text) != 0;
}
