#include "runtime/step/outline.h"

#include "runtime/graph/node.h"
#include "runtime/step/source.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Tensors get addresses that nothing ever reads, since the launch modes depend on what overlaps. */
typedef struct {
    const sc_outliner *outliner;
    sc_step_tensors tensors;
    uintptr_t free_address;
    sc_hazards hazards;
    bool begun;
} walk;

static shapecut_status find_format(const void *state, const char *key, const char *name, sc_format *format) {
    const sc_outliner *outliner = state;
    for (size_t i = 0; i < outliner->format_count; i++)
        if (strcmp(outliner->formats[i].name, name) == 0) {
            *format = outliner->formats[i];
            return SHAPECUT_OK;
        }
    return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "%s=%s is not a known format", key, name);
}

static shapecut_status imagine_workspace(void *state, const sc_operand *, int, size_t bytes, void **memory) {
    walk *own = state;
    *memory = (void *)own->free_address;
    own->free_address += sc_step_align(bytes);
    return SHAPECUT_OK;
}

static shapecut_status visit_op(walk *own, const sc_program_op *op, int64_t rows, int64_t context) {
    sc_step_call call;
    sc_problem problem;
    sc_signature signature;
    sc_named_call named;
    sc_binding binding;
    SC_TRY(sc_step_call_make(&own->tensors, op, rows, context, &call));
    SC_TRY(sc_problem_read(call.problem, NULL, false, &problem));
    SC_TRY(sc_node_finish_problem(&problem, call.arguments, call.count));
    SC_TRY(sc_signature_make(&problem, find_format, own->outliner, &signature));
    SC_TRY(sc_call_read(&signature, call.arguments, call.count, &named));
    SC_TRY(sc_node_bind(&signature, &(sc_workspace_source){imagine_workspace, own},
                        own->begun ? &own->hazards : NULL, &named, &problem, &binding));
    if (binding.idle)
        return SHAPECUT_OK;
    own->begun = true;
    problem = sc_node_problem(&problem, &binding);
    SC_TRY(sc_hazards_add(&own->hazards, &problem, &binding));
    return own->outliner->visit(own->outliner->state, &problem, op);
}

static shapecut_status visit_ops(walk *own, uint64_t parts, int64_t rows, int64_t context) {
    const sc_program *program = own->tensors.program;
    for (size_t i = 0; own->outliner->nothing_fits && i < program->tensor_count; i++)
        if (own->tensors.items[i].packs)
            sc_step_tensor_make_plain(&own->tensors.items[i]);
    own->free_address = sc_step_tensors_place(&own->tensors, SC_STEP_ALIGNMENT);
    for (size_t i = 0; i < program->op_count; i++) {
        const sc_program_op *op = &program->ops[i];
        const shapecut_status status = parts >> op->part & 1 ? visit_op(own, op, rows, context) : SHAPECUT_OK;
        if (status != SHAPECUT_OK)
            return sc_fail_at_op(status, program, op);
    }
    return SHAPECUT_OK;
}

/* Each row has a sequence of its own, in one page. */
static shapecut_status make_tensors(const sc_program *program, int64_t rows, int64_t context,
                                    const sc_outliner *outliner, sc_step_tensors *tensors) {
    const int64_t sizes[] = {[SC_ROWS_SIZE] = rows,
                             [SC_POOLS] = rows,
                             [SC_CAPACITY] = context,
                             [SC_ROW_PAGES] = 1,
                             [SC_HISTORY] = context};
    return sc_step_tensors_make(program, sizes, find_format, outliner, tensors);
}

shapecut_status sc_outline_graph(const sc_program *program, const char *parts, int64_t rows, int64_t context,
                                 const sc_outliner *outliner) {
    uint64_t set = 0;
    SC_TRY(sc_program_parts(program, parts, &set));
    if (rows < 1 || context < 1)
        return sc_invalid("a step needs a batch and a context of at least 1");
    walk own = {.outliner = outliner};
    shapecut_status status = make_tensors(program, rows, context, outliner, &own.tensors);
    if (status == SHAPECUT_OK)
        status = visit_ops(&own, set, rows, context);
    sc_hazards_clear(&own.hazards);
    sc_step_tensors_free(&own.tensors);
    return status;
}

static shapecut_status visit_text(const sc_outliner *outliner, const char *text) {
    sc_problem problem;
    sc_signature signature;
    SC_TRY(sc_problem_parse(text, &problem));
    SC_TRY(sc_signature_make(&problem, find_format, outliner, &signature));
    return outliner->visit(outliner->state, &problem, NULL);
}

static shapecut_status visit_source(const sc_step_tensors *tensors, size_t index,
                                    const sc_outliner *outliner) {
    const sc_loading loading = sc_loading_of(tensors, index);
    const sc_program_import *import = sc_program_import_of(tensors->program, index);
    const char *type = loading.from->name;
    char text[SC_PROBLEM_BYTES];
    if (import)
        SC_TRY(visit_text(outliner, import->problem));
    if (loading.addend != 0) {
        snprintf(text, sizeof text, "convert n=%" PRId64 " dtype=%s out=f32", loading.length, type);
        SC_TRY(visit_text(outliner, text));
        snprintf(text, sizeof text, "add n=%" PRId64 " dtype=f32", loading.length);
        SC_TRY(visit_text(outliner, text));
        type = "f32";
    }
    if (loading.converts) {
        snprintf(text, sizeof text, "convert n=%" PRId64 " dtype=%s out=%s", loading.length, type,
                 loading.converted->name);
        SC_TRY(visit_text(outliner, text));
    }
    if (loading.packs) {
        snprintf(text, sizeof text, "import_%s n=%" PRId64 " k=%" PRId64, loading.converted->name,
                 loading.rows, loading.length);
        SC_TRY(visit_text(outliner, text));
        /* This restores the rows that are packed already, if later ones do not fit. */
        snprintf(text, sizeof text, "convert n=%" PRId64 " dtype=%s out=%s", loading.length, loading.to->name,
                 loading.converted->name);
        SC_TRY(visit_text(outliner, text));
    }
    if (!loading.repacks)
        return SHAPECUT_OK;
    snprintf(text, sizeof text, "repack n=%" PRId64 " k=%" PRId64 " weights=%s tails=%d", loading.rows,
             loading.length, loading.to->name, sc_loading_has_tails(&loading));
    return visit_text(outliner, text);
}

shapecut_status sc_outline_loading(const sc_program *program, const sc_outliner *outliner) {
    sc_step_tensors tensors;
    shapecut_status status = make_tensors(program, 1, 1, outliner, &tensors);
    for (size_t i = 0; status == SHAPECUT_OK && i < program->source_count; i++) {
        status = visit_source(&tensors, i, outliner);
        if (status != SHAPECUT_OK)
            sc_prefix_error("loading %s", program->sources[i].name);
    }
    sc_step_tensors_free(&tensors);
    return status;
}
