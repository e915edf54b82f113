/* The runtime reads the program and lists its launches, so the problems are exactly those that it will plan.
 */
#include "gen/step/model_step.h"

#include "gen/shapes/model_parts.h"
#include "runtime/step/outline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const sc_model_step *step;
    sc_program program;
    sc_formats formats;
    sc_shapes *into;
} lister;

static shapecut_status add_problem(void *state, const sc_problem *problem, const sc_program_op *op) {
    const lister *own = state;
    const sc_strings *labels = &own->step->text.labels;
    const size_t index = op ? (size_t)(op - own->program.ops) : labels->count;
    sc_shapes_add(own->into, problem, index < labels->count ? labels->items[index] : problem->op->name,
                  own->step->model->path, 1);
    return SHAPECUT_OK;
}

static sc_outliner outliner_into(lister *own, sc_shapes *shapes) {
    own->into = shapes;
    return (sc_outliner){own->formats.items, own->formats.count, add_problem, .state = own};
}

static shapecut_status add_run(lister *own, sc_step_run run, sc_sequences *sequences) {
    sc_shapes launches = {.keeps_repeats = true};
    const sc_outliner outliner = outliner_into(own, &launches);
    char *name =
        sc_sprintf("%s batch=%" PRId64 " context=%" PRId64, own->step->model->path, run.batch, run.context);
    shapecut_status status =
        sc_outline_graph(&own->program, SC_GREEDY_PARTS, run.batch, run.context, &outliner);
    if (status == SHAPECUT_OK) {
        sc_sequence *sequence = SC_PUSH(sequences);
        status = sc_sequence_make(name, &launches, sequence);
        sc_sequence_set_step(sequence, own->step->text.program, run.batch, run.context);
    }
    free(name);
    sc_shapes_free(&launches);
    return status;
}

static bool packs_weights(const sc_program *program) {
    for (size_t i = 0; i < program->tensor_count; i++)
        if (program->tensors[i].lossless)
            return true;
    return false;
}

static shapecut_status list_problems(lister *own, sc_model_step *step, sc_sequences *sequences) {
    const sc_program *program = &own->program;
    if (!program->batches.count || !program->contexts.count)
        return sc_invalid("the step program names no batch, or no context");
    for (size_t i = 0; i < program->batches.count; i++)
        for (size_t j = 0; j < program->contexts.count; j++) {
            const sc_step_run run = {program->batches.items[i], program->contexts.items[j]};
            *SC_PUSH(&step->runs) = run;
            SC_TRY(add_run(own, run, sequences));
        }
    static const char all_parts[] = "body head greedy sample advance";
    sc_outliner outliner = outliner_into(own, &step->general_only);
    SC_TRY(sc_outline_graph(program, all_parts, 1, program->contexts.items[0], &outliner));
    outliner.nothing_fits = true;
    if (packs_weights(program))
        SC_TRY(sc_outline_graph(program, all_parts, 1, program->contexts.items[0], &outliner));
    return sc_outline_loading(program, &outliner);
}

static bool starts_with_place(const char *message, const char *path) {
    const size_t length = strlen(path);
    return strncmp(message, path, length) == 0 && (message[length] == ':' || message[length] == '/');
}

shapecut_status sc_model_step_make(sc_generator *generator, const char *path, const sc_step_options *options,
                                   sc_model_step *step, sc_sequences *sequences) {
    SC_TRY(sc_model_open(path, &step->model));
    lister own = {.step = step};
    shapecut_status status = sc_architecture_step(generator, step->model, options, &step->text);
    if (status == SHAPECUT_OK)
        status = sc_program_read(step->text.program, &own.program);
    if (status == SHAPECUT_OK)
        status = sc_generator_formats(generator, &own.formats);
    if (status == SHAPECUT_OK)
        status = list_problems(&own, step, sequences);
    sc_program_free(&own.program);
    free(own.formats.items);
    const bool is_placed = status == SHAPECUT_OK || starts_with_place(shapecut_last_error(), path);
    return is_placed ? status : sc_fail_at(status, "%s", path);
}

void sc_model_step_free(sc_model_step *step) {
    shapecut_model_close(step->model);
    sc_step_text_free(&step->text);
    free(step->runs.items);
    sc_shapes_free(&step->general_only);
    *step = (sc_model_step){0};
}
