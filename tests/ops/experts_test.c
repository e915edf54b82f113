/* `route`, `experts_up` and `experts_down`. */
#include "tests/support/gpu.h"
#include "tests/support/kernels.h"

#include <math.h>

static void check(const char *device, const char *const *arguments) {
    const char *command[32] = {test_path("bin/shapecut"), "check", "--device", device};
    for (size_t i = 0; arguments[i]; i++)
        command[4 + i] = arguments[i];
    ASSERT_EXIT(test_wait(test_start(command)), 0, "kernels are right");
}

#define CHECK(device, ...) check(device, (const char *const[]){__VA_ARGS__, NULL})

#define ROUTERS                                                                                     \
    "route experts=128 top_k=8 batch=5 dtype=f32 renormalize=1 launch=chained",                     \
        "route experts=512 top_k=10 batch=2 dtype=f32 shared=1 shared_gate=1 gains=1",              \
        "route experts=60 top_k=6 batch=64 dtype=f32 groups=6 top_groups=2",                        \
        "route experts=256 top_k=8 batch=3 dtype=f32 scoring=sigmoid bias=1 groups=8 top_groups=4", \
        "route experts=16 top_k=3 batch=2 dtype=f32 scoring=sigmoid bias=1 renormalize=1",          \
        "route experts=1 top_k=1 dtype=f32 scoring=sigmoid"

DEVICE_TEST(route, its_kernels_are_right) {
    CHECK(device->name, ROUTERS, "route experts=33 top_k=32 batch=3 dtype=bf16 bias=1");
    CHECK(device->name, ROUTERS, "--general");
}

Test(route, it_is_right_with_waves_of_64) {
    CHECK("cpu64", ROUTERS, "--general");
}

/* With fewer pairs than experts, with more, and with more for one expert than a pass takes. */
#define LAYERS(keys)                                                                   \
    "experts_up n=48 k=512 experts=9 top_k=3 batch=1 bias=1 " keys,                    \
        "experts_up n=48 k=512 experts=3 top_k=2 batch=11 norm=rms glu=clamped " keys, \
        "experts_down n=48 k=512 experts=9 top_k=3 batch=3 residual=1 bias=1 " keys

DEVICE_TEST(experts, the_defaults_are_right) {
    CHECK(device->name, LAYERS("dtype=bf16 launch=chained"),
          LAYERS("dtype=bf16 weights=q4_k layout=repacked"),
          "experts_down n=37 k=96 experts=4 top_k=4 dtype=f16 weights=mxfp4",
          "experts_up n=19 k=37 experts=4 top_k=2 batch=64 dtype=f32 glu=gelu",
          "experts_up n=136 k=384 experts=3 top_k=2 batch=2 dtype=f16 weights=fp8 scales=block norm=rms1p",
          "experts_down n=32 k=256 experts=3 top_k=2 batch=2 dtype=bf16 weights=nvfp4 scales=tensor");
}

DEVICE_TEST(experts, the_general_kernels_are_right) {
    CHECK(device->name, LAYERS("dtype=bf16"), "experts_down n=19 k=37 experts=4 top_k=2 batch=5 dtype=bf16",
          "--general");
}

DEVICE_TEST(experts, every_family_and_format_is_right) {
    static const char *const cases[][2] = {
        {"up", "mma depth=1 early=0 fill=0 rows=32 tokens=2 warps=2"},
        {"down",
         "staged chunks=1 early=1 fill=0 k_blocks=1 k_warps=2 row_warps=2 stages=2 tokens=4 warp_tiles=1"},
        {"down", "dot aligned=1 depth=1 early=0 rows=2 tokens=2 warps=2"},
    };
    const char *formats =
        test_is_thorough(device)
            ? "weights=q4_0,q4_1,q5_0,q5_1,q8_0,q2_k,q3_k,q4_k,q5_k,q6_k,iq4_nl,iq4_xs,iq3_xxs,"
              "iq3_s,iq2_xxs,iq2_xs,iq2_s,mxfp4,nvfp4,int4,int4bz_32,bf16_packed"
            : "weights=int4";
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        CHECK(device->name,
              test_text(
                  "experts_%s n=48 k=512 experts=3 top_k=2 batch=5 dtype=bf16 weights=q4_k layout=repacked",
                  cases[i][0]),
              "--set", formats, "--variant", test_text("%s_%s", cases[i][0], cases[i][1]));
}

/* Several passes for an expert and several units for a block, slots that are used again, tails, and rows past
 * a block's last. */
