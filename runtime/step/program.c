#include "runtime/step/program.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

const char *const sc_step_size_names[] = {"rows", "pools", "capacity", "row_pages", "history", NULL};
const char *const sc_role_names[] = {"weight", "constant", "cache", "state", "activation", "view", NULL};

static void keep(void *) {}

void sc_program_free(sc_program *program) {
    tdestroy(program->names, keep);
    free(program->text);
    free(program->pieces);
    free(program->tensors);
    free(program->sources);
    free(program->imports);
    free(program->settings);
    free(program->ops);
    free(program->arguments);
    free(program->values);
    *program = (sc_program){0};
}

int sc_program_compare_names(const void *first, const void *second) {
    return strcmp(((const sc_program_tensor *)first)->name, ((const sc_program_tensor *)second)->name);
}

const sc_program_tensor *sc_program_lookup(const sc_program *program, const char *name) {
    const sc_program_tensor *const *found = (const sc_program_tensor *const *)tfind(
        &(sc_program_tensor){.name = name}, &program->names, sc_program_compare_names);
    return found ? *found : NULL;
}

static shapecut_status refuse_part(const sc_program *program, const char *part, size_t length) {
    sc_set_error("the step %s has no part '%.*s'; it has%s", program->name, length < 40 ? (int)length : 40,
                 part, program->part_count ? "" : " none");
    for (int i = 0; i < program->part_count; i++)
        sc_set_error("%s%s %s", shapecut_last_error(), i ? "," : "", program->parts[i]);
    return SHAPECUT_ERROR_INVALID;
}

shapecut_status sc_program_parts(const sc_program *program, const char *parts, uint64_t *set) {
    *set = 0;
    for (size_t length = 0; parts && *(parts += strspn(parts, " ,")); parts += length) {
        length = strcspn(parts, " ,");
        int i = 0;
        while (i < program->part_count &&
               (strncmp(program->parts[i], parts, length) != 0 || program->parts[i][length]))
            i++;
        if (i == program->part_count)
            return refuse_part(program, parts, length);
        *set |= UINT64_C(1) << i;
    }
    return *set ? SHAPECUT_OK : sc_invalid("no part is named; give some, such as \"body head\"");
}

static double ratio(double a, double b) {
    return a > b ? a / b : b / a;
}

int64_t sc_program_context(const sc_program *program, int64_t length) {
    int64_t nearest = length;
    for (size_t i = 0; i < program->contexts.count; i++) {
        const int64_t listed = program->contexts.items[i];
        if (!i || ratio((double)listed, (double)length) < ratio((double)nearest, (double)length))
            nearest = listed;
    }
    return nearest;
}
