/* The child's side of a client. Every kernel runs through the runtime, just as it will in production. */
#include "autotune/measure/client.h"
#include "autotune/measure/cublas.h"
#include "autotune/measure/step_cycle.h"
#include "autotune/measure/timing.h"
#include "autotune/measure/verify.h"

#include <string.h>

typedef struct {
    sc_buffers buffers;
    sc_fixture fixture;
    bool prepared, timed;
    sc_cublas *blas;
    sc_cycle cycle;
    json_t *cycle_request; /* that `cycle` was prepared for, or NULL */
} measurer;

static bool flag_of(const sc_message *request, const char *key) {
    return json_is_true(json_object_get(request->fields, key));
}

static const char *text_of(const sc_message *request, const char *key) {
    return json_string_value(json_object_get(request->fields, key));
}

static int64_t integer_of(const sc_message *request, const char *key) {
    return json_integer_value(json_object_get(request->fields, key));
}

/* JSON takes only UTF-8, and a message may hold a path or be cut in the middle of a character. */
static void set_text(sc_message *reply, const char *key, const char *text) {
    json_t *value = json_string(text);
    if (!value) {
        char ascii[1024];
        SC_SET_TEXT(ascii, text);
        for (char *at = ascii; *at; at++)
            if ((unsigned char)*at > '~')
                *at = '?';
        value = json_string(ascii);
    }
    json_object_set_new(reply->fields, key, value);
}

static void set_number(sc_message *reply, const char *key, double value) {
    json_object_set_new(reply->fields, key, json_real(value));
}

static shapecut_status describe(const sc_device *device, sc_message *reply) {
    int count = 0;
    SC_TRY(device->driver->count(&count));
    set_text(reply, "name", device->name);
    set_text(reply, "arch", device->arch);
    set_text(reply, "driver", device->driver->name);
    set_text(reply, "driver_version", device->driver_version);
    set_text(reply, "unsupported", device->unsupported);
    set_number(reply, "sm_count", device->sm_count);
    set_number(reply, "warp_width", device->warp_width);
    set_number(reply, "threads_per_sm", device->threads_per_sm);
    set_number(reply, "shared_bytes_per_sm", device->shared_bytes_per_sm);
    set_number(reply, "shared_bytes_per_block", device->shared_bytes_per_block);
    set_number(reply, "bandwidth_gbs", device->bandwidth_gbs);
    set_number(reply, "cache_bytes", (double)device->cache_bytes);
    set_number(reply, "memory_bytes", (double)device->memory_bytes);
    set_number(reply, "index", device->index);
    set_number(reply, "count", count);
    json_object_set_new(reply->fields, "emulated", json_boolean(device->driver->emulated));
    return SHAPECUT_OK;
}

static shapecut_status open_buffers(measurer *state, const sc_message *request, sc_message *reply) {
    sc_strings folders = {0};
    for (size_t at = 0; at < request->payload.size; at += strlen(request->payload.data + at) + 1)
        sc_strings_add(&folders, request->payload.data + at);
    state->buffers.exact = flag_of(request, "exact");
    const shapecut_status status = sc_buffers_open(text_of(request, "device"), &folders, &state->buffers);
    sc_strings_free(&folders);
    return status == SHAPECUT_OK ? describe(state->buffers.device, reply) : status;
}

static shapecut_status prepare(measurer *state, const sc_message *request) {
    sc_problem problem;
    SC_TRY(sc_problem_parse(text_of(request, "problem"), &problem));
    if (flag_of(request, "cublas") && !state->blas)
        SC_TRY(sc_cublas_open(&state->buffers, &state->blas));
    const bool timed = flag_of(request, "time");
    if (state->prepared && (state->timed || !timed) &&
        !(sc_problem_mismatch(&state->fixture.problem, &problem) & ~sc_problem_bit(&problem, "launch")))
        return SHAPECUT_OK;
    state->prepared = false;
    sc_fixture_free(&state->fixture);
    SC_TRY(sc_fixture_prepare(&state->buffers, &problem, timed ? SIZE_MAX : 1, &state->fixture));
    state->prepared = true;
    state->timed = timed;
    return SHAPECUT_OK;
}

