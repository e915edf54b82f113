#include "tests/support/gpu.h"

#include <dlfcn.h>

#define BIND(name, suffix, parameters) bind_function(library, #name suffix, (void *)&test_cuda.name);

test_cuda_api test_cuda;

void test_assert_cuda(int result, const char *call, const char *file, int line) {
    if (result == 0)
        return;
    const char *text = NULL;
    test_cuda.cuGetErrorString(result, &text);
    cr_assert_fail("%s:%d: %s: %s (CUDA error %d)", file, line, call, text ? text : "?", result);
}

static void bind_function(void *library, const char *name, void *place) {
    void *function = dlsym(library, name);
    cr_assert(function, "the GPU's driver has no %s", name);
    memcpy(place, (void *)&function, sizeof function);
}

/* No code of shapecut's has a part in this, so that a fault in it cannot turn its tests into skips. */
void test_need_gpu(void) {
    enum { OLDEST_DRIVER = 12000 };
    if (test_cuda.context)
        return;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        cr_skip_test("there is no GPU");
    int count = 0, major = 0, minor = 0, version = 0;
    bind_function(library, "cuDriverGetVersion", (void *)&test_cuda.cuDriverGetVersion);
    if (test_cuda.cuDriverGetVersion(&version) != 0 || version < OLDEST_DRIVER)
        cr_skip_test("the GPU's driver is older than CUDA 12");
    TEST_CUDA_FUNCTIONS(BIND)
    if (test_cuda.cuInit(0) != 0 || test_cuda.cuDeviceGetCount(&count) != 0 || !count)
        cr_skip_test("there is no GPU that works");
    CUDA(cuDeviceGetAttribute, &major, SC_CU_DEVICE_COMPUTE_CAPABILITY_MAJOR, 0);
    CUDA(cuDeviceGetAttribute, &minor, SC_CU_DEVICE_COMPUTE_CAPABILITY_MINOR, 0);
    test_cuda.version = 10 * major + minor;
    if (major < 8)
        cr_skip_test("the GPU is older than sm_80");
    CUDA(cuDevicePrimaryCtxRetain, &test_cuda.context, 0);
    CUDA(cuCtxSetCurrent, test_cuda.context);
}

void test_need_gpu_memory(size_t bytes) {
    size_t available = 0, total = 0;
    CUDA(cuMemGetInfo, &available, &total);
    if (available < bytes)
        cr_skip_test("the GPU has too little free memory");
}

void test_gpu_wait(void) {
    test_assert_cuda(test_cuda.cuCtxSynchronize(), "cuCtxSynchronize", __FILE__, __LINE__);
}

void *test_gpu_stream(void) {
    void *stream = NULL;
    CUDA(cuStreamCreate, &stream, SC_CU_STREAM_NON_BLOCKING);
    return stream;
}

void test_gpu_capture(void *stream) {
    enum { GLOBAL_MODE = 0 };
    CUDA(cuStreamBeginCapture, stream, GLOBAL_MODE);
}

void *test_gpu_end_capture(void *stream) {
    void *recorded = NULL, *graph = NULL;
    CUDA(cuStreamEndCapture, stream, &recorded);
    CUDA(cuGraphInstantiateWithFlags, &graph, recorded, 0);
    CUDA(cuGraphDestroy, recorded);
    return graph;
}

test_shape test_gpu_small_shape(bool chained) {
    return (test_shape){64, 1024, 2, .has_bias = true, .chained = chained, .has_residual = true};
}

const char *test_gpu_late_copy_ptx(bool triggers) {
    return test_text(".version 7.8\n"
                     ".target %s\n"
                     ".address_size 64\n"
                     ".visible .entry late_copy(.param .u64 p_to, .param .u64 p_from, .param .u64 p_bytes,\n"
                     "                          .param .u64 p_cycles) {\n"
                     "    .reg .pred flag;\n"
                     "    .reg .u32 block, width, index, word;\n"
                     "    .reg .u64 target, source, bytes, cycles, start, spent, at;\n"
                     "    %s\n"
                     "    ld.param.u64 target, [p_to];\n"
                     "    ld.param.u64 source, [p_from];\n"
                     "    ld.param.u64 bytes, [p_bytes];\n"
                     "    ld.param.u64 cycles, [p_cycles];\n"
                     "    mov.u64 start, %%clock64;\n"
                     "idle:\n"
                     "    mov.u64 spent, %%clock64;\n"
                     "    sub.u64 spent, spent, start;\n"
                     "    setp.lt.u64 flag, spent, cycles;\n"
                     "    @flag bra idle;\n"
                     "    mov.u32 block, %%ctaid.x;\n"
                     "    mov.u32 width, %%ntid.x;\n"
                     "    mov.u32 index, %%tid.x;\n"
                     "    mad.lo.u32 index, block, width, index;\n"
                     "    mul.wide.u32 at, index, 4;\n"
                     "    setp.lt.u64 flag, at, bytes;\n"
                     "    add.u64 source, source, at;\n"
                     "    add.u64 target, target, at;\n"
                     "    @flag ld.volatile.global.u32 word, [source];\n"
                     "    @flag st.volatile.global.u32 [target], word;\n"
                     "    ret;\n"
                     "}\n",
                     triggers ? "sm_90" : "sm_80", triggers ? "griddepcontrol.launch_dependents;" : "");
}

void test_gpu_late_copy(void *to, const void *from, size_t bytes, uint64_t cycles, void *stream) {
    enum { THREADS = 1024 }; /* few blocks, which leave whole SMs to the next kernel */
    static void *module, *function;
    if (!function) {
        CUDA(cuModuleLoadData, &module, test_gpu_late_copy_ptx(test_cuda.version >= 90));
        CUDA(cuModuleGetFunction, &function, module, "late_copy");
    }
    const sc_cu_launch_config config = {
        .grid = {(unsigned)((bytes / 4 + THREADS - 1) / THREADS), 1, 1},
        .block = {THREADS, 1, 1},
        .stream = stream,
    };
    void *arguments[] = {(void *)&to, (void *)&from, &bytes, &cycles};
    CUDA(cuLaunchKernelEx, &config, function, arguments, NULL);
}
