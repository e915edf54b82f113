/* Reading step programs, and finding them in packs. */
#include "tests/support/counter.h"

#include "gen/pack/pack_writer.h"
#include "runtime/step/program.h"

#define FIRST "step s; version 1; vocabulary 4; positions 4\n"
#define ACTIVATION FIRST "activation a; type f32; dim rows; dim 8\n"

static shapecut_status try_program(const test_device *device, const char *program) {
    const shapecut_step_options options = {sizeof options, .program = program};
    shapecut_step *step = NULL;
    const shapecut_status status = shapecut_step_create(device->context, &options, &step);
    shapecut_step_destroy(step);
    return status;
}

Test(step_program, a_fault_is_named_with_its_line) {
    static const char *const cases[][2] = {
        {" \n", "the step program is empty"},
        {"state a; type i32; dim 1",
         "line 1 of the step program, state a: a program has one line 'step NAME'"},
        {FIRST FIRST, "line 2"},
        {"step s; vocabulary 4", "its first field must be its version"},
        {"step s; version 1; vocabulary 4", "needs the fields 'vocabulary' and 'positions'"},
        {"step s; version 1; vocabulary 4.5", "vocabulary is '4.5', and not a whole number"},
        {"step s; version 1; colour red", "colour"},
        {FIRST "\nbuffer a; type i32; dim 1", "line 3 of the step program, buffer a"},
        {FIRST "setting a", "'is VALUE' or 'absent'"},
        {FIRST "state 1a; type i32; dim 1", "starts with a letter"},
        {FIRST "state a; dim 1", "it needs a type"},
        {FIRST "state a; type i32", "it has no shape"},
        {FIRST "state a; type i32; dim 0", "dim is '0'"},
        {FIRST "state a; type i32; dim 2; dim rows", "only its first dimension may be 'rows'"},
        {FIRST "state a; type i32; dim 1; dim 1; dim 1; dim 1; dim 1", "at most 4 dimensions"},
        {FIRST "state a; type i32; dim 1; repacked", "repacked"},
        {FIRST "weight w; type f32; dim rows", "dim is 'rows'"},
        {FIRST "weight w; type f32; dim 4; from a f32", "'from NAME TYPE ROWS'"},
        {FIRST "weight w; type f32; dim 4; from a f32 3", "its sources have 3 rows, but it has 4"},
        {FIRST "weight w; type f32; dim 4; import 4", "'import ROWS PROBLEM'"},
        {FIRST "weight w; type f32; dim 4; import 4 op", "an import needs a field 'with'"},
        {FIRST "weight w; type f32; dim 4; import 4 op; with x a f32", "'with OPERAND NAME TYPE'"},
        {FIRST "weight w; type f32; dim 4; import 3 op; with x a f32 1", "its sources have 3 rows"},
        {FIRST "weight w; type f32; dim 4; from a f32 4; with x a f32 1", "with"},
        {FIRST "weight w; type q8_0; dim 4; dim 48", "weight w: the last dimension=48"},
        {FIRST "weight w; type f32; dim 16; dim 256; repacked", "f32 has no repacked layout"},
        {FIRST "weight w; type q8_0; dim 8; dim 256; repacked", "needs a multiple of 16 rows"},
        {FIRST "weight w; type q8_0; dim 16; dim 256; repacked; from a q8_0 8; from b q8_0 8",
         "from a: it has 8"},
        {FIRST "constant c; type f32; dim 3; values 1 2", "2 values for 3 elements"},
        {FIRST "constant c; type bf16; dim 1; values 1", "'type f32' or 'type i32'"},
        {FIRST "constant c; type f32; dim 1; values nan", "nan"},
        {ACTIVATION "state a; type i32; dim 1", "the name is taken"},
        {ACTIVATION "view v; of b; dim rows", "'b' is no tensor of an earlier line"},
        {ACTIVATION "view v; of a; dim 2", "'rows' as its first dimension"},
        {ACTIVATION "view v; of a; offset 6; dim rows; dim 4", "it ends at element 10, but a row of a has 8"},
        {ACTIVATION "op add; x a", "it needs the field 'part'"},
        {ACTIVATION "op add; part body; x b", "'b' is no tensor"},
    };
    const test_device *device = test_device_open("cpu");
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_FAILS(try_program(device, cases[i][0]), SHAPECUT_ERROR_INVALID, cases[i][1]);
    ASSERT_FAILS(try_program(device, "step s; version 2; new thing"), SHAPECUT_ERROR_PACK, "has version 2");
    ASSERT_FAILS(try_program(device, FIRST "state a; type q9; dim 1"), SHAPECUT_ERROR_UNSUPPORTED, "q9");
}

