#include "autotune/measure/client.h"

#include "autotune/measure/timing.h"

#include <math.h>
#include <string.h>

/* For what no candidate has a part in: starting the driver, filling memory, loading cuBLAS. */
static const double SET_UP_SECONDS = 600;

static const double LEAST_TIME_LIMIT = 10;
/* The emulator shares its processor with whatever else runs, and a sanitizer slows it further. */
static const double LEAST_EMULATED_TIME_LIMIT = 120;

static const char *text_of(const sc_message *reply, const char *key) {
    const char *text = json_string_value(json_object_get(reply->fields, key));
    return text ? text : "";
}

static double number_of(const sc_message *reply, const char *key) {
    return json_number_value(json_object_get(reply->fields, key));
}

void sc_client_close(sc_client *client) {
    sc_worker_stop(client->worker);
    client->worker = NULL;
}

/* Takes over `fields`. Ends the worker unless it is fit for another request. */
static sc_worker_outcome ask(sc_client *client, json_t *fields, const sc_buffer *payload, double seconds,
                             sc_message *reply) {
    const sc_message request = {fields, payload ? *payload : (sc_buffer){0}};
    const sc_worker_outcome outcome = sc_worker_ask(client->worker, &request, seconds, reply);
    json_decref(fields);
    if (outcome != SC_WORKER_ANSWERED || json_is_true(json_object_get(reply->fields, "ruined")))
        sc_client_close(client);
    return outcome;
}

static shapecut_status status_of(const sc_message *reply) {
    const shapecut_status status = (shapecut_status)number_of(reply, "status");
    return status == SHAPECUT_OK ? status : sc_fail(status, "%s", text_of(reply, "message"));
}

static shapecut_status set_up(sc_client *client, json_t *fields, const char *what, sc_message *reply) {
    if (ask(client, fields, NULL, SET_UP_SECONDS, reply) != SC_WORKER_ANSWERED)
        return sc_fail_at(SHAPECUT_ERROR_DRIVER, "%s", what);
    return status_of(reply);
}

static void take_description(sc_client *client, const sc_message *reply) {
    sc_device *device = &client->device;
    SC_SET_TEXT(device->name, text_of(reply, "name"));
    SC_SET_TEXT(device->arch, text_of(reply, "arch"));
    SC_SET_TEXT(device->driver_version, text_of(reply, "driver_version"));
    SC_SET_TEXT(device->unsupported, text_of(reply, "unsupported"));
    SC_SET_TEXT(client->driver, text_of(reply, "driver"));
    device->index = (int)number_of(reply, "index");
    device->sm_count = (uint32_t)number_of(reply, "sm_count");
    device->warp_width = (uint32_t)number_of(reply, "warp_width");
    device->threads_per_sm = (uint32_t)number_of(reply, "threads_per_sm");
    device->shared_bytes_per_sm = (uint32_t)number_of(reply, "shared_bytes_per_sm");
    device->shared_bytes_per_block = (uint32_t)number_of(reply, "shared_bytes_per_block");
    device->bandwidth_gbs = (uint32_t)number_of(reply, "bandwidth_gbs");
    device->cache_bytes = (uint64_t)number_of(reply, "cache_bytes");
    device->memory_bytes = (uint64_t)number_of(reply, "memory_bytes");
    client->device_count = (int)number_of(reply, "count");
    client->emulated = json_is_true(json_object_get(reply->fields, "emulated"));
}

/* Paths need not be UTF-8, as JSON's strings must, so the folders travel as the payload. */
static shapecut_status start(sc_client *client, sc_message *reply) {
    json_t *fields = json_pack("{ss ss? sb}", "do", "open", "device", client->device_option, "exact",
                               (int)client->exact_buffers);
    if (!fields)
        return sc_invalid("the name of the device is not text");
    sc_buffer folders = {0};
    for (size_t i = 0; i < client->template_folders->count; i++) {
        const char *folder = client->template_folders->items[i];
        sc_buffer_append(&folders, folder, strlen(folder) + 1);
    }
    shapecut_status status = sc_worker_start("measure", &client->worker);
    if (status != SHAPECUT_OK)
        json_decref(fields);
    else if (ask(client, fields, &folders, SET_UP_SECONDS, reply) != SC_WORKER_ANSWERED)
        status = sc_fail_at(SHAPECUT_ERROR_DRIVER, "opening the device");
    else
        status = status_of(reply);
    if (status != SHAPECUT_OK)
        sc_client_close(client);
    sc_buffer_free(&folders);
    return status;
}

