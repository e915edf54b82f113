/* A sample of every family and format, compiled for every GPU, and what the compilers say of each binary. */
#include "tests/support/kernels.h"

#include "gen/compile/compile.h"

#include <elf.h>
#include <stdlib.h>

typedef struct {
    const char *name;
    sc_source source;
    sc_job *job;
} kernel;

typedef struct {
    sc_generator *generator;
    sc_compiler *compiler;
    sc_target target;
    SC_LIST(kernel) kernels;
} sample;

static sample open_sample(const char *target, const sc_strings *folders) {
    sample made = {0};
    unsetenv("BXFI_MAP"); /* or Criterion would take a worker for one of its own processes */
    ASSERT_OK(sc_generator_open(folders, &made.generator));
    ASSERT_OK(sc_generator_target(made.generator, target, &made.target));
    ASSERT_OK(sc_compiler_open(NULL, 0, &made.compiler));
    const char *identity = NULL;
    const shapecut_status status = sc_compiler_identity(made.compiler, &made.target, &identity);
    if (status != SHAPECUT_OK && strstr(shapecut_last_error(), "there is no compiler for"))
        cr_skip_test("%s", shapecut_last_error());
    ASSERT_OK(status);
    return made;
}

static void close_sample(sample *built) {
    free(built->kernels.items);
    sc_compiler_close(built->compiler);
    sc_generator_close(built->generator);
}

static void submit(sample *to, const sc_problem *problem, const char *variant) {
    kernel *added = SC_PUSH(&to->kernels);
    added->name = test_text("%s, %s, %s", to->target.arch, sc_problem_spell(problem).text, variant);
    ASSERT_OK(sc_generator_emit(to->generator, problem, &to->target, variant, &added->source));
    added->job = sc_compiler_submit(to->compiler, &added->source, &to->target);
}

/* The default of the family of highest priority, or of each. */
static void submit_defaults(sample *to, const char *text, bool each) {
    sc_problem problem;
    sc_families families = {0};
    ASSERT_OK(sc_problem_parse(text, &problem));
    ASSERT_OK(sc_generator_families(to->generator, &problem, &to->target, &families));
    const sc_family *best = NULL;
    for (const sc_family *family = families.items; family < families.items + families.count; family++) {
        if (each && !*family->refusal)
            submit(to, &problem, family->default_variant);
        if (!*family->refusal && (!best || family->priority > best->priority))
            best = family;
    }
    cr_assert(best, "no family serves %s on %s", text, to->target.arch);
    if (!each)
        submit(to, &problem, best->default_variant);
    free(families.items);
}

/* Every general kernel must be valid. The first of each family is compiled too. */
static void submit_generals(sample *to, bool emit_all) {
    sc_generals generals = {0};
    const char *seen = " ";
    ASSERT_OK(sc_generator_generals(to->generator, &to->target, &generals));
    for (const sc_general *general = generals.items; general < generals.items + generals.count; general++) {
        const char *family = test_text(" %.*s ", (int)strcspn(general->variant, " "), general->variant);
        sc_source source = {0};
        if (!strstr(seen, family)) {
            submit(to, &general->pattern, general->variant);
            seen = test_text("%s%s", seen, family);
        } else if (emit_all && strcmp(general->pattern.op->name, "linear") == 0) {
            ASSERT_OK(
                sc_generator_emit(to->generator, &general->pattern, &to->target, general->variant, &source));
        }
        sc_source_free(&source);
    }
    free(generals.items);
}

/* The number after the next `key` in a code object's metadata, which is MessagePack. */
static uint32_t next_number(const sc_buffer *binary, const char **at, const char *key) {
    const unsigned char *found = memmem(*at, (size_t)(binary->data + binary->size - *at), key, strlen(key));
    cr_assert(found, "the metadata has no %s", key);
    found += strlen(key);
    *at = (const char *)found;
    uint32_t value = *found < 0x80 ? *found : 0;
    for (int i = 1; *found >= 0xcc && i <= 1 << (*found - 0xcc); i++)
        value = value << 8 | found[i];
    return value;
}

static uint32_t number(const sc_buffer *binary, const char *key) {
    const char *at = binary->data;
    return next_number(binary, &at, key);
}

