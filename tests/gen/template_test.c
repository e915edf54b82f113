/* The template contract, as the author of a family meets it. */
#include "tests/support/harness.h"

#include <stdlib.h>

#define PROBLEM "linear n=64 k=64 dtype=bf16"

/* Generates a family of our own, whose template is `text`. */
static test_result generate(const char *text) {
    test_write(
        "own/families/own.lua",
        "return { contract = 1, op = 'linear', summary = 'a test', parameters = { size = { 1, 4 } },\n"
        "  space = function() return { size = { 1, 2 } } end, default = function() return { size = 1 } end,\n"
        "  launch = function() return { threads = 32, grid = { { 'n' } } } end }\n");
    test_write("own/families/own.cu.in", text);
    return RUN_TOOL("gen", PROBLEM, "--arch", "sm_90", "--templates", test_scratch("own"), "--variant",
                    "own size=3");
}

Test(template, lua_lines_run_and_values_are_put_in) {
    const test_result result = generate("% for i = 1, size do\n"
                                        "int a${i} = ${({ k, '}' })[1] % 7} % \"\\n\";\r\n"
                                        "  % end\n"
                                        "    ${'b\\nc'}");
    ASSERT_EXIT(result, 0, "");
    ASSERT_CONTAINS(result.out, "int a2 = 1 % \"\\n\";\nint a3 = 1 % \"\\n\";\n    b\n    c\n");
}

Test(template, mistakes_name_the_file_and_line) {
    static const char *const cases[][2] = {
        {"${nothing}", "'nothing' is not declared"},
        {"% total = 1", "'total' is not declared"},
        {"${target.colour}", "there is no field 'colour'"},
        {"${({})[1]}", "${({})[1]} is nil"},
        {"${k / 2}", "${k / 2} is a float"},
        {"${k", "${ is not closed"},
        {"% if then", "unexpected symbol"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_EXIT(generate(test_text("// one\n%% local two = 2\n%s\n", cases[i][0])), 2,
                    test_text("families/own.cu.in:3: %s", cases[i][1]));
}

Test(template, files_processes_clocks_and_chance_are_out_of_reach) {
    static const char *const names[] = {"io", "os", "debug", "package", "load", "dofile", "loadfile", "next"};
    for (size_t i = 0; i < SC_COUNT(names); i++)
        ASSERT_EXIT(generate(test_text("%% local _ = %s", names[i])), 2, "is not declared");
    ASSERT_EXIT(generate("${math.random(6)}"), 2, "random");
    ASSERT_EXIT(generate("${require('..etc.passwd')}"), 2, "among the templates");
}

Test(template, tables_are_visited_in_order) {
    const test_result result =
        generate("% for key in pairs({ d = 1, b = 1, e = 1, a = 1, c = 1, 7 }) do\n${key}\n% end");
    ASSERT_CONTAINS(result.out, "1\na\nb\nc\nd\ne\n");
}

Test(template, one_that_never_ends_is_stopped_at_its_line) {
    static const char *const loops[] = {
        "while true do end",
        "while true do merge({}, {}) end",
        "local function again() return again() end again()",
        "local text = ('x'):rep(1 << 24) while text .. 'a' < text .. 'b' do end",
        "local _ <close> = setmetatable({}, { __close = function() repeat until nil end })",
        "string.rep('', 1 << 62)",
        "string.find(('a'):rep(99), ('a*'):rep(30) .. 'b')",
        "string.gsub(('a'):rep(1 << 22), '.-b', '')",
        "table.move({}, 1, 1 << 62, 2)",
        "table.insert(setmetatable({}, { __len = function() return 1 << 62 end }), 1, 0)",
    };
    setenv("SHAPECUT_TEMPLATE_SECONDS", "0.3", 1);
    for (size_t i = 0; i < SC_COUNT(loops); i++)
        ASSERT_EXIT(generate(test_text("// one\n%% %s\n", loops[i])), 2,
                    "families/own.cu.in:2: stopped after 0.3 s");
    setenv("SHAPECUT_TEMPLATE_SECONDS", "soon", 1);
    ASSERT_EXIT(generate(""), 2, "SHAPECUT_TEMPLATE_SECONDS=soon is not a number of seconds");
}

Test(template, one_that_grows_without_end_is_stopped_at_its_line) {
    static const char *const cases[][2] = {
        {"% local t = {} while true do t[#t + 1] = ('x'):rep(99999) end", "stopped at 256 MiB of memory"},
        {"% local text = 'x' while true do text = text .. text end", "stopped at 256 MiB of memory"},
        {"${('x'):rep(1 << 30)}", "stopped at 256 MiB of memory"},
        {"% local function deeper() return 1 + deeper() end deeper()", "stack overflow"},
        {"${render('families/own.cu.in', {})}", "C stack overflow"},
        {"% while true do _line(('x'):rep(999)) end", "a template may write at most 4 MiB"},
        {"% error({})", "a template failed"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_EXIT(generate(test_text("// one\n%s\n", cases[i][0])), 2,
                    test_text("families/own.cu.in:2: %s", cases[i][1]));
}

Test(template, a_file_may_start_with_a_byte_order_mark) {
    test_write("own/families/other.lua", "\xef\xbb\xbfreturn merge(require('families.dot'))\r\n");
    ASSERT_CONTAINS(ASSERT_EXIT(generate("\xef\xbb\xbf% local a = 7\r\nint a${a};"), 0, "").out,
                    "\nint a7;\n");
}

Test(template, the_name_of_a_file_cannot_become_code) {
    test_write("own/families/a(){}\n#error.lua", "return merge(require('families.dot'))");
    ASSERT_EXIT(generate(""), 2, "#error.lua: a template's name has only lower-case letters, digits and '_'");
}

Test(template, a_family_says_which_contract_it_was_written_for) {
    test_write("own/families/own.lua", "return merge(require('families.dot'), { contract = 2 })");
    ASSERT_EXIT(RUN_TOOL("gen", PROBLEM, "--arch", "sm_90", "--templates", test_scratch("own")), 2,
                "families/own.lua: written for contract 2, but this shapecut has contract 1");
}

Test(template, an_invalid_variant_is_refused_with_the_reason) {
    static const char *const cases[][2] = {
        {"blas", "'blas' is not a family of linear"},
        {"mma depth=2", "mma needs a value for early"},
        {"mma depth=2 early=0 fill=0 rows=16 warps=0", "warps=0 is not between 1 and 32"},
        {"mma depth=2 early=0 fill=0 rows=16 warps=4 colour=1", "mma has no parameter colour"},
        {"mma depth=16 early=0 fill=0 rows=64 warps=4", "would not fit in registers"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_EXIT(RUN_TOOL("gen", PROBLEM, "--arch", "sm_90", "--variant", cases[i][0]), 2, cases[i][1]);
}

Test(template, a_family_gets_no_fused_problem_unless_it_says_that_it_fuses) {
    ASSERT_EXIT(generate(""), 0, "");
    ASSERT_EXIT(RUN_TOOL("gen", PROBLEM, "--set", "residual=1", "--arch", "sm_90", "--templates",
                         test_scratch("own"), "--variant", "own size=1"),
                2, "it fuses no norm, gate or residual");
}

Test(template, only_the_primitives_that_a_kernel_uses_are_emitted) {
    const test_result result = generate("DEVICE void run(const Call &call) { call.y[thread_index()] = 0; }");
    ASSERT_CONTAINS(result.out, "DEVICE int thread_index()");
    ASSERT_CONTAINS(result.out, "linear_own_bf16(u8 *y)");
    cr_assert_eq(test_count(result.out, "barrier"), 0);
}
