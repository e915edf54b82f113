#include "runtime/step/rows.h"

#include "runtime/base/room.h"

#include <inttypes.h>
#include <string.h>

static shapecut_status find_state(sc_step_rows *rows, sc_state state, bool needed) {
    const shapecut_step *step = rows->step;
    const int64_t count = step->sizes[SC_ROWS_SIZE];
    const struct {
        const char *name, *type;
        int64_t rows, width; /* a width of 0 stands for a vector */
    } known[SC_STATE_COUNT] =
        {
            [SC_TOKENS] = {"tokens", "i32", count, 0},
            [SC_LENGTHS] = {"lengths", "i32", count, 0},
            [SC_PAGES] = {"pages", "i32", count, step->sizes[SC_ROW_PAGES]},
            [SC_TEMPERATURE] = {"temperature", "f32", count, 0},
            [SC_TOP_K] = {"top_k", "i32", count, 0},
            [SC_TOP_P] = {"top_p", "f32", count, 0},
            [SC_SEEDS] = {"seeds", "i32", count, 2},
            [SC_LOGITS] = {"logits", "f32", count, step->program.vocabulary},
            [SC_TOKEN_HISTORY] = {"history", "i32", count, step->sizes[SC_HISTORY]},
            [SC_BAD_TOKEN] = {"bad_token", "i32", 1, 0},
            [SC_BAD_INDEX] = {"bad_index", "i32", 1, 0},
        },
      *wanted = &known[state];
    const sc_program_tensor *declared = sc_program_lookup(&step->program, wanted->name);
    rows->widths[state] = wanted->width ? wanted->width : 1;
    if (!declared || declared->role != SHAPECUT_STATE)
        return needed ? sc_invalid("the step %s has no state '%s'", step->program.name, wanted->name)
                      : SHAPECUT_OK;
    const sc_step_tensor *own = &step->tensors.items[declared - step->program.tensors];
    if (strcmp(own->format.name, wanted->type) != 0 || declared->dims != 1 + (wanted->width > 0) ||
        own->shape[0] != wanted->rows || own->shape[1] != wanted->width)
        return sc_invalid("the state %s must be %s, with %" PRId64 " rows of %" PRId64, wanted->name,
                          wanted->type, wanted->rows, rows->widths[state]);
    rows->device[state] = own->data;
    return own->data ? SHAPECUT_OK
                     : sc_invalid("the state %s has no memory; call shapecut_step_allocate", wanted->name);
}

static shapecut_status check_ready(const shapecut_step *step, size_t sequences) {
    const int64_t *sizes = step->sizes;
    if (sequences > (size_t)step->sequences || sequences > (size_t)sizes[SC_ROWS_SIZE] ||
        sequences > (size_t)(sizes[SC_POOLS] / sizes[SC_ROW_PAGES]))
        return sc_invalid("%zu sequences do not fit a step with sequences=%" PRId64 ", rows=%" PRId64
                          " and pages=%" PRId64 ", of which each takes %" PRId64,
                          sequences, step->sequences, sizes[SC_ROWS_SIZE], sizes[SC_POOLS],
                          sizes[SC_ROW_PAGES]);
    for (size_t i = 0; i < step->program.tensor_count; i++) {
        const sc_program_tensor *tensor = &step->program.tensors[i];
        if (tensor->role == SHAPECUT_WEIGHT && !tensor->source_count && !step->tensors.items[i].bound)
            return sc_invalid("the weight %s has no source, and has not been bound", tensor->name);
    }
    for (size_t i = 0; step->awaited_count && i < step->program.source_count; i++)
        if (step->awaited[i])
            return sc_invalid(
                "%s has not been loaded, nor has its weight %s been bound; %zu sources are missing",
                step->program.sources[i].name, step->program.tensors[step->program.sources[i].weight].name,
                step->awaited_count);
    return SHAPECUT_OK;
}

shapecut_status sc_rows_begin(shapecut_step *step, unsigned needed, size_t sequences, void *stream,
                              sc_step_rows *rows) {
    const sc_device *device = &step->context->device;
    *rows = (sc_step_rows){.step = step, .stream = stream};
    SC_TRY(check_ready(step, sequences));
    SC_TRY(sc_device_check_waitable(device, stream, "decoding from the host"));
    for (sc_state state = 0; state < SC_STATE_COUNT; state++)
        SC_TRY(find_state(rows, state, state <= SC_PAGES || needed >> state & 1));
    for (sc_state state = 0; state < SC_LOGITS; state++) {
        rows->host[state] =
            calloc((size_t)(step->sizes[SC_ROWS_SIZE] * rows->widths[state]), sizeof(sc_constant));
        if (!rows->host[state])
            return sc_no_memory();
    }
    for (sc_state flag = SC_BAD_TOKEN; flag <= SC_BAD_INDEX; flag++)
        if (rows->device[flag])
            SC_TRY(device->driver->fill(device, rows->device[flag], 0, sizeof(sc_constant), stream));
    return SHAPECUT_OK;
}

void sc_rows_end(sc_step_rows *rows) {
    for (sc_state state = 0; state < SC_LOGITS; state++)
        free(rows->host[state]);
}

