/* Step programs. Sizing their tensors and binding their ops trust what the reader has let through. */
#include "tests/fuzz/fuzz.h"

#include "gen/lua/generator.h"
#include "runtime/step/outline.h"

#include <string.h>

static shapecut_status visit(void *, const sc_problem *problem, const sc_program_op *) {
    sc_problem again;
    fuzz_require(sc_problem_parse(sc_problem_spell(problem).text, &again) == SHAPECUT_OK,
                 "a step launches only problems that can be spelt");
    return SHAPECUT_OK;
}

/* The templates give the formats, and the ops that are not compiled into the library. */
static shapecut_status outline(const sc_program *program) {
    static sc_generator *generator;
    static sc_formats formats;
    if (!generator)
        fuzz_require(sc_generator_open(NULL, &generator) == SHAPECUT_OK &&
                         sc_generator_formats(generator, &formats) == SHAPECUT_OK,
                     "the templates load");
    const sc_outliner outliner = {formats.items, formats.count, .visit = visit};
    for (int i = 0; i < program->part_count; i++)
        SC_TRY(sc_outline_graph(program, program->parts[i], 3, 100, &outliner));
    return sc_outline_loading(program, &outliner);
}

shapecut_status fuzz_program(const char *data, size_t) {
    sc_program program;
    shapecut_status status = sc_program_read(data, &program);
    fuzz_require(status == SHAPECUT_OK || strstr(shapecut_last_error(), "step program"),
                 "a refusal says that the program is at fault");
    if (status == SHAPECUT_OK)
        status = outline(&program);
    sc_program_free(&program);
    return status;
}
