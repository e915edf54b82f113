/* An op from outside the tree, through the tool, the library and a graph. */
#include "tests/support/matrix.h"

#define STATS "running_stats n=50 batch=3 dtype=f32"
#define PLUGIN "--templates", test_source_path("tests/fixtures/plugin")

enum { ROWS = 3, LENGTH = 50 };

Test(plugin_op, it_is_listed_generated_checked_tuned_and_timed) {
    ASSERT_EXIT(RUN_TOOL("gen", STATS, "--arch", "sm_90"), 2, "'running_stats' is not an op");
    ASSERT_CONTAINS(TOOL_OK("ops", "running_stats", PLUGIN).out, "operand totals; update; type f32");
    ASSERT_CONTAINS(TOOL_OK("gen", STATS, "--arch", "gfx942", PLUGIN).out, "running_stats_split_row_f32(");
    const char *list =
        test_write("list.csv", "op,batch,dtype,n\nrunning_stats,100,bf16,7\nrunning_stats,1,f32,1\n");
    cr_expect_eq(
        test_count(TOOL_OK("check", "--shapes", list, "--all", "--device", "cpu", PLUGIN).out, "ok "), 6);
    TOOL_OK("tune", STATS, "--device", "cpu", "--db", "mine.db", "-o", "mine.pack", PLUGIN);
    ASSERT_CONTAINS(TOOL_OK("db", "export", "--db", "mine.db", PLUGIN).out, STATS "\tsplit_row parts=");
    ASSERT_EXIT(RUN_TOOL("db", "prune", "--db", "mine.db"), 2, "--templates");
    TOOL_OK("bench", STATS, "--device", "cpu", "--pack", "mine.pack", "--csv", "times.csv", PLUGIN);
    ASSERT_CONTAINS(test_read(test_scratch("times.csv"), NULL), "(tuned)");
}

/* Copies one of the plug-in's files into the folder `own`, with one change. */
static void change(const char *file, const char *from, const char *to) {
    const char *text = test_read(test_source_path(test_text("tests/fixtures/plugin/%s", file)), NULL);
    const char *at = strstr(text, from);
    cr_assert(at, "%s has no '%s'", file, from);
    test_write(test_text("own/%s", file),
               test_text("%.*s%s%s", (int)(at - text), text, to, at + strlen(from)));
}

static test_result check_changed(void) {
    return RUN_TOOL("check", STATS, "--device", "cpu", PLUGIN, "--templates", "own");
}

Test(plugin_op, a_fault_in_any_output_or_workspace_is_caught) {
    static const char *const faults[][3] = {
        {"(stats.peak)", "(stats.peak * 1.000001f)", "peaks[0][0] is "},
        {"= stats.positives;", "= stats.positives + (row == 2);", "positives[2][0] is "},
        {"*(int *)(call.positives", "if (row != 1) *(int *)(call.positives",
         "positives[1][0] was not written"},
        {"+= as_float", "= as_float", "totals[0][0] is "},
        {"as_float(call.weight) *", "", "totals[0][0] is "},
        {"* stats.sum;", "* stats.sum * 1.00003f;", "in totals, the relative L2 error"},
        {"row * call.x_stride", "row * call.n * 4",
         "with rows that lie apart or off their alignment, peaks["},
        {"row * call.peaks_stride", "row * 4", "it wrote between the rows of peaks"},
        {"*arrivals = 0;", "", "it did not leave byte 0 of arrivals at 0"},
        {"+ 4 * row;", "+ 6 * row;", "out of bounds, at byte 1 after partials"},
    };
    for (size_t i = 0; i < SC_COUNT(faults); i++) {
        change("families/split_row.cu.in", faults[i][0], faults[i][1]);
        ASSERT_CONTAINS(ASSERT_EXIT(check_changed(), 1, "1 of 1 kernels failed").out, faults[i][2]);
    }
}