shapecut_status sc_rows_check_prompt(const shapecut_step *step, const int32_t *prompt, int64_t length,
                                     int64_t more) {
    const int64_t context = step->sizes[SC_HISTORY], vocabulary = step->program.vocabulary;
    if (length < 1 || !prompt)
        return sc_invalid("the prompt is %s, but needs at least one token", length < 1 ? "empty" : "NULL");
    if (length > context || more > context - length)
        return sc_invalid("the cache would be full: a prompt of %" PRId64 " tokens and %" PRId64
                          " new ones do not fit the step's context of %" PRId64,
                          length, more, context);
    for (int64_t i = 0; i < length; i++)
        if (prompt[i] < 0 || prompt[i] >= vocabulary)
            return sc_invalid("token %" PRId64 " of the prompt is %" PRId32
                              ", but the vocabulary's ids run from 0 to %" PRId64,
                              i, prompt[i], vocabulary - 1);
    return SHAPECUT_OK;
}

int64_t sc_rows_add(sc_step_rows *rows, size_t sequence, int32_t token, int64_t position) {
    const int64_t row = rows->count++, pages = rows->widths[SC_PAGES];
    rows->host[SC_TOKENS][row].i32 = token;
    rows->host[SC_LENGTHS][row].i32 = (int32_t)position + 1;
    for (int64_t i = 0; i < pages; i++)
        rows->host[SC_PAGES][row * pages + i].i32 = (int32_t)((int64_t)sequence * pages + i);
    rows->longest = row && rows->longest > position ? rows->longest : position + 1;
    return row;
}

/* A batch for which the pack has kernels of its own is worth some idle rows. Failing that, the number is
 * rounded up by at most a quarter, so that few graphs serve all. */
static int64_t pad(const shapecut_step *step, int64_t count) {
    enum { MOST_PADDING = 8 };
    const sc_program_numbers *batches = &step->program.batches;
    const int64_t most = step->sizes[SC_ROWS_SIZE];
    int64_t best = INT64_MAX, unit = 1;
    for (size_t i = 0; i < batches->count; i++)
        if (batches->items[i] >= count && batches->items[i] < best)
            best = batches->items[i];
    if (best <= MOST_PADDING * count && best <= most)
        return best;
    while (8 * unit < count)
        unit *= 2;
    const int64_t rounded = (count + unit - 1) / unit * unit;
    return rounded < most ? rounded : most;
}

shapecut_status sc_rows_upload(sc_step_rows *rows, sc_state last) {
    const sc_device *device = &rows->step->context->device;
    rows->launched = pad(rows->step, rows->count);
    for (sc_state state = 0; state <= last; state++) {
        const size_t row_bytes = (size_t)rows->widths[state] * sizeof(sc_constant);
        memset(rows->host[state] + rows->count * rows->widths[state], 0,
               (size_t)(rows->launched - rows->count) * row_bytes);
        SC_TRY(device->driver->copy(device, rows->device[state], rows->host[state],
                                    (size_t)rows->launched * row_bytes, SC_UPLOAD, rows->stream));
    }
    rows->count = 0;
    return SHAPECUT_OK;
}

/* Without contexts of the program's own, a graph serves until the length has grown fourfold. */
static int64_t context_for(const sc_program *program, int64_t length) {
    int64_t context = 256;
    if (program->contexts.count)
        return sc_program_context(program, length);
    while (context < length)
        context *= 4;
    return context;
}

static shapecut_status record(shapecut_step *step, sc_step_graph wanted) {
    SC_TRY(sc_make_room((void **)&step->graphs, &step->graph_room, step->graph_count + 1, sizeof wanted));
    SC_TRY(shapecut_graph_create(step->context, &wanted.graph));
    shapecut_status status =
        shapecut_step_record(step, wanted.parts, wanted.rows, wanted.context, wanted.graph);
    if (status == SHAPECUT_OK)
        status = shapecut_graph_finish(wanted.graph);
    if (status == SHAPECUT_OK)
        step->graphs[step->graph_count++] = wanted;
    else
        shapecut_graph_destroy(wanted.graph);
    return status;
}

shapecut_status sc_rows_launch(sc_step_rows *rows, const char *parts, int64_t longest) {
    shapecut_step *step = rows->step;
    const sc_step_graph wanted = {parts, rows->launched, context_for(&step->program, longest), NULL};
    size_t i = 0;
    while (i < step->graph_count &&
           (step->graphs[i].rows != wanted.rows || step->graphs[i].context != wanted.context ||
            strcmp(step->graphs[i].parts, parts) != 0))
        i++;
    if (i == step->graph_count)
        SC_TRY(record(step, wanted));
    return shapecut_graph_launch(step->graphs[i].graph, rows->stream);
}

shapecut_status sc_rows_check_flags(const sc_step_rows *rows) {
    const sc_device *device = &rows->step->context->device;
    SC_TRY(device->driver->synchronise(device, rows->stream));
    for (sc_state flag = SC_BAD_TOKEN; flag <= SC_BAD_INDEX; flag++) {
        int32_t set = 0;
        if (rows->device[flag])
            SC_TRY(device->driver->copy(device, &set, rows->device[flag], sizeof set, SC_DOWNLOAD,
                                        rows->stream));
        if (set)
            return sc_invalid("a kernel of the step %s met %s, so the results are wrong",
                              rows->step->program.name,
                              flag == SC_BAD_TOKEN ? "a token id outside its table"
                                                   : "a position or a page outside its cache");
    }
    return SHAPECUT_OK;
}
