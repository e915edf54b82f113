/* Step programs. Sizing their tensors and binding their ops trust what the reader has let through. */
#include "tests/fuzz/fuzz.h"

#include "runtime/step/outline.h"

#include <string.h>

static shapecut_status visit(void *, const sc_problem *problem, const sc_program_op *) {
    sc_problem again;
    fuzz_require(sc_problem_parse(sc_problem_spell(problem).text, &again) == SHAPECUT_OK,
                 "a step launches only problems that can be spelt");
    return SHAPECUT_OK;
}

static shapecut_status outline(const sc_program *program) {
    static const sc_format formats[] = {
        {"bf16", 1, 2, .alignment = 2},
        {"f32", 1, 4, .alignment = 4},
        {"i32", 1, 4, .alignment = 4},
        {"q8_0", 32, 34, 2, .tile_rows = 16, .tile_length = 256},
    };
    const sc_outliner outliner = {formats, SC_COUNT(formats), .visit = visit};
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