Test(plugin_op, a_mistake_in_its_module_is_named) {
    static const char *const mistakes[][3] = {
        {"access = \"update\"", "acess = \"update\"", "operand totals: 'acess' is not one of its fields"},
        {"access = \"update\"", "access = \"modify\"", "'access' must be one of"},
        {"\"batch * 12\"", "\"batch * parts\"", "there is no value called parts"},
        {"\"batch * 12\"", "\"batch * (12\"", "')' is missing at the end"},
        {"\"n > 0\"", "\"launch == 'chain'\"", "'chain' is not a value of launch"},
        {"name = \"peaks\"", "name = \"x\"", "the name x is taken"},
        {", tolerance = 1e-5", "", "the output totals has no tolerance"},
        {"(row + 1) * problem.n - 1", "(row + 1) * problem.n",
         "x has the elements 0 to 149, and no element 150"},
        {"problem.batch - 1", "problem.batch - 2", "does not write all of peaks"},
        {"data.peaks[row],", "data.x[row],", "x cannot be written here"},
    };
    for (size_t i = 0; i < SC_COUNT(mistakes); i++) {
        change("ops/running_stats.lua", mistakes[i][0], mistakes[i][1]);
        ASSERT_EXIT(check_changed(), 2, mistakes[i][2]);
    }
    ASSERT_EXIT(RUN("rm", "-r", "own"), 0, "");
    change("families/split_row.lua", "\"running_stats\",", "\"stats\",");
    ASSERT_EXIT(check_changed(), 2, "families/split_row.lua: there is no op 'stats'");
    change("families/split_row.lua", "{ \"batch\" },", "\"batch\",");
    ASSERT_EXIT(check_changed(), 2, "families/split_row.lua: launch must give threads and a grid");
}

Test(plugin_op, it_cannot_redefine_one_of_the_librarys_own) {
    test_write("own/ops/glu.lua", "return require('ops.running_stats')");
    ASSERT_EXIT(RUN_TOOL("gen", "glu n=8 dtype=f32 act=silu", "--arch", "cpu", PLUGIN, "--templates", "own"),
                2, "give the op a name of its own");
}

/* Row r is r + 1 ones, and then -1s. */
static double steps(int64_t row, int64_t column) {
    return column <= row ? 1 : -1;
}

typedef struct {
    test_matrix x, peaks, positives, totals;
    shapecut_argument arguments[7];
} stats;

static stats *make_stats(const test_device *device) {
    stats *own = test_allocate(1, sizeof *own);
    own->x = test_matrix_make(device, "f32", ROWS, LENGTH, (test_layout){.padding = 3});
    own->peaks = test_matrix_make(device, "f32", ROWS, 1, (test_layout){.padding = 1});
    own->positives = test_matrix_make(device, "i32", ROWS, 1, (test_layout){0});
    own->totals = test_matrix_make(device, "f32", ROWS, 1, (test_layout){0});
    test_matrix_set(&own->x, steps);
    test_matrix_fill(&own->totals, 100);
    const shapecut_argument arguments[] = {
        SHAPECUT_OPERAND("x", test_matrix_tensor(&own->x)),
        SHAPECUT_SCALAR("weight", 0.5),
        SHAPECUT_OPERAND("totals", test_matrix_column(&own->totals)),
        SHAPECUT_OPERAND("positives", test_matrix_column(&own->positives)),
        SHAPECUT_OPERAND("peaks", test_matrix_column(&own->peaks)),
    };
    memcpy(own->arguments, arguments, sizeof arguments);
    return own;
}

static void expect_after(stats *own, int launches) {
    test_matrix *const outputs[] = {&own->peaks, &own->positives, &own->totals};
    for (size_t i = 0; i < SC_COUNT(outputs); i++)
        test_matrix_download(outputs[i]);
    for (int row = 0; row < ROWS; row++) {
        test_matrix_assert_row(&own->peaks, row, 1);
        test_matrix_assert_row(&own->positives, row, row + 1);
        test_matrix_assert_row(&own->totals, row, 100 + launches * 0.5 * (2 * (row + 1) - LENGTH));
    }
    for (size_t i = 0; i < SC_COUNT(outputs); i++)
        test_matrix_free(outputs[i]);
    test_matrix_free(&own->x);
}

DEVICE_TEST(plugin_op, it_runs_with_the_workspaces_that_the_plan_describes) {
    stats *own = make_stats(device);
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_plan_op(device->context, "running_stats", own->arguments, 5, NULL, &plan),
                 SHAPECUT_ERROR_INVALID, "is not an op");
    SPECIALISE(device, STATS, PLUGIN);
    ASSERT_OK(shapecut_plan_op(device->context, "running_stats", own->arguments, 5, NULL, &plan));
    ASSERT_FAILS(shapecut_run(plan, own->arguments, 5, NULL), SHAPECUT_ERROR_INVALID,
                 "needs the operand partials");
    shapecut_tensor workspaces[2] = {{.size = sizeof *workspaces}, {.size = sizeof *workspaces}};
    cr_assert_eq(shapecut_operand_count(plan), 6);
    for (size_t i = 0; i < 2; i++) {
        shapecut_operand operand = {.size = sizeof operand};
        ASSERT_OK(shapecut_describe_operand(plan, own->arguments, 1, 4 + i, &operand));
        cr_assert(operand.required && operand.access == (i ? SHAPECUT_ZEROED : SHAPECUT_SCRATCH));
        cr_assert(operand.dims == 1 && operand.shape[0] == (i ? ROWS : 12 * ROWS));
        operand.shape[0]++; /* a workspace may be larger */
        ASSERT_OK(shapecut_tensor_allocate(device->context, &workspaces[i], operand.type, 1, operand.shape));
        test_device_fill(device, workspaces[i].data, 0, 4 * (size_t)operand.shape[0]);
        own->arguments[5 + i] = (shapecut_argument)SHAPECUT_OPERAND(operand.name, &workspaces[i]);
    }
    for (int i = 0; i < 3; i++)
        ASSERT_OK(shapecut_run(plan, own->arguments, 7, NULL));
    workspaces[1].shape[0] = ROWS - 1;
    ASSERT_FAILS(shapecut_run(plan, own->arguments, 7, NULL), SHAPECUT_ERROR_INVALID, "at least 3 elements");
    expect_after(own, 3);
    shapecut_plan_destroy(plan);
    for (size_t i = 0; i < 2; i++)
        shapecut_tensor_free(device->context, &workspaces[i]);
}

