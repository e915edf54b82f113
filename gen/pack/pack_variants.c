/* Which specialised kernels a problem gets. */
#include "gen/pack/build.h"

#include <stdlib.h>
#include <string.h>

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
                                    const sc_problem *lender, const sc_problem *problem,
                                    const sc_target *target, sc_choices *choices) {
    sc_tunings found = {0};
    shapecut_status status = tunings->find(tunings->state, lender, target->arch, &found);
    for (size_t i = 0; status == SHAPECUT_OK && i < found.count; i++)
        if (!has_device(choices, found.items[i].device))
            status = adopt(generator, &found.items[i], lender != problem, problem, target, choices);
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
    sc_problems similar = {0};
    shapecut_status status =
        tunings ? choose_tuned(generator, tunings, problem, problem, target, choices) : SHAPECUT_OK;
    if (status == SHAPECUT_OK && tunings)
        status = sc_generator_similar(generator, problem, &similar);
    for (size_t i = 0; status == SHAPECUT_OK && i < similar.count; i++)
        status = choose_tuned(generator, tunings, &similar.items[i], problem, target, choices);
    free(similar.items);
    SC_TRY(status);
    return choices->count ? SHAPECUT_OK : choose_default(generator, problem, target, choices);
}

void sc_choices_free(sc_choices *choices) {
    for (size_t i = 0; i < choices->count; i++)
        sc_source_free(&choices->items[i].source);
    free(choices->items);
    *choices = (sc_choices){0};
}
