/* SHAPECUT_RECORD. */
#include "tests/support/fake.h"

#include "gen/shapes/shapes.h"

#include <stdlib.h>

#define PROBLEM "linear n=16 k=64 dtype=bf16"

static shapecut_context *open_h100(void) {
    shapecut_context *context = test_fake_device("H100", "sm_90");
    test_add_fake_pack(
        context, (const test_rule[]){
                     {"tuned", PROBLEM, "sm_90", SC_TUNED, .device = "H100"},
                     {"any", "linear n=* k=* batch=* dtype=bf16 launch=*", "sm_90", .origin = SC_GENERAL},
                     {0},
                 });
    return context;
}

static void launch(const shapecut_plan *plan, int64_t batch) {
    const shapecut_linear_args args = {sizeof args, batch, (void *)0x100000, (void *)0x200000,
                                       .y = (void *)0x300000};
    ASSERT_OK(shapecut_linear(plan, &args, NULL));
}

Test(untuned_log, launches_only_note_the_untuned_batches_and_each_is_written_once) {
    const char *path = test_scratch("met.csv");
    setenv("SHAPECUT_RECORD", path, 1);
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_text(open_h100(), PROBLEM, &plan));
    static const int64_t batches[] = {1, 64, 3, 3, 65, 0};
    for (size_t i = 0; i < SC_COUNT(batches); i++)
        launch(plan, batches[i]);
    cr_expect_eq(test_count(test_read(path, NULL), "\n"), 1, "a launch wrote to the file");
    ASSERT_OK(shapecut_flush_record());
    launch(plan, 3);
    ASSERT_OK(shapecut_flush_record());
    sc_shapes shapes = {0};
    ASSERT_OK(sc_shapes_read(path, &shapes));
    cr_assert(shapes.count == 2 && shapes.items[0].count == 1);
    cr_expect_str_eq(sc_problem_spell(&shapes.items[0].problem).text, "linear n=16 k=64 batch=3 dtype=bf16");
    cr_expect_eq(sc_problem_number(&shapes.items[1].problem, "batch"), 64);
    sc_shapes_free(&shapes);
    shapecut_plan_destroy(plan);
}

Test(untuned_log, programs_share_a_file_that_tune_reads_as_it_is) {
    setenv("SHAPECUT_RECORD", "met.csv", 1);
    test_process copies[4];
    for (size_t i = 0; i < SC_COUNT(copies); i++)
        copies[i] = START(test_path("bin/example-linear-cpu"));
    for (size_t i = 0; i < SC_COUNT(copies); i++)
        ASSERT_EXIT(test_wait(copies[i]), 0, "");
    cr_expect_eq(test_count(test_read(test_scratch("met.csv"), NULL), "\n"), 2);
    ASSERT_CONTAINS(TOOL_OK("tune", "--shapes", "met.csv", "--device", "cpu", "--db", "t.db").out,
                    "tuned   dot ");
}

Test(untuned_log, a_file_that_cannot_be_added_to_fails_the_plan_and_is_left_alone) {
    shapecut_plan *plan = NULL;
    setenv("SHAPECUT_RECORD", test_scratch("absent/met.csv"), 1);
    ASSERT_FAILS(shapecut_plan_text(open_h100(), PROBLEM, &plan), SHAPECUT_ERROR_IO, "met.csv: No such file");
    setenv("SHAPECUT_RECORD", test_write("notes.csv", "n,k\n"), 1);
    ASSERT_FAILS(shapecut_plan_text(open_h100(), PROBLEM, &plan), SHAPECUT_ERROR_INVALID,
                 "its first line is not");
    cr_expect_str_eq(test_read(test_scratch("notes.csv"), NULL), "n,k\n");
}
