/* The format bf16_packed: its bytes, its kernels, and the steps that load it. */
#include "tests/support/counter.h"
#include "tests/support/kernels.h"

#include "runtime/step/step.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { ROWS = 64, LENGTH = 256, COUNT = ROWS * LENGTH, BLOCK = 64, PACKED_BYTES = COUNT / BLOCK * 100 };

static uint16_t number(unsigned sign, unsigned exponent, unsigned mantissa) {
    return (uint16_t)(sign << 15 | exponent << 7 | mantissa);
}

/* Each block has 13 exponents below 1, and three that are far smaller. */
static uint16_t *fitting_weights(void) {
    uint16_t *weights = test_allocate(COUNT, sizeof *weights);
    for (unsigned i = 0; i < COUNT; i++)
        weights[i] = number(i % 7 % 2, i % 19 < 16 ? 114 + i * 5 % 13 : 40 * (i % 19 - 16), i * 37 % 128);
    return weights;
}

static void spoil(uint16_t *block) {
    block[BLOCK - 1] = number(0, 20, 1);
}

static shapecut_tensor *matrix_at(void *data, const char *type, int64_t rows) {
    shapecut_tensor *tensor = test_allocate(1, sizeof *tensor);
    *tensor = (shapecut_tensor){sizeof *tensor, data, type, 2, {rows, LENGTH}, {LENGTH, 1}};
    return tensor;
}

static void run(const test_device *device, const char *problem, const shapecut_argument *arguments,
                size_t count) {
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_op(device->context, problem, arguments, count, NULL, &plan));
    ASSERT_OK(shapecut_run(plan, arguments, count, NULL));
    shapecut_plan_destroy(plan);
}

static void *download(const test_device *device, const void *memory, size_t bytes) {
    void *data = test_allocate(bytes, 1);
    test_device_copy(device, data, memory, bytes);
    return data;
}

typedef struct {
    uint16_t *restored;
    uint64_t native_hash, repacked_hash;
    int32_t flawed;
} round_trip;

static round_trip pack_and_restore(const test_device *device, const uint16_t *weights) {
    char *memory = test_device_allocate(device, 2 * COUNT + 2 * PACKED_BYTES + sizeof(int32_t));
    shapecut_tensor *plain = matrix_at(memory, "bf16", ROWS);
    shapecut_tensor *packed = matrix_at(memory + (size_t)2 * COUNT, "bf16_packed", ROWS);
    shapecut_tensor *tiled = matrix_at((char *)packed->data + PACKED_BYTES, "bf16_packed", ROWS);
    const shapecut_tensor flaws = {sizeof flaws, (char *)tiled->data + PACKED_BYTES, "i32", 1, {1}, {1}};
    test_device_fill(device, flaws.data, 0, sizeof(int32_t));
    test_device_copy(device, memory, weights, COUNT * sizeof *weights);
    const shapecut_argument packing[] = {SHAPECUT_OPERAND("from", plain), SHAPECUT_OPERAND("to", packed),
                                         SHAPECUT_OPERAND("flaws", &flaws)};
    const shapecut_argument tiling[] = {SHAPECUT_OPERAND("from", packed), SHAPECUT_OPERAND("to", tiled)};
    run(device, "import_bf16", packing, SC_COUNT(packing));
    run(device, "repack", tiling, SC_COUNT(tiling));
    test_device_fill(device, memory, 0, COUNT * sizeof *weights);
    ASSERT_OK(shapecut_copy(device->context, packed, plain, NULL));
    const round_trip result = {download(device, memory, COUNT * sizeof *weights),
                               XXH64(download(device, packed->data, PACKED_BYTES), PACKED_BYTES, 0),
                               XXH64(download(device, tiled->data, PACKED_BYTES), PACKED_BYTES, 0),
                               *(int32_t *)download(device, flaws.data, sizeof(int32_t))};
    test_device_free(device, memory);
    return result;
}

static void add_loading_kernels(test_device *device) {
    SPECIALISE(device, "convert n=0 dtype=bf16_packed out=bf16", "repack n=0 k=0 weights=bf16_packed",
               "--supplement");
}

