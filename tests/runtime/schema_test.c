/* The expressions of a schema, and what its reader refuses. */
#include "tests/support/harness.h"

#include "runtime/schema/op_reader.h"

static shapecut_status read_schema(const char *lines, sc_op **op) {
    const char *text = test_text("op own\nkey n; dimension\nkey type; format\n%s\n", lines);
    *op = test_allocate(1, sizeof **op);
    return sc_op_read(text, strlen(text), *op);
}

Test(schema, expressions_mean_what_they_do_in_c) {
    static const struct {
        const char *text;
        int64_t value;
    } cases[] = {
        {"2 + 3 * n", 32},
        {"(2 + 3) * n", 50},
        {"n - 3 - 2", 5},
        {"100 / n / 2", 5},
        {"n % 4 == 2 && n != 3", 1},
        {"1 || 0 && 0", 1},
        {"n <= 10 == n >= 10", 1},
        {"n < 10 || n > 10", 0},
        {"!n + !!n", 1},
        {"0 ? 1 : n ? 2 : 3", 2},
        {"1 ? 0 ? 4 : 5 : 6", 5},
        {"type == 'bf16'", 1},
        {"type == 'bf1'", 0},
        {"n / 0 + n % 0", 0},
        {"999999999999999999 * n", INT64_MAX},
        {"(0 - 999999999999999999) * n - 1", INT64_MIN},
        {"(0 - 999999999999999999) * n / (0 - 1)", INT64_MAX},
    };
    sc_values values = {{1, 10}};
    memcpy(&values.slots[2], "bf16", sizeof "bf16");
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        sc_op *op = NULL;
        ASSERT_OK(read_schema(test_text("let value; is %s", cases[i].text), &op));
        cr_expect_eq(sc_op_evaluate(op, &op->steps[0].formula, &values), cases[i].value, "%s", cases[i].text);
    }
}

static const char *repeated(const char *format, int count) {
    const char *text = "";
    for (int i = 0; i < count; i++)
        text = test_text("%s%.*s%d%s", text, (int)strcspn(format, "#"), format, i, strchr(format, '#') + 1);
    return text;
}

Test(schema, a_fault_is_named) {
    const char *const faults[][2] = {
        {"op other", "one line 'op NAME'"},
        {"key n; flag", "key n: the name is taken"},
        {"key mode; one_of a, b; default c", "the default 'c' is not one of its values"},
        {"key other; format; follows n", "only a format follows another"},
        {"size rows\nkey late; flag", "keys come before all else"},
        {"scalar s; f32; default soon", "default is 'soon', and not a number"},
        {"operand y; write; type n; dim n", "its type must be a format"},
        {"operand y; write; type f32", "it has no shape"},
        {"operand y; write; type f32; dim n; early", "only what is read or updated may be read early"},
        {"operand y; scratch; type f32; dim n; dim n", "a workspace is dense"},
        {"operand y; write; type f32; dim n; may_be x", "no earlier operand"},
        {"operand y; write; type f32; dim y.stride", "depends on a stride"},
        {"operand a_rather_long_name; read; type f32; dim n",
         "a_rather_long_name_stride' is not a name of up to 23"},
        {"let a; is b\nlet b; is 1", "b is used before it is derived"},
        {"let a; is n n", "an operator must come before 'n'"},
        {"let a; is n.block_bytes", "no value called n.block_bytes"},
        {"require n; say {m} is wrong", "no value called m"},
        {test_text("let a; is %s", repeated("(# + ", 40)), "nests more than 32 deep"},
        {test_text("let a; is %s 1", repeated("# + ", 400)), "at most 768 terms"},
        {repeated("key k#; flag\n", 23), "at most 24 keys"},
        {repeated("operand x#; read; type f32; dim n\n", 17), "at most 16 operands"},
        {test_text("%s%s", repeated("operand x#; read; type f32; dim n; strided\n", 16),
                   repeated("let v#; is 1\n", 12)),
         "at most 96 keys, sizes"},
        {test_text("%8200s", ""), "at most 8191 bytes"},
    };
    for (size_t i = 0; i < SC_COUNT(faults); i++) {
        sc_op *op = NULL;
        ASSERT_FAILS(read_schema(faults[i][0], &op), SHAPECUT_ERROR_INVALID, faults[i][1]);
    }
}
