/* `check`, `tune` and `bench` on every op but the product. */
#include "tests/support/device.h"

static const char *list_of_ops(void) {
    return test_write("ops.csv", "op,batch\n"
                                 "glu n=100 dtype=bf16 act=gelu,100\n"
                                 "glu_backward n=3 dtype=f32 act=gelu_tanh,2\n"
                                 "add n=64 dtype=q4_0 weights=f16,100\n"
                                 "add n=7 dtype=i32,3\n"
                                 "convert n=256 dtype=f32 out=q4_k,70\n"
                                 "convert n=256 dtype=q5_k out=bf16,7\n"
                                 "repack n=1600 k=512 weights=q6_k,\n"
                                 "argmax n=1001 dtype=bf16,7\n"
                                 "embedding n=96 dtype=f16 weights=q5_0,80\n");
}

DEVICE_TEST(ops, each_is_checked_tuned_and_timed) {
    const char *list = list_of_ops();
    cr_expect_eq(test_count(TOOL_OK("check", "--shapes", list, "--general", "--device", device->name).out,
                            "(general)"),
                 9);
    TOOL_OK("tune", "--shapes", list, "--trials", "2", "--device", device->name, "--db", "ops.db",
            "--no-shipped");
    const char *shown = TOOL_OK("bench", "--shapes", list, "--set", "launch=plain", "--device", device->name,
                                "--db", "ops.db", "--csv", "times.csv")
                            .out;
    cr_expect_eq(test_count(test_read(test_scratch("times.csv"), NULL), "(tuned)"), 9);
    ASSERT_CONTAINS(shown, "repack n=1600 k=512 weights=q6_k");
    ASSERT_CONTAINS(TOOL_OK("bench", "--from", "times.csv").out,
                    "embedding n=96 batch=80 dtype=f16 weights=q5_0");
}

static void change(const char *file, const char *from, const char *to) {
    const char *text = test_read(test_path(test_text("share/shapecut/templates/%s", file)), NULL);
    const char *at = strstr(text, from);
    cr_assert(at, "%s has no '%s'", file, from);
    ASSERT_EXIT(RUN("rm", "-rf", "own"), 0, "");
    test_write(test_text("own/%s", file),
               test_text("%.*s%s%s", (int)(at - text), text, to, at + strlen(from)));
}

Test(ops, a_wrong_kernel_of_each_is_caught) {
    static const char *const faults[][4] = {
        {"ops/glu_backward.lua", "in[2] * (in[0]", "in[2] * (1.01f * in[0]",
         "glu_backward n=64 dtype=bf16 act=silu"},
        {"formats/q4_0.lua", "i / 16 * 4", "(1 - i / 16) * 4", "convert n=64 dtype=f32 out=q4_0"},
        {"pieces/pointwise/convert.cu.in", "+= addends[j]", "+= addends[j] * 1.0001f",
         "add n=64 batch=9 dtype=bf16"},
        {"families/repack.cu.in", "native[offset] = repacked[at]", "native[at % 16] = 0",
         "repack n=16 k=256 weights=q8_0"},
        {"families/argmax.cu.in", "b.index < a.index", "b.index > a.index", "argmax n=1001 dtype=f32"},
        {"families/argmax.cu.in", "max_or_nan(largest, value_in(vector, i))",
         "__builtin_fmaxf(largest, value_in(vector, i))", "argmax n=1001 batch=9 dtype=f32"},
        {"families/embedding.cu.in", "call.bad_id = 1", "call.bad_id = 0", "embedding n=64 dtype=f32"},
    };
    for (size_t i = 0; i < SC_COUNT(faults); i++) {
        change(faults[i][0], faults[i][1], faults[i][2]);
        ASSERT_CONTAINS(
            ASSERT_EXIT(RUN_TOOL("check", faults[i][3], "--device", "cpu", "--templates", "own"), 1, "").out,
            "wrong ");
    }
}

Test(ops, their_schemas_are_printed) {
    const char *all = TOOL_OK("ops").out;
    ASSERT_CONTAINS(all, TOOL_OK("ops", "argmax").out);
    ASSERT_CONTAINS(all, "\n\nop linear;");
    ASSERT_EXIT(RUN_TOOL("ops", "softmax"), 2, "'softmax' is not an op");
}
