#include "autotune/measure/step_cycle.h"

#include "autotune/measure/timing.h"
#include "gen/step/model_step.h"
#include "runtime/graph/graph.h"
#include "runtime/step/rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 5, CACHE_UNIT = 256 };

typedef struct {
    sc_cycle *cycle;
    shapecut_step *step;
    shapecut_graph *graph;
    sc_step_rows rows;
    size_t left_out; /* the member whose launches are skipped, or SIZE_MAX */
} step_run;

shapecut_status sc_step_cycle_prepare(sc_buffers *buffers, const char *program, int64_t batch,
                                      int64_t context, sc_cycle *cycle) {
    const int64_t length = (context + SC_MOST_REPLAYS + CACHE_UNIT - 1) / CACHE_UNIT * CACHE_UNIT;
    cycle->context = context;
    return sc_step_memory_make(buffers, program, batch, length, &cycle->step);
}

/* Each replay adds 1 to the lengths, so they start a little below the context, and end a little above it. */
static shapecut_status rewind_rows(step_run *run) {
    const int64_t latest = run->step->sizes[SC_HISTORY] - SC_MOST_REPLAYS,
                  wanted = run->cycle->context - SC_MOST_REPLAYS / 2;
    const int64_t position = wanted < latest ? wanted : latest, count = run->step->sequences;
    for (int64_t row = 0; row < count; row++)
        sc_rows_add(&run->rows, (size_t)row, (int32_t)(row * run->step->program.vocabulary / count),
                    position > 0 ? position : 0);
    SC_TRY(sc_step_memory_rewind(&run->cycle->members.items->buffers, &run->cycle->step));
    return sc_rows_upload(&run->rows, SC_PAGES);
}

static shapecut_status launch(const void *state) {
    const step_run *run = state;
    bool skipped[SC_MOST_SEQUENCE_LAUNCHES];
    for (size_t i = 0; i < run->cycle->launches.count; i++)
        skipped[i] = run->cycle->launches.items[i] == run->left_out;
    return sc_graph_launch_each(run->graph, skipped, run->rows.stream);
}

static shapecut_status record(step_run *run, shapecut_context *context, sc_strings *kernels) {
    const sc_cycle *cycle = run->cycle;
    SC_TRY(sc_step_memory_lend(&cycle->step, context, &run->step));
    SC_TRY(shapecut_graph_create(context, &run->graph));
    SC_TRY(
        shapecut_step_record(run->step, SC_GREEDY_PARTS, run->step->sequences, cycle->context, run->graph));
    if (sc_graph_count(run->graph) != cycle->launches.count)
        return sc_invalid("the step has %zu launches, but its outline has %zu", sc_graph_count(run->graph),
                          cycle->launches.count);
    for (size_t i = 0; i < cycle->launches.count;
         i++) { /* members are in the order of their first launches */
        const char *label = NULL;
        if (cycle->launches.items[i] != kernels->count)
            continue;
        SC_TRY(sc_graph_kernel(run->graph, i, &label));
        sc_strings_add(kernels, label);
    }
    return sc_rows_begin(run->step, 0, (size_t)run->step->sequences, cycle->members.items->buffers.stream,
                         &run->rows);
}

/* ---- Verifying ---- */

/* A search changes one kernel at a time, so most have been verified before. */
static shapecut_status verify_member(sc_cycle_member *member, shapecut_context *context, const char *kernel,
                                     sc_rigour rigour, sc_result *result) {
    sc_strings *verified = &member->verified[rigour.outliers];
    for (size_t i = 0; i < verified->count; i++)
        if (strcmp(verified->items[i], kernel) == 0)
            return SHAPECUT_OK;
    shapecut_plan *plan = NULL;
    SC_TRY(shapecut_plan_text(context, sc_problem_spell(&member->problem).text, &plan));
    const shapecut_status status =
        sc_verify(&member->fixture, (sc_launcher){sc_launch_plan, plan}, rigour, result);
    shapecut_plan_destroy(plan);
    if (status == SHAPECUT_OK && !sc_cycle_blame(member, result))
        sc_strings_add(verified, kernel);
    return status;
}

static shapecut_status take_logits(step_run *run, float *logits, size_t count) {
    const sc_device *device = &run->step->context->device;
    SC_TRY(rewind_rows(run));
    SC_TRY(launch(run));
    SC_TRY(sc_rows_check_flags(&run->rows));
    return count ? device->driver->copy(device, logits, run->rows.device[SC_LOGITS], count * sizeof *logits,
                                        SC_DOWNLOAD, run->rows.stream)
                 : SHAPECUT_OK;
}

