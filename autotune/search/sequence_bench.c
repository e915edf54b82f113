#include "autotune/search/sequence_bench.h"

#include "runtime/plan/rule_order.h"

#include <stdlib.h>
#include <string.h>

shapecut_status sc_sequence_bench_open(sc_sequence_bench *bench) {
    const sc_testbed *testbed = bench->testbed;
    sc_build *build = sc_build_begin(testbed->generator, testbed->compiler, NULL);
    shapecut_status status =
        sc_testbed_add_generals(testbed, &bench->sequence->shapes, SC_GENERALS_IF_NEEDED, build);
    if (status == SHAPECUT_OK)
        status = sc_build_finish(build, NULL, &bench->generals);
    sc_build_free(build);
    return status;
}

void sc_sequence_bench_close(sc_sequence_bench *bench) {
    for (size_t i = 0; i < bench->kernels.count; i++) {
        sc_candidate *kernel = bench->kernels.items[i];
        sc_candidate_free(kernel);
        free((void *)kernel->variant);
        free(kernel);
    }
    free((void *)bench->kernels.items);
    sc_buffer_free(&bench->generals);
}

/* A variant that was refused stays in the list, with no hash, so that the templates are not asked again. */
sc_candidate *sc_sequence_bench_kernel(sc_sequence_bench *bench, size_t position, const char *variant) {
    const sc_problem *problem = &bench->sequence->shapes.items[position].problem;
    for (size_t i = 0; i < bench->kernels.count; i++) {
        sc_candidate *known = bench->kernels.items[i];
        if (known->problem == problem && strcmp(known->variant, variant) == 0)
            return *known->hash.hex ? known : NULL;
    }
    sc_candidate *kernel = *SC_PUSH(&bench->kernels) = sc_allocate(1, sizeof *kernel);
    return sc_candidate_begin(bench->testbed, problem, sc_sprintf("%s", variant), kernel) == SHAPECUT_OK
               ? kernel
               : NULL;
}

static sc_rule rule_of(const sc_choice *choice, const sc_problem *problem, const sc_target *target) {
    return (sc_rule){.problem = *problem,
                     .arch = target->arch,
                     .origin = choice->origin,
                     .device = choice->tuning.device,
                     .sm_count = choice->tuning.sm_count,
                     .bandwidth_gbs = choice->tuning.bandwidth_gbs};
}

/* A pack has a choice for each tuned device, of which the runtime takes the one for the most similar. */
static const sc_choice *launched_choice(const sc_testbed *testbed, const sc_problem *problem,
                                        const sc_choices *choices) {
    const sc_choice *best = choices->items;
    for (size_t i = 1; i < choices->count; i++) {
        const sc_rule next = rule_of(&choices->items[i], problem, &testbed->target),
                      so_far = rule_of(best, problem, &testbed->target);
        sc_criterion decisive = SC_BY_PACK;
        if (sc_rule_compare(&next, &so_far, &testbed->client.device, problem, &decisive) < 0)
            best = &choices->items[i];
    }
    return best;
}

shapecut_status sc_sequence_bench_lineup(sc_sequence_bench *bench, const sc_tuning_source *tunings,
                                         sc_lineup *lineup) {
    const sc_testbed *testbed = bench->testbed;
    *lineup = (sc_lineup){0};
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < bench->sequence->shapes.count; i++) {
        const sc_problem *problem = &bench->sequence->shapes.items[i].problem;
        sc_choices choices;
        status = sc_pack_variants(testbed->generator, tunings, problem, &testbed->target, &choices);
        if (status == SHAPECUT_OK && choices.count)
            lineup->kernels[i] = sc_sequence_bench_kernel(
                bench, i, launched_choice(testbed, problem, &choices)->tuning.variant);
        sc_choices_free(&choices);
    }
    return status;
}

shapecut_status sc_sequence_bench_measure(sc_sequence_bench *bench, const sc_lineup *lineup,
                                          sc_request request, sc_reading *reading) {
    const sc_buffer *packs[SC_MOST_SEQUENCE_PROBLEMS + 1] = {&bench->generals};
    size_t count = 1;
    for (size_t i = 0; i < bench->sequence->shapes.count; i++) {
        sc_candidate *kernel = lineup->kernels[i];
        if (!kernel)
            continue;
        SC_TRY(sc_candidate_build(bench->testbed, kernel, request.deadline, reading));
        if (!kernel->pack.size)
            return SHAPECUT_OK;
        packs[count++] = &kernel->pack;
    }
    request.time = true;
    request.seconds = bench->time_limit;
    return sc_client_measure_sequence(&bench->testbed->client, bench->sequence, packs, count, &request,
                                      reading, NULL);
}
