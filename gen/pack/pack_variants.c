/* Which specialised kernels a problem gets. */
#include "gen/pack/build.h"

#include <stdlib.h>
#include <string.h>

/* A problem's near twins differ from it in these ways, which hardly change the best parameters. As bits of a
 * number they also rank the twins: the batch matters most, so it is given up last. */
enum {
    OTHER_BIAS = 1,
    OTHER_OUT = 2,
    OTHER_DTYPE = 4,
    NO_RESIDUAL = 8,
    OTHER_LAUNCH = 16,
    NO_GATE = 32,
    ROUND_BATCH = 64,
    TWIN_COUNT = 128
};

static void set_word(char word[SC_WORD_BYTES], const char *value) {
    memmove(word, value, strlen(value) + 1);
}

static bool swap_16_bit_types(sc_problem *problem) {
    if (strcmp(problem->dtype, "bf16") != 0 && strcmp(problem->dtype, "f16") != 0)
        return false;
    const char *other = strcmp(problem->dtype, "bf16") == 0 ? "f16" : "bf16";
    if (strcmp(problem->weights, problem->dtype) == 0)
        set_word(problem->weights, other);
    if (strcmp(problem->out, problem->dtype) == 0)
        set_word(problem->out, other);
    set_word(problem->dtype, other);
    return true;
}

/* To the next power of two. What suits that batch suits a smaller one better than an unmeasured default. */
static bool round_batch(sc_problem *problem) {
    const int64_t batch = problem->batch;
    if (batch < 3 || batch > INT32_MAX)
        return false;
    for (problem->batch = 4; problem->batch < batch;)
        problem->batch *= 2;
    return problem->batch != batch;
}

/* To the bare product over the rows of both matrices. */
static bool drop_gate(sc_problem *problem) {
    if (strcmp(problem->glu, "none") == 0 || problem->n > INT32_MAX)
        return false;
    set_word(problem->glu, "none");
    problem->n *= 2;
    return true;
}

/* False if the problem has no such twin. */
static bool make_twin(sc_problem *problem, unsigned changes) {
    if ((changes & ROUND_BATCH && !round_batch(problem)) || (changes & NO_GATE && !drop_gate(problem)) ||
        (changes & NO_RESIDUAL && !problem->residual))
        return false;
    if (changes & NO_RESIDUAL)
        problem->residual = 0;
    if (changes & OTHER_BIAS)
        problem->bias = !problem->bias;
    if (changes & OTHER_OUT)
        set_word(problem->out, strcmp(problem->out, "f32") == 0 ? problem->dtype : "f32");
    if (changes & OTHER_LAUNCH)
        set_word(problem->launch, strcmp(problem->launch, "plain") == 0 ? "chained" : "plain");
    return !changes ||
           (strcmp(problem->op, "linear") == 0 && (!(changes & OTHER_DTYPE) || swap_16_bit_types(problem)));
}

static bool has_device(const sc_choices *choices, const char *device) {
    for (size_t i = 0; i < choices->count; i++)
        if (strcmp(choices->items[i].tuning.device, device) == 0)
            return true;
    return false;
}

/* A tuning whose parameters are no longer valid is passed over. */
static shapecut_status adopt(sc_generator *generator, const sc_tuning *tuning, bool borrowed,
                             const sc_problem *problem, const sc_target *target, sc_choices *choices) {
    sc_choice choice = {.origin = SC_TUNED, .tuning = *tuning};
    const shapecut_status status =
        sc_generator_emit(generator, problem, target, tuning->variant, &choice.source);
    if (status != SHAPECUT_OK)
        return status == SHAPECUT_ERROR_UNSUPPORTED ? SHAPECUT_OK : status;
    if (borrowed || strcmp(sc_source_hash(&choice.source, target).hex, tuning->hash.hex) != 0)
        choice.tuning.microseconds = 0;
    *SC_PUSH(choices) = choice;
    return SHAPECUT_OK;
}

static shapecut_status choose_tuned(sc_generator *generator, const sc_tuning_source *tunings,
                                    unsigned changes, const sc_problem *problem, const sc_target *target,
                                    sc_choices *choices) {
    sc_problem twin = *problem;
    if (!make_twin(&twin, changes))
        return SHAPECUT_OK;
    sc_tunings found = {0};
    shapecut_status status = tunings->find(tunings->state, &twin, target->arch, &found);
    for (size_t i = 0; status == SHAPECUT_OK && i < found.count; i++)
        if (!has_device(choices, found.items[i].device))
            status = adopt(generator, &found.items[i], changes != 0, problem, target, choices);
    free(found.items);
    return status;
}

static shapecut_status choose_default(sc_generator *generator, const sc_problem *problem,
                                      const sc_target *target, sc_choices *choices) {
    char *variant = NULL;
    SC_TRY(sc_generator_default(generator, problem, target, &variant));
    if (!variant)
        return SHAPECUT_OK;
    sc_choice choice = {.origin = SC_SPECIALISED};
    strncat(choice.tuning.variant, variant, sizeof choice.tuning.variant - 1);
    const shapecut_status status = sc_generator_emit(generator, problem, target, variant, &choice.source);
    if (status == SHAPECUT_OK)
        *SC_PUSH(choices) = choice;
    free(variant);
    return status;
}

shapecut_status sc_pack_variants(sc_generator *generator, const sc_tuning_source *tunings,
                                 const sc_problem *problem, const sc_target *target, sc_choices *choices) {
    *choices = (sc_choices){0};
    for (unsigned changes = 0; tunings && changes < TWIN_COUNT; changes++)
        SC_TRY(choose_tuned(generator, tunings, changes, problem, target, choices));
    return choices->count ? SHAPECUT_OK : choose_default(generator, problem, target, choices);
}

void sc_choices_free(sc_choices *choices) {
    for (size_t i = 0; i < choices->count; i++)
        sc_source_free(&choices->items[i].source);
    free(choices->items);
    *choices = (sc_choices){0};
}
