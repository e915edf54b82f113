/* Users were told to copy a family, or a format, into a folder of their own. scripts/freeze stores what they
 * would have copied, and it must work with today's generator. */
#include "tests/support/harness.h"

#include <unistd.h>

/* Which of its pieces a user took along with a family. */
static const char *const piece_patterns[] = {NULL, "*.lua", "*"};

/* Makes the folder `mine`, in which the released family is called `mine` too. */
static void copy_family(const char *family, const char *pieces) {
    const char *released = test_path("share/tests/released/contract-1");
    static const char *const endings[] = {"lua", "cu.in"};
    for (size_t i = 0; i < SC_COUNT(endings); i++) {
        const char *path = test_text("%s/families/%s.%s", released, family, endings[i]);
        if (i == 0 || access(path, F_OK) == 0) /* some families have a piece for their template */
            test_write(test_text("mine/families/mine.%s", endings[i]), test_read(path, NULL));
    }
    if (pieces)
        ASSERT_EXIT(RUN("sh", "-c",
                        test_text("mkdir -p mine/pieces && cp \"$0\"/pieces/%s mine/pieces", pieces),
                        released),
                    0, "");
}

/* The shipped families run beside the copy, so its pieces must not disturb them either. */
static void check_on_the_emulator(const char *family, const char *const problems[3]) {
    for (size_t taken = 0; taken < SC_COUNT(piece_patterns); taken++) {
        copy_family(family, piece_patterns[taken]);
        for (int i = 0; i < 3; i++) {
            const char *listed =
                TOOL_OK("gen", problems[i], "--arch", "cpu", "--templates", "mine", "--all", "--list").out;
            const char *variant = strstr(listed, "mine ");
            cr_assert(variant, "the copy of %s does not serve %s", family, problems[i]);
            variant = test_text("%.*s", (int)strcspn(variant, "\t\n"), variant);
            ASSERT_CONTAINS(
                TOOL_OK("check", problems[i], "--device", "cpu", "--templates", "mine", "--variant", variant)
                    .out,
                variant);
        }
        TOOL_OK("check", problems[1], "--device", "cpu", "--templates", "mine");
    }
}

Test(copied_templates, dot_is_right) {
    check_on_the_emulator("dot",
                          (const char *const[]){
                              "linear n=40 k=768 batch=1 dtype=bf16 launch=chained",
                              "linear n=24 k=256 batch=3 dtype=f16 bias=1 norm=rms glu=silu residual=1",
                              "linear n=24 k=512 batch=2 dtype=f32 weights=q5_0",
                          });
}

Test(copied_templates, mma_is_right) {
    check_on_the_emulator("mma",
                          (const char *const[]){
                              "linear n=40 k=1536 batch=2 dtype=bf16 launch=chained",
                              "linear n=24 k=256 batch=9 dtype=f16 bias=1 norm=rms1p glu=gelu residual=1",
                              "linear n=32 k=1024 batch=1 dtype=bf16 weights=q4_k layout=repacked norm=rms",
                          });
}

Test(copied_templates, staged_is_right) {
    check_on_the_emulator("staged", (const char *const[]){
                                        "linear n=40 k=768 batch=20 dtype=f16 weights=fp8 scales=block",
                                        "linear n=24 k=512 batch=9 dtype=bf16 norm=rms glu=silu residual=1",
                                        "linear n=32 k=1024 batch=2 dtype=bf16 weights=q6_k",
                                    });
}

Test(copied_templates, the_families_of_the_other_ops_are_right) {
    static const char *const cases[][3] = {
        {"gate", "glu n=24 batch=3 dtype=bf16 act=silu", "mine pieces=2 warps=2 width=4"},
        {"ungate", "glu_backward n=24 batch=3 dtype=f32 act=gelu", "mine pieces=1 warps=2 width=2"},
        {"sum", "add n=64 batch=3 dtype=f16 weights=q4_0", "mine warps=2"},
        {"recode", "convert n=256 batch=3 dtype=q6_k out=q8_0", "mine warps=2"},
        {"retile", "repack n=32 k=512 weights=q5_k", "mine warps=4"},
    };
    for (size_t taken = 0; taken < SC_COUNT(piece_patterns); taken++)
        for (size_t i = 0; i < SC_COUNT(cases); i++) {
            copy_family(cases[i][0], piece_patterns[taken]);
            TOOL_OK("check", cases[i][1], "--device", "cpu", "--templates", "mine", "--variant", cases[i][2]);
        }
}

Test(copied_templates, a_format_is_right) {
    test_write("mine/formats/q4_k.lua",
               test_read(test_path("share/tests/released/contract-1/formats/q4_k.lua"), NULL));
    TOOL_OK("check", "linear n=32 k=512 batch=3 dtype=bf16 weights=q4_k", "--device", "cpu", "--templates",
            "mine");
    TOOL_OK("build", "convert n=256 batch=2 dtype=f32 out=q4_k", "--arch", "cpu", "--templates", "mine", "-o",
            "mine.pack");
}

Test(cross_copied_templates, wgmma_compiles) {
    static const char *const cases[][2] = {
        {"dtype=bf16 glu=silu residual=1", "k_blocks=2 k_groups=1 row_blocks=2 slices=2"},
        {"dtype=bf16 weights=q4_k layout=repacked", "k_blocks=1 k_groups=2 row_blocks=1 slices=4"},
        {"dtype=f16 weights=q6_k bias=1", "k_blocks=1 k_groups=1 row_blocks=1 slices=4"},
        {"dtype=bf16 weights=q4_0", "k_blocks=2 k_groups=1 row_blocks=1 slices=4"},
    };
    test_need_nvrtc();
    for (size_t taken = 0; taken < SC_COUNT(piece_patterns); taken++) {
        copy_family("wgmma", piece_patterns[taken]);
        for (size_t i = 0; i < SC_COUNT(cases); i++)
            TOOL_OK("build", test_text("linear n=1024 k=2048 batch=24 %s", cases[i][0]), "--arch", "sm_90",
                    "--templates", "mine", "-o", "mine.pack", "--variant",
                    test_text("mine batch_blocks=1 early=0 prefetch=0 resident=1 rows=64 %s", cases[i][1]));
    }
}