static void check_against_launch(const kernel *built, const sc_buffer *binary) {
    const sc_launch *launch = &built->source.launch;
    const char *at = binary->data;
    for (uint32_t i = 0; i < launch->argument_count; i++) {
        cr_expect_eq(next_number(binary, &at, "\xa7.offset"), 8 * i, "%s", built->name);
        cr_expect_eq(next_number(binary, &at, "\xa5.size"), 8, "%s", built->name);
    }
    uint32_t passed = 0; /* the rest are hidden ones, which HIP fills in */
    for (size_t i = 0; i + sizeof "global_buffer" < binary->size; i++)
        passed += memcmp(binary->data + i, "\255global_buffer", strlen("global_buffer") + 1) == 0 ||
                  memcmp(binary->data + i, "\250by_value", strlen("by_value") + 1) == 0;
    cr_expect_eq(passed, launch->argument_count, "%s", built->name);
    cr_expect_eq(number(binary, ".max_flat_workgroup_size"), launch->threads, "%s", built->name);
    cr_expect_eq(number(binary, ".group_segment_fixed_size"), 0, "%s", built->name);
    cr_expect_eq(number(binary, ".wavefront_size"), 64, "%s", built->name);
}

/* In a cubin's .nv.info, a record of the frame's size starts with these bytes and a symbol. */
static uint32_t frame_bytes(const sc_buffer *cubin) {
    const Elf64_Ehdr *header = (const void *)cubin->data;
    const Elf64_Shdr *sections = (const void *)(cubin->data + header->e_shoff);
    const char *names = cubin->data + sections[header->e_shstrndx].sh_offset, *record = NULL;
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++)
        if (strcmp(names + section->sh_name, ".nv.info") == 0)
            record = memmem(cubin->data + section->sh_offset, section->sh_size, "\x04\x11\x08\x00", 4);
    cr_assert(record, "the cubin does not give its frame's size");
    uint32_t bytes = 0;
    memcpy(&bytes, record + 8, sizeof bytes);
    return bytes;
}

/* Frees the sample. Returns a line for each kernel that keeps values in memory, as spilling does. */
static const char *spills_of(sample *built) {
    const char *spills = "";
    const bool amd = strcmp(built->target.vendor, "amd") == 0;
    for (kernel *each = built->kernels.items; each < built->kernels.items + built->kernels.count; each++) {
        sc_buffer binary = {0};
        ASSERT_OK(sc_job_finish(each->job, &binary));
        const uint32_t bytes = amd ? number(&binary, ".private_segment_fixed_size") : frame_bytes(&binary);
        if (bytes)
            spills = test_text("%s%s: %u bytes\n", spills, each->name, bytes);
        if (amd)
            check_against_launch(each, &binary);
        sc_buffer_free(&binary);
        sc_source_free(&each->source);
    }
    close_sample(built);
    return spills;
}

/* `smallest` has the least shared memory of its vendor's GPUs. */
static void check_target(const char *target, bool smallest) {
    sample built = open_sample(target, NULL);
    sc_formats formats = {0};
    ASSERT_OK(sc_generator_formats(built.generator, &formats));
    submit_defaults(&built, "linear n=4096 k=4096 batch=4 dtype=bf16 bias=1 launch=chained", true);
    submit_defaults(&built, "linear n=4096 k=4096 batch=1 dtype=f32", false);
    submit_defaults(&built, "linear n=14336 k=4096 batch=64 dtype=f16", false);
    submit_defaults(&built, "read n=32768", false);
    for (size_t i = 0; i < formats.count; i++) {
        const sc_format *format = &formats.items[i];
        /* The targets take turns with the formats that are built on request. */
        const bool has_turn = (i + (size_t)target[2]) % 4 == 0 || getenv("TEST_THOROUGH");
        const char *dtype = i % 3 || strcmp(format->name, "bf16_packed") == 0 ? "bf16" : "f16";
        if ((format->block_elements > 1 || format->scaled) && (has_turn || test_is_built_in(format)))
            submit_defaults(&built,
                            test_text("linear n=4096 k=4096 batch=%d dtype=%s weights=%s%s", i % 2 ? 1 : 8,
                                      dtype, format->name, format->scaled ? " scales=block" : ""),
                            false);
    }
    free(formats.items);
    submit_generals(&built, smallest);
    const char *spills = spills_of(&built);
    cr_expect_str_empty(spills, "these spill:\n%s", spills);
}

