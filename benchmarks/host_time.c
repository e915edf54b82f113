/* Prints the host time that a launch through shapecut adds to the CUDA driver's own call.
 *
 * The driver's call is found by capturing one launch in a graph, whose node holds the kernel, its grid and
 * its arguments. So this program needs only the public header, and both sides launch exactly the same kernel.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <shapecut.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Few enough launches that the driver's queue never fills, which would make the host wait for the GPU. */
enum { ROUNDS = 201, LAUNCHES = 100 };
enum { N = 256, K = 1536, BF16_BYTES = 2 };

/* The driver is opened at run time, so that the benchmark builds on a machine without one. cuda.h turns some
 * names into versioned ones, so the name is expanded before it is quoted. */
#define QUOTE(name) #name
#define DRIVER(name) (__extension__(__typeof__(&(name))) find_in_driver(QUOTE(name)))
#define CUDA(name, ...) check_cuda(DRIVER(name)(__VA_ARGS__), #name)

typedef struct {
    shapecut_context *context;
    CUstream stream;
    void *x, *w, *y;
    bool has_dependent_launch;
} bench;

/* One call of the library, with its arguments. */
typedef struct {
    const char *name;
    shapecut_status (*launch)(const shapecut_plan *plan, const void *args, void *stream);
    const void *args;
} call;

/* The same launch, ready for cuLaunchKernelEx. */
typedef struct {
    CUgraph graph; /* owns the arguments */
    CUDA_KERNEL_NODE_PARAMS node;
    CUlaunchAttribute dependent;
    CUlaunchConfig config;
} bare_launch;

static _Noreturn void fail(const char *what, const char *why) {
    fprintf(stderr, "benchmark-host-time: %s: %s\n", what, why);
    exit(1);
}

static void *find_in_driver(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : NULL;
    if (!function)
        fail("this needs an NVIDIA GPU", dlerror());
    return function;
}

static void check_cuda(CUresult result, const char *name) {
    const char *text = "an unknown error";
    if (result == CUDA_SUCCESS)
        return;
    DRIVER(cuGetErrorString)(result, &text);
    fail(name, text ? text : "an unknown error");
}

static void check(shapecut_status status) {
    if (status != SHAPECUT_OK)
        fail("shapecut", shapecut_last_error());
}

static double microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec * 1e-3;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times) {
    qsort(times, ROUNDS, sizeof *times, ascending);
    return times[ROUNDS / 2];
}

