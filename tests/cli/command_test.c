/* The exit codes, messages and output of `gen` and `build`. */
#include "tests/support/harness.h"

#include "gen/support/files.h"
#include "runtime/pack/binary.h"
#include "runtime/pack/pack.h"

#include <elf.h>
#include <stdlib.h>
#include <unistd.h>

#define PROBLEM "linear n=17 k=37 dtype=bf16"

Test(command, help_and_version_go_to_standard_output) {
    ASSERT_CONTAINS(TOOL_OK("--help").out, "usage: shapecut COMMAND");
    ASSERT_CONTAINS(TOOL_OK("gen", "--help").out, "usage: shapecut gen");
    ASSERT_CONTAINS(TOOL_OK("build", "-h").out, "--general-arch LIST");
    cr_expect_str_eq(TOOL_OK("--version").out, "shapecut " SC_VERSION "\n");
    ASSERT_EXIT(RUN(test_path("bin/shapecut")), 2, "usage: shapecut COMMAND");
}

Test(command, bad_usage_is_exit_2_with_the_cause) {
    static const struct {
        const char *message, *arguments[7];
    } faults[] = {
        {"'frobnicate' is not a command", {"frobnicate"}},
        {"--fast is not an option", {"gen", "--fast"}},
        {"--ar is not an option", {"gen", PROBLEM, "--ar", "cpu"}},
        {"--arch is given twice; put commas", {"gen", PROBLEM, "--arch=cpu", "--arch", "sm_90"}},
        {"n=?[2J is not", {"gen", "linear n=\x1b[2J", "--arch", "cpu"}},
        {"none.pack: No such file", {"explain", PROBLEM, "--target", "cpu", "--pack", "none.pack"}},
        {"--arch needs a value", {"gen", PROBLEM, "--arch"}},
        {"gen needs --arch", {"gen", PROBLEM}},
        {"gen needs a problem", {"gen", "--arch", "cpu"}},
        {"'sm_70' is not a known architecture", {"gen", PROBLEM, "--arch", "sm_70"}},
        {"'linear n=1': linear needs k", {"gen", "linear n=1", "--arch", "cpu"}},
        {"weights=q9", {"gen", PROBLEM " weights=q9", "--arch", "cpu"}},
        {"--set batch=x: batch=x is not a whole", {"gen", PROBLEM, "--arch", "cpu", "--set", "batch=x"}},
        {"--set colour=1: this is not a key", {"gen", PROBLEM, "--arch", "cpu", "--set", "colour=1"}},
        {"none.csv: No such file", {"gen", "--shapes", "none.csv", "--arch", "cpu"}},
        {"build needs -o FILE", {"build", PROBLEM, "--arch", "cpu"}},
        {"build needs --arch", {"build", PROBLEM, "-o", "a.pack"}},
        {"--jobs takes a whole number", {"build", PROBLEM, "-j", "0"}},
    };
    for (size_t i = 0; i < SC_COUNT(faults); i++) {
        const char *const *a = faults[i].arguments;
        const test_result result = RUN_TOOL(a[0], a[1], a[2], a[3], a[4], a[5], a[6]);
        ASSERT_EXIT(result, 2, faults[i].message);
        cr_expect_str_empty(result.out);
    }
}

Test(command, a_bad_row_is_named_before_anything_is_written) {
    test_write("my shapes.csv", "n,k,dtype,weights\n64,256,bf16,q4_k\n\n64,1000,bf16,q4_k\n");
    test_write("a.pack", "old");
    ASSERT_EXIT(RUN_TOOL("build", "--shapes", "my shapes.csv", "--arch", "cpu", "-o", "a.pack"), 2,
                "my shapes.csv:4: k=1000 is not a multiple of 256, which q4_k needs");
    cr_expect_str_eq(test_read(test_scratch("a.pack"), NULL), "old");
}

Test(command, output_that_cannot_be_written_is_exit_1) {
    ASSERT_EXIT(RUN_TOOL("build", "read n=32768", "--arch", "cpu", "-o", "no/such/folder"), 1,
                "no/such/folder: No such file");
    ASSERT_EXIT(RUN_TOOL("build", "read n=32768", "--arch", "cpu", "-o", "/dev/full"), 1, "No space left");
    ASSERT_EXIT(
        RUN("sh", "-c", "exec \"$0\" gen \"$1\" --arch cpu >/dev/full", test_path("bin/shapecut"), PROBLEM),
        1, "cannot write the output");
}