DEVICE_TEST(experts, the_families_that_stream_them_are_right) {
    static const char *const cases[][2] = {
        {"up n=80 k=576 batch=11 dtype=bf16 weights=mxfp4 layout=repacked bias=1 glu=clamped",
         "blocks=1 k_groups=2 resident=1 slices=4"},
        {"up n=80 k=512 dtype=bf16 weights=q4_k layout=repacked", "blocks=1 k_groups=1 resident=2 slices=4"},
        {"up n=72 k=320 batch=20 dtype=f16", "blocks=1 k_groups=1 resident=3 slices=2"},
        {"down n=80 k=448 batch=11 dtype=bf16 weights=q5_0 layout=repacked bias=1 residual=1",
         "k_blocks=3 k_groups=2 resident=2 slices=4"},
        {"down n=48 k=512 dtype=bf16 weights=nvfp4 scales=tensor layout=repacked",
         "k_blocks=8 k_groups=1 resident=2 slices=4"},
        {"down n=72 k=320 batch=20 dtype=f16 residual=1", "k_blocks=1 k_groups=2 resident=3 slices=1"},
    };
    if (strcmp(device->name, "cpu") != 0 && strcmp(test_target(device).arch, "sm_90") != 0)
        cr_skip_test("needs Hopper");
    for (size_t i = 0; i < SC_COUNT(cases) + 2; i++) {
        const char *const *own = cases[i < SC_COUNT(cases) ? i : i % 2 * 3],
                          *family = i < SC_COUNT(cases) ? "wgmma rows=64" : "tma rows=48";
        CHECK(device->name, test_text("experts_%s experts=5 top_k=3 launch=chained", own[0]), "--variant",
              test_text("%.*s_%s early=0 tokens=8 %s", (int)strcspn(own[0], " "), own[0], family, own[1]));
    }
}

DEVICE_TEST(experts, repacked_rows_may_end_in_less_than_a_tile) {
    CHECK(device->name, "repack n=32 k=608 weights=q5_1 tails=1", "repack n=16 k=64 weights=mxfp4 tails=1");
    CHECK(device->name,
          "experts_down n=48 k=352 experts=3 top_k=2 batch=5 dtype=bf16 weights=q8_0 layout=repacked");
    CHECK(device->name, "experts_up n=16 k=384 experts=3 top_k=2 dtype=bf16 weights=mxfp4 layout=repacked",
          "--set",
          test_is_thorough(device) ? "weights=q4_0,q4_1,q5_0,q5_1,q8_0,iq4_nl,mxfp4,nvfp4,int4,int4bz_32"
                                   : "weights=mxfp4,int4",
          "--general");
    ASSERT_EXIT(RUN_TOOL("gen", "linear n=16 k=64 dtype=bf16 weights=q8_0 layout=repacked", "--arch", "cpu"),
                2, "and k of 256");
}

Test(experts, they_are_right_with_waves_of_64) {
    CHECK("cpu64", LAYERS("dtype=f16"));
}

Test(cross_experts, they_compile_for_nvidia_and_amd) {
    test_need_nvrtc();
    test_need_hip_compiler();
    TOOL_OK("build",
            "experts_up n=768 k=2048 experts=128 top_k=8 batch=8 dtype=bf16 weights=q4_k layout=repacked",
            "experts_down n=2048 k=768 experts=128 top_k=8 dtype=bf16 residual=1 launch=chained",
            "route experts=128 top_k=8 dtype=bf16", "--no-general", "--arch", "sm_80,sm_90,sm_120,gfx90a",
            "-o", "e.pack");
}

/* ---- A layer in which expert e gives e + 1 times its input ---- */

enum { WIDTH = 8, EXPERT_ROWS = 2 * WIDTH, EXPERTS = 3, TOP_K = 2, OPEN_GATE = 32 };

typedef struct {
    test_device *device;
    test_matrix x, ids, routing, gate_up, bias, down, h, y;
    shapecut_graph *graph;
} layer;

/* The gate is its bias alone, which silu leaves as it is. */
static double gate_up_at(int64_t row, int64_t column) {
    return row % EXPERT_ROWS - WIDTH == column ? 1.0 / OPEN_GATE : 0;
}

static double bias_at(int64_t row, int64_t) {
    return row % EXPERT_ROWS < WIDTH ? OPEN_GATE : 0;
}

static double down_at(int64_t row, int64_t column) {
    const int64_t expert = row / WIDTH;
    return row % WIDTH == column ? (double)(expert + 1) : 0;
}