static void capture(const bench *gpu, const shapecut_plan *plan, call ours, bool chained, bare_launch *bare) {
    CUgraphNode nodes[2];
    size_t count = 2;
    CUDA(cuStreamBeginCapture, gpu->stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    check(ours.launch(plan, ours.args, gpu->stream));
    CUDA(cuStreamEndCapture, gpu->stream, &bare->graph);
    CUDA(cuGraphGetNodes, bare->graph, nodes, &count);
    if (count != 1)
        fail(ours.name, "the call did not launch exactly one kernel");
    CUDA(cuGraphKernelNodeGetParams, nodes[0], &bare->node);
    const CUDA_KERNEL_NODE_PARAMS *node = &bare->node;
    bare->dependent.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    bare->dependent.value.programmaticStreamSerializationAllowed = 1;
    bare->config = (CUlaunchConfig){node->gridDimX,       node->gridDimY,
                                    node->gridDimZ,       node->blockDimX,
                                    node->blockDimY,      node->blockDimZ,
                                    node->sharedMemBytes, gpu->stream,
                                    &bare->dependent,     chained && gpu->has_dependent_launch};
}

static double time_ours(const bench *gpu, const shapecut_plan *plan, call ours) {
    CUDA(cuStreamSynchronize, gpu->stream);
    const double start = microseconds();
    for (int i = 0; i < LAUNCHES; i++)
        check(ours.launch(plan, ours.args, gpu->stream));
    return (microseconds() - start) / LAUNCHES;
}

static double time_driver(const bench *gpu, const bare_launch *bare) {
    __typeof__(&cuLaunchKernelEx) launch = DRIVER(cuLaunchKernelEx);
    CUDA(cuStreamSynchronize, gpu->stream);
    const double start = microseconds();
    for (int i = 0; i < LAUNCHES; i++)
        check_cuda(launch(&bare->config, bare->node.func, bare->node.kernelParams, NULL), "cuLaunchKernelEx");
    return (microseconds() - start) / LAUNCHES;
}

static void measure(const bench *gpu, const char *problem, int batch, bool chained, call ours) {
    char text[160];
    snprintf(text, sizeof text, "%s batch=%d launch=%s", problem, batch, chained ? "chained" : "plain");
    shapecut_plan *plan = NULL;
    bare_launch bare = {0};
    check(shapecut_plan_text(gpu->context, text, &plan));
    capture(gpu, plan, ours, chained, &bare);
    double driver[ROUNDS], added[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        const bool ours_first = round % 2;
        const double before = ours_first ? time_ours(gpu, plan, ours) : 0;
        driver[round] = time_driver(gpu, &bare);
        added[round] = (ours_first ? before : time_ours(gpu, plan, ours)) - driver[round];
    }
    printf("%-16s %9.2f %9.3f  %s\n", ours.name, median(driver), median(added), text);
    CUDA(cuStreamSynchronize, gpu->stream);
    CUDA(cuGraphDestroy, bare.graph);
    shapecut_plan_destroy(plan);
}

static shapecut_status launch_linear(const shapecut_plan *plan, const void *args, void *stream) {
    return shapecut_linear(plan, args, stream);
}

static shapecut_status launch_glu(const shapecut_plan *plan, const void *args, void *stream) {
    return shapecut_glu(plan, args, stream);
}

/* The three operands of a generic call. */
typedef struct {
    shapecut_tensor tensors[3];
    shapecut_argument arguments[3];
} operands;

static void add_operand(operands *all, int index, const char *name, void *data, int64_t rows,
                        int64_t columns) {
    all->tensors[index].size = sizeof(shapecut_tensor);
    check(shapecut_tensor_wrap(&all->tensors[index], data, "bf16", 2, (const int64_t[]){rows, columns}));
    all->arguments[index] = (shapecut_argument)SHAPECUT_OPERAND(name, &all->tensors[index]);
}

static shapecut_status launch_any(const shapecut_plan *plan, const void *args, void *stream) {
    return shapecut_run(plan, ((const operands *)args)->arguments, 3, stream);
}

static void measure_linear(const bench *gpu, int batch, bool chained) {
    char problem[80];
    snprintf(problem, sizeof problem, "linear n=%d k=%d dtype=bf16", N, K);
    const shapecut_linear_args args = {sizeof args, batch, .x = gpu->x, .w = gpu->w, .y = gpu->y};
    measure(gpu, problem, batch, chained, (call){"shapecut_linear", launch_linear, &args});
    operands all = {0};
    add_operand(&all, 0, "x", gpu->x, batch, K);
    add_operand(&all, 1, "w", gpu->w, N, K);
    add_operand(&all, 2, "y", gpu->y, batch, N);
    measure(gpu, problem, batch, chained, (call){"shapecut_run", launch_any, &all});
}

static void measure_glu(const bench *gpu) {
    char problem[80];
    snprintf(problem, sizeof problem, "glu n=%d dtype=bf16 act=silu", K);
    const shapecut_glu_args args = {sizeof args, 1, .value = gpu->x, .gate = gpu->w, .y = gpu->y};
    measure(gpu, problem, 1, false, (call){"shapecut_glu", launch_glu, &args});
    operands all = {0};
    add_operand(&all, 0, "value", gpu->x, 1, K);
    add_operand(&all, 1, "gate", gpu->w, 1, K);
    add_operand(&all, 2, "y", gpu->y, 1, K);
    measure(gpu, problem, 1, false, (call){"shapecut_run", launch_any, &all});
}

/* Large enough for any operand here. */
static void *zeros(void) {
    CUdeviceptr memory = 0;
    CUDA(cuMemAlloc, &memory, (size_t)N * K * BF16_BYTES);
    CUDA(cuMemsetD8, memory, 0, (size_t)N * K * BF16_BYTES);
    return (void *)memory; /* NOLINT(performance-no-int-to-ptr) */
}

/* The arguments are packs to add to the built-in one. */
int main(int argc, char **argv) {
    bench gpu = {0};
    CUcontext primary = NULL;
    int major = 0;
    CUDA(cuInit, 0);
    CUDA(cuDevicePrimaryCtxRetain, &primary, 0);
    CUDA(cuCtxSetCurrent, primary);
    CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
    CUDA(cuStreamCreate, &gpu.stream, CU_STREAM_NON_BLOCKING);
    gpu.has_dependent_launch = major >= 9;
    gpu.x = zeros();
    gpu.w = zeros();
    gpu.y = zeros();
    check(
        shapecut_open(&(shapecut_options){.size = sizeof(shapecut_options), .device = "cuda"}, &gpu.context));
    for (int i = 1; i < argc; i++)
        check(shapecut_add_pack_file(gpu.context, argv[i]));

    printf("%s: the median host time of one launch\n\n", shapecut_device_name(gpu.context));
    printf("%-16s %9s %9s  %s\n", "call", "driver_us", "added_us", "problem");
    measure_linear(&gpu, 1, false);
    measure_linear(&gpu, 8, true);
    /* The worst case: batch 65 passes over every specialised kernel, and on Hopper needs two tensor maps. */
    measure_linear(&gpu, 65, false);
    measure_glu(&gpu);
    shapecut_close(gpu.context);
    return 0;
}
