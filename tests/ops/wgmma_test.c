/* The families wgmma and tma: what they take, their maps, and their variants, on Hopper and the emulator. */
#include "gen/pack/pack_writer.h"
#include "tests/support/gpu.h"

#include "gen/lua/generator.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *default_of(const char *problem, const char *arch) {
    return TOOL_OK("gen", problem, "--arch", arch, "--no-shipped", "--list").out;
}

Test(wgmma, serves_large_batches_on_hopper_alone) {
    const char *problem = "linear n=4096 k=4096 batch=32 dtype=bf16";
    ASSERT_CONTAINS(default_of(problem, "sm_90"), "wgmma ");
    static const char *const others[][2] = {{"compute_90", "staged "}, {"sm_100", "tma "},
                                            {"sm_120", "tma "},        {"sm_80", "staged "},
                                            {"gfx942", "staged "},     {"cpu", "staged "}};
    for (size_t i = 0; i < SC_COUNT(others); i++)
        ASSERT_CONTAINS(default_of(problem, others[i][0]), others[i][1]);
    const char *without = TOOL_OK("gen", problem, "--arch", "sm_90", "--without", "wgmma", "--list").out;
    cr_expect(strstr(without, "tma ") && !strstr(without, "wgmma "), "%s", without);
    const char *listed = TOOL_OK("kernels", "--target", "h100").out;
    cr_expect(strstr(listed, "wgmma (linear)") && !strstr(listed, "tma (linear)"), "%s", listed);
}

