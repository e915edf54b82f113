/* A user's own family and format, and what families say that they need. */
#include "tests/support/product.h"

#define OWN "linear n=40 k=128 dtype=f32 weights=offset8"
#define PLAIN "linear n=64 k=192 batch=4 dtype=bf16"

static const char *copy_plugin(void) {
    ASSERT_EXIT(RUN("cp", "-r", test_source_path("tests/fixtures/plugin"), "mine"), 0, "");
    return test_scratch("mine");
}

static const char *chosen(const test_device *device, const char *problem) {
    char *text = NULL;
    ASSERT_OK(shapecut_explain(device->context, problem, NULL, &text));
    return strstr(test_keep(text), "chosen ");
}

Test(plugin, a_family_and_a_format_are_generated_checked_and_selected) {
    const char *mine = copy_plugin();
    ASSERT_EXIT(RUN_TOOL("gen", OWN, "--arch", "sm_90"), 2, "weights=offset8 is not one of");
    ASSERT_CONTAINS(TOOL_OK("gen", OWN, "--arch", "gfx942", "--templates", mine).out,
                    "linear_solo_offset8_f32(");
    const char *out = TOOL_OK("check", OWN, "--set", "batch=1,2", "--device", "cpu", "--templates", mine).out;
    ASSERT_CONTAINS(out, "solo warps=1");
    ASSERT_CONTAINS(out, "dot ");
    ASSERT_CONTAINS(TOOL_OK("kernels", "--tag", "homemade", "--templates", mine).out,
                    "  needs    dtypes=f32 formats=offset8 k_multiple=64 most_batch=1\n");
    test_device *device = test_device_open("cpu");
    SPECIALISE(device, OWN, "--templates", mine);
    ASSERT_CONTAINS(chosen(device, OWN), "chosen     solo warps=1 (specialised");
    ASSERT_CONTAINS(chosen(device, "linear n=9 k=64 dtype=f32 weights=offset8"), "chosen     solo batch=1");
    ASSERT_CONTAINS(chosen(device, "linear n=9 k=96 dtype=f32 weights=offset8"), "chosen     dot ");
    ASSERT_CONTAINS(chosen(device, OWN " batch=2"), "chosen     dot ");
}

Test(plugin, a_format_with_an_unknown_kind_of_code_is_refused) {
    test_write("own/formats/own.lua", "return merge(require('formats.q4_0'), { codes = 'table' })");
    ASSERT_EXIT(
        RUN_TOOL("gen", PLAIN, "--arch", "sm_90", "--templates", "own"), 2,
        "formats/own.lua: codes is 'table', but must be one of unsigned, signed, fraction, e2m1, e4m3");
}

static test_result explain_with_needs(const char *needs, const char *target) {
    test_write(
        "own/families/own.lua",
        test_text(
            "return merge(require('families.dot'), { template = 'families/dot.cu.in', needs = { %s } })",
            needs));
    return RUN_TOOL("explain", PLAIN, "--target", target, "--templates", "own");
}

