/* The public calls that make a step, give it memory and record its graphs. */
#include "runtime/step/step.h"

#include "runtime/base/sized.h"
#include "runtime/graph/graph.h"
#include "runtime/step/import.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_CONTEXT = 4096, DEFAULT_ROWS = 64, MOST_ROWS = 32768, CHUNK_BYTES = 32 << 20 };

/* Whatever its version, a program starts with its name. */
static bool is_called(const char *program, const char *name) {
    program += strcspn(program, " ");
    program += strspn(program, " ");
    return strcspn(program, ";\n") == strlen(name) && strncmp(program, name, strlen(name)) == 0;
}

static shapecut_status find_program(shapecut_context *context, const char *name, const char **text) {
    bool any = false;
    pthread_mutex_lock(&context->lock);
    for (const sc_shelf *shelf = context->newest; shelf && !*text; shelf = shelf->older)
        for (uint32_t i = 0; !shelf->retired && i < shelf->pack.program_count; i++) {
            any = true;
            if (!name || is_called(shelf->pack.programs[i], name))
                *text = shelf->pack.programs[i];
        }
    pthread_mutex_unlock(&context->lock);
    if (*text)
        return SHAPECUT_OK;
    return sc_fail(
        SHAPECUT_ERROR_UNSUPPORTED,
        "no loaded pack has a step%s%.80s; make one with 'shapecut build --model MODEL --step', and "
        "add it with shapecut_add_pack_file",
        any ? " called " : "", any ? name : "");
}

static shapecut_status choose(const char *name, int64_t given, int64_t fallback, int64_t most,
                              int64_t *chosen) {
    *chosen = given ? given : fallback;
    if (*chosen < 1 || *chosen > most)
        return sc_invalid("%s=%" PRId64 " is not between 1 and %" PRId64, name, *chosen, most);
    return SHAPECUT_OK;
}

static shapecut_status choose_sizes(const shapecut_step_options *options, shapecut_step *step) {
    const int64_t positions = step->program.positions;
    int64_t *sizes = step->sizes;
    if (options->context > positions)
        return sc_invalid("context=%" PRId64 " is more than the %" PRId64 " positions that the model allows",
                          options->context, positions);
    SC_TRY(choose("context", options->context, positions < DEFAULT_CONTEXT ? positions : DEFAULT_CONTEXT,
                  positions, &sizes[SC_HISTORY]));
    SC_TRY(choose("sequences", options->sequences, 1, MOST_ROWS, &step->sequences));
    SC_TRY(choose("rows", options->rows, step->sequences > DEFAULT_ROWS ? step->sequences : DEFAULT_ROWS,
                  MOST_ROWS, &sizes[SC_ROWS_SIZE]));
    SC_TRY(choose("page_size", options->page_size, sizes[SC_HISTORY], SC_MAX_DIMENSION, &sizes[SC_CAPACITY]));
    sizes[SC_ROW_PAGES] = (sizes[SC_HISTORY] + sizes[SC_CAPACITY] - 1) / sizes[SC_CAPACITY];
    return choose("pages", options->pages, step->sequences * sizes[SC_ROW_PAGES], SC_MAX_DIMENSION,
                  &sizes[SC_POOLS]);
}

static shapecut_status find_format(const void *context, const char *key, const char *name,
                                   sc_format *format) {
    return sc_context_type((shapecut_context *)context, key, name, format);
}

static shapecut_status fill_step(const shapecut_step_options *options, shapecut_step *step) {
    const char *text = options->program;
    if (text && options->name)
        return sc_invalid("give a step's name or its program, but not both");
    if (!text)
        SC_TRY(find_program(step->context, options->name, &text));
    SC_TRY(sc_program_read(text, &step->program));
    SC_TRY(choose_sizes(options, step));
    SC_TRY(sc_step_tensors_make(&step->program, step->sizes, find_format, step->context, &step->tensors));
    step->awaited = calloc(step->program.source_count + 1, sizeof *step->awaited);
    step->held = (void **)calloc(step->program.source_count + 1, sizeof *step->held);
    step->apart = (void **)calloc(step->program.tensor_count + 1, sizeof *step->apart);
    if (!step->awaited || !step->held || !step->apart)
        return sc_no_memory();
    for (size_t i = 0; i < step->program.source_count; i++)
        sc_step_await(step, i, true);
    return SHAPECUT_OK;
}