/* `leads` is the op before them in the graph, and may be NULL. */
static void record(layer *own, const char *leads, const shapecut_argument *lead_arguments, size_t count) {
    const shapecut_argument up[] = {SHAPECUT_OPERAND("x", test_matrix_tensor(&own->x)),
                                    SHAPECUT_OPERAND("ids", test_matrix_tensor(&own->ids)),
                                    SHAPECUT_OPERAND("w", test_matrix_tensor(&own->gate_up)),
                                    SHAPECUT_OPERAND("bias", test_matrix_column(&own->bias)),
                                    SHAPECUT_OPERAND("h", test_matrix_tensor(&own->h))};
    const shapecut_argument down[] = {SHAPECUT_OPERAND("h", test_matrix_tensor(&own->h)),
                                      SHAPECUT_OPERAND("ids", test_matrix_tensor(&own->ids)),
                                      SHAPECUT_OPERAND("routing", test_matrix_tensor(&own->routing)),
                                      SHAPECUT_OPERAND("w", test_matrix_tensor(&own->down)),
                                      SHAPECUT_OPERAND("y", test_matrix_tensor(&own->y))};
    ASSERT_OK(shapecut_graph_create(own->device->context, &own->graph));
    if (leads)
        ASSERT_OK(shapecut_graph_op(own->graph, leads, lead_arguments, count));
    ASSERT_OK(shapecut_graph_op(own->graph, "experts_up n=8 experts=3", up, SC_COUNT(up)));
    ASSERT_OK(shapecut_graph_op(own->graph, "experts_down k=8 experts=3", down, SC_COUNT(down)));
    ASSERT_OK(shapecut_graph_finish(own->graph));
}

static layer make_layer(test_device *device, int64_t batch) {
    const test_layout dense = {0};
    layer made = {
        .device = device,
        .x = test_matrix_make(device, "bf16", batch, WIDTH, (test_layout){.padding = 8}),
        .ids = test_matrix_make(device, "i32", batch, TOP_K, dense),
        .routing = test_matrix_make(device, "f32", batch, TOP_K, dense),
        .gate_up = test_matrix_make(device, "bf16", (int64_t)EXPERTS * 2 * WIDTH, WIDTH, dense),
        .bias = test_matrix_make(device, "bf16", (int64_t)EXPERTS * 2 * WIDTH, 1, dense),
        .down = test_matrix_make(device, "bf16", (int64_t)EXPERTS * WIDTH, WIDTH, dense),
        .h = test_matrix_make(device, "bf16", batch, (int64_t)TOP_K * WIDTH, dense),
        .y = test_matrix_make(device, "bf16", batch, WIDTH, (test_layout){.padding = 3}),
    };
    test_matrix_set(&made.gate_up, gate_up_at);
    test_matrix_set(&made.bias, bias_at);
    test_matrix_set(&made.down, down_at);
    return made;
}

static void free_layer(layer *own) {
    shapecut_graph_destroy(own->graph);
    test_matrix *const all[] = {&own->x,    &own->ids,  &own->routing, &own->gate_up,
                                &own->bias, &own->down, &own->h,       &own->y};
    for (size_t i = 0; i < SC_COUNT(all); i++)
        test_matrix_free(all[i]);
}

/* Two tokens, which a larger batch repeats. */
typedef struct {
    double x[2], ids[2][TOP_K], routing[2][TOP_K], y[2];
} example;

static const example *shown;

static double shown_x(int64_t row, int64_t) {
    return shown->x[row % 2];
}

static double shown_id(int64_t row, int64_t slot) {
    return shown->ids[row % 2][slot];
}

static double shown_routing(int64_t row, int64_t slot) {
    return shown->routing[row % 2][slot];
}

DEVICE_TEST(experts, repeated_ids_count_twice_and_those_out_of_range_not_at_all) {
    static const example examples[] = {
        {{1, 3}, {{2, 2}, {2, 0}}, {{0.25, 0.75}, {0.5, 0.5}}, {3, 6}},
        {{1, 3}, {{1, 1}, {1, 1}}, {{0.25, 0.75}, {0.5, 0.5}}, {2, 6}},
        {{2, NAN}, {{1, -1}, {-1, EXPERTS}}, {{0.5, NAN}, {0.5, 0.5}}, {2, 0}},
    };
    static const int64_t batches[] = {1, 2, 9, 64, 67};
    for (size_t b = 0; b < SC_COUNT(batches); b++) {
        layer own = make_layer(device, batches[b]);
        record(&own, NULL, NULL, 0);
        for (shown = examples; shown < examples + SC_COUNT(examples); shown++) {
            test_matrix_set(&own.x, shown_x);
            test_matrix_set(&own.ids, shown_id);
            test_matrix_set(&own.routing, shown_routing);
            test_matrix_poison(&own.y);
            ASSERT_OK(shapecut_graph_launch(own.graph, NULL));
            test_matrix_download(&own.y);
            for (int64_t row = 0; row < batches[b]; row++)
                test_matrix_assert_row(&own.y, row, shown->y[row % 2]);
        }
        free_layer(&own);
    }
}

