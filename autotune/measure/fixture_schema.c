/* The fixture of any op. All that it only reads, or that is sparse, is rotated, and so is timed from memory.
 */
#include "autotune/measure/draw.h"
#include "autotune/measure/fixture.h"
#include "autotune/measure/padding.h"
#include "autotune/measure/sparse.h"

#include <stdlib.h>
#include <string.h>

/* Padded operands pass through the host, so larger problems stay dense. */
enum { MOST_PADDED_BYTES = 64 << 20, KEPT_ALIGNMENT = 256 };

/* In the hard case, draws take these two in turn. */
typedef enum { DENSE, PADDED, MISALIGNED } placing;

typedef struct {
    sc_draw_sizes sizes;
    sc_input inputs[SC_MAX_OPERANDS];
    int operand_of[SC_MAX_OPERANDS]; /* each output */
    sc_draw_set *draws;
    const sc_draw *current;
    bool pads;
    placing placing;
} schema_state;

static size_t bytes_of(const sc_operand_size *size, size_t length) {
    return sc_format_bytes(&size->format, (int64_t)length);
}

static shapecut_status add_output(sc_fixture *fixture, int index) {
    schema_state *state = fixture->state;
    const sc_operand *operand = &fixture->problem.op->operands[index];
    const sc_operand_size *size = &state->sizes.operands[index];
    const double tolerance = fixture->facts.operands[index].tolerance;
    const size_t wanted =
        tolerance > 0 && size->period ? (SC_LEAST_OUTPUTS + size->period - 1) / size->period : 1;
    fixture->draws = wanted > fixture->draws ? wanted : fixture->draws;
    state->operand_of[fixture->output_count] = index;
    const size_t columns = size->row_length ? size->row_length : 1;
    return sc_fixture_add_output(fixture, (sc_area)index,
                                 (sc_output){operand->name, operand->access, size->format, tolerance,
                                             size->length / columns, columns,
                                             .period = size->period / columns});
}

/* Where a launch reads only part of its inputs, it is that part which must not stay in a cache. */
static size_t count_copies(const sc_fixture *fixture, size_t input_bytes) {
    const size_t least = sc_fixture_copies(fixture, input_bytes);
    if (!fixture->facts.reads_part || !input_bytes)
        return least;
    const size_t wanted = sc_fixture_copies(fixture, (size_t)fixture->facts.bytes);
    const size_t fitting = fixture->buffers->device->memory_bytes / 4 / input_bytes;
    return fitting < least ? least : wanted < fitting ? wanted : fitting;
}

static shapecut_status prepare(sc_fixture *fixture) {
    schema_state *state = fixture->state = sc_allocate(1, sizeof *state);
    const sc_op *op = fixture->problem.op;
    const sc_operand_size *sizes = state->sizes.operands;
    SC_TRY(sc_draw_sizes_of(fixture->buffers->generator, &fixture->facts, &state->sizes));
    size_t bytes = 0;
    for (int i = 0; i < op->operand_count; i++)
        bytes += sizes[i].taken && sizes[i].is_input ? bytes_of(&sizes[i], sizes[i].length) : 0;
    fixture->copies = count_copies(fixture, bytes);
    fixture->draws = fixture->facts.draws;
    for (int i = 0; i < op->operand_count; i++)
        if (sizes[i].taken && sizes[i].is_input)
            SC_TRY(sc_buffers_input(fixture->buffers, (sc_area)i, bytes_of(&sizes[i], sizes[i].length),
                                    fixture->copies, &state->inputs[i]));
        else if (sizes[i].taken)
            SC_TRY(add_output(fixture, i));
    for (size_t i = 0; i < fixture->output_count; i++)
        bytes += fixture->outputs[i].bytes;
    state->pads = bytes <= MOST_PADDED_BYTES;
    if (state->pads && fixture->draws < 2)
        fixture->draws = 2;
    state->draws = sc_draw_set_take(fixture->buffers, &fixture->problem, fixture->draws);
    return SHAPECUT_OK;
}

static void release(sc_fixture *fixture) {
    schema_state *state = fixture->state;
    if (state->draws)
        sc_draw_set_give_back(fixture->buffers, state->draws);
    free(state);
}

