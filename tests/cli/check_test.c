#include "tests/support/tuning.h"

#include "autotune/measure/floats.h"

#include <math.h>
#include <stdlib.h>

#define CHECK "check", "--device", "cpu", "--no-shipped"

Test(check, every_kind_of_operand_has_a_reference) {
    const test_result result =
        TOOL_OK(CHECK, "linear n=530 k=72 batch=3 dtype=f16 bias=1", "linear n=9 k=37 batch=1 dtype=f32",
                "linear n=560 k=512 batch=2 dtype=bf16 weights=q4_k layout=repacked",
                "linear n=300 k=384 batch=2 dtype=bf16 weights=fp8 scales=block out=f32",
                "linear n=300 k=128 batch=2 dtype=f16 weights=fp8 scales=row bias=1",
                "linear n=32 k=128 batch=2 dtype=bf16 weights=fp8 scales=tensor");
    cr_assert_eq(test_count(result.out, "(specialised): error "), 6);
    cr_assert_eq(test_count(result.out, "error 0.00e+00"), 0);
}

Test(check, empty_problems_and_large_batches_go_to_general_kernels) {
    const test_result result =
        TOOL_OK(CHECK, "linear n=5 k=0 dtype=f32 bias=1", "linear n=0 k=8 dtype=f32",
                "linear n=5 k=8 batch=0 dtype=f32", "linear n=2 k=8 batch=140 dtype=f32");
    cr_assert_eq(test_count(result.out, "(general): error "), 2);
    cr_assert_eq(test_count(result.out, ": none: "), 2);
    ASSERT_CONTAINS(TOOL_OK(CHECK, "linear n=64 k=64 dtype=f32", "--general", "--exact-buffers").out,
                    "(general)");
}

Test(check, each_variant_gets_a_line_and_one_failure_fails_the_command) {
    test_plant("fault = { 0, 10, 6 }");
    const char *problem = "linear n=1 k=64 batch=1 dtype=f16";
    const test_result result =
        ASSERT_EXIT(RUN_TOOL(CHECK, PLANTED, problem, "--family", "planted"), 1, "2 of 3 kernels failed");
    ASSERT_CONTAINS(result.out, test_text("ok       %s: planted fault=0 spin=0 warps=1: error 2.", problem));
    ASSERT_CONTAINS(result.out,
                    test_text("wrong    %s: planted fault=10 spin=0 warps=1: with outliers", problem));
    ASSERT_CONTAINS(result.out, "crashed");
    const char *listed = TOOL_OK("gen", "linear n=8 k=8 dtype=f32", "--arch", "cpu", "--all", "--list").out;
    cr_assert_eq(test_count(TOOL_OK(CHECK, "linear n=8 k=8 dtype=f32", "--all").out, "\n"),
                 test_count(listed, "\n"));
}

/* The L2 error alone would pass it. */
Test(check, one_wrong_output_in_a_million_is_found) {
    test_plant("");
    ASSERT_CONTAINS(ASSERT_EXIT(RUN_TOOL(CHECK, PLANTED, "linear n=1000000 k=8 dtype=bf16", "--variant",
                                         test_planted(FAULT_ONE_OUTPUT, 0, 4)),
                                1, "failed")
                        .out,
                    "y[0][999993] is ");
}

Test(check, bad_usage_says_what_to_do) {
    const char *problem = "linear n=8 k=8 dtype=f32";
    ASSERT_EXIT(RUN_TOOL(CHECK, problem, "--variant", "nothing rows=1"), 2, "nothing");
    ASSERT_EXIT(RUN_TOOL(CHECK, problem, "--family", "nothing"), 2, "no variant of the family 'nothing'");
    ASSERT_EXIT(RUN_TOOL(CHECK, problem, "--all", "--general"), 2, "only one of");
    ASSERT_EXIT(RUN_TOOL(CHECK, problem, "--db", "absent.db"), 2, "absent.db: No such file");
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    ASSERT_EXIT(RUN_TOOL("check", problem), 1, "use --device cpu");
}

Test(check, the_host_reads_every_f16_exactly) {
    const sc_format half = {.name = "f16", .block_bytes = 2};
    size_t wrong = 0;
    for (uint32_t i = 0; i < 0x10000; i++) {
        const uint16_t bits = (uint16_t)i;
        const int exponent = bits >> 10 & 31, fraction = bits & 1023;
        const double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
        double value = 0;
        uint16_t again = 0;
        sc_floats_read(&half, &bits, 1, &value);
        if (exponent == 31)
            wrong += fpclassify(value) != (fraction ? FP_NAN : FP_INFINITE);
        else
            wrong += value != (bits >> 15 ? -size : size) || sc_float_write(&half, value, &again) != value ||
                     again != bits;
    }
    cr_assert_eq(wrong, 0);
}
