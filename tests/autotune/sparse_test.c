/* The check of a sparse operand, on a plug-in op whose kernels have planted faults. */
#include "tests/support/harness.h"

static void write_plugin(void) {
    test_write("mine/ops/mark.lua",
               "local schema = require('core.schema')\n"
               "return {\n"
               "    summary = 'copies x to the last column of log',\n"
               "    keys = { { name = 'n', kind = 'dimension' }, schema.BATCH, schema.LAUNCH },\n"
               "    operands = {\n"
               "        { name = 'x', access = 'read', type = 'f32', shape = { 'batch' } },\n"
               "        { name = 'log', access = 'update', type = 'f32', shape = { 'batch', 'n' },\n"
               "          sparse = true, tolerance = 0 },\n"
               "    },\n"
               "    independent = { key = 'batch' },\n"
               "    reference = function(problem, data)\n"
               "        for row = 1, problem.batch do data.log[row * problem.n - 1] = data.x[row - 1] end\n"
               "    end,\n"
               "}\n");
    test_write(
        "mine/families/mark.lua",
        "return {\n"
        "    contract = 1, op = 'mark', summary = 'a block marks a row',\n"
        "    parameters = { fault = { 0, 2 } },\n"
        "    space = function() return { fault = { 0, 1, 2 } } end,\n"
        "    default = function() return { fault = 0 } end,\n"
        "    launch = function(job) return { threads = job.target.warp_width, grid = { { 'batch' } } } end,\n"
        "}\n");
    test_write("mine/families/mark.cu.in",
               "DEVICE void run(const Call &call) {\n"
               "    float *last = (float *)(call.log + block_x() * call.log_stride) + call.n - 1;\n"
               "    const int fault = block_x() == call.batch - 1 ? ${fault} : 0;\n"
               "    wait_for_previous();\n"
               "    if (fault != 1)\n"
               "        *last = *(const float *)(call.x + block_x() * call.x_stride);\n"
               "    if (fault == 2)\n"
               "        last[-1] = 9;\n"
               "}\n");
}

Test(sparse, a_missing_write_and_a_stray_one_are_found_in_the_last_row) {
    static const int lengths[] = {10, 3000000}; /* the second is too large for a plain output */
    write_plugin();
    for (size_t i = 0; i < SC_COUNT(lengths); i++) {
        const int batch = i ? 4 : 70, last = batch * lengths[i] - 1;
        const test_result run = RUN_TOOL("check", test_text("mark n=%d batch=%d", lengths[i], batch), "--all",
                                         "--templates", "mine", "--device", "cpu");
        ASSERT_EXIT(run, 1, "2 of 3 kernels failed");
        ASSERT_CONTAINS(run.out, test_text("element %d of log is", last));
        ASSERT_CONTAINS(run.out, test_text("it overwrote element %d of log", last - 1));
    }
}