/* The period fills what the reference sees, and that fills the whole. */
static shapecut_status upload(const sc_fixture *fixture, int index, const unsigned char *bytes) {
    const schema_state *state = fixture->state;
    const sc_operand_size *size = &state->sizes.operands[index];
    const size_t count = bytes_of(size, size->period);
    const size_t seen = bytes_of(size, size->seen);
    unsigned char *repacked = fixture->facts.operands[index].repacked ? sc_allocate(count, 1) : NULL;
    shapecut_status status = SHAPECUT_OK;
    if (repacked)
        status = sc_repack_on_host(fixture->buffers, &size->format, size->period / size->row_length,
                                   bytes_of(size, size->row_length), bytes, repacked);
    if (status == SHAPECUT_OK)
        status = sc_buffers_upload(fixture->buffers, &(sc_input){state->inputs[index].memory, seen, 1, seen},
                                   repacked ? repacked : bytes, count);
    free(repacked);
    return status == SHAPECUT_OK ? sc_buffers_spread(fixture->buffers, &state->inputs[index], seen) : status;
}

static shapecut_status draw(sc_fixture *fixture, size_t number, bool hard) {
    schema_state *state = fixture->state;
    state->placing = !hard || !state->pads ? DENSE : number % 2 ? MISALIGNED : PADDED;
    sc_draw *wanted = &state->draws->items[number];
    const bool is_new = wanted != state->current;
    if (!wanted->made) {
        sc_draw_free(wanted);
        SC_TRY(sc_draw_make(fixture->buffers, &fixture->facts, &state->sizes, number, wanted));
    }
    state->current = wanted;
    for (size_t i = 0; i < fixture->output_count; i++) {
        const sc_operand_size *size = &state->sizes.operands[state->operand_of[i]];
        fixture->outputs[i].initial = wanted->bytes[state->operand_of[i]];
        fixture->outputs[i].initial_bytes = bytes_of(size, size->period);
    }
    for (int i = 0; i < fixture->problem.op->operand_count; i++)
        if (state->inputs[i].bytes && (is_new || state->sizes.operands[i].sparse))
            SC_TRY(upload(fixture, i, wanted->bytes[i]));
    return SHAPECUT_OK;
}

static double expect(const sc_fixture *fixture, size_t output, size_t row, double *values) {
    const schema_state *state = fixture->state;
    const sc_output *own = &fixture->outputs[output];
    const int index = state->operand_of[output];
    memcpy(values, state->current->values[index] + row % own->period * own->columns,
           own->columns * sizeof *values);
    return state->current->rms[index];
}

static shapecut_status check_sparse(const sc_fixture *fixture, double tolerances, char *fault, size_t room) {
    const schema_state *state = fixture->state;
    for (int i = 0; !*fault && i < fixture->problem.op->operand_count; i++) {
        const sc_sparse sparse = {fixture->problem.op->operands[i].name,
                                  &state->sizes.operands[i],
                                  state->inputs[i].memory,
                                  state->current->bytes[i],
                                  &state->current->changes[i],
                                  tolerances * fixture->facts.operands[i].tolerance};
        if (sparse.size->sparse && state->inputs[i].bytes)
            SC_TRY(sc_sparse_check(fixture->buffers, &sparse, fault, room));
    }
    return SHAPECUT_OK;
}

typedef struct {
    shapecut_tensor tensors[SC_MAX_OPERANDS];
    shapecut_argument items[SC_MAX_OPERANDS + SC_MAX_SCALARS + SC_MAX_SIZES];
    size_t count;
} arguments;

static shapecut_status list_arguments(const sc_fixture *fixture, size_t copy, arguments *list) {
    const schema_state *state = fixture->state;
    const sc_op *op = fixture->problem.op;
    const sc_output *output = fixture->outputs;
    list->count = 0;
    for (int i = 0; i < op->operand_count; i++) {
        const sc_operand *operand = &op->operands[i];
        if (!state->sizes.operands[i].taken)
            continue;
        char *data = state->sizes.operands[i].is_input
                         ? state->inputs[i].memory + copy * state->inputs[i].stride
                         : (output++)->memory;
        list->tensors[i].size = sizeof list->tensors[i];
        SC_TRY(shapecut_tensor_wrap(&list->tensors[i], data, fixture->facts.signature.types[i].name,
                                    operand->rank, state->sizes.operands[i].shape));
        list->items[list->count++] = (shapecut_argument)SHAPECUT_OPERAND(operand->name, &list->tensors[i]);
    }
    for (int i = 0; i < op->scalar_count; i++)
        list->items[list->count++] =
            (shapecut_argument)SHAPECUT_SCALAR(op->scalars[i].name, state->current->scalars[i]);
    for (const sc_size *size = op->sizes; size < op->sizes + op->size_count; size++)
        list->items[list->count++] =
            (shapecut_argument)SHAPECUT_SCALAR(size->name, (double)state->sizes.values.slots[size->slot]);
    return SHAPECUT_OK;
}