Test(command, gen_gives_the_same_text_however_it_is_asked) {
    const char *text = TOOL_OK("gen", PROBLEM, "--arch", "sm_90").out;
    ASSERT_CONTAINS(text, "linear n=17 k=37 batch=1 dtype=bf16");
    test_write("list.csv", "name;K;N;dtype\r\n*/ #error;37;17.0;bfloat16\r\n");
    cr_expect_str_eq(TOOL_OK("gen", "--shapes", "list.csv", "--arch", "h100").out, text);
    char *path = TOOL_OK("gen", PROBLEM, "--arch", "sm_90", "-o", "new/folder").out;
    path[strcspn(path, "\n")] = '\0';
    cr_expect_str_eq(test_read(test_scratch(path), NULL), text);
}

Test(command, gen_writes_a_file_for_each_variant_of_each_problem) {
#define MANY "gen", "linear n=64 k=512 dtype=f16", "--set", "batch=1,4", "--arch", "cpu", "--all"
    const size_t listed = test_count(TOOL_OK(MANY, "--list").out, "\n");
    TOOL_OK(MANY, "-o", "all");
    sc_strings names = {0};
    ASSERT_OK(sc_folder_list(test_scratch("all"), &names));
    cr_expect_gt(listed, 2);
    cr_expect_eq(names.count, listed);
    sc_strings_free(&names);
}

static bool is_binary_for(const sc_binary *binary, const char *arch) {
    enum { AMD_GPU = 224, NVIDIA_GPU = 190 };
    if (strncmp(arch, "compute_", strlen("compute_")) == 0)
        return strstr(binary->data, test_text(".target sm_%s", arch + strlen("compute_")));
    const Elf64_Ehdr *header = binary->data;
    return binary->bytes > sizeof *header && memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
           header->e_machine == (strncmp(arch, "gfx", strlen("gfx")) == 0 ? AMD_GPU : NVIDIA_GPU);
}

/* Every general kernel, and specialised ones. Between them they must come from every family there is, but
 * those of tma, which are the default only on Blackwell. */
static void build_every_family(const char *arch) {
    TOOL_OK("build", "linear n=256 k=1536 dtype=bf16", "linear n=300 k=1024 dtype=f16 bias=1 launch=chained",
            "experts_up n=64 k=512 experts=8 top_k=2 dtype=bf16",
            "experts_down n=64 k=512 experts=8 top_k=2 dtype=bf16",
            "experts_up n=64 k=512 experts=8 top_k=2 dtype=bf16 weights=q8_0 layout=repacked",
            "experts_down n=64 k=512 experts=8 top_k=2 dtype=bf16 weights=q8_0 layout=repacked",
            "read n=32768", "--set", "batch=1,8,32", "--arch", arch, "--general-arch", arch, "-o", "a.pack");
    size_t size = 0;
    const char *bytes = test_read(test_scratch("a.pack"), &size);
    sc_pack pack;
    ASSERT_OK(sc_pack_read(bytes, size, &pack));
    const char *variants = "";
    for (const sc_rule *rule = pack.rules; rule < pack.rules + pack.rule_count; rule++) {
        sc_binary code;
        void *expanded = NULL;
        ASSERT_OK(sc_binary_expand(&pack.binaries[rule->binary], &code, &expanded));
        cr_assert(is_binary_for(&code, arch), "%s is not for %s", rule->variant, arch);
        free(expanded);
        variants = test_text("%s\n%.16s", variants, rule->variant);
    }
    sc_strings files = {0};
    ASSERT_OK(sc_folder_list(test_path("share/shapecut/templates/families"), &files));
    const bool has_wgmma = strcmp(arch, "sm_90") == 0;
    for (size_t i = 0; i < files.count; i++)
        if (strstr(files.items[i], ".lua") && !strstr(files.items[i], "tma.lua") &&
            (has_wgmma || !strstr(files.items[i], "wgmma.lua")))
            ASSERT_CONTAINS(variants,
                            test_text("\n%.*s ", (int)strcspn(files.items[i], "."), files.items[i]));
    sc_strings_free(&files);
    sc_pack_free(&pack);
}

Test(cross_build, every_family_compiles_for_gfx942) {
    test_need_hip_compiler();
    if (!getenv("TEST_THOROUGH"))
        cr_skip_test("this takes minutes, so it needs TEST_THOROUGH; cross_targets compiles a sample");
    build_every_family("gfx942");
}

Test(cross_build, every_family_compiles_for_sm_90) {
    test_need_nvrtc();
    build_every_family("sm_90");
}

Test(cross_build, every_family_compiles_to_ptx) {
    test_need_nvrtc();
    build_every_family("compute_80");
}
