/* The mistakes that are easy to make in an op's module, each planted in the manual's example. */
#include "tests/support/harness.h"

#define PROBLEM "rms_norm n=64 batch=7 dtype=f32"

/* Copies the example to the folder "mine", with the first `right` in its op replaced by `wrong`. */
static void plant(const char *right, const char *wrong) {
    static const char *const kept[] = {"families/rms_norm.lua", "families/rms_norm.cu.in"};
    for (size_t i = 0; i < SC_COUNT(kept); i++)
        test_write(test_text("mine/%s", kept[i]),
                   test_read(test_source_path(test_text("examples/plugin/%s", kept[i])), NULL));
    const char *text = test_read(test_source_path("examples/plugin/ops/rms_norm.lua"), NULL);
    const char *at = strstr(text, right);
    cr_assert(at, "the example has no '%s'", right);
    test_write("mine/ops/rms_norm.lua",
               test_text("%.*s%s%s", (int)(at - text), text, wrong, at + strlen(right)));
}

Test(op_declarations, a_mistake_is_refused_with_its_place_and_what_would_be_right) {
    static const char *const mistakes[][3] = {
        {"requires =", "require =", "the module: 'require' is not one of its fields, which are"},
        {"schema.BATCH", "schema.batch", "'keys' must be a list of tables, with no nil among them"},
        {"{ schema.require_float(\"dtype\") }", "schema.require_float(\"dtype\")",
         "'requires' must be a list"},
        {"{ key = \"batch\" }", "\"batch\"", "'independent' must be like { key = \"batch\" }"},
        {", kind = \"dimension\"", "", "key n: it must have either 'kind' or 'one_of'"},
        {"\"dimension\"", "\"dim\"", "key n: 'kind' must be one of dimension, tuned, flag, format"},
        {"name = \"n\", ", "", "one of its keys has no 'name'"},
        {"name = \"n\"", "name = \"m\"", "key m: the name is reserved"},
        {"schema.LAUNCH", "{ name = \"launch\", kind = \"flag\" }", "key launch: it must be schema.LAUNCH"},
        {"schema.LAUNCH", "{ name = \"a\", one_of = { \"interleave1\", \"interleave2\" } }",
         "key a: 'one_of' must"},
        {"schema.LAUNCH", "{ name = \"a\", one_of = { \"NeoX\" } }",
         "key a: 'one_of' must be lower-case words"},
        {"type = \"f32\", ", "", "scalar epsilon: 'type' must be one of f32, integer"},
        {"type = \"f32\"", "type = \"integer\"", "scalar epsilon: its default is not a whole number"},
        {"1e-6", "-1", "scalar epsilon: its default is not between 'least' and 'most'"},
        {"access = \"write\", ", "", "operand y: 'access' must be one of read, write, update"},
        {"{ \"x\" }", "\"x\"", "operand y: 'may_be' must be a list of strings"},
    };
    for (size_t i = 0; i < SC_COUNT(mistakes); i++) {
        plant(mistakes[i][0], mistakes[i][1]);
        ASSERT_EXIT(RUN_TOOL("ops", "--templates", "mine"), 2,
                    test_text("ops/rms_norm.lua: %s", mistakes[i][2]));
    }
}

Test(op_declarations, a_batch_above_most_batch_is_served_by_a_general_kernel) {
    plant("requires =", "most_batch = 3, requires =");
    ASSERT_CONTAINS(TOOL_OK("check", PROBLEM, "--templates", "mine", "--device", "cpu").out, "(general)");
}