/* Each operand gets another stride, so that a kernel cannot mix two up unseen. */
static shapecut_status pad(const sc_fixture *fixture, int index, shapecut_tensor *tensor, sc_padded *padded) {
    const schema_state *state = fixture->state;
    const sc_operand *operand = &fixture->problem.op->operands[index];
    const sc_operand_size *size = &state->sizes.operands[index];
    const sc_format *format = &fixture->facts.signature.types[index];
    if (!size->length || sc_operand_is_workspace(operand) || fixture->facts.operands[index].repacked)
        return SHAPECUT_OK;
    const bool misaligned = state->placing == MISALIGNED,
               apart = operand->layout != SC_DENSE && sc_operand_has_rows(operand);
    const size_t blocks = apart ? (size_t)(index + 1) * (misaligned ? 1 : KEPT_ALIGNMENT) : 0;
    *padded = (sc_padded){tensor->data, size->length / size->row_length, bytes_of(size, size->row_length),
                          misaligned ? format->alignment : 0, .padding = blocks * format->block_bytes};
    SC_TRY(sc_padded_make(fixture->buffers, padded));
    tensor->data = padded->data;
    tensor->strides[0] += (int64_t)(blocks * format->block_elements);
    return SHAPECUT_OK;
}

/* A kernel's guards, or the op's requirements, may turn such operands away. They then stay dense. */
static shapecut_status launch_padded(const sc_fixture *fixture, const shapecut_plan *plan,
                                     const arguments *dense, sc_padded *padded) {
    const schema_state *state = fixture->state;
    const sc_op *op = fixture->problem.op;
    arguments list;
    SC_TRY(list_arguments(fixture, 0, &list));
    for (int i = 0; i < op->operand_count; i++)
        if (state->sizes.operands[i].taken)
            SC_TRY(pad(fixture, i, &list.tensors[i], &padded[i]));
    if (shapecut_run_kernel(plan, list.items, list.count, &(const char *){NULL}) != SHAPECUT_OK)
        return shapecut_run(plan, dense->items, dense->count, fixture->buffers->stream);
    SC_TRY(shapecut_run(plan, list.items, list.count, fixture->buffers->stream));
    for (int i = 0; i < op->operand_count; i++)
        if (padded[i].memory && op->operands[i].access != SHAPECUT_READ)
            SC_TRY(sc_padded_return(fixture->buffers, op->operands[i].name, &padded[i]));
    return fixture->buffers->device->driver->synchronise(fixture->buffers->device, fixture->buffers->stream);
}

static shapecut_status launch(const sc_fixture *fixture, const shapecut_plan *plan, size_t copy) {
    arguments list;
    SC_TRY(list_arguments(fixture, copy, &list));
    if (((const schema_state *)fixture->state)->placing == DENSE)
        return shapecut_run(plan, list.items, list.count, fixture->buffers->stream);
    sc_padded padded[SC_MAX_OPERANDS] = {0};
    const shapecut_status status = launch_padded(fixture, plan, &list, padded);
    for (int i = 0; i < SC_MAX_OPERANDS; i++)
        sc_padded_free(fixture->buffers, &padded[i]);
    return status;
}

static shapecut_status kernel(const sc_fixture *fixture, const shapecut_plan *plan, const char **label) {
    arguments list;
    SC_TRY(list_arguments(fixture, 0, &list));
    return shapecut_run_kernel(plan, list.items, list.count, label);
}

const sc_fixture_op sc_schema_fixture = {prepare,
                                         release,
                                         draw,
                                         expect,
                                         launch,
                                         kernel,
                                         .hard_case = "with rows that lie apart or off their alignment",
                                         .check_sparse = check_sparse};
