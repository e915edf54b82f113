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
    static const sc_fixture_op *const ops[] = {&sc_linear_fixture, &sc_glu_fixture, &sc_glu_backward_fixture,
                                               &sc_read_fixture};
    for (size_t i = 0; i < SC_COUNT(ops); i++)
        if (strcmp(ops[i]->name, problem->op) == 0)
            return ops[i];
    return NULL;
}

shapecut_status sc_fixture_can_verify(const sc_problem *problem) {
    const sc_fixture_op *op = find_op(problem);
    return op && op->expect
               ? SHAPECUT_OK
               : sc_invalid("there is no reference for %s, so it cannot be verified or tuned", problem->op);
}

size_t sc_fixture_copies(const sc_fixture *fixture, size_t bytes) {
    if (!fixture->rotates || !bytes)
        return 1;
    const sc_device *device = fixture->buffers->device;
    size_t total = strncmp(device->arch, "gfx", 3) == 0 ? ROTATED_BYTES_AMD : ROTATED_BYTES;
    if (total < 4 * device->cache_bytes)
        total = 4 * device->cache_bytes;
    const size_t copies = total / bytes + 1;
    if (copies > MOST_COPIES)
        return MOST_COPIES;
    return copies < 2 ? 2 : copies;
}

static shapecut_status reserve_output(sc_fixture *fixture) {
    fixture->y_bytes = fixture->rows * fixture->columns * fixture->facts.formats.y.block_bytes;
    fixture->guard_bytes = fixture->buffers->exact ? 0 : SC_GUARD_BYTES;
    const size_t total = fixture->y_bytes + 2 * fixture->guard_bytes;
    SC_TRY(sc_buffers_reserve(fixture->buffers, SC_AREA_Y, total, &fixture->y));
    fixture->y += fixture->guard_bytes;
    fixture->seen = sc_allocate(total, 1);
    fixture->seen_again = sc_allocate(total, 1);
    return SHAPECUT_OK;
}

shapecut_status sc_fixture_prepare(sc_buffers *buffers, const sc_problem *problem, bool timed,
                                   sc_fixture *fixture) {
    *fixture = (sc_fixture){
        .buffers = buffers,
        .op = find_op(problem),
        .problem = *problem,
        .rotates = timed && !buffers->device->driver->emulated,
    };
    if (!fixture->op)
        return sc_invalid("%s cannot be measured", problem->op);
    SC_TRY(sc_generator_facts(buffers->generator, problem, &fixture->facts));
    if (!sc_problem_has(problem, SC_KEY_OUT))
        fixture->facts.formats.y = fixture->facts.formats.x;
    SC_TRY(fixture->op->prepare(fixture));
    SC_TRY(reserve_output(fixture));
    if (fixture->op->draw)
        SC_TRY(fixture->op->draw(fixture, 0, false));
    return buffers->device->driver->synchronise(buffers->device, buffers->stream);
}

void sc_fixture_free(sc_fixture *fixture) {
    if (fixture->state)
        fixture->op->release(fixture);
    free(fixture->seen);
    free(fixture->seen_again);
    *fixture = (sc_fixture){0};
}