Test(wgmma, rounds_no_weights_where_that_would_show) {
    static const char *const cases[][2] = {
        {"dtype=bf16 weights=q4_k", "wgmma "},
        {"dtype=bf16 weights=q4_k out=f32", "staged "},
        {"dtype=bf16 weights=q4_k glu=silu", "staged "},
        {"dtype=bf16 weights=mxfp4 glu=silu out=f32", "wgmma "},
        {"dtype=bf16 weights=q4_k glu=silu rounding=stepwise", "wgmma "},
        {"dtype=bf16 norm=rms", "wgmma "},
        {"dtype=f16 norm=rms", "staged "},
        {"dtype=bf16 weights=q4_k norm=rms", "staged "},
        {"dtype=f16 norm=rms rounding=stepwise", "wgmma "},
        {"dtype=f16 weights=mxfp4", "staged "},
        {"dtype=f16 weights=fp8 scales=row glu=silu", "wgmma "},
        {"dtype=f16 weights=fp8 scales=block", "staged "},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_CONTAINS(default_of(test_text("linear n=4096 k=4096 batch=32 %s", cases[i][0]), "sm_90"),
                        cases[i][1]);
}

/* Four rows of 1260 bytes are the first to end on a multiple of 16. */
Test(wgmma, a_map_comes_through_a_pack_and_covers_the_weights_exactly) {
    sc_generator *generator = NULL;
    sc_target target;
    sc_rule rule = {.arch = "sm_90", .variant = "wgmma", .entry = "kernel"};
    sc_source source = {0};
    ASSERT_OK(sc_generator_open(&(sc_strings){0}, &generator));
    ASSERT_OK(sc_generator_target(generator, "sm_90", &target));
    ASSERT_OK(sc_problem_parse("linear n=1000 k=1536 batch=32 dtype=bf16 weights=q6_k", &rule.problem));
    ASSERT_OK(sc_generator_emit(generator, &rule.problem, &target,
                                "wgmma batch_blocks=1 early=0 k_blocks=1 k_groups=1 prefetch=0 resident=2 "
                                "row_blocks=1 rows=64 slices=4",
                                &source));
    rule.launch = source.launch;
    sc_pack_writer writer = {0};
    sc_buffer bytes = {0};
    sc_pack pack;
    sc_pack_writer_add(&writer, &rule, &source.text);
    sc_pack_writer_finish(&writer, &(sc_formats){0}, &bytes);
    ASSERT_OK(sc_pack_read(bytes.data, bytes.size, &pack));

    const sc_op *op = rule.problem.op;
    sc_values values = {0};
    values.slots[sc_op_slot(op, "n")] = 1000;
    values.slots[sc_op_slot(op, "w")] = 1 << 20;
    values.slots[sc_op_slot(op, "w_stride")] = 1260;
    cr_assert_eq(pack.rules[0].launch.map_count, 2);
    const sc_map *map = &pack.rules[0].launch.maps[1];
    cr_expect_eq(map->address, sc_op_slot(op, "w"));
    cr_expect_eq(sc_axis_length(&map->dimensions[0].extent, &values) * map->element_bytes, 5040);
    cr_expect_eq(sc_axis_length(&map->dimensions[1].extent, &values), 250);
    cr_expect_eq(values.slots[map->dimensions[1].stride] * map->dimensions[1].times, 5040);
    cr_expect_eq(map->dimensions[1].box, 64);
    rule.launch.maps[1].dimensions[1].box = SC_MAX_BOX + 1;
    cr_expect(!sc_launch_is_sound(&rule.launch));

    sc_pack_free(&pack);
    sc_buffer_free(&bytes);
    sc_pack_writer_free(&writer);
    sc_source_free(&source);
    sc_generator_close(generator);
}

/* Clusters that split k, stages that are used again, both layouts, and rows that end inside a box. */
Test(wgmma, the_emulator_runs_the_same_pipeline_with_mma_sync) {
    static const char *const cases[][2] = {
        {"n=101 k=2112 batch=33 dtype=bf16 launch=chained", "k_blocks=2 k_groups=1 rows=48 slices=2"},
        {"n=72 k=1088 batch=12 dtype=f16 norm=rms glu=silu", "k_blocks=3 k_groups=1 rows=64 slices=1"},
        {"n=100 k=1536 batch=8 dtype=bf16 weights=q6_k residual=1", "k_blocks=1 k_groups=2 rows=32 slices=4"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        TOOL_OK("check", test_text("linear rounding=stepwise %s", cases[i][0]), "--device", "cpu",
                "--without", "wgmma", "--variant",
                test_text("tma batch_blocks=1 early=0 prefetch=0 resident=3 row_blocks=1 %s", cases[i][1]));
}

/* Each row starts at another offset from 16 bytes, and its last stage reaches into the next row. */
DEVICE_TEST(wgmma, native_rows_may_end_inside_a_stage) {
    if (device->is_gpu && strcmp(device->arch, "sm_90") != 0)
        cr_skip_test("needs sm_90");
    const char *variant =
        "wgmma batch_blocks=1 early=0 k_blocks=2 k_groups=1 prefetch=0 resident=2 row_blocks=1 rows=32 "
        "slices=4";
    TOOL_OK("check", "linear n=72 k=576 batch=9 dtype=bf16 weights=q8_0 norm=rms rounding=stepwise", "--set",
            device->is_gpu ? "weights=q8_0,mxfp4,q5_0,nvfp4,bf16_packed" : "weights=q8_0", "--device",
            device->name, "--variant", variant);
}

/* Rounding x times the gain would exceed the bound of an f32 output many times over. */
#define NORMS_THAT_ROUND_ONCE                                                  \
    "linear n=200 k=1088 batch=21 dtype=bf16 norm=rms out=f32 launch=chained", \
        "linear n=96 k=832 batch=64 dtype=bf16 norm=rms1p glu=silu out=f32"

Test(wgmma, a_norm_that_rounds_once_multiplies_by_both_parts_of_x) {
    ASSERT_CONTAINS(TOOL_OK("check", NORMS_THAT_ROUND_ONCE, "--device", "cpu", "--templates",
                            test_source_path("tests/fixtures/hopper"))
                        .out,
                    ": wgmma ");
}

static int64_t number_in(const char *text, const char *key) {
    return strtol(strstr(text, key) + strlen(key), NULL, 10);
}

/* Each keeps its variant, its k and its types, and has only the rows of one cluster. */
Test(wgmma, the_emulator_runs_the_shipped_winners) {
    enum { SAMPLE = 40 };
    char *rows = test_read(test_path("share/shapecut/tunings/h100.tsv"), NULL);
    size_t seen = 0, checked = 0;
    while (rows) {
        char *row = strsep(&rows, "\n");
        const char *problem = strsep(&row, "\t"), *variant = strsep(&row, "\t");
        if (!variant || strncmp(variant, "wgmma ", strlen("wgmma ")) != 0 || strstr(variant, "carveout") ||
            (seen++ % SAMPLE && !getenv("TEST_THOROUGH")))
            continue;
        const int64_t n = (number_in(variant, " rows=") * number_in(variant, " row_blocks=") + 15) / 16 * 16;
        TOOL_OK("check", problem, "--set", test_text("n=%" PRId64, n), "--device", "cpu", "--variant",
                variant);
        checked++;
    }
    cr_expect_geq(checked, 10);
}

Test(wgmma, the_emulator_runs_the_general_kernels) {
    const char *out =
        TOOL_OK("check", "--general", "--device", "cpu", "--templates",
                test_source_path("tests/fixtures/hopper"), "linear n=200 k=128 batch=70 dtype=bf16")
            .out;
    ASSERT_CONTAINS(out, ": wgmma ");
}

/* On a GPU such faults show only now and then. */
Test(wgmma, the_emulator_finds_a_missing_wait_or_fence) {
    const char *variant = "wgmma batch_blocks=1 early=0 k_blocks=1 k_groups=1 prefetch=0 resident=2 "
                          "row_blocks=1 rows=64 slices=2";
    static const char *const lines[] = {"    wgmma_wait<0>();\n%     else\n    const u8 *weights",
                                        "    wgmma_fence();\n    UNROLL for (int step = 0"};
    for (size_t i = 0; i < SC_COUNT(lines); i++) {
        char *text = test_read(test_path("share/shapecut/templates/pieces/hopper/multiply.cu.in"), NULL);
        char *line = strstr(text, lines[i]);
        cr_assert(line, "the template no longer has %s", lines[i]);
        line[0] = line[1] = '/';
        test_write("own/pieces/hopper/multiply.cu.in", text);
        ASSERT_EXIT(RUN_TOOL("check", "linear n=64 k=256 batch=32 dtype=bf16", "--device", "cpu",
                             "--templates", "own", "--variant", variant),
                    1, "1 of 1 kernels failed");
    }
}

/* The kernel takes a scale above 1 in two steps. This copy of the format has scales from 2^-60 to 2^60 in its
 * tests. */
Test(wgmma, mxfp4_is_right_with_large_and_small_scales) {
    char *text = test_read(test_path("share/shapecut/templates/formats/mxfp4.lua"), NULL);
    char *usual = strstr(text, "123 + draw(4)");
    cr_assert(usual, "the format no longer draws its scales so");
    *usual = 0;
    const char *variant = "tma batch_blocks=1 early=0 k_blocks=1 k_groups=1 prefetch=0 resident=2 "
                          "row_blocks=1 rows=64 slices=4";
    static const char *const scales[] = {"125 + draw(7)", "66 + draw(3)", "186 + draw(3)"};
    for (size_t i = 0; i < SC_COUNT(scales); i++) {
        test_write("own/formats/mxfp4.lua",
                   test_text("%s%s%s", text, scales[i], usual + strlen("123 + draw(4)")));
        TOOL_OK("check", "linear n=64 k=512 batch=9 dtype=bf16 weights=mxfp4", "--set",
                "layout=native,repacked", "--device", "cpu", "--templates", "own", "--without", "wgmma",
                "--variant", variant);
    }
}

static void need_hopper(void) {
    test_need_gpu();
    test_need_nvrtc();
    if (test_cuda.version != 90)
        cr_skip_test("the GPU is not of sm_90");
}

/* Each problem ends inside a tile, a stage or a box in another way. */
Test(gpu_wgmma, every_variant_is_right) {
    need_hopper();
    ASSERT_CONTAINS(TOOL_OK("check", "--family", "wgmma",
                            "linear n=1001 k=1088 batch=33 dtype=bf16 launch=chained",
                            "linear n=1048 k=2176 batch=64 dtype=f16 glu=silu bias=1 residual=1 out=f32",
                            "linear n=1040 k=1280 batch=12 dtype=bf16 weights=q5_0 layout=repacked bias=1",
                            "linear n=1040 k=1792 batch=8 dtype=bf16 weights=q4_k layout=repacked",
                            "linear n=520 k=1280 batch=56 dtype=bf16 weights=q4_k launch=chained",
                            "linear n=1004 k=1536 batch=24 dtype=f16 weights=q6_k residual=1",
                            "linear n=1000 k=768 batch=5 dtype=bf16 weights=mxfp4 glu=gelu launch=chained",
                            "linear n=251 k=1088 batch=48 dtype=bf16 weights=fp8 scales=block")
                        .err,
                    "kernels are right");
}

Test(gpu_wgmma, every_variant_is_right_with_a_norm) {
    need_hopper();
    ASSERT_CONTAINS(
        TOOL_OK("check", "--family", "wgmma", "--set", "rounding=stepwise",
                "linear n=1001 k=1088 batch=37 dtype=bf16 launch=chained norm=rms1p residual=1",
                "linear n=1048 k=2176 batch=64 dtype=f16 glu=silu bias=1 norm=rms",
                "linear n=1040 k=1792 batch=8 dtype=bf16 weights=q4_k layout=repacked norm=rms glu=silu",
                "linear n=1004 k=1536 batch=24 dtype=f16 weights=q6_k residual=1 norm=rms1p")
            .err,
        "kernels are right");
}

Test(gpu_wgmma, every_variant_is_right_with_a_norm_that_rounds_once) {
    need_hopper();
    ASSERT_CONTAINS(TOOL_OK("check", "--family", "wgmma", NORMS_THAT_ROUND_ONCE).err, "kernels are right");
}

Test(gpu_wgmma, every_variant_with_mma_sync_is_right) {
    need_hopper();
    ASSERT_CONTAINS(
        TOOL_OK("check", "--family", "tma", "--without", "wgmma",
                "linear n=1001 k=1088 batch=33 dtype=bf16 launch=chained",
                "linear n=520 k=1280 batch=56 dtype=bf16 weights=q4_k norm=rms glu=gelu rounding=stepwise")
            .err,
        "kernels are right");
}

Test(gpu_wgmma, the_general_kernels_with_a_norm_are_right) {
    need_hopper();
    ASSERT_CONTAINS(
        TOOL_OK("check", "--general", "--set", "rounding=stepwise", "--set", "batch=5,13,70",
                "linear n=1000 k=64 dtype=bf16 norm=rms1p bias=1",
                "linear n=5384 k=1088 dtype=f16 norm=rms glu=gelu bias=1 residual=1",
                "linear n=8464 k=256 dtype=bf16 weights=q6_k layout=repacked norm=rms1p glu=silu residual=1",
                "linear n=1040 k=256 dtype=bf16 weights=q8_0 layout=repacked norm=rms bias=1")
            .err,
        "kernels are right");
}
