#include "autotune/measure/testbed.h"

#include "autotune/measure/timing.h"

#include <stdlib.h>

shapecut_status sc_testbed_open(sc_testbed *testbed) {
    SC_TRY(sc_client_open(&testbed->client));
    const sc_device *device = &testbed->client.device;
    SC_TRY(testbed->client.emulated ? sc_generator_target(testbed->generator, device->arch, &testbed->target)
                                    : sc_generator_target_of(testbed->generator, device, &testbed->target));
    return sc_generator_formats(testbed->generator, &testbed->formats);
}

void sc_testbed_close(sc_testbed *testbed) {
    sc_client_close(&testbed->client);
    free(testbed->formats.items);
    testbed->formats = (sc_formats){0};
}

shapecut_status sc_candidate_begin(const sc_testbed *testbed, const sc_problem *problem, const char *variant,
                                   sc_candidate *candidate) {
    *candidate = (sc_candidate){.problem = problem, .variant = variant};
    SC_TRY(sc_generator_emit(testbed->generator, problem, &testbed->target, variant, &candidate->source));
    candidate->hash = sc_source_hash(&candidate->source, &testbed->target);
    candidate->job = sc_compiler_submit(testbed->compiler, &candidate->source, &testbed->target);
    sc_buffer_free(&candidate->source.text);
    return SHAPECUT_OK;
}

static shapecut_status make_pack(const sc_testbed *testbed, sc_candidate *candidate) {
    const sc_rule rule = {
        .problem = *candidate->problem,
        .arch = testbed->target.arch,
        .variant = candidate->variant,
        .entry = candidate->source.entry,
        .origin = SC_SPECIALISED,
        .launch = candidate->source.launch,
    };
    sc_buffer binary = {0};
    sc_pack_writer writer = {0};
    const shapecut_status status = sc_job_finish(candidate->job, &binary);
    candidate->job = NULL;
    if (status == SHAPECUT_OK) {
        sc_pack_writer_add(&writer, &rule, &binary);
        sc_pack_writer_finish(&writer, &testbed->formats, &candidate->pack);
    }
    sc_pack_writer_free(&writer);
    sc_buffer_free(&binary);
    return status;
}

shapecut_status sc_candidate_build(const sc_testbed *testbed, sc_candidate *candidate, double deadline,
                                   sc_reading *reading) {
    *reading = (sc_reading){0};
    while (candidate->job && deadline > 0 && !sc_job_wait(candidate->job, 0.05)) {
        reading->cut_short = sc_now() >= deadline;
        if (reading->cut_short)
            return SHAPECUT_OK;
    }
    const bool was_compiling = candidate->job;
    const shapecut_status status = was_compiling ? make_pack(testbed, candidate) : SHAPECUT_OK;
    if (status == SHAPECUT_ERROR_NO_MEMORY)
        return status;
    if (was_compiling)
        candidate->unbuilt = status != SHAPECUT_OK && status != SHAPECUT_ERROR_INVALID;
    if (!candidate->pack.size)
        sc_result_reject(&reading->result, SC_REFUSED,
                         was_compiling ? shapecut_last_error() : "it did not compile");
    return SHAPECUT_OK;
}

shapecut_status sc_candidate_measure(const sc_testbed *testbed, sc_client *client, sc_candidate *candidate,
                                     sc_request request, sc_reading *reading) {
    SC_TRY(sc_candidate_build(testbed, candidate, request.deadline, reading));
    if (!candidate->pack.size)
        return SHAPECUT_OK;
    request.problem = candidate->problem;
    request.pack = &candidate->pack;
    return sc_client_measure(client, &request, reading);
}

void sc_candidate_free(sc_candidate *candidate) {
    if (candidate->job)
        sc_job_cancel(candidate->job);
    candidate->job = NULL;
    sc_buffer_free(&candidate->pack);
}