shapecut_status shapecut_step_create(shapecut_context *context, const shapecut_step_options *options,
                                     shapecut_step **step) {
    if (step)
        *step = NULL;
    if (!context || !step)
        return sc_invalid("a step needs a context and somewhere to be put");
    shapecut_step_options chosen = {0};
    if (options)
        SC_TRY(SC_READ_SIZED(shapecut_step_options, pages, options, &chosen));
    shapecut_step *made = calloc(1, sizeof *made);
    if (!made)
        return sc_no_memory();
    made->context = context;
    made->chunk_bytes = CHUNK_BYTES;
    const shapecut_status status = fill_step(&chosen, made);
    if (status == SHAPECUT_OK)
        *step = made;
    else
        shapecut_step_destroy(made);
    return status;
}

void sc_step_forget_graphs(shapecut_step *step) {
    while (step->graph_count)
        shapecut_graph_destroy(step->graphs[--step->graph_count].graph);
}

void shapecut_step_destroy(shapecut_step *step) {
    if (!step)
        return;
    const sc_device *device = &step->context->device;
    void *const owned[] = {step->arena, step->staging, step->gathered};
    sc_step_forget_graphs(step);
    for (size_t i = 0; i < step->apart_count; i++)
        device->driver->release(device, step->apart[i]);
    for (size_t i = 0; i < SC_COUNT(owned); i++)
        if (owned[i])
            device->driver->release(device, owned[i]);
    sc_import_release(step, 0, step->program.source_count);
    free((void *)step->held);
    free((void *)step->apart);
    free(step->graphs);
    free(step->awaited);
    sc_step_tensors_free(&step->tensors);
    sc_program_free(&step->program);
    free(step);
}

/* ---- Memory ---- */

static shapecut_status find_tensor(const shapecut_step *step, const char *name, size_t *index) {
    if (!step || !name)
        return sc_invalid("the %s is NULL", step ? "name" : "step");
    const sc_program_tensor *found = sc_program_lookup(&step->program, name);
    if (!found)
        return sc_invalid("the step %s has no tensor '%.256s'", step->program.name, name);
    *index = (size_t)(found - step->program.tensors);
    return SHAPECUT_OK;
}

shapecut_status shapecut_step_tensor(const shapecut_step *step, const char *name, shapecut_tensor *tensor) {
    size_t index = 0;
    SC_TRY(sc_check_sized("shapecut_tensor", tensor, SC_FIRST_TENSOR_BYTES));
    SC_TRY(find_tensor(step, name, &index));
    const shapecut_tensor found = sc_step_tensors_get(&step->tensors, index);
    sc_write_sized(&found, sizeof found, tensor);
    return SHAPECUT_OK;
}

static shapecut_status bind(shapecut_step *step, size_t index, const shapecut_tensor *given) {
    const sc_program_tensor *declared = &step->program.tensors[index];
    sc_step_tensor *own = &step->tensors.items[index];
    shapecut_tensor tensor, wanted = sc_step_tensors_get(&step->tensors, index);
    sc_view view;
    if (declared->role == SHAPECUT_CONSTANT || declared->role == SHAPECUT_VIEW)
        return sc_invalid("a %s cannot be bound", sc_role_names[declared->role]);
    const bool stays_plain =
        own->packs && sc_tensor_match(given, &wanted, &own->plain, &tensor, &view) == SHAPECUT_OK;
    if (!stays_plain)
        SC_TRY(sc_tensor_match(given, &wanted, &own->format, &tensor, &view));
    SC_TRY(sc_view_cover(&view, &(sc_region){0}));
    const bool dense = sc_view_rows(&view, SC_VIEW_DIMS, &(int64_t){0});
    if (!dense && declared->role != SHAPECUT_WEIGHT && declared->role != SHAPECUT_CACHE)
        return sc_invalid("the tensor must be dense");
    sc_step_forget_graphs(step);
    if (stays_plain)
        sc_step_tensor_make_plain(own);
    own->data = tensor.data;
    own->bound = true;
    for (int64_t i = declared->dims - 1, stride = 1; i >= 0; stride *= own->shape[i--])
        own->strides[i] = dense ? stride : tensor.strides[i];
    sc_import_release(step, declared->first_source, declared->source_count);
    for (size_t i = 0; i < declared->source_count; i++)
        sc_step_await(step, declared->first_source + i, false);
    return SHAPECUT_OK;
}

shapecut_status shapecut_step_bind(shapecut_step *step, const char *name, const shapecut_tensor *tensor) {
    size_t index = 0;
    SC_TRY(find_tensor(step, name, &index));
    const shapecut_status status = bind(step, index, tensor);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "binding %s", name);
}