static shapecut_status run_plan(sc_fixture *fixture, const shapecut_plan *plan, const sc_message *request,
                                sc_message *reply, sc_result *result) {
    const sc_launcher launcher = {sc_launch_plan, plan};
    const bool verify = flag_of(request, "verify");
    const char *label = NULL;
    SC_TRY(fixture->op->kernel(fixture, plan, &label));
    set_text(reply, "kernel", label);
    if (verify)
        SC_TRY(sc_verify(fixture, launcher, (sc_rigour){.outliers = flag_of(request, "outliers")}, result));
    if (result->verdict == SC_WRONG || !flag_of(request, "time"))
        return SHAPECUT_OK;
    SC_TRY(sc_time(fixture, launcher, json_number_value(json_object_get(request->fields, "leader")), result));
    return verify ? sc_verify_unchanged(fixture, result) : SHAPECUT_OK;
}

static shapecut_status run_pack(measurer *state, const sc_message *request, sc_message *reply,
                                sc_result *result) {
    shapecut_context *context = NULL;
    shapecut_plan *plan = NULL;
    SC_TRY(sc_buffers_open_context(&state->buffers, &context));
    shapecut_status status = shapecut_add_pack(context, request->payload.data, request->payload.size);
    if (status == SHAPECUT_OK)
        status = shapecut_plan_text(context, text_of(request, "problem"), &plan);
    /* That is no fault of the variant's, and a refusal would be stored against it for good. */
    const bool lacked_memory = status == SHAPECUT_ERROR_NO_MEMORY;
    if (status == SHAPECUT_OK)
        status = run_plan(&state->fixture, plan, request, reply, result);
    if (status != SHAPECUT_OK) /* now, for a failure to unload would replace the message */
        sc_result_reject(result, SC_REFUSED, shapecut_last_error());
    shapecut_plan_destroy(plan);
    shapecut_close(context);
    return lacked_memory ? sc_fail(SHAPECUT_ERROR_NO_MEMORY, "%s", result->reason) : SHAPECUT_OK;
}

/* After an illegal address or the like, every later call in the process fails. */
static bool is_ruined(const sc_buffers *buffers) {
    return buffers->device &&
           buffers->device->driver->synchronise(buffers->device, buffers->stream) != SHAPECUT_OK;
}

static void report(const measurer *state, sc_result result, sc_message *reply) {
    if (result.verdict == SC_REFUSED && is_ruined(&state->buffers))
        result.verdict = SC_CRASHED;
    set_text(reply, "verdict", sc_verdict_name(result.verdict));
    set_text(reply, "reason", result.reason);
    set_number(reply, "microseconds", result.microseconds);
    set_number(reply, "spread", result.spread);
    set_number(reply, "error", result.error);
}

static shapecut_status measure(measurer *state, const sc_message *request, sc_message *reply) {
    const sc_subject subject = (sc_subject)integer_of(request, "subject");
    sc_result result = {0};
    if (subject == SC_SUBJECT_PACK)
        SC_TRY(run_pack(state, request, reply, &result));
    else if (sc_cublas_time(state->blas, &state->fixture, subject == SC_SUBJECT_CUBLASLT, &result) !=
             SHAPECUT_OK)
        sc_result_reject(&result, SC_REFUSED, shapecut_last_error());
    if (!sc_verdict_is_right(result.verdict))
        state->prepared = false; /* it may have written anywhere */
    report(state, result, reply);
    return SHAPECUT_OK;
}

static void forget_cycle(measurer *state) {
    sc_cycle_free(&state->cycle);
    json_decref(state->cycle_request);
    state->cycle_request = NULL;
}

