#include "autotune/measure/fixture.h"

#include <stdlib.h>
#include <string.h>

enum {
    ROTATED_BYTES = 300 * 1000 * 1000,
    ROTATED_BYTES_AMD =
        1000 * 1000 * 1000, /* there is a 256 MB cache behind the one that the driver reports */
    MOST_COPIES = 4096,     /* each is a node of the timed graph */
};

static const sc_fixture_op *find_op(const sc_problem *problem) {
    return strcmp(problem->op->name, "linear") == 0 ? &sc_linear_fixture : &sc_schema_fixture;
}

shapecut_status sc_fixture_can_verify(sc_generator *generator, const sc_problem *problem) {
    sc_facts facts;
    SC_TRY(sc_generator_facts(generator, problem, &facts));
    if (!facts.has_reference && find_op(problem) == &sc_schema_fixture)
        return sc_invalid("there is no reference for %s, so it cannot be verified or tuned",
                          problem->op->name);
    return SHAPECUT_OK;
}

size_t sc_rotated_bytes(const sc_device *device) {
    const size_t least = strncmp(device->arch, "gfx", 3) == 0 ? ROTATED_BYTES_AMD : ROTATED_BYTES;
    return least > 4 * device->cache_bytes ? least : 4 * device->cache_bytes;
}

size_t sc_fixture_copies(const sc_fixture *fixture, size_t bytes) {
    if (!bytes)
        return 1;
    const size_t enough = sc_rotated_bytes(fixture->buffers->device) / bytes + 1;
    const size_t copies = enough < 2 ? 2 : enough > MOST_COPIES ? MOST_COPIES : enough;
    return copies < fixture->most_copies ? copies : fixture->most_copies;
}

shapecut_status sc_launch_plan(const void *plan, const sc_fixture *fixture, size_t copy) {
    return fixture->op->launch(fixture, plan, copy);
}

shapecut_status sc_fixture_add_output(sc_fixture *fixture, sc_area area, sc_output output) {
    const sc_buffers *buffers = fixture->buffers;
    output.bytes = output.rows * sc_format_bytes(&output.format, (int64_t)output.columns);
    const size_t total = output.bytes + 2 * fixture->guard_bytes;
    SC_TRY(sc_buffers_reserve(fixture->buffers, area, total, &output.memory));
    if (total) /* a launch that is timed and not verified needs its workspace zeroed too */
        SC_TRY(buffers->device->driver->fill(buffers->device, output.memory, 0, total, buffers->stream));
    output.memory += fixture->guard_bytes;
    output.seen = sc_allocate(total, 1);
    output.seen_again = sc_allocate(total, 1);
    fixture->outputs[fixture->output_count++] = output;
    return SHAPECUT_OK;
}

shapecut_status sc_repack_on_host(const sc_buffers *buffers, const sc_format *format, size_t rows,
                                  size_t row_bytes, const unsigned char *native, unsigned char *repacked) {
    const size_t width = sc_format_bytes(format, format->tile_length), tile_bytes = width * format->tile_rows;
    uint32_t *order = sc_allocate(tile_bytes, sizeof *order);
    size_t *offsets = sc_allocate(tile_bytes, sizeof *offsets);
    const shapecut_status status = sc_generator_repack_order(buffers->generator, format, order);
    for (size_t i = 0; i < tile_bytes; i++)
        offsets[i] = order[i] / width * row_bytes + order[i] % width;
    for (size_t row = 0; status == SHAPECUT_OK && row < rows; row += format->tile_rows) {
        const size_t tail = row_bytes % width;
        for (size_t column = 0; column < row_bytes - tail; column += width)
            for (size_t i = 0; i < tile_bytes; i++)
                *repacked++ = native[row * row_bytes + column + offsets[i]];
        for (size_t i = 1; i <= format->tile_rows; i++, repacked += tail)
            memcpy(repacked, native + (row + i) * row_bytes - tail, tail);
    }
    free(offsets);
    free(order);
    return status;
}

bool sc_fixture_is_empty(const sc_fixture *fixture) {
    for (size_t i = 0; i < fixture->output_count; i++)
        if (fixture->outputs[i].access == SHAPECUT_WRITE && !fixture->outputs[i].bytes)
            return true;
    return false;
}

shapecut_status sc_fixture_prepare(sc_buffers *buffers, const sc_problem *problem, size_t most_copies,
                                   sc_fixture *fixture) {
    *fixture = (sc_fixture){
        .buffers = buffers,
        .op = find_op(problem),
        .problem = *problem,
        .most_copies = buffers->device->driver->emulated ? 1 : most_copies,
        .guard_bytes = buffers->exact ? 0 : SC_GUARD_BYTES,
    };
    SC_TRY(sc_generator_facts(buffers->generator, problem, &fixture->facts));
    SC_TRY(fixture->op->prepare(fixture));
    SC_TRY(fixture->op->draw(fixture, fixture->draws - 1, false));
    return buffers->device->driver->synchronise(buffers->device, buffers->stream);
}

void sc_fixture_free(sc_fixture *fixture) {
    if (fixture->state)
        fixture->op->release(fixture);
    for (size_t i = 0; i < fixture->output_count; i++) {
        free(fixture->outputs[i].seen);
        free(fixture->outputs[i].seen_again);
    }
    *fixture = (sc_fixture){0};
}