shapecut_status sc_client_open(sc_client *client) {
    sc_message reply = {0};
    const shapecut_status status = start(client, &reply);
    if (status == SHAPECUT_OK)
        take_description(client, &reply);
    sc_message_free(&reply);
    return status;
}

/* A request of its own, so that no candidate is blamed for it. The worker keeps operands that still serve.
 * Takes over `fields`. */
static shapecut_status prepare(sc_client *client, json_t *fields) {
    sc_message reply = {0};
    shapecut_status status = client->worker ? SHAPECUT_OK : start(client, &reply);
    sc_message_free(&reply);
    if (status == SHAPECUT_OK)
        status = set_up(client, fields, "preparing the operands", &reply);
    else
        json_decref(fields);
    sc_message_free(&reply);
    return status;
}

static double least_seconds(const sc_client *client) {
    return client->emulated ? LEAST_EMULATED_TIME_LIMIT : LEAST_TIME_LIMIT;
}

/* What is added to the time limit for a large problem. */
static double seconds_for_size(const sc_client *client, const sc_problem *problem) {
    double work = 1;
    for (int i = 0; i < problem->op->key_count; i++) {
        const double number = (double)problem->values[i].number;
        const sc_key_kind kind = problem->op->keys[i].kind;
        work *= kind == SC_DIMENSION ? fmax(1, number) : kind == SC_TUNED_SIZE ? 1 + number / 8 : 1;
    }
    return work * (client->emulated ? 1e-5 : 1e-9);
}

static shapecut_status take_reading(const sc_message *reply, sc_reading *reading) {
    SC_TRY(status_of(reply));
    sc_result *result = &reading->result;
    if (!sc_verdict_find(text_of(reply, "verdict"), &result->verdict))
        return sc_fail(SHAPECUT_ERROR_DRIVER, "the measuring process gave no verdict");
    SC_SET_TEXT(result->reason, text_of(reply, "reason"));
    SC_SET_TEXT(reading->kernel, text_of(reply, "kernel"));
    result->microseconds = number_of(reply, "microseconds");
    result->spread = number_of(reply, "spread");
    result->error = number_of(reply, "error");
    return SHAPECUT_OK;
}

static void take_details(const sc_message *reply, sc_cycle_details *details) {
    const json_t *names = json_object_get(reply->fields, "kernels");
    details->distinct = number_of(reply, "distinct");
    for (size_t i = 0; i < json_array_size(names); i++) {
        sc_strings_add(&details->kernels, json_string_value(json_array_get(names, i)));
        details->added[i] = json_number_value(json_array_get(json_object_get(reply->fields, "added"), i));
    }
}

/* Takes over `fields`, which say what to measure, and adds how. `limit` applies unless the request has its
 * own. */
static shapecut_status measure(sc_client *client, json_t *fields, const sc_request *request, double limit,
                               sc_reading *reading, sc_cycle_details *details) {
    limit = request->seconds > 0 ? request->seconds : limit;
    const double seconds = request->deadline > 0 ? fmin(limit, request->deadline - sc_now()) : limit;
    reading->cut_short = seconds <= 0;
    if (reading->cut_short) {
        json_decref(fields);
        return SHAPECUT_OK;
    }
    json_object_set_new(fields, "verify", json_boolean(request->verify));
    json_object_set_new(fields, "outliers", json_boolean(request->outliers));
    json_object_set_new(fields, "time", json_boolean(request->time));
    json_object_set_new(fields, "leader", json_real(request->leader));
    sc_message reply = {0};
    shapecut_status status = SHAPECUT_OK;
    const sc_worker_outcome outcome = ask(client, fields, request->pack, seconds, &reply);
    if (outcome == SC_WORKER_ANSWERED)
        status = take_reading(&reply, reading);
    else
        sc_result_reject(&reading->result, outcome == SC_WORKER_CRASHED ? SC_CRASHED : SC_TIMED_OUT,
                         shapecut_last_error());
    if (details)
        take_details(&reply, details);
    reading->cut_short = outcome == SC_WORKER_TIMED_OUT && seconds < limit;
    sc_message_free(&reply);
    return status;
}