/* experts_down reads the ids early. That is safe only because experts_up has waited for their writer. */
DEVICE_TEST(experts, a_graph_chains_both_halves_after_the_router) {
    layer own = make_layer(device, 2);
    test_matrix logits = test_matrix_make(device, "f32", 2, EXPERTS, (test_layout){0});
    const shapecut_argument route[] = {SHAPECUT_OPERAND("logits", test_matrix_tensor(&logits)),
                                       SHAPECUT_OPERAND("ids", test_matrix_tensor(&own.ids)),
                                       SHAPECUT_OPERAND("weights", test_matrix_tensor(&own.routing))};
    test_matrix_fill(&logits, 1);
    test_matrix_fill(&own.x, 2);
    record(&own, "route experts=3 top_k=2 renormalize=1", route, SC_COUNT(route));
    cr_expect_eq(test_count(shapecut_graph_describe(own.graph), "launch=chained"), 2, "%s",
                 shapecut_graph_describe(own.graph));
    ASSERT_OK(shapecut_graph_launch(own.graph, NULL));
    test_matrix_download(&own.y);
    test_matrix_assert_row(&own.y, 1, 3);
    test_matrix_free(&logits);
    free_layer(&own);
}

Test(gpu_experts, ids_that_the_kernel_before_writes_late_are_the_ones_that_count) {
    enum { ROUNDS = 10000, SOME_10_US = 20000 };
    test_device *device = test_device_open("cuda");
    layer own = make_layer(device, 1);
    test_matrix_fill(&own.x, 1);
    test_matrix_fill(&own.routing, 0.5);
    void *stream = test_gpu_stream(), *versions = test_device_allocate(device, 16);
    uint16_t *results = test_device_allocate(device, (size_t)ROUNDS * WIDTH * 2);
    test_device_copy(device, versions, (const int32_t[]){0, 0, 2, 2}, 16);
    const size_t products = (size_t)TOP_K * WIDTH;
    test_matrix scratch = test_matrix_make(device, "f32", (int64_t)products, 1, (test_layout){0});
    test_matrix arrivals = test_matrix_make(device, "i32", WIDTH, 1, (test_layout){0});
    test_matrix_fill(&arrivals, 0);
    shapecut_tensor *y = test_matrix_tensor(&own.y);
    const shapecut_argument up[] = {SHAPECUT_OPERAND("x", test_matrix_tensor(&own.x)),
                                    SHAPECUT_OPERAND("ids", test_matrix_tensor(&own.ids)),
                                    SHAPECUT_OPERAND("w", test_matrix_tensor(&own.gate_up)),
                                    SHAPECUT_OPERAND("bias", test_matrix_column(&own.bias)),
                                    SHAPECUT_OPERAND("h", test_matrix_tensor(&own.h))};
    const shapecut_argument down[] = {SHAPECUT_OPERAND("h", test_matrix_tensor(&own.h)),
                                      SHAPECUT_OPERAND("ids", test_matrix_tensor(&own.ids)),
                                      SHAPECUT_OPERAND("routing", test_matrix_tensor(&own.routing)),
                                      SHAPECUT_OPERAND("w", test_matrix_tensor(&own.down)),
                                      SHAPECUT_OPERAND("y", y),
                                      SHAPECUT_OPERAND("products", test_matrix_column(&scratch)),
                                      SHAPECUT_OPERAND("arrivals", test_matrix_column(&arrivals))};
    shapecut_plan *first = NULL, *second = NULL;
    ASSERT_OK(shapecut_plan_op(device->context, "experts_up n=8 experts=3 launch=chained", up, SC_COUNT(up),
                               NULL, &first));
    ASSERT_OK(shapecut_plan_op(device->context, "experts_down k=8 experts=3 launch=chained", down,
                               SC_COUNT(down), NULL, &second));
    for (size_t round = 0; round < ROUNDS; round++) {
        y->data = results + round * WIDTH;
        test_gpu_late_copy(own.ids.data, (char *)versions + round % 2 * 8, 8, SOME_10_US, stream);
        ASSERT_OK(shapecut_run(first, up, SC_COUNT(up), stream));
        ASSERT_OK(shapecut_run(second, down, SC_COUNT(down), stream));
    }
    uint16_t *got = test_allocate((size_t)ROUNDS * WIDTH, 2);
    test_device_copy(device, got, results, (size_t)ROUNDS * WIDTH * 2);
    size_t right = 0;
    for (size_t round = 0; round < ROUNDS; round++)
        right += got[round * WIDTH] == (round % 2 ? 0x4040 : 0x3f80); /* 3 and 1 in bf16 */
    cr_expect_eq(right, ROUNDS);
    shapecut_plan_destroy(first);
    shapecut_plan_destroy(second);
    free_layer(&own);
}

/* The first draw gives most pairs to the last expert, which starts at 4.2 GB. */
Test(gpu_experts, the_last_of_a_stack_above_4_gb_is_right) {
    test_need_gpu();
    test_need_gpu_memory((size_t)24 << 30);
    CHECK("cuda", "experts_down n=4096 k=8192 experts=66 top_k=2 batch=2 dtype=bf16");
}