/* Among them are both zeros and infinities, and every subnormal number and NaN. */
DEVICE_TEST(lossless, every_bf16_number_comes_back_from_among_ordinary_ones) {
    enum { IN_A_BLOCK = 16, IN_A_MATRIX = COUNT / BLOCK * IN_A_BLOCK };
    add_loading_kernels(device);
    for (unsigned first = 0; first <= UINT16_MAX; first += IN_A_MATRIX) {
        uint16_t *weights = test_allocate(COUNT, sizeof *weights);
        for (unsigned i = 0; i < COUNT; i++)
            weights[i] =
                (i + i / BLOCK) % 4 ? number(i % 3 % 2, 114 + i % 13, i % 127) : (uint16_t)(first + i / 4);
        const round_trip result = pack_and_restore(device, weights);
        cr_assert_not(result.flawed);
        cr_assert_arr_eq(result.restored, weights, COUNT * sizeof *weights, "from %u on", first);
    }
}

/* Users store packed weights, so these hashes must never change. */
DEVICE_TEST(lossless, the_bytes_are_fixed_and_a_block_that_does_not_fit_is_reported) {
    add_loading_kernels(device);
    uint16_t *weights = fitting_weights();
    round_trip result = pack_and_restore(device, weights);
    cr_expect_not(result.flawed);
    cr_expect_arr_eq(result.restored, weights, COUNT * sizeof *weights);
    cr_expect_eq(result.native_hash, 0x267a132a64601f25, "0x%016llx", (unsigned long long)result.native_hash);
    cr_expect_eq(result.repacked_hash, 0xafadb4cb2bb6b4db, "0x%016llx",
                 (unsigned long long)result.repacked_hash);
    spoil(weights);
    result = pack_and_restore(device, weights);
    cr_expect(result.flawed);
    for (size_t i = 0; i < COUNT; i++)
        cr_assert_eq(result.restored[i], i < BLOCK ? UINT16_MAX : weights[i]);
}

/* ---- Kernels ---- */

#define PACKED " dtype=bf16 weights=bf16_packed "
#define WGMMA "wgmma batch_blocks=1 early=0 k_blocks=1 prefetch=0 row_blocks=1 rows=32 slices=4 "

