/* Stands in for libcuda and libcublas, so that the paths which only a GPU takes can run without one. It is
 * compiled against the real headers, and the tests put it on LD_LIBRARY_PATH.
 *
 * Any kernel computes the one problem that it knows, in bf16 with batch 1. Time is a counter. PRETEND_TIMES
 * lists the microseconds of blocks of 1, 2, 3... warps, and a 0 there is an illegal address. PRETEND_LOG gets
 * a line for each graph: its launches, and the bytes that their weights span. */
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                \
    do {                                                                 \
        if (!(condition)) {                                              \
            fprintf(stderr, "the pretend GPU expects " #condition "\n"); \
            return 1;                                                    \
        }                                                                \
    } while (0)

enum { N = 384, K = 256, BYTES_PER_MICROSECOND = 3000000, GEMM_MICROSECONDS = 12 };

static struct {
    double clock;
    CUresult sticky;
    CUcontext stack[8];
    int depth;
    int capturing, launches;
    double captured;
    const char *first, *last;
} gpu;

static double setting(const char *name, int index, double fallback) {
    const char *text = getenv(name);
    for (; text && index; index--)
        text = strchr(text, ',') ? strchr(text, ',') + 1 : NULL;
    return text ? strtod(text, NULL) : fallback;
}

static float widen(uint16_t half) {
    const uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static void multiply(const uint16_t *x, const uint16_t *w, uint16_t *y) {
    for (int row = 0; row < N; row++) {
        float sum = 0;
        for (int i = 0; i < K; i++)
            sum += widen(x[i]) * widen(w[row * K + i]);
        uint32_t bits;
        memcpy(&bits, &sum, sizeof bits);
        y[row] = (uint16_t)((bits + 0x8000) >> 16);
    }
}

static int run(const void *x, const char *w, void *y, double microseconds) {
    EXPECT(gpu.stack[gpu.depth] && (uintptr_t)w % 256 == 0);
    if (gpu.capturing) {
        gpu.first = gpu.launches++ ? gpu.first : w;
        gpu.last = w > gpu.last ? w : gpu.last;
        gpu.captured += microseconds;
    } else if (w) {
        multiply(x, (const uint16_t *)w, y);
    }
    return 0;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction, void **arguments, void **) {
    if (config->gridDimX > N)
        return run(NULL, NULL, NULL, config->gridDimX * 32768.0 / BYTES_PER_MICROSECOND);
    const double time = setting("PRETEND_TIMES", (int)config->blockDimX / 32 - 1, 10);
    if (time == 0)
        gpu.sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    return run(*(void **)arguments[0], *(char **)arguments[1], *(void **)arguments[2], time);
}

CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) {
    gpu.capturing = 1;
    gpu.launches = 0;
    gpu.captured = 0;
    gpu.last = NULL;
    return gpu.sticky;
}

CUresult cuStreamEndCapture(CUstream, CUgraph *) {
    FILE *log = fopen(getenv("PRETEND_LOG"), "a");
    fprintf(log, "%d %td\n", gpu.launches, gpu.last - gpu.first + 2 * N * K);
    gpu.capturing = 0;
    return fclose(log);
}

CUresult cuStreamSynchronize(CUstream) {
    EXPECT(!gpu.capturing);
    return gpu.sticky;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) {
    static const int answers[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 232448,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 2619000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 50 << 20,
    };
    *value = answers[which];
    return 0;
}

cublasStatus_t cublasGemmEx(cublasHandle_t, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                            int k, const void *alpha, const void *a, cudaDataType a_type, int lda,
                            const void *b, cudaDataType b_type, int ldb, const void *beta, void *c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
    EXPECT(transa == CUBLAS_OP_T && transb == CUBLAS_OP_N && m == N && n == 1 && k == K);
    EXPECT(lda == K && ldb == K && ldc == N && *(const float *)alpha == 1 && *(const float *)beta == 0);
    EXPECT(a_type == CUDA_R_16BF && b_type == CUDA_R_16BF && c_type == CUDA_R_16BF);
    EXPECT(compute == CUBLAS_COMPUTE_32F && algorithm == CUBLAS_GEMM_DEFAULT);
    return run(b, a, c, GEMM_MICROSECONDS);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t stride) {
    EXPECT(type == CUDA_R_16BF && stride == (int64_t)rows);
    *layout = (void *)(rows << 32 | columns);
    return 0;
}

/* Three algorithms, of 13, 11 and 9 microseconds. The last is not supported after all. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t found[], int *count) {
    for (*count = 0; *count < 3; ++*count)
        found[*count] = (cublasLtMatmulHeuristicResult_t){.algo.data[0] = 13 - 2 * *count, .wavesCount = 1};
    return 0;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t, const void *, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *, const void *, cublasLtMatrixLayout_t, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm,
                              void *workspace, size_t bytes, cudaStream_t stream) {
    EXPECT((uintptr_t)a_layout == ((uintptr_t)K << 32 | N) &&
           (uintptr_t)b_layout == ((uintptr_t)K << 32 | 1));
    EXPECT((uintptr_t)d_layout == ((uintptr_t)N << 32 | 1) && workspace && bytes == 32 << 20 && stream);
    return algorithm->data[0] == 9 ? CUBLAS_STATUS_NOT_SUPPORTED : run(b, a, d, algorithm->data[0]);
}

/* clang-format off */
#define SET(place, value) { *(place) = (value); return 0; }
#define HANDLE(place) SET(place, (void *)&gpu)
#define NOTHING { return 0; }

CUresult cuInit(unsigned) NOTHING
CUresult cuDriverGetVersion(int *version) SET(version, (int)setting("PRETEND_DRIVER", 0, 13000))
CUresult cuGetErrorString(CUresult, const char **text) SET(text, "an illegal memory access was encountered")
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *state) SET(state, gpu.capturing)
CUresult cuDeviceGetCount(int *count) SET(count, 2)
CUresult cuDeviceCanAccessPeer(int *can, CUdevice, CUdevice) SET(can, 1)
CUresult cuDeviceGet(CUdevice *device, int index) SET(device, index)
CUresult cuDeviceGetName(char *name, int size, CUdevice) { return snprintf(name, size, "Pretend GPU") < 0; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) SET(bytes, 1 << 29)
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) SET(context, (void *)(device + 1L))
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *, int *active) SET(active, 1)
CUresult cuDevicePrimaryCtxRelease(CUdevice) NOTHING
CUresult cuCtxGetCurrent(CUcontext *context) SET(context, gpu.stack[gpu.depth])
CUresult cuCtxSetCurrent(CUcontext context) SET(&gpu.stack[gpu.depth], context)
CUresult cuCtxGetDevice(CUdevice *device) SET(device, (int)(long)gpu.stack[gpu.depth] - 1)
CUresult cuCtxPushCurrent(CUcontext context) SET(&gpu.stack[++gpu.depth], context)
CUresult cuCtxPopCurrent(CUcontext *context) SET(context, gpu.stack[gpu.depth--])
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *) NOTHING
CUresult cuModuleLoadData(CUmodule *module, const void *) { *module = (void *)&gpu; return gpu.sticky; }
CUresult cuModuleUnload(CUmodule) { return gpu.sticky; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *) HANDLE(function)
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) NOTHING
CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes) { return posix_memalign((void **)memory, 256, bytes); }
CUresult cuMemFree(CUdeviceptr memory) { free((void *)memory); return 0; }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) { memcpy((void *)to, (void *)from, bytes); return 0; }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream) { memset((void *)to, byte, bytes); return 0; }
CUresult cuStreamCreate(CUstream *stream, unsigned) HANDLE(stream)
CUresult cuStreamDestroy(CUstream) NOTHING
CUresult cuGraphInstantiateWithFlags(CUgraphExec *graph, CUgraph, unsigned long long) HANDLE(graph)
CUresult cuGraphLaunch(CUgraphExec, CUstream) SET(&gpu.clock, gpu.clock + gpu.captured)
CUresult cuTensorMapEncodeTiled(CUtensorMap *, CUtensorMapDataType, cuuint32_t, void *, const cuuint64_t *, const cuuint64_t *, const cuuint32_t *, const cuuint32_t *, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) NOTHING
CUresult cuGraphDestroy(CUgraph) NOTHING
CUresult cuGraphExecDestroy(CUgraphExec) NOTHING
CUresult cuEventCreate(CUevent *event, unsigned) SET(event, malloc(sizeof(double)))
CUresult cuEventDestroy(CUevent event) { free(event); return 0; }
CUresult cuEventRecord(CUevent event, CUstream) SET((double *)event, gpu.clock)
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *time, CUevent from, CUevent to) SET(time, (float)((*(double *)to - *(double *)from) / 1e3))

const char *cublasGetStatusString(cublasStatus_t) { return "not supported"; }
cublasStatus_t cublasCreate(cublasHandle_t *handle) HANDLE(handle)
cublasStatus_t cublasDestroy(cublasHandle_t) NOTHING
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t stream) { return !stream; }
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void *workspace, size_t) { return !workspace; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) HANDLE(handle)
cublasStatus_t cublasLtDestroy(cublasLtHandle_t) NOTHING
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *, cublasComputeType_t compute, cudaDataType_t scale) { return compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F; }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t which, const void *value, size_t size) { return which != CUBLASLT_MATMUL_DESC_TRANSA || size != 4 || *(const int *)value != CUBLAS_OP_T; }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t) NOTHING
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t) NOTHING
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) HANDLE(preference)
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t which, const void *, size_t size) { return which != CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES || size != 8; }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t) NOTHING
    /* clang-format on */
