#include "autotune/measure/cycle.h"

#include "autotune/measure/timing.h"

#include <math.h>
#include <stdlib.h>

/* The first launch of a graph overlaps with nothing, so a graph has enough launches to make that negligible.
 */
enum { LEAST_LAUNCHES = 96, MOST_LAUNCHES = 4096 };

/* A short cycle is repeated on other copies of its weights, until the graph reads more than the caches hold.
 */
static shapecut_status count_rounds(const sc_buffers *buffers, sc_cycle *cycle) {
    double bytes[SC_MOST_SEQUENCE_PROBLEMS], total = 1;
    for (size_t i = 0; i < cycle->members.count; i++) {
        sc_facts facts;
        SC_TRY(sc_generator_facts(buffers->generator, &cycle->members.items[i].problem, &facts));
        bytes[i] = facts.bytes;
    }
    for (size_t i = 0; i < cycle->launches.count; i++)
        total += bytes[cycle->launches.items[i]];
    const double launches = (double)cycle->launches.count;
    const double wanted = fmax((double)sc_rotated_bytes(buffers->device) / total, LEAST_LAUNCHES / launches);
    cycle->rounds =
        buffers->device->driver->emulated ? 1 : (size_t)ceil(fmin(wanted, MOST_LAUNCHES / launches));
    return SHAPECUT_OK;
}

shapecut_status sc_cycle_prepare(sc_buffers *buffers, bool timed, sc_cycle *cycle) {
    SC_TRY(count_rounds(buffers, cycle));
    for (size_t i = 0; i < cycle->members.count; i++) {
        sc_cycle_member *member = &cycle->members.items[i];
        size_t uses = 0;
        for (size_t launch = 0; launch < cycle->launches.count; launch++)
            uses += cycle->launches.items[launch] == i;
        sc_buffers_share(buffers, &member->buffers);
        const shapecut_status status = sc_fixture_prepare(&member->buffers, &member->problem,
                                                          timed ? uses * cycle->rounds : 1, &member->fixture);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s", sc_problem_spell(&member->problem).text);
    }
    return SHAPECUT_OK;
}

void sc_cycle_free(sc_cycle *cycle) {
    for (size_t i = 0; i < cycle->members.count; i++) {
        sc_fixture_free(&cycle->members.items[i].fixture);
        sc_buffers_close(&cycle->members.items[i].buffers);
        sc_strings_free(&cycle->members.items[i].verified[false]);
        sc_strings_free(&cycle->members.items[i].verified[true]);
    }
    sc_step_memory_free(&cycle->step);
    free(cycle->members.items);
    free(cycle->launches.items);
    *cycle = (sc_cycle){0};
}

static shapecut_status launch_all(const void *state) {
    const sc_cycle *cycle = state;
    size_t uses[SC_MOST_SEQUENCE_PROBLEMS] = {0};
    for (size_t i = 0; i < cycle->rounds * cycle->launches.count; i++) {
        const size_t position = cycle->launches.items[i % cycle->launches.count];
        const sc_cycle_member *member = &cycle->members.items[position];
        SC_TRY(sc_launch_plan(member->plan, &member->fixture, uses[position]++ % member->fixture.copies));
    }
    return SHAPECUT_OK;
}

bool sc_cycle_blame(const sc_cycle_member *member, sc_result *result) {
    if (result->verdict != SC_WRONG)
        return false;
    char *reason = sc_sprintf("%s: %s", sc_problem_spell(&member->problem).text, result->reason);
    sc_result_reject(result, SC_WRONG, reason);
    free(reason);
    return true;
}

static shapecut_status run_planned(sc_cycle *cycle, const sc_rigour *rigour, double leader,
                                   sc_result *result) {
    sc_cycle_member *const members = cycle->members.items, *const end = members + cycle->members.count;
    for (sc_cycle_member *member = members; rigour && member < end; member++) {
        SC_TRY(sc_verify(&member->fixture, (sc_launcher){sc_launch_plan, member->plan}, *rigour, result));
        if (sc_cycle_blame(member, result))
            return SHAPECUT_OK;
    }
    SC_TRY(sc_time_work(&members->buffers, (sc_work){launch_all, cycle, cycle->rounds}, leader, result));
    for (sc_cycle_member *member = members; rigour && member < end; member++) {
        SC_TRY(sc_verify_unchanged(&member->fixture, result));
        if (sc_cycle_blame(member, result))
            break;
    }
    return SHAPECUT_OK;
}

static shapecut_status plan_member(shapecut_context *context, sc_cycle_member *member, sc_strings *kernels) {
    const char *label = NULL;
    SC_TRY(shapecut_plan_text(context, sc_problem_spell(&member->problem).text, &member->plan));
    SC_TRY(member->fixture.op->kernel(&member->fixture, member->plan, &label));
    sc_strings_add(kernels, label);
    return SHAPECUT_OK;
}

shapecut_status sc_cycle_run(sc_cycle *cycle, shapecut_context *context, const sc_cycle_task *task,
                             sc_result *result, sc_cycle_details *details) {
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < cycle->members.count; i++)
        status = plan_member(context, &cycle->members.items[i], &details->kernels);
    if (status == SHAPECUT_OK)
        status = run_planned(cycle, task->rigour, task->leader, result);
    for (size_t i = 0; i < cycle->members.count; i++) {
        shapecut_plan_destroy(cycle->members.items[i].plan);
        cycle->members.items[i].plan = NULL;
    }
    return status;
}
