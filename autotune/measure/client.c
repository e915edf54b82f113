#include "autotune/measure/client.h"

#include "autotune/measure/timing.h"

#include <math.h>
#include <string.h>

/* For what no candidate has a part in: starting the driver, filling memory, loading cuBLAS. */
static const double SET_UP_SECONDS = 600;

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
    SC_SET_TEXT(client->driver, text_of(reply, "driver"));
    device->index = (int)number_of(reply, "index");
    device->sm_count = (uint32_t)number_of(reply, "sm_count");
    device->warp_width = (uint32_t)number_of(reply, "warp_width");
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

/* A request of its own, so that no candidate is blamed for it. The worker keeps a fixture that still serves.
 */
static shapecut_status prepare(sc_client *client, const sc_request *request, const char *problem) {
    sc_message reply = {0};
    shapecut_status status = client->worker ? SHAPECUT_OK : start(client, &reply);
    sc_message_free(&reply);
    reply = (sc_message){0};
    if (status == SHAPECUT_OK)
        status = set_up(client,
                        json_pack("{ss ss sb sb}", "do", "prepare", "problem", problem, "time",
                                  (int)request->time, "cublas", request->subject != SC_SUBJECT_PACK),
                        "preparing the operands", &reply);
    sc_message_free(&reply);
    return status;
}

static double time_limit(const sc_client *client, const sc_request *request) {
    if (request->seconds > 0)
        return request->seconds;
    if (request->subject != SC_SUBJECT_PACK)
        return SET_UP_SECONDS;
    const sc_problem *problem = request->problem;
    double work = 1;
    for (int i = 0; i < problem->op->key_count; i++) {
        const double number = (double)problem->values[i].number;
        const sc_key_kind kind = problem->op->keys[i].kind;
        work *= kind == SC_DIMENSION ? fmax(1, number) : kind == SC_TUNED_SIZE ? 1 + number / 8 : 1;
    }
    return 10 + work * (client->emulated ? 1e-5 : 1e-9);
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

shapecut_status sc_client_measure(sc_client *client, const sc_request *request, sc_reading *reading) {
    *reading = (sc_reading){0};
    const sc_spelling problem = sc_problem_spell(request->problem);
    SC_TRY(prepare(client, request, problem.text));
    const double limit = time_limit(client, request);
    const double seconds = request->deadline > 0 ? fmin(limit, request->deadline - sc_now()) : limit;
    reading->cut_short = seconds <= 0;
    if (reading->cut_short)
        return SHAPECUT_OK;
    json_t *fields = json_pack("{ss ss si sb sb sb sf}", "do", "measure", "problem", problem.text, "subject",
                               (int)request->subject, "verify", (int)request->verify, "outliers",
                               (int)request->outliers, "time", (int)request->time, "leader", request->leader);
    sc_message reply = {0};
    shapecut_status status = SHAPECUT_OK;
    const sc_worker_outcome outcome = ask(client, fields, request->pack, seconds, &reply);
    if (outcome == SC_WORKER_ANSWERED)
        status = take_reading(&reply, reading);
    else
        sc_result_reject(&reading->result, outcome == SC_WORKER_CRASHED ? SC_CRASHED : SC_TIMED_OUT,
                         shapecut_last_error());
    reading->cut_short = outcome == SC_WORKER_TIMED_OUT && seconds < limit;
    sc_message_free(&reply);
    return status;
}
