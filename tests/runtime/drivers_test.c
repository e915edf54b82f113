/* The HIP back end, and an NVIDIA GPU newer than the pack, on the drivers of tests/fixtures/fakes. */
#include "tests/support/fake.h"
#include "tests/support/product.h"

#include "runtime/drivers/hip_api.h"
#include "runtime/plan/context.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#define PROBLEM "linear n=48 k=256 batch=8 dtype=bf16 bias=1"

static test_device *open_fake_hip(const char *name, int (**get_device)(int *)) {
    test_use_fake_driver("hip");
    *(void **)get_device = test_fake_function("hipGetDevice");
    test_device *device = test_device_open(name);
    device->arch = "cpu64";
    SPECIALISE(device, PROBLEM);
    return device;
}

Test(hip, products_are_right_on_a_device_that_is_not_current_and_it_stays_so) {
    int (*get_device)(int *) = NULL, current = -1;
    test_device *device = open_fake_hip("hip:1", &get_device);
    const sc_device *about = &device->context->device;
    cr_expect_str_eq(about->arch, "cpu64");
    cr_expect_str_eq(about->driver_version, "hip 7.1.42");
    cr_expect(about->index == 1 && about->warp_width == 64 && about->bandwidth_gbs == 1638);
    ASSERT_CONTAINS(test_product_check(device, (test_shape){48, 256, 8, .has_bias = true}), "(specialised)");
    ASSERT_CONTAINS(test_product_check(device, (test_shape){5, 37, 9, .chained = true}), "(general)");
    get_device(&current);
    cr_expect_eq(current, 0);
    shapecut_context *absent = NULL;
    ASSERT_FAILS(shapecut_open(&(shapecut_options){sizeof(shapecut_options), .device = "hip:2"}, &absent),
                 SHAPECUT_ERROR_NO_DEVICE, "there is no hip:2; ROCm sees 2 GPUs");
}

Test(hip, the_first_plan_and_launch_may_be_captured) {
    int (*get_device)(int *) = NULL;
    test_device *device = open_fake_hip("hip", &get_device);
    const sc_device *gpu = &device->context->device;
    test_product product = test_product_make(device, (test_shape){48, 256, 8, .has_bias = true});
    void *stream = NULL, *graph = NULL;
    bool capturing = false;
    double times[2] = {0};
    ASSERT_OK(gpu->driver->stream_create(gpu, &stream));
    ASSERT_OK(gpu->driver->capture_begin(gpu, stream));
    test_product_plan(&product);
    ASSERT_OK(shapecut_linear(product.plan, &product.args, stream));
    ASSERT_OK(gpu->driver->is_capturing(gpu, stream, &capturing));
    ASSERT_FAILS(gpu->driver->synchronise(gpu, stream), SHAPECUT_ERROR_DRIVER, "(HIP error 900)");
    ASSERT_OK(gpu->driver->capture_end(gpu, stream, &graph));
    ASSERT_OK(gpu->driver->graph_time(gpu, graph, stream, 2, times));
    cr_expect(capturing && times[0] >= 0.99 && times[1] >= 0.99);
    gpu->driver->graph_destroy(gpu, graph);
    gpu->driver->stream_destroy(gpu, stream);
    test_product_free(&product);
}