Test(step_program, one_saved_on_windows_is_the_same) {
    sc_program program;
    ASSERT_OK(sc_program_read(
        "\xef\xbb\xbfstep s; version 1; vocabulary 4; positions 5\r\n\r\nsetting a; is b\r\n", &program));
    cr_expect_eq(program.positions, 5);
    cr_expect_str_eq(program.settings[0].value, "b");
    sc_program_free(&program);
}

static const char *name_of_step(shapecut_context *context, const char *name) {
    shapecut_step *step = NULL;
    shapecut_step_info info = {.size = sizeof info};
    if (shapecut_step_create(context, &(shapecut_step_options){sizeof(shapecut_step_options), .name = name},
                             &step) != SHAPECUT_OK)
        return shapecut_last_error();
    ASSERT_OK(shapecut_step_describe(step, &info));
    const char *found = test_text("%s %ld", info.name, info.vocabulary);
    shapecut_step_destroy(step);
    return found;
}

static void add_programs(shapecut_context *context, const char *first, const char *second) {
    sc_pack_writer writer = {0};
    sc_buffer pack = {0};
    sc_pack_writer_add_program(&writer, first);
    sc_pack_writer_add_program(&writer, second);
    sc_pack_writer_finish(&writer, &(sc_formats){0}, &pack);
    sc_pack_writer_free(&writer);
    ASSERT_OK(shapecut_add_pack(context, test_keep(pack.data), pack.size));
}

Test(step_program, the_latest_pack_gives_it_and_one_that_cannot_be_read_voids_no_other) {
    shapecut_context *context = test_device_open("cpu")->context;
    ASSERT_CONTAINS(name_of_step(context, NULL), "no loaded pack has a step; make one with");
    add_programs(context, "step ab; version 1; vocabulary 1; positions 1", FIRST);
    add_programs(context, "step future; version 9", "step ab; version 1; vocabulary 2; positions 1");
    cr_expect_str_eq(name_of_step(context, NULL), "ab 2");
    cr_expect_str_eq(name_of_step(context, "ab"), "ab 2");
    cr_expect_str_eq(name_of_step(context, "s"), "s 4");
    ASSERT_CONTAINS(name_of_step(context, "a"), "no loaded pack has a step called a;");
    ASSERT_CONTAINS(name_of_step(context, "future"), "has version 9");
}

Test(step_program, an_op_is_checked_against_its_schema_when_it_is_recorded) {
    const test_device *device = test_device_open("cpu");
    shapecut_step *step = test_counter_create(
        device, (shapecut_step_options){.program = ACTIVATION "op argmax; part body; logits a; ids a\n"
                                                              "op nothing; part head\n"});
    shapecut_graph *graph = NULL;
    ASSERT_OK(shapecut_step_allocate(step));
    ASSERT_OK(shapecut_graph_create(device->context, &graph));
    ASSERT_FAILS(shapecut_step_record(step, "body", 1, 1, graph), SHAPECUT_ERROR_INVALID,
                 "line 3 of the step s, op argmax: ");
    cr_expect_neq(shapecut_step_record(step, "head", 1, 1, graph), SHAPECUT_OK);
    ASSERT_CONTAINS(shapecut_last_error(), "line 4 of the step s, op nothing: ");
    shapecut_graph_destroy(graph);
    shapecut_step_destroy(step);
}