/* The tool holds them to the error bounds of bf16. */
DEVICE_TEST(lossless, every_family_is_right) {
    static const char *const cases[][2] = {
        {"linear n=21 k=192 batch=2" PACKED "out=f32", "dot aligned=0 depth=1 early=0 rows=2 warps=2"},
        {"linear n=48 k=768 batch=1" PACKED "layout=repacked norm=rms glu=silu",
         "mma depth=1 early=0 fill=0 rows=16 warps=2"},
        {"linear n=37 k=576 batch=3" PACKED "residual=1 out=f32",
         "staged chunks=1 early=0 fill=0 k_blocks=1 k_warps=2 row_warps=2 stages=2 warp_tiles=1"},
        {"linear n=48 k=768 batch=9" PACKED "layout=repacked norm=rms glu=silu rounding=stepwise",
         WGMMA "k_groups=2 resident=2"},
        {"linear n=48 k=768 batch=3" PACKED "layout=repacked norm=rms rounding=stepwise",
         "mma depth=1 early=0 fill=0 rows=32 warps=2"},
        {"linear n=40 k=512 batch=5" PACKED "out=f32 bias=1", WGMMA "k_groups=1 resident=2"},
        {"experts_down n=48 k=320 experts=3 top_k=2 batch=5" PACKED "layout=repacked",
         "down_tma early=0 k_blocks=1 k_groups=1 resident=1 rows=32 slices=4 tokens=8"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        if (!strstr(cases[i][1], "slices") || !device->is_gpu || strcmp(device->arch, "sm_90") == 0)
            TOOL_OK("check", cases[i][0], "--device", device->name, "--variant", cases[i][1]);
    TOOL_OK("check", "--device", device->name, "--general", "import_bf16 n=40 k=256",
            "embedding n=512 batch=3 dtype=bf16 weights=bf16_packed layout=repacked");
}

Test(gpu_lossless, the_defaults_are_right_on_a_large_matrix) {
    test_device_find("cuda");
    TOOL_OK("check", "linear n=4112 k=4096 dtype=bf16 weights=bf16_packed rounding=stepwise", "--set",
            "batch=1,4,8,32", "--set", "layout=native,repacked", "--set", "norm=none,rms");
}

Test(lossless, what_would_lose_bits_is_refused) {
    static const char *const cases[][2] = {
        {"linear n=16 k=64 dtype=f16 weights=bf16_packed", "needs dtype=bf16"},
        {"convert n=64 dtype=bf16 out=bf16_packed", "the op import_bf16 makes it"},
        {"import_bf16 n=3 k=96", "k=96 is not a multiple of 64"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_EXIT(RUN_TOOL("gen", cases[i][0], "--arch", "cpu"), 2, cases[i][1]);
}

/* ---- Steps ---- */

#define WEIGHT(name)                                                                          \
    "weight " name "; type bf16_packed; dim 64; dim 256; repacked; lossless bf16; from " name \
    ".a bf16 48; from " name ".b bf16 16\n"

/* One op reads the gate and the up. A chunk is one row of tiles. */
static shapecut_step *make_step(test_device *device) {
    static const char program[] =
        "step packs; version 1; vocabulary 1; positions 1\n" WEIGHT("gate") WEIGHT("up") WEIGHT(
            "other") "activation x; type bf16; dim rows; dim 256\nactivation y; type bf16; dim rows; dim 64\n"
                     "op linear layout=repacked glu=silu; part body; x x; w gate; w_up up; y y\n";
    add_loading_kernels(device);
    shapecut_step *step = test_counter_create(device, (shapecut_step_options){.program = program});
    step->chunk_bytes = 3000;
    return step;
}

static shapecut_status load(shapecut_step *step, size_t source, uint16_t *weights) {
    const shapecut_tensor *rows =
        source % 2 ? matrix_at(weights + (size_t)48 * LENGTH, "bf16", 16) : matrix_at(weights, "bf16", 48);
    return shapecut_step_load(step, source, rows, SHAPECUT_HOST_MEMORY, NULL);
}

static shapecut_tensor expect_weight(const shapecut_step *step, size_t index, const char *type,
                                     const char *layout) {
    shapecut_tensor_info info = {.size = sizeof info};
    shapecut_tensor tensor = {.size = sizeof tensor};
    ASSERT_OK(shapecut_step_describe_tensor(step, index, &info));
    ASSERT_OK(shapecut_step_tensor(step, info.name, &tensor));
    cr_assert_str_eq(tensor.type, type);
    cr_assert_str_eq(info.layout, layout);
    return tensor;
}

static void expect_that_it_records(const test_device *device, const shapecut_step *step) {
    shapecut_graph *graph = NULL;
    ASSERT_OK(shapecut_graph_create(device->context, &graph));
    ASSERT_OK(shapecut_step_record(step, "body", 1, 1, graph));
    shapecut_graph_destroy(graph);
}

DEVICE_TEST(lossless, a_weight_that_does_not_fit_stays_whole_and_takes_its_partner_along) {
    shapecut_step *step = make_step(device);
    uint16_t *fitting = fitting_weights(), *misfit = fitting_weights();
    spoil(misfit + COUNT - BLOCK);
    ASSERT_OK(shapecut_step_allocate(step));
    static const size_t order[] = {4, 0, 2, 3, 1, 5}; /* the up's last rows do not fit */
    for (size_t i = 0; i < SC_COUNT(order); i++)
        ASSERT_OK(load(step, order[i], order[i] / 2 == 1 ? misfit : fitting));
    const size_t bytes = COUNT * sizeof *fitting;
    cr_expect_arr_eq(download(device, expect_weight(step, 0, "bf16", "native").data, bytes), fitting, bytes);
    cr_expect_arr_eq(download(device, expect_weight(step, 1, "bf16", "native").data, bytes), misfit, bytes);
    const void *packed =
        download(device, expect_weight(step, 2, "bf16_packed", "repacked").data, PACKED_BYTES);
    cr_expect_eq(XXH64(packed, PACKED_BYTES, 0), pack_and_restore(device, fitting).repacked_hash);
    expect_that_it_records(device, step);
    shapecut_step_destroy(step);
}

DEVICE_TEST(lossless, a_bound_weight_may_be_plain_but_cannot_become_so) {
    shapecut_step *step = make_step(device);
    uint16_t *misfit = fitting_weights();
    void *memory = test_device_allocate(device, COUNT * sizeof *misfit);
    spoil(misfit);
    ASSERT_OK(shapecut_step_bind(step, "other", matrix_at(memory, "bf16_packed", ROWS)));
    ASSERT_FAILS(load(step, 4, misfit), SHAPECUT_ERROR_INVALID,
                 "loading other.a: its values do not fit in bf16_packed");
    ASSERT_OK(shapecut_step_bind(step, "other", matrix_at(memory, "bf16", ROWS)));
    ASSERT_OK(load(step, 4, misfit));
    expect_weight(step, 2, "bf16", "native");
    shapecut_step_destroy(step);
    test_device_free(device, memory);
}