DEVICE_TEST(plugin_op, a_graph_gives_it_workspaces_and_chains_it) {
    stats *own = make_stats(device);
    shapecut_graph *graph = NULL;
    SPECIALISE(device, STATS, PLUGIN);
    ASSERT_OK(shapecut_graph_create(device->context, &graph));
    ASSERT_OK(shapecut_graph_op(graph, "running_stats", own->arguments, 5));
    ASSERT_OK(shapecut_graph_op(graph, "running_stats", own->arguments, 5));
    ASSERT_FAILS(shapecut_graph_op(graph, "running_stats launch=chained", own->arguments, 5),
                 SHAPECUT_ERROR_INVALID, "leave out launch=chained");
    cr_expect_str_eq(shapecut_graph_describe(graph), STATS "\n" STATS " launch=chained\n");
    ASSERT_OK(shapecut_graph_finish(graph));
    for (int i = 0; i < 50; i++)
        ASSERT_OK(shapecut_graph_launch(graph, NULL));
    expect_after(own, 100);
    shapecut_graph_destroy(graph);
}

static const char *chosen(const test_device *device, int n, int batch) {
    char *text = NULL;
    ASSERT_OK(shapecut_explain(device->context, test_text("running_stats n=%d batch=%d dtype=f32", n, batch),
                               NULL, &text));
    const char *line = strstr(test_keep(text), "chosen ");
    return test_text("%.*s", (int)strcspn(line, "\n"), line);
}

Test(plugin_op, a_kernel_is_chosen_by_every_tuned_size_and_can_be_forced) {
    test_device *device = test_device_open("cpu");
    SPECIALISE(device, STATS, "--set", "n=64,1024", "--set", "batch=1,8", PLUGIN);
    ASSERT_CONTAINS(chosen(device, 64, 1), "n 64, batch 1,");
    ASSERT_CONTAINS(chosen(device, 33, 5), "n 64, batch 8,");
    ASSERT_CONTAINS(chosen(device, 1000, 8), "n 1024, batch 8,");
    ASSERT_CONTAINS(chosen(device, 65, 1), "(general");
    ASSERT_CONTAINS(chosen(device, 1025, 8), "(general");
    ASSERT_FAILS(shapecut_push_overrides("running_stats n=64: split_row"), SHAPECUT_ERROR_INVALID,
                 "only the batch");
    ASSERT_OK(shapecut_push_overrides("running_stats dtype=f32: split_row parts=4"));
    ASSERT_CONTAINS(chosen(device, 64, 1), "(general");
    ASSERT_OK(shapecut_pop_overrides());
}

Test(plugin_op, untuned_problems_of_any_op_are_recorded_as_a_shape_list) {
    setenv("SHAPECUT_RECORD", test_scratch("met.csv"), 1);
    test_device *device = test_device_open("cpu");
    float logits[2][5] = {0};
    int32_t ids[2];
    const shapecut_tensor from = {sizeof from, logits, "f32", 2, {2, 5}, {5, 1}},
                          to = {sizeof to, ids, "i32", 1, {2}, {1}};
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("logits", &from), SHAPECUT_OPERAND("ids", &to)};
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_op(device->context, "argmax", arguments, 2, NULL, &plan));
    ASSERT_OK(shapecut_run(plan, arguments, 2, NULL));
    ASSERT_OK(shapecut_flush_record());
    ASSERT_CONTAINS(TOOL_OK("check", "--shapes", "met.csv", "--device", "cpu").out,
                    "argmax n=5 batch=2 dtype=f32");
    shapecut_plan_destroy(plan);
}