/* A kernel that is right alone may still read its input before the one before it has written that. */
static shapecut_status verify_chain(step_run *run, sc_result *result) {
    const size_t count =
        run->rows.device[SC_LOGITS] ? (size_t)(run->step->sequences * run->rows.widths[SC_LOGITS]) : 0;
    float *first = sc_allocate(2 * count + 1, sizeof *first), *second = first + count;
    shapecut_status status = take_logits(run, first, count);
    if (status == SHAPECUT_OK)
        status = take_logits(run, second, count);
    size_t i = 0;
    while (i < count && isfinite(first[i]) && first[i] == second[i])
        i++;
    if (status == SHAPECUT_OK && i < count)
        sc_result_reject(result, SC_WRONG,
                         isfinite(first[i]) ? "two runs of the step on the same input gave different logits"
                                            : "the step's logits are not all finite");
    free(first);
    return status;
}

static shapecut_status verify(step_run *run, const sc_strings *kernels, sc_rigour rigour, sc_result *result) {
    for (size_t i = 0; i < kernels->count && result->verdict != SC_WRONG; i++)
        SC_TRY(verify_member(&run->cycle->members.items[i], run->step->context, kernels->items[i], rigour,
                             result));
    return result->verdict == SC_WRONG ? SHAPECUT_OK : verify_chain(run, result);
}

/* ---- Timing ---- */

static shapecut_status time_once(step_run *run, double leader, sc_result *result) {
    SC_TRY(rewind_rows(run));
    return sc_time_work(&run->cycle->members.items->buffers, (sc_work){launch, run, 1}, leader, result);
}

static shapecut_status time_in_rounds(step_run *run, sc_result *result) {
    const size_t rounds = run->step->context->device.driver->emulated ? 1 : ROUNDS;
    double times[ROUNDS];
    for (size_t i = 0; i < rounds; i++) {
        SC_TRY(time_once(run, 0, result));
        times[i] = result->microseconds;
    }
    sc_summarise_times(times, rounds, result);
    return SHAPECUT_OK;
}

/* Chained launches overlap, so none has a time of its own. But the step can be timed without them. The whole
 * is timed again each time, since a GPU that reaches its power limit slows down. */
static shapecut_status time_op_by_op(step_run *run, double *added) {
    for (size_t member = 0; member < run->cycle->members.count; member++) {
        sc_result whole = {0}, without = {0};
        run->left_out = SIZE_MAX;
        SC_TRY(time_in_rounds(run, &whole));
        run->left_out = member;
        if (run->cycle->members.count > 1)
            SC_TRY(time_in_rounds(run, &without));
        added[member] = whole.microseconds - without.microseconds;
    }
    return SHAPECUT_OK;
}

static shapecut_status measure(step_run *run, const sc_cycle_task *task, sc_result *result,
                               sc_cycle_details *details) {
    if (task->rigour)
        SC_TRY(verify(run, &details->kernels, *task->rigour, result));
    if (result->verdict == SC_WRONG)
        return SHAPECUT_OK;
    if (task->timing == SC_TIME_ONCE)
        return time_once(run, task->leader, result);
    SC_TRY(time_in_rounds(run, result));
    SC_TRY(
        sc_step_memory_count_ids(&run->cycle->members.items->buffers, &run->cycle->step, &details->distinct));
    return task->timing == SC_TIME_OP_BY_OP ? time_op_by_op(run, details->added) : SHAPECUT_OK;
}

shapecut_status sc_step_cycle_run(sc_cycle *cycle, shapecut_context *context, const sc_cycle_task *task,
                                  sc_result *result, sc_cycle_details *details) {
    step_run run = {cycle, .left_out = SIZE_MAX};
    shapecut_status status = record(&run, context, &details->kernels);
    if (status == SHAPECUT_OK)
        status = measure(&run, task, result, details);
    if (status != SHAPECUT_OK) /* now, for a failure to free would replace the message */
        sc_result_reject(result, SC_REFUSED, shapecut_last_error());
    sc_rows_end(&run.rows);
    shapecut_graph_destroy(run.graph);
    shapecut_step_destroy(run.step);
    return SHAPECUT_OK;
}