Test(hip, the_tool_tunes_checks_and_benches_through_it) {
    setenv("LD_LIBRARY_PATH", test_path("lib/fake-hip"), 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    setenv("SHAPECUT_OVERRIDE", "linear: dot",
           1); /* which is for applications, and must not spoil a tuning */
    ASSERT_CONTAINS(TOOL_OK("tune", PROBLEM, "--devices", "1", "--family", "mma", "--db", "t.db").out,
                    "mma ");
    ASSERT_CONTAINS(TOOL_OK("check", PROBLEM, "--db", "t.db").out, "(tuned)");
    ASSERT_EXIT(RUN_TOOL("bench", PROBLEM, "--db", "t.db", "--csv", "b.csv"), 0,
                "cuBLAS does not run on Fake");
    ASSERT_CONTAINS(test_read(test_scratch("b.csv"), NULL), "Fake Instinct,linear,48,256,8,");
    ASSERT_CONTAINS(TOOL_OK("targets").out, "hip:0 has peer links to hip:1\n");
}

Test(hip, an_installed_library_has_our_functions_and_says_if_it_has_no_gpu) {
#define NAME(result, name, parameters) #name,
    static const char *const names[] = {SC_HIP_FUNCTIONS(NAME)};
    void *library = dlopen("libamdhip64.so", RTLD_NOW);
    if (!library)
        cr_skip_test("libamdhip64 is not installed");
    for (size_t i = 0; i < SC_COUNT(names); i++) /* ROCm 5 has all but the one */
        cr_expect(dlsym(library, names[i]) || strstr(names[i], "R0600"), "it lacks %s", names[i]);
    const bool recent = dlsym(library, "hipGetDevicePropertiesR0600");
    if (!recent || access("/dev/kfd", F_OK) != 0)
        ASSERT_EXIT(RUN_TOOL("check", PROBLEM, "--device", "hip"), 1,
                    recent ? "ROCm finds no GPU to use" : "ROCm 6 or later is needed");
}

Test(cross_hip, our_declarations_agree_with_the_headers_of_rocm) {
    const char *headers = test_text("%s/include", getenv("ROCM_PATH") ? getenv("ROCM_PATH") : "/opt/rocm");
    if (access(test_text("%s/hip/hip_runtime_api.h", headers), R_OK) != 0)
        cr_skip_test("the headers of ROCm 6 or later are not installed");
    ASSERT_EXIT(RUN("c++", "-std=c++17", "-fsyntax-only", "-isystem", headers, "-I", test_source_path("."),
                    test_source_path("tests/fixtures/fakes/hip_headers.cpp")),
                0, "");
}

Test(cross_newer_gpu, it_gets_general_ptx_from_a_pack_of_several_architectures) {
    test_need_nvrtc();
    test_use_fake_driver("cuda");
    const char *pack = test_scratch("fleet.pack");
    TOOL_OK("build", "linear n=64 k=64 dtype=f32", "--arch", "sm_80,sm_90,compute_80", "-o", pack);
    shapecut_context *context = NULL;
    shapecut_plan *plan = NULL;
    const char *kernel = NULL;
    const shapecut_linear_args args = {sizeof args, 3, (void *)0x10000, (void *)0x20000,
                                       .y = (void *)0x40000};
    ASSERT_OK(shapecut_open(&(shapecut_options){sizeof(shapecut_options), .no_builtin_pack = 1}, &context));
    ASSERT_OK(shapecut_add_pack_file(context, pack));
    ASSERT_OK(shapecut_plan_text(context, "linear n=96 k=64 dtype=f32 launch=chained", &plan));
    ASSERT_OK(shapecut_linear(plan, &args, NULL));
    ASSERT_OK(shapecut_linear_kernel(plan, &args, &kernel));
    ASSERT_CONTAINS(kernel, "(general, from PTX)");
    ASSERT_CONTAINS(TOOL_OK("explain", "linear n=96 k=64 dtype=f32", "--pack", pack).out,
                    "code for sm_90 does not run on sm_130");
    shapecut_plan_destroy(plan);
    shapecut_close(context);
}

Test(targets, a_live_gpu_gives_its_own_figures_and_its_peers) {
    setenv("LD_LIBRARY_PATH", test_path("lib/fake-cuda"), 1);
    const char *out = TOOL_OK("targets").out;
    ASSERT_CONTAINS(out, "cuda: 3 present");
    ASSERT_CONTAINS(out, "cuda:2   nvidia sm_130   222   32");
    ASSERT_CONTAINS(out, "cuda:1 has peer links to cuda:0\ncuda:2 has peer links to no other\n");
    ASSERT_CONTAINS(out, "mi350x   amd    gfx950   256   64    2048       160");
}