#define TARGET_TEST(name, smallest)    \
    Test(cross_targets, name) {        \
        check_target(#name, smallest); \
    }

TARGET_TEST(a100, false)
TARGET_TEST(l40s, true)
TARGET_TEST(h100, false)
TARGET_TEST(b200, false)
TARGET_TEST(rtx5090, false)
TARGET_TEST(mi250, false)
TARGET_TEST(mi300x, true)
TARGET_TEST(mi350x, false)

static const char *given(const char *variable) {
    const char *value = getenv(variable);
    if (!value)
        cr_skip_test("%s is not set, as scripts/test sets it", variable);
    return value ? value : "";
}

/* The kernels with instructions that some release of NVRTC lacks, and one of each family. */
static void check_release(const char *variable, const char *const *targets) {
    setenv("SHAPECUT_NVRTC", given(variable), 1);
    for (; *targets; targets++) {
        sample built = open_sample(*targets, NULL);
        submit_defaults(&built, "linear n=1024 k=4096 batch=32 dtype=bf16 norm=rms rounding=stepwise", false);
        submit_defaults(&built, "linear n=4096 k=4096 batch=1 dtype=bf16 weights=fp8 scales=row", false);
        if (strcmp(*targets, "sm_90") == 0)
            submit_generals(&built, false);
        spills_of(&built); /* which are for the tests above to judge */
    }
}

Test(cross_nvrtc, the_oldest_release_compiles) {
    check_release("TEST_OLDEST_NVRTC",
                  (const char *const[]){"sm_80", "sm_86", "sm_87", "sm_89", "sm_90", NULL});
}

Test(cross_nvrtc, the_newest_release_compiles) {
    check_release("TEST_NEWEST_NVRTC", (const char *const[]){"sm_80", "sm_90", "sm_103", "sm_121", NULL});
}

/* As the runtime offers it to a driver that is older than the compiler. */
Test(cross_nvrtc, the_newest_release_s_ptx_assembles_as_that_of_the_oldest) {
    const char *ptxas = given("TEST_OLDEST_PTXAS");
    setenv("SHAPECUT_NVRTC", given("TEST_NEWEST_NVRTC"), 1);
    sample built = open_sample("compute_90", NULL);
    submit_generals(&built, false);
    for (kernel *each = built.kernels.items; each < built.kernels.items + built.kernels.count; each++) {
        sc_buffer ptx = {0};
        ASSERT_OK(sc_job_finish(each->job, &ptx));
        test_write("kernel.ptx", test_text(".version 8.0%s", strstr(ptx.data, "\n.target")));
        ASSERT_EXIT(RUN(ptxas, "-O0", "-arch=sm_90", "kernel.ptx"), 0, "");
        sc_buffer_free(&ptx);
        sc_source_free(&each->source);
    }
    close_sample(&built);
}

Test(cross_targets, a_kernel_that_outgrows_its_registers_is_noticed) {
    test_write("own/families/dot.cu.in",
               "DEVICE void run(const Call &call) {\n"
               "    float kept[600];\n"
               "    UNROLL for (int i = 0; i < 600; i++)\n"
               "        kept[i] = ((const volatile float *)call.x)[i + thread_index()];\n"
               "    UNROLL for (int i = 0; i < 600; i++)\n"
               "        ((volatile float *)call.y)[thread_index()] = kept[i];\n"
               "}\n");
    static const char *const targets[] = {"h100", "b200", "mi300x"};
    for (size_t i = 0; i < SC_COUNT(targets); i++) {
        sample built = open_sample(targets[i], &(sc_strings){(char *[]){(char *)test_scratch("own")}, 1, 1});
        submit_defaults(&built, "linear n=64 k=64 dtype=f32", false);
        ASSERT_CONTAINS(spills_of(&built), " bytes");
    }
}

Test(cross_targets, several_tiles_of_a_bulky_format_stay_in_registers) {
    sample built = open_sample("h100", NULL);
    sc_problem problem;
    ASSERT_OK(sc_problem_parse("linear n=4096 k=4096 batch=1 dtype=bf16 weights=q5_1 launch=chained "
                               "layout=repacked",
                               &problem));
    submit(&built, &problem,
           "staged chunks=1 early=0 fill=0 k_blocks=1 k_warps=4 row_warps=1 stages=2 warp_tiles=2");
    const char *spills = spills_of(&built);
    cr_expect_str_empty(spills, "it spills: %s", spills);
}

Test(cross_targets, hipcc_takes_the_source_as_it_is) {
    test_need_program("hipcc");
    test_write("kernel.hip",
               TOOL_OK("gen", "linear n=4096 k=4096 batch=8 dtype=f16", "--arch", "gfx90a").out);
    ASSERT_EXIT(RUN("hipcc", "-std=c++17", "--offload-arch=gfx90a", "-c", "kernel.hip", "-o", "kernel.o"), 0,
                "");
}
