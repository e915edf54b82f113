/* GPUs and drivers of other generations than the pack's, on the drivers of tests/fixtures/fakes. */
#include "tests/support/fake.h"

#include "runtime/plan/context.h"

#include <stdlib.h>

#define PROBLEM "linear n=96 k=64 dtype=bf16 launch=chained"

typedef struct {
    fake_driver_state *driver;
    shapecut_context *context;
} machine;

/* `gpu` and `version` are as tests/fixtures/fakes/cuda.c reads them. `archs` is NULL for the built-in pack.
 */
static machine open_machine(const char *gpu, const char *version, const char *archs) {
    if (archs) {
        test_need_nvrtc();
        TOOL_OK("build", "glu n=64 dtype=f32 act=silu launch=chained", "--arch", archs, "-o", "fleet.pack");
    }
    setenv("FAKE_CUDA_GPU", gpu, 1);
    setenv("FAKE_CUDA_VERSION", version, 1);
    machine opened = {.driver = test_use_fake_driver("cuda")};
    const shapecut_options options = {sizeof options, "cuda", .no_builtin_pack = archs != NULL};
    ASSERT_OK(shapecut_open(&options, &opened.context));
    if (archs)
        ASSERT_OK(shapecut_add_pack_file(opened.context, test_scratch("fleet.pack")));
    return opened;
}

static const char *explain(const machine *on, const char *problem) {
    char *text = NULL;
    ASSERT_OK(shapecut_explain(on->context, problem, NULL, &text));
    return test_keep(text);
}

/* Returns how many launches were allowed to start early. */
static int launch_glu(const machine *on, void *stream) {
    shapecut_plan *plan = NULL;
    const shapecut_glu_args args = {sizeof args, 3, (void *)0x10000, (void *)0x20000, .y = (void *)0x40000};
    const int before = on->driver->early_launches;
    ASSERT_OK(shapecut_plan_text(on->context, "glu n=128 dtype=f32 act=silu launch=chained", &plan));
    ASSERT_OK(shapecut_glu(plan, &args, stream));
    shapecut_plan_destroy(plan);
    return on->driver->early_launches - before;
}

static void need_default_pack(void) {
    const char *inputs = test_read(test_path("pack/default.pack.inputs"), NULL);
    if (!strstr(inputs, "sm_80,compute_80,compute_90"))
        cr_skip_test("the library was not built for the default architectures");
}

static void expect_default_pack_chains(const char *gpu, const char *version, const char *arch) {
    need_default_pack();
    const machine on = open_machine(gpu, version, NULL);
    shapecut_plan *plan = NULL;
    const shapecut_linear_args args = {sizeof args, 3, (void *)0x10000, (void *)0x20000,
                                       .y = (void *)0x40000};
    ASSERT_OK(shapecut_plan_text(on.context, PROBLEM, &plan));
    ASSERT_OK(shapecut_linear(plan, &args, NULL));
    cr_expect_eq(on.driver->early_launches, 1);
    ASSERT_CONTAINS(explain(&on, PROBLEM), arch);
    shapecut_plan_destroy(plan);
    shapecut_close(on.context);
}

Test(cross_fleet, a_b200_under_its_first_driver_gets_dependent_launch) {
    expect_default_pack_chains("100", "12080", "compute_90, not timed)\n\n");
}

Test(cross_fleet, an_rtx_5090_under_its_first_driver_gets_dependent_launch) {
    expect_default_pack_chains("120", "12080", "compute_90, not timed)\n\n");
}

Test(cross_fleet, a_refused_cubin_gives_way_to_ptx) {
    const machine orin = open_machine("87", "12060", "sm_80,compute_80");
    launch_glu(&orin, NULL);
    const char *text = explain(&orin, "glu n=128 dtype=f32 act=silu");
    ASSERT_CONTAINS(text, "(general, from PTX, compute_80, not timed)\n\n");
    ASSERT_CONTAINS(text, "the driver has refused its code, with error 209");
    shapecut_close(orin.context);
    cr_expect_eq(orin.driver->held, 0);
}

Test(cross_fleet, if_all_code_is_refused_every_plan_says_so) {
    const machine orin = open_machine("87", "12060", "sm_80");
    shapecut_plan *plan = NULL;
    for (int time = 0; time < 2; time++)
        ASSERT_FAILS(shapecut_plan_text(orin.context, "glu n=128 dtype=f32 act=silu", &plan),
                     SHAPECUT_ERROR_DRIVER, "The driver has refused the code for sm_80 with error 209");
    shapecut_close(orin.context);
}

static int early_launches_in_a_graph(const char *version) {
    const machine hopper = open_machine("90", version, "compute_90");
    const sc_device *gpu = &hopper.context->device;
    void *stream = NULL, *graph = NULL;
    ASSERT_OK(gpu->driver->stream_create(gpu, &stream));
    cr_expect_eq(launch_glu(&hopper, stream), 1);
    ASSERT_OK(gpu->driver->capture_begin(gpu, stream));
    const int early = launch_glu(&hopper, stream);
    ASSERT_OK(gpu->driver->capture_end(gpu, stream, &graph));
    gpu->driver->graph_destroy(gpu, graph);
    gpu->driver->stream_destroy(gpu, stream);
    shapecut_close(hopper.context);
    return early;
}

Test(cross_fleet, a_graph_is_chained_only_from_cuda_12_3_on) {
    cr_expect_eq(early_launches_in_a_graph("12020"), 0);
    cr_expect_eq(early_launches_in_a_graph("12030"), 1);
}