sc_hash sc_variant_hash(sc_generator *generator, const sc_problem *problem, const sc_target *target,
                        const char *variant) {
    sc_source source;
    if (sc_generator_emit(generator, problem, target, variant, &source) != SHAPECUT_OK)
        return (sc_hash){0};
    const sc_hash hash = sc_source_hash(&source, target);
    sc_source_free(&source);
    return hash;
}

shapecut_status sc_testbed_add_generals(const sc_testbed *testbed, const sc_shapes *shapes,
                                        sc_generals_wanted generals, sc_build *build) {
    sc_shapes wanted = {0}; /* borrows the shapes' strings */
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < shapes->count; i++) {
        char *variant = NULL;
        if (generals == SC_GENERALS_IF_NEEDED)
            status = sc_generator_default(testbed->generator, &shapes->items[i].problem, &testbed->target,
                                          &variant);
        if (!variant)
            *SC_PUSH(&wanted) = shapes->items[i];
        free(variant);
    }
    if (status == SHAPECUT_OK && wanted.count)
        status = sc_build_add_generals(build, &wanted, &testbed->target);
    free(wanted.items);
    return status;
}

shapecut_status sc_testbed_pack(const sc_testbed *testbed, const sc_tuning_source *tunings,
                                const sc_shapes *shapes, sc_generals_wanted generals, sc_buffer *pack) {
    sc_build *build = sc_build_begin(testbed->generator, testbed->compiler, tunings);
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && generals != SC_GENERALS_ONLY && i < shapes->count; i++)
        status = sc_build_add_problem(build, &shapes->items[i].problem, &testbed->target);
    if (status == SHAPECUT_OK)
        status = sc_testbed_add_generals(testbed, shapes, generals, build);
    if (status == SHAPECUT_OK)
        status = sc_build_finish(build, NULL, pack);
    sc_build_free(build);
    return status;
}

shapecut_status sc_testbed_bandwidth(sc_testbed *testbed, double *bandwidth) {
    int64_t bytes = testbed->client.emulated ? 1 << 20 : 1 << 30;
    while (!testbed->client.emulated && (uint64_t)bytes > testbed->client.device.memory_bytes / 4)
        bytes /= 2;
    sc_shape shape = {0};
    SC_TRY(sc_problem_begin(&shape.problem, "read"));
    SC_TRY(sc_problem_set_number(&shape.problem, "n", bytes));
    SC_TRY(sc_problem_finish(&shape.problem));
    sc_buffer pack = {0};
    sc_reading reading = {0};
    shapecut_status status = sc_testbed_pack(testbed, NULL, &(sc_shapes){.items = &shape, .count = 1},
                                             SC_GENERALS_IF_NEEDED, &pack);
    if (status == SHAPECUT_OK)
        status = sc_client_measure(&testbed->client,
                                   &(sc_request){&shape.problem, .pack = &pack, .time = true}, &reading);
    if (status == SHAPECUT_OK && !(reading.result.microseconds > 0))
        status = sc_fail(SHAPECUT_ERROR_DRIVER, "%s", reading.result.reason);
    *bandwidth = status == SHAPECUT_OK ? (double)bytes / reading.result.microseconds : 0;
    sc_buffer_free(&pack);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "measuring the read bandwidth");
}

double sc_testbed_floor(const sc_testbed *testbed, const sc_problem *problem, double bandwidth) {
    sc_facts facts;
    const bool known =
        bandwidth > 0 && sc_generator_facts(testbed->generator, problem, &facts) == SHAPECUT_OK;
    return known ? facts.bytes / bandwidth : 0;
}

double sc_testbed_sequence_floor(const sc_testbed *testbed, const sc_sequence *sequence, double bandwidth) {
    double sum = 0;
    for (size_t i = 0; i < sequence->shapes.count; i++) {
        const sc_shape *shape = &sequence->shapes.items[i];
        sum += (double)shape->count * sc_testbed_floor(testbed, &shape->problem, bandwidth);
    }
    return sum;
}