static shapecut_status prepare_sequence(measurer *state, const sc_message *request) {
    if (json_equal(state->cycle_request, request->fields))
        return SHAPECUT_OK;
    forget_cycle(state);
    state->prepared = false;
    sc_fixture_free(&state->fixture); /* so that the cycle gets its draws */
    const json_t *problems = json_object_get(request->fields, "problems");
    const json_t *launches = json_object_get(request->fields, "launches");
    for (size_t i = 0; i < json_array_size(problems); i++)
        SC_TRY(sc_problem_parse(json_string_value(json_array_get(problems, i)),
                                &SC_PUSH(&state->cycle.members)->problem));
    for (size_t i = 0; i < json_array_size(launches); i++)
        *SC_PUSH(&state->cycle.launches) = (size_t)json_integer_value(json_array_get(launches, i));
    const char *program = text_of(request, "program");
    SC_TRY(sc_cycle_prepare(&state->buffers, !program, &state->cycle));
    if (program)
        SC_TRY(sc_step_cycle_prepare(&state->buffers, program, integer_of(request, "batch"),
                                     integer_of(request, "context"), &state->cycle));
    state->cycle_request = json_incref(request->fields);
    return SHAPECUT_OK;
}

static shapecut_status run_cycle(sc_cycle *cycle, shapecut_context *context, const sc_message *request,
                                 sc_result *result, sc_cycle_details *details) {
    const json_t *sizes = json_object_get(request->fields, "packs");
    for (size_t i = 0, at = 0; i < json_array_size(sizes); i++) {
        const size_t size = (size_t)json_integer_value(json_array_get(sizes, i));
        SC_TRY(shapecut_add_pack(context, request->payload.data + at, size));
        at += size;
    }
    const sc_rigour rigour = {.outliers = flag_of(request, "outliers")};
    const sc_cycle_task task = {flag_of(request, "verify") ? &rigour : NULL,
                                json_number_value(json_object_get(request->fields, "leader")),
                                (sc_step_timing)integer_of(request, "timing")};
    return (cycle->step.owner ? sc_step_cycle_run : sc_cycle_run)(cycle, context, &task, result, details);
}

static void report_details(const sc_cycle_details *details, sc_message *reply) {
    json_t *names = json_array(), *added = json_array();
    for (size_t i = 0; i < details->kernels.count; i++) {
        json_array_append_new(names, json_string(details->kernels.items[i]));
        json_array_append_new(added, json_real(details->added[i]));
    }
    json_object_set_new(reply->fields, "kernels", names);
    json_object_set_new(reply->fields, "added", added);
    json_object_set_new(reply->fields, "distinct", json_real(details->distinct));
}

static shapecut_status measure_sequence(measurer *state, const sc_message *request, sc_message *reply) {
    shapecut_context *context = NULL;
    SC_TRY(sc_buffers_open_context(&state->buffers, &context));
    sc_result result = {0};
    sc_cycle_details details = {0};
    if (run_cycle(&state->cycle, context, request, &result, &details) != SHAPECUT_OK)
        sc_result_reject(&result, SC_REFUSED, shapecut_last_error());
    shapecut_close(context);
    report_details(&details, reply);
    sc_strings_free(&details.kernels);
    if (!sc_verdict_is_right(result.verdict))
        forget_cycle(state); /* it may have written anywhere */
    report(state, result, reply);
    return SHAPECUT_OK;
}

static void answer(void *context, const sc_message *request, sc_message *reply) {
    measurer *state = context;
    const char *task = text_of(request, "do");
    shapecut_status status = SHAPECUT_OK;
    if (task && strcmp(task, "open") == 0 && !state->buffers.context)
        status = open_buffers(state, request, reply);
    else if (task && strcmp(task, "prepare") == 0 && state->buffers.generator)
        status = prepare(state, request);
    else if (task && strcmp(task, "measure") == 0 && state->prepared)
        status = measure(state, request, reply);
    else if (task && strcmp(task, "prepare_sequence") == 0 && state->buffers.generator)
        status = prepare_sequence(state, request);
    else if (task && strcmp(task, "measure_sequence") == 0 && state->cycle_request)
        status = measure_sequence(state, request, reply);
    else
        status = sc_invalid("the measuring process got a request out of turn");
    set_number(reply, "status", status);
    if (status != SHAPECUT_OK)
        set_text(reply, "message", shapecut_last_error());
    json_object_set_new(reply->fields, "ruined", json_boolean(is_ruined(&state->buffers)));
}

int sc_measure_worker_main(void) {
    measurer state = {0};
    const int code = sc_worker_serve(answer, &state);
    sc_cublas_close(state.blas);
    forget_cycle(&state);
    sc_fixture_free(&state.fixture);
    sc_buffers_close(&state.buffers);
    return code;
}