Test(plugin, each_need_holds_a_family_back_with_the_reason) {
    static const char *const cases[][4] = {
        {"vendor = 'amd'", "cpu64", "h100", "it needs a GPU from amd"},
        {"least_arch = 'sm_90'", "b200", "l40s", "it needs sm_90 or later"},
        {"least_arch = 'gfx90a', most_arch = 'gfx942'", "mi250", "mi350x", "it needs gfx942 or earlier"},
        {"features = { 'fp4_tensor_cores' }", "mi350x", "h200",
         "it needs fp4_tensor_cores, which sm_90 lacks"},
        {"wgmma = true", "h100", "b200", "it needs wgmma, which only sm_90's own machine code can hold"},
        {"wgmma = false", "b200", "h100", "it is for GPUs without wgmma; see --without"},
        {"formats = { 'q4_k' }", NULL, "h100", "it needs weights=q4_k"},
        {"k_multiple = 128", NULL, "h100", "k=192 is not a multiple of 128"},
        {"most_batch = 2", NULL, "h100", "it takes a batch of at most 2"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        if (cases[i][1])
            ASSERT_CONTAINS(explain_with_needs(cases[i][0], cases[i][1]).out, "own      priority 0");
        ASSERT_CONTAINS(ASSERT_EXIT(explain_with_needs(cases[i][0], cases[i][2]), 0, "").out,
                        test_text("own      cannot serve: %s\n", cases[i][3]));
    }
    ASSERT_EXIT(explain_with_needs("feature = {}", "h100"), 2,
                "families/own.lua: needs.feature is not known");
    ASSERT_EXIT(explain_with_needs("features = { 'tma' }", "h100"), 2, "'tma' is not a feature");
}

Test(plugin, a_general_kernel_is_left_out_only_if_a_later_one_serves) {
    test_write("own/targets/tiny.lua",
               "return merge(require('targets.mi250'), { shared_bytes_per_block = 4096 })");
    cr_expect_eq(
        test_count(TOOL_OK("explain", PLAIN, "--target", "tiny", "--templates", "own").out, "staged batch"),
        0);
    test_write("own/targets/tiny.lua",
               "return merge(require('targets.mi250'), { shared_bytes_per_block = 4 })");
    ASSERT_EXIT(RUN_TOOL("explain", PLAIN, "--target", "tiny", "--templates", "own"), 1,
                "bytes of shared memory");
}

Test(kernels, the_filters_narrow_the_list) {
    const char *out = TOOL_OK("kernels", "--op", "linear", "--tag", "portable").out;
    cr_expect(strstr(out, "dot (linear)") && !strstr(out, "mma (") && !strstr(out, "(convert)"), "%s", out);
    out = TOOL_OK("kernels", "linear n=64 k=64 batch=32 dtype=bf16", "--target", "a100").out;
    cr_expect(strstr(out, "priority 10, default staged") && !strstr(out, "dot ("), "%s", out);
    ASSERT_EXIT(RUN_TOOL("kernels", PLAIN), 2, "--target h100");
}

/* Each family of tensor cores on dense, scaled and blocked formats, in MFMA's lane layout. */
Test(mfma, the_families_are_right_with_waves_of_64) {
    static const char *const cases[][2] = {
        {"mma", "dtype=f16 batch=16"},
        {"mma", "dtype=bf16 batch=3 weights=fp8 scales=block"},
        {"staged", "dtype=bf16 batch=20 weights=q4_k"},
        {"staged", "dtype=f16 batch=5 weights=q6_k layout=repacked"},
        {"staged", "dtype=f16 batch=33"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *problem = test_text("linear n=48 k=512 %s", cases[i][1]);
        ASSERT_CONTAINS(TOOL_OK("check", problem, "--device", "cpu64").out, cases[i][0]);
    }
}

static test_result gen_with_template(const char *text) {
    test_write("own/families/own.lua",
               "return merge(require('families.dot'), { priority = function() return 100 end })");
    test_write("own/families/own.cu.in", text);
    return RUN_TOOL("gen", PLAIN, "--arch", "sm_90", "--templates", "own", "--no-shipped");
}

Test(imports, a_template_gets_what_it_uses_of_the_pieces_that_it_names) {
    test_write("own/pieces/own/twice.cu.in",
               "DEVICE int twice(int i, int by = ${factor}) { return by * i; }\n\n"
               "DEVICE int unused() { return 0; }\n");
    const char *out = ASSERT_EXIT(gen_with_template("% import('pieces/own/twice.cu.in', { factor = 2 })\n"
                                                    "% import('pieces/own/twice.cu.in', { factor = 3 })\n"
                                                    "DEVICE void run(const Call &) { twice(1); }\n"),
                                  0, "")
                          .out;
    const char *declared = strstr(out, "DEVICE int twice(int i, int by = 2);");
    const char *kernel = strstr(out, "DEVICE void run("), *defined = strstr(out, "twice(int i, int by) {");
    cr_expect(declared && declared < kernel && kernel < defined, "%s", out);
    cr_expect(!strstr(out, "unused") && !strstr(out, "by = 3"), "%s", out);
}

Test(imports, a_name_with_two_definitions_is_refused) {
    test_write("own/pieces/own/clash.cu.in", "DEVICE int least(int, int) { return 0; }\n");
    ASSERT_EXIT(gen_with_template("% import 'pieces/own/clash.cu.in'\nDEVICE void run(const Call &) {}\n"), 2,
                "pieces/own/clash.cu.in: 'least' is already defined in primitives/portable.cu.in");
    ASSERT_EXIT(gen_with_template("% import 'pieces/linear/norm.cu.in'\nDEVICE void inverse_rms() {}\n"), 2,
                "families/own.cu.in: 'inverse_rms' is already defined in pieces/linear/norm.cu.in");
}