static shapecut_status refuse_for_room(const shapecut_step *step, uint64_t total) {
    const sc_device *device = &step->context->device;
    sc_set_error("%s has no room for the step's %" PRIu64 " bytes, of which the weights take %" PRIu64
                 " and the caches %" PRIu64 " (sequences=%" PRId64 ", context=%" PRId64 ")",
                 device->name, total, sc_step_tensors_unbound(&step->tensors, SHAPECUT_WEIGHT),
                 sc_step_tensors_unbound(&step->tensors, SHAPECUT_CACHE), step->sequences,
                 step->sizes[SC_HISTORY]);
    if (device->memory_bytes)
        sc_set_error("%s; it has %" PRIu64 " in all", shapecut_last_error(), device->memory_bytes);
    return SHAPECUT_ERROR_NO_MEMORY;
}

/* Constants cannot be bound, so they all lie at `address`, in their order. */
static shapecut_status upload_constants(const shapecut_step *step, char *address) {
    const sc_device *device = &step->context->device;
    const sc_program *program = &step->program;
    void *stream = NULL;
    SC_TRY(device->driver->stream_create(device, &stream));
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < program->tensor_count; i++) {
        if (program->tensors[i].role != SHAPECUT_CONSTANT)
            continue;
        const uint64_t bytes = step->tensors.items[i].bytes;
        status = device->driver->copy(device, address, &program->values[program->tensors[i].first_value],
                                      bytes, SC_UPLOAD, stream);
        address += sc_step_align(bytes);
    }
    device->driver->stream_destroy(device, stream);
    return status;
}

/* The tensors lie in the order of their roles: the weights, the constants, and then the rest. */
shapecut_status shapecut_step_allocate(shapecut_step *step) {
    if (!step)
        return sc_invalid("the step is NULL");
    const sc_device *device = &step->context->device;
    const uint64_t total = sc_step_tensors_all_unbound(&step->tensors);
    const uint64_t weights = sc_step_tensors_unbound(&step->tensors, SHAPECUT_WEIGHT);
    void *arena = NULL;
    if (!total)
        return SHAPECUT_OK;
    shapecut_status status = device->driver->allocate(device, total, &arena);
    if (status != SHAPECUT_OK)
        return status == SHAPECUT_ERROR_NO_MEMORY ? refuse_for_room(step, total) : status;
    if (total > weights)
        status = sc_device_clear(device, (char *)arena + weights, total - weights);
    if (status == SHAPECUT_OK)
        status = upload_constants(step, (char *)arena + weights);
    if (status != SHAPECUT_OK) {
        device->driver->release(device, arena);
        return status;
    }
    step->arena = arena;
    sc_step_tensors_place(&step->tensors, (uintptr_t)arena);
    return SHAPECUT_OK;
}

/* ---- Graphs ---- */

static shapecut_status record_ops(const shapecut_step *step, uint64_t parts, int64_t rows, int64_t context,
                                  shapecut_graph *graph, sc_sharing *sharing) {
    for (size_t i = 0; i < step->program.op_count; i++) {
        const sc_program_op *op = &step->program.ops[i];
        sc_step_call call;
        if (!(parts >> op->part & 1))
            continue;
        shapecut_status status = sc_step_call_make(&step->tensors, op, rows, context, &call);
        if (status == SHAPECUT_OK)
            status = sc_graph_add_shared(graph, call.problem, call.arguments, call.count, sharing);
        if (status != SHAPECUT_OK)
            return sc_fail_at_op(status, &step->program, op);
    }
    return SHAPECUT_OK;
}

shapecut_status shapecut_step_record(const shapecut_step *step, const char *parts, int64_t rows,
                                     int64_t context, shapecut_graph *graph) {
    uint64_t set = 0;
    if (!step || !graph || sc_graph_context(graph) != step->context)
        return sc_invalid("shapecut_step_record needs a step, and a graph of the same context");
    SC_TRY(sc_program_parts(&step->program, parts, &set));
    SC_TRY(choose("rows", rows, 0, step->sizes[SC_ROWS_SIZE], &rows));
    SC_TRY(choose("context", context, 0, SC_MAX_DIMENSION, &context));
    sc_sharing sharing = {0};
    const shapecut_status status = record_ops(step, set, rows, context, graph, &sharing);
    sc_sharing_clear(&sharing);
    return status;
}
