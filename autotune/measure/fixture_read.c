/* `read` only pulls bytes from memory. Its time gives the bandwidth behind the floor. */
#include "autotune/measure/fixture.h"
#include "autotune/measure/floats.h"

#include <stdlib.h>

enum { PATTERN_WORDS = 1 << 16 };

static shapecut_status prepare(sc_fixture *fixture) {
    static const sc_format sink = {.name = "f32", .block_elements = 1, .block_bytes = 4, .alignment = 4};
    fixture->facts.formats.y = sink;
    fixture->rows = fixture->columns = 1;
    SC_TRY(sc_buffers_input(fixture->buffers, SC_AREA_W, (size_t)fixture->problem.n, 1, &fixture->weights));
    uint32_t *pattern = sc_allocate(PATTERN_WORDS, sizeof *pattern);
    uint64_t random = 1;
    for (size_t i = 0; i < PATTERN_WORDS; i++)
        pattern[i] = sc_random_bits(&random);
    const shapecut_status status =
        sc_buffers_upload(fixture->buffers, &fixture->weights, pattern, PATTERN_WORDS * sizeof *pattern);
    free(pattern);
    return status;
}

static sc_values bind(const sc_fixture *fixture, const shapecut_plan *plan) {
    sc_values values = plan->values;
    values.slots[SC_SLOT_X] = (uintptr_t)fixture->weights.memory;
    values.slots[SC_SLOT_Y] = (uintptr_t)fixture->y;
    return values;
}

static shapecut_status launch(const sc_fixture *fixture, const shapecut_plan *plan, size_t) {
    const sc_values values = bind(fixture, plan);
    return sc_plan_launch(plan, &values, fixture->buffers->stream);
}

static shapecut_status kernel(const sc_fixture *fixture, const shapecut_plan *plan, const char **label) {
    const sc_values values = bind(fixture, plan);
    const sc_kernel *chosen = NULL;
    SC_TRY(sc_plan_choose(plan, &values, &chosen));
    *label = chosen->label;
    return SHAPECUT_OK;
}

const sc_fixture_op sc_read_fixture = {
    .name = "read", .prepare = prepare, .launch = launch, .kernel = kernel};