static const shapecut_tensor *row_at(uintptr_t place) {
    shapecut_tensor *row = test_allocate(1, sizeof *row);
    *row = (shapecut_tensor){sizeof *row, (void *)(place << 16), "f32", 2, {1, 64}, {64, 1}};
    return row;
}

Test(cross_fleet, two_chained_ops_on_one_input_run_side_by_side_unless_they_conflict) {
    /* The places of the value, the gate and y, and then a bit for each launch that this one follows. */
    static const uintptr_t ops[][4] = {
        {1, 2, 3, 0},                /* the first is plain */
        {1, 2, 4, 1},                /* a pair */
        {1, 2, 5, 1},  {1, 2, 6, 6}, /* a third waits for both */
        {1, 6, 7, 8},                /* it reads what the last wrote */
        {1, 2, 6, 16},               /* it writes what the last read */
        {1, 2, 6, 32},               /* it writes the same */
        {8, 2, 9, 64},               /* it has another input */
    };
    const machine hopper = open_machine("90", "12030", "compute_90");
    shapecut_graph *graph = NULL;
    ASSERT_OK(shapecut_graph_create(hopper.context, &graph));
    for (size_t i = 0; i < SC_COUNT(ops); i++)
        ASSERT_OK(shapecut_graph_glu(graph, "silu", row_at(ops[i][0]), row_at(ops[i][1]), row_at(ops[i][2])));
    ASSERT_OK(shapecut_graph_finish(graph));
    for (size_t i = 0; i < SC_COUNT(ops); i++)
        cr_expect_eq(hopper.driver->followed[i], ops[i][3], "op %zu", i);
    shapecut_graph_destroy(graph);
    shapecut_close(hopper.context);
}

Test(fleet, a_t4_is_called_unsupported_by_the_library_and_the_tool) {
    static const char message[] = "(sm_75) is not supported; of NVIDIA's GPUs, sm_80 (Ampere) and later";
    const machine t4 = open_machine("75", "12040", NULL);
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_plan_text(t4.context, PROBLEM, &plan), SHAPECUT_ERROR_UNSUPPORTED, message);
    cr_expect_null(strstr(shapecut_last_error(), "shapecut build"));
    ASSERT_CONTAINS(RUN_TOOL("check", PROBLEM, "--device", "cuda").err, message);
    shapecut_close(t4.context);
}

static const char *refusal_on_amd(const char *arch) {
    setenv("FAKE_HIP_GPU", arch, 1);
    test_use_fake_driver("hip");
    shapecut_context *context = NULL;
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_open(&(shapecut_options){sizeof(shapecut_options), .device = "hip"}, &context));
    ASSERT_FAILS(shapecut_plan_text(context, PROBLEM, &plan), SHAPECUT_ERROR_UNSUPPORTED, "");
    const char *message = test_text("%s", shapecut_last_error());
    shapecut_close(context);
    return message;
}

Test(fleet, an_rdna_gpu_is_called_unsupported_by_the_library_and_the_tool) {
    static const char message[] = "(gfx1100) is not supported; of AMD's GPUs, gfx90a, gfx942 and gfx950 are";
    ASSERT_CONTAINS(refusal_on_amd("gfx1100"), message);
    ASSERT_CONTAINS(RUN_TOOL("check", PROBLEM, "--device", "hip").err, message);
}

Test(fleet, a_library_with_no_kernels_for_the_gpu_gives_the_remedy) {
    if (strstr(test_read(test_path("pack/default.pack.inputs"), NULL), "gfx950"))
        cr_skip_test("the library was built for gfx950");
    const char *message = refusal_on_amd("gfx950");
    ASSERT_CONTAINS(message, "'shapecut build --arch gfx950 -o FILE");
    ASSERT_CONTAINS(message, "No kernel at all was loaded for this device");
    ASSERT_CONTAINS(message, "SHAPECUT_GENERAL_ARCHS");
}

/* sm_89 is described with 100 KB for each SM, and the fake GPU has 228. */
Test(cross_fleet, kernels_are_made_for_the_shared_memory_that_the_live_gpu_has) {
    test_need_nvrtc();
    setenv("FAKE_CUDA_GPU", "89", 1);
    test_use_fake_driver("cuda");
    ASSERT_CONTAINS(TOOL_OK("targets").out, "cuda:0   nvidia sm_89    222   32    2048       228");
    test_write("own/families/dot.cu.in", "% error('an SM has ' .. (target.shared_bytes_per_sm >> 10))\n");
    static const char *const cases[][3] = {{"--arch", "sm_89", "has 100"}, {"--device", "cuda", "has 228"}};
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_CONTAINS(RUN_TOOL("build", "linear n=64 k=64 dtype=f32", "--no-general", cases[i][0],
                                 cases[i][1], "--templates", "own", "-o", "live.pack")
                            .err,
                        cases[i][2]);
}

Test(fleet, a_gpu_of_this_machine_that_cannot_be_served_does_not_stop_a_build) {
    const char *notes =
        TOOL_OK("build", "--general-arch", "", "--optional-arch", "sm_75,sm_990", "-o", "none.pack").err;
    ASSERT_CONTAINS(notes, "sm_75 gets no kernels of its own: 'sm_75' is not a known architecture");
    ASSERT_CONTAINS(notes, "sm_990 gets no kernels of its own: there is no compiler for sm_990");
}
