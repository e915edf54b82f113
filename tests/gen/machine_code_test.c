/* ptxas is free to move some loads across the wait for the previous kernel. Below it, a load of weights loses
 * the gain of chaining; above it, a load of x is a race. */
#include "runtime/pack/pack.h"
#include "tests/support/harness.h"

#include <stdlib.h>

/* The SASS of the problem's specialised kernel, which must be of this family. */
static char *disassemble(const char *problem, const char *family) {
    test_need_nvrtc();
    test_need_program("nvdisasm");
    TOOL_OK("build", problem, "--arch", "sm_90", "--no-shipped", "-o", test_scratch("kernels.pack"));
    size_t size = 0;
    const char *bytes = test_read(test_scratch("kernels.pack"), &size);
    sc_pack pack;
    ASSERT_OK(sc_pack_read(bytes, size, &pack));
    const sc_rule *rule = &pack.rules[pack.rule_count - 1];
    cr_assert_eq(rule->origin, SC_SPECIALISED);
    ASSERT_CONTAINS(rule->variant, family);
    sc_binary cubin;
    void *expanded = NULL;
    ASSERT_OK(sc_binary_expand(&pack.binaries[rule->binary], &cubin, &expanded));
    const char *path = test_write_bytes("kernel.cubin", cubin.data, cubin.bytes);
    free(expanded);
    sc_pack_free(&pack);
    return ASSERT_EXIT(RUN("nvdisasm", "-c", path), 0, "").out;
}

/* Ends the text at the wait, and returns what follows it. */
static const char *split_at_wait(char *code) {
    cr_assert_eq(test_count(code, ".CONSTANT"), 0, "ptxas moves non-coherent loads where it likes");
    cr_assert_eq(test_count(code, "ACQBULK"), 1);
    char *wait = strstr(code, "ACQBULK");
    *wait = '\0';
    cr_assert_eq(test_count(code, " STG") + test_count(code, " EXIT"), 0,
                 "a block writes or exits before its wait");
    return wait + 1;
}

Test(cross_machine_code, a_full_ring_of_weights_is_loaded_before_the_wait_and_x_after_it) {
    static const char *const cases[][2] = {
        {"linear n=4096 k=8192 batch=1 dtype=bf16 bias=1 launch=chained",
         "dot aligned=1 batch_blocks=1 depth=4"},
        {"linear n=4096 k=8192 batch=8 dtype=bf16 bias=1 launch=chained", "mma batch_blocks=1 depth=4"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        char *before = disassemble(cases[i][0], cases[i][1]);
        const char *after = split_at_wait(before);
        cr_assert_eq(test_count(before, " LDG.E.NA."), 8, "%s: four rounds of two rows", cases[i][1]);
        cr_assert_eq(test_count(before, " LDG") + test_count(before, " LD."), 8, "%s: another load",
                     cases[i][1]);
        cr_assert_gt(test_count(after, " LDG.E.128"), 0);
    }
}

static bool reads_register(const char *code, long number) {
    const char *name = test_text(", R%ld", number);
    for (const char *at = code; (at = strstr(at, name)); at++)
        if (strchr(" ,.", at[strlen(name)]))
            return true;
    return false;
}

/* A warp stalls at its first use of a weight. If it has not asked for x by then, it waits twice in turn. */
Test(cross_machine_code, x_is_asked_for_before_any_weight_is_used) {
    static const char *const problems[] = {"linear n=4096 k=4096 batch=4 dtype=bf16",
                                           "linear n=1536 k=6912 batch=8 dtype=bf16 residual=1"};
    static const char weight_load[] = "LDG.E.NA.128 R";
    for (size_t i = 0; i < SC_COUNT(problems); i++) {
        char *before = disassemble(problems[i], "mma ");
        const char *after = split_at_wait(before);
        *strstr(after, " LDG.E.128") = '\0';
        cr_assert_gt(test_count(before, weight_load), 0);
        for (const char *load = before; (load = strstr(load, weight_load)); load++)
            for (long word = 0, first = strtol(load + strlen(weight_load), NULL, 10); word < 4; word++)
                cr_assert_not(reads_register(after, first + word), "%s: R%ld in %s", problems[i],
                              first + word, after);
    }
}

Test(cross_machine_code, staged_weights_are_on_their_way_before_the_wait) {
    char *before =
        disassemble("linear n=4096 k=8192 batch=8 dtype=bf16 weights=q4_k launch=chained", "staged");
    const char *after = split_at_wait(before);
    cr_assert_gt(test_count(before, " LDGSTS"), 0);
    cr_assert_eq(test_count(before, " LDG.") + test_count(before, " LD."), 0);
    cr_assert_gt(test_count(after, " HMMA.16816"), 0);
}

/* ptxas waits after each warpgroup product if it cannot prove that their registers are left alone. */
Test(cross_machine_code, warpgroup_products_overlap_and_their_weights_are_fetched_before_the_wait) {
    char *code = disassemble(
        "linear n=4096 k=8192 batch=32 dtype=bf16 weights=q4_k layout=repacked launch=chained", "wgmma");
    cr_assert_eq(test_count(code, " HGMMA.64x32x16"), 16);
    cr_assert_leq(test_count(code, "WARPGROUP.DEPBAR"), 8);
    cr_assert_gt(test_count(code, " UTMALDG"), 0);
    *strstr(code, "ACQBULK") = '\0';
    cr_assert_gt(test_count(code, " UBLKCP"), 0, "weights come in bulk copies");
    cr_assert_eq(test_count(code, " UTMALDG"), 0, "x comes in boxes");
}