shapecut_status sc_client_measure(sc_client *client, const sc_request *request, sc_reading *reading) {
    *reading = (sc_reading){0};
    const sc_spelling problem = sc_problem_spell(request->problem);
    const bool is_peer = request->subject != SC_SUBJECT_PACK;
    SC_TRY(prepare(client, json_pack("{ss ss sb sb}", "do", "prepare", "problem", problem.text, "time",
                                     (int)request->time, "cublas", (int)is_peer)));
    const double limit =
        is_peer ? SET_UP_SECONDS : least_seconds(client) + seconds_for_size(client, request->problem);
    json_t *fields =
        json_pack("{ss ss si}", "do", "measure", "problem", problem.text, "subject", (int)request->subject);
    return measure(client, fields, request, limit, reading, NULL);
}

static json_t *describe_sequence(const sc_sequence *sequence) {
    json_t *problems = json_array(), *launches = json_array();
    for (size_t i = 0; i < sequence->shapes.count; i++)
        json_array_append_new(problems,
                              json_string(sc_problem_spell(&sequence->shapes.items[i].problem).text));
    for (size_t i = 0; i < sequence->launches.count; i++)
        json_array_append_new(launches, json_integer((json_int_t)sequence->launches.items[i]));
    return json_pack("{ss so so ss* sI sI}", "do", "prepare_sequence", "problems", problems, "launches",
                     launches, "program", sequence->program, "batch", (json_int_t)sequence->batch, "context",
                     (json_int_t)sequence->context);
}

static double sequence_limit(const sc_client *client, const sc_sequence *sequence,
                             const sc_request *request) {
    double limit = least_seconds(client);
    for (const sc_shape *shape = sequence->shapes.items;
         shape < sequence->shapes.items + sequence->shapes.count; shape++)
        limit += (double)shape->count * seconds_for_size(client, &shape->problem) +
                 (request->verify ? LEAST_TIME_LIMIT : 0);
    return request->timing == SC_TIME_OP_BY_OP ? limit * (double)(sequence->shapes.count + 1) : limit;
}

/* The packs travel one after another in the payload, and their sizes in the fields. A deadline only keeps a
 * measurement from starting: ending one would cost the worker, and with it the operands of the whole
 * sequence. */
shapecut_status sc_client_measure_sequence(sc_client *client, const sc_sequence *sequence,
                                           const sc_buffer *const *packs, size_t pack_count,
                                           const sc_request *request, sc_reading *reading,
                                           sc_cycle_details *details) {
    *reading = (sc_reading){.cut_short = request->deadline > 0 && sc_now() >= request->deadline};
    if (reading->cut_short)
        return SHAPECUT_OK;
    SC_TRY(prepare(client, describe_sequence(sequence)));
    sc_buffer payload = {0};
    json_t *sizes = json_array();
    for (size_t i = 0; i < pack_count; i++) {
        sc_buffer_append(&payload, packs[i]->data, packs[i]->size);
        json_array_append_new(sizes, json_integer((json_int_t)packs[i]->size));
    }
    sc_request whole = *request;
    whole.pack = &payload;
    whole.deadline = 0;
    json_t *fields =
        json_pack("{ss so si}", "do", "measure_sequence", "packs", sizes, "timing", (int)request->timing);
    const shapecut_status status =
        measure(client, fields, &whole, sequence_limit(client, sequence, request), reading, details);
    sc_buffer_free(&payload);
    return status;
}
