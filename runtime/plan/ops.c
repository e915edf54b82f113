#include "runtime/plan/ops.h"

#include "runtime/ops/convert.h"
#include "runtime/ops/linear.h"

#include <string.h>

bool sc_is_float(const char *type) {
    return strcmp(type, "bf16") == 0 || strcmp(type, "f16") == 0 || strcmp(type, "f32") == 0;
}

shapecut_status sc_problem_check(const sc_problem *problem, const sc_operand_formats *formats) {
    if (strcmp(problem->op, "linear") == 0)
        return sc_linear_check(problem, formats);
    if (strcmp(problem->op, "convert") == 0)
        return sc_convert_check(problem->n, &formats->x, &formats->y);
    if (strcmp(problem->op, "add") == 0)
        return sc_convert_check(problem->n, &formats->w, &formats->x);
    if (strcmp(problem->op, "repack") == 0)
        return sc_format_check_repack(&formats->w, problem->n, problem->k);
    if (*problem->act && !sc_is_float(problem->dtype))
        return sc_invalid("dtype=%s is not bf16, f16 or f32", problem->dtype);
    return SHAPECUT_OK;
}

/* 1 for the first of the words, and so on; 0 for none of them. */
static uint64_t place_among(const char *word, const char *first, const char *second, const char *third) {
    const char *const words[] = {first, second, third};
    for (size_t i = 0; i < SC_COUNT(words); i++)
        if (words[i] && strcmp(word, words[i]) == 0)
            return i + 1;
    return 0;
}

sc_values sc_problem_values(const sc_problem *problem) {
    const uint64_t act =
        place_among(*problem->act ? problem->act : problem->glu, "gelu", "gelu_tanh", "silu");
    return (sc_values){{
        [SC_SLOT_ONE] = 1,
        [SC_SLOT_N] = (uint64_t)problem->n,
        [SC_SLOT_K] = (uint64_t)problem->k,
        [SC_SLOT_ROWS] = (uint64_t)problem->n * (act ? 2 : 1),
        [SC_SLOT_OUT_F32] = strcmp(problem->out, "f32") == 0,
        [SC_SLOT_SCALING] = place_among(problem->scales, "tensor", "row", "block"),
        [SC_SLOT_NORM] = place_among(problem->norm, "rms", "rms1p", NULL),
        [SC_SLOT_ACT] = act,
        [SC_SLOT_BATCH] = 1,
        [SC_SLOT_COLUMNS] = 1,
    }};
}

void sc_values_set_batch(sc_values *values, uint64_t batch) {
    values->slots[SC_SLOT_BATCH] = batch;
    values->slots[SC_SLOT_COLUMNS] = batch * (values->slots[SC_SLOT_NORM] ? 2 : 1);
    values->slots[SC_SLOT_ELEMENTS] = batch * values->slots[SC_SLOT_N];
}
