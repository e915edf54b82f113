/* cuBLAS counts in columns: there W is k by n, x is k by batch, and y = W^T x is n by batch. */
#include "autotune/measure/cublas.h"

#include "autotune/measure/timing.h"
#include "autotune/measure/verify.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* From cublas_api.h, cublasLt.h and library_types.h. */
enum {
    OP_N = 0,
    OP_T = 1,
    R_32F = 0,
    R_16F = 2,
    R_16BF = 14,
    COMPUTE_32F = 68,
    GEMM_DEFAULT = -1,
    MATMUL_DESC_TRANSA = 3,
    MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
};

enum { WORKSPACE_BYTES = 32 << 20, MOST_ALGORITHMS = 16 };

typedef struct {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state;
    float waves;
    int reserved[4];
} heuristic_result;

/* clang-format off */
#define FUNCTIONS(F)                                                                                          \
    F(cublasCreate_v2, (void **))                                                                             \
    F(cublasDestroy_v2, (void *))                                                                             \
    F(cublasSetStream_v2, (void *, void *))                                                                   \
    F(cublasSetWorkspace_v2, (void *, void *, size_t))                                                        \
    F(cublasGemmEx, (void *, int, int, int, int, int, const void *, const void *, int, int, const void *,     \
                     int, int, const void *, void *, int, int, int, int))                                     \
    F(cublasLtCreate, (void **))                                                                              \
    F(cublasLtDestroy, (void *))                                                                              \
    F(cublasLtMatmulDescCreate, (void **, int, int))                                                          \
    F(cublasLtMatmulDescSetAttribute, (void *, int, const void *, size_t))                                    \
    F(cublasLtMatmulDescDestroy, (void *))                                                                    \
    F(cublasLtMatrixLayoutCreate, (void **, int, uint64_t, uint64_t, int64_t))                                \
    F(cublasLtMatrixLayoutDestroy, (void *))                                                                  \
    F(cublasLtMatmulPreferenceCreate, (void **))                                                              \
    F(cublasLtMatmulPreferenceSetAttribute, (void *, int, const void *, size_t))                              \
    F(cublasLtMatmulPreferenceDestroy, (void *))                                                              \
    F(cublasLtMatmulAlgoGetHeuristic, (void *, void *, void *, void *, void *, void *, void *, int,           \
                                       heuristic_result *, int *))                                            \
    F(cublasLtMatmul, (void *, void *, const void *, const void *, void *, const void *, void *,              \
                       const void *, const void *, void *, void *, void *, const void *, void *, size_t,      \
                       void *))
/* clang-format on */

#define DECLARE(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
#define DESCRIBE(name, parameters) {#name, offsetof(sc_cublas, name)},

struct sc_cublas {
    FUNCTIONS(DECLARE)
    const char *(*cublasGetStatusString)(int);
    const sc_buffers *buffers;
    void *handle, *lt_handle, *workspace;
};

typedef struct {
    const sc_cublas *blas;
    void *operation, *w, *x, *y, *preference;
    const void *algorithm;
} lt_product;

static const float one = 1, zero = 0;

static shapecut_status check(const sc_cublas *blas, int result, const char *call) {
    return result ? sc_fail(SHAPECUT_ERROR_DRIVER, "%s: %s (cuBLAS status %d)", call,
                            blas->cublasGetStatusString(result), result)
                  : SHAPECUT_OK;
}

#define CALL(blas, name, ...) check(blas, (blas)->name(__VA_ARGS__), #name)

/* cuBLASLt is a dependency of cuBLAS, so one handle finds the functions of both. */
static void *open_library(void) {
    const char *const roots[] = {"", getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"};
    void *library = NULL;
    for (size_t i = 0; i < SC_COUNT(roots); i++)
        for (int version = 13; !library && roots[i] && version >= 12; version--) {
            char *path = sc_sprintf("%s%slibcublas.so.%d", roots[i], *roots[i] ? "/lib64/" : "", version);
            library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
            free(path);
        }
    return library;
}

/* cuBLAS works in the thread's current context, and our driver never leaves one current. */
static shapecut_status make_current(const sc_device *device) {
    typedef struct {
        int (*retain)(void **, int);
        int (*set_current)(void *);
    } functions;
    static const sc_symbol symbols[] = {{"cuDevicePrimaryCtxRetain", offsetof(functions, retain)},
                                        {"cuCtxSetCurrent", offsetof(functions, set_current)}};
    functions cu;
    SC_TRY(sc_bind_symbols(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), symbols, SC_COUNT(symbols), &cu));
    void *context = NULL;
    int result = cu.retain(&context, device->index);
    if (!result)
        result = cu.set_current(context);
    return result ? sc_fail(SHAPECUT_ERROR_DRIVER, "cannot make the GPU current (CUDA error %d)", result)
                  : SHAPECUT_OK;
}

static shapecut_status start(sc_cublas *blas) {
    static const sc_symbol symbols[] = {FUNCTIONS(DESCRIBE) DESCRIBE(cublasGetStatusString, ())};
    const sc_device *device = blas->buffers->device;
    if (device->driver != &sc_cuda_driver)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "cuBLAS does not run on %s", device->name);
    void *library = open_library();
    if (!library)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED,
                       "libcublas.so.13 or .12 was not found; set CUDA_HOME or LD_LIBRARY_PATH");
    if (sc_bind_symbols(library, symbols, SC_COUNT(symbols), blas) != SHAPECUT_OK)
        return sc_fail_at(SHAPECUT_ERROR_UNSUPPORTED, "cuBLAS");
    SC_TRY(make_current(device));
    SC_TRY(device->driver->allocate(device, WORKSPACE_BYTES, &blas->workspace));
    SC_TRY(CALL(blas, cublasCreate_v2, &blas->handle));
    SC_TRY(CALL(blas, cublasSetStream_v2, blas->handle,
                blas->buffers->stream)); /* first: it resets the workspace */
    SC_TRY(CALL(blas, cublasSetWorkspace_v2, blas->handle, blas->workspace, WORKSPACE_BYTES));
    return CALL(blas, cublasLtCreate, &blas->lt_handle);
}

shapecut_status sc_cublas_open(const sc_buffers *buffers, sc_cublas **blas) {
    *blas = sc_allocate(1, sizeof **blas);
    (*blas)->buffers = buffers;
    const shapecut_status status = start(*blas);
    if (status != SHAPECUT_OK) {
        sc_cublas_close(*blas);
        *blas = NULL;
    }
    return status;
}

void sc_cublas_close(sc_cublas *blas) {
    if (!blas)
        return;
    if (blas->lt_handle)
        blas->cublasLtDestroy(blas->lt_handle);
    if (blas->handle)
        blas->cublasDestroy_v2(blas->handle);
    blas->buffers->device->driver->release(blas->buffers->device, blas->workspace);
    free(blas);
}

static int data_type(const char *name) {
    if (strcmp(name, "f32") == 0)
        return R_32F;
    return strcmp(name, "f16") == 0 ? R_16F : R_16BF;
}

static const void *weights(const sc_fixture *fixture, size_t copy) {
    return fixture->weights.memory + copy * fixture->weights.stride;
}

static shapecut_status launch_gemm(const void *state, const sc_fixture *fixture, size_t copy) {
    const sc_cublas *blas = state;
    const sc_problem *problem = &fixture->problem;
    const int n = (int)sc_problem_number(problem, "n"), k = (int)sc_problem_number(problem, "k"),
              type = data_type(sc_problem_word(problem, "dtype"));
    return CALL(blas, cublasGemmEx, blas->handle, OP_T, OP_N, n, (int)sc_problem_number(problem, "batch"), k,
                &one, weights(fixture, copy), type, k, fixture->x.memory, type, k, &zero,
                fixture->outputs[0].memory, data_type(sc_problem_word(problem, "out")), n, COMPUTE_32F,
                GEMM_DEFAULT);
}

static shapecut_status launch_lt(const void *state, const sc_fixture *fixture, size_t copy) {
    const lt_product *product = state;
    const sc_cublas *blas = product->blas;
    return CALL(blas, cublasLtMatmul, blas->lt_handle, product->operation, &one, weights(fixture, copy),
                product->w, fixture->x.memory, product->x, &zero, fixture->outputs[0].memory, product->y,
                fixture->outputs[0].memory, product->y, product->algorithm, blas->workspace, WORKSPACE_BYTES,
                blas->buffers->stream);
}

/* Verifying comes first also because a first call loads kernels, which it must not do during capture. */
static shapecut_status verify_and_time(sc_fixture *fixture, sc_launcher launcher, double leader,
                                       sc_result *result) {
    *result = (sc_result){0};
    SC_TRY(sc_verify(fixture, launcher, (sc_rigour){.lenient = true}, result));
    return result->verdict == SC_WRONG ? SHAPECUT_OK : sc_time(fixture, launcher, leader, result);
}

static shapecut_status describe(const sc_problem *problem, lt_product *product) {
    const sc_cublas *blas = product->blas;
    const int type = data_type(sc_problem_word(problem, "dtype")), transposed = OP_T;
    const uint64_t n = (uint64_t)sc_problem_number(problem, "n"),
                   k = (uint64_t)sc_problem_number(problem, "k"),
                   batch = (uint64_t)sc_problem_number(problem, "batch");
    const uint64_t workspace_bytes = WORKSPACE_BYTES;
    SC_TRY(CALL(blas, cublasLtMatmulDescCreate, &product->operation, COMPUTE_32F, R_32F));
    SC_TRY(CALL(blas, cublasLtMatmulDescSetAttribute, product->operation, MATMUL_DESC_TRANSA, &transposed,
                sizeof transposed));
    SC_TRY(CALL(blas, cublasLtMatrixLayoutCreate, &product->w, type, k, n, sc_problem_number(problem, "k")));
    SC_TRY(
        CALL(blas, cublasLtMatrixLayoutCreate, &product->x, type, k, batch, sc_problem_number(problem, "k")));
    SC_TRY(CALL(blas, cublasLtMatrixLayoutCreate, &product->y, data_type(sc_problem_word(problem, "out")), n,
                batch, sc_problem_number(problem, "n")));
    SC_TRY(CALL(blas, cublasLtMatmulPreferenceCreate, &product->preference));
    return CALL(blas, cublasLtMatmulPreferenceSetAttribute, product->preference,
                MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes);
}

static shapecut_status time_algorithms(sc_fixture *fixture, lt_product product, sc_result *best) {
    const sc_cublas *blas = product.blas;
    heuristic_result found[MOST_ALGORITHMS] = {0};
    int count = 0;
    SC_TRY(CALL(blas, cublasLtMatmulAlgoGetHeuristic, blas->lt_handle, product.operation, product.w,
                product.x, product.y, product.y, product.preference, MOST_ALGORITHMS, found, &count));
    sc_result_reject(best, SC_REFUSED, "cuBLASLt has no algorithm that runs and is right");
    for (int i = 0; i < count; i++) {
        product.algorithm = found[i].algorithm;
        if (found[i].state || launch_lt(&product, fixture, 0) != SHAPECUT_OK)
            continue;
        sc_result result;
        SC_TRY(verify_and_time(fixture, (sc_launcher){launch_lt, &product}, best->microseconds, &result));
        if (result.verdict == SC_TIMED &&
            (best->verdict != SC_TIMED || result.microseconds < best->microseconds))
            *best = result;
    }
    return SHAPECUT_OK;
}

shapecut_status sc_cublas_time(const sc_cublas *blas, sc_fixture *fixture, bool lt, sc_result *result) {
    if (!lt)
        return verify_and_time(fixture, (sc_launcher){launch_gemm, blas}, 0, result);
    lt_product product = {.blas = blas};
    shapecut_status status = describe(&fixture->problem, &product);
    if (status == SHAPECUT_OK)
        status = time_algorithms(fixture, product, result);
    void *const layouts[] = {product.w, product.x, product.y};
    for (size_t i = 0; i < SC_COUNT(layouts); i++)
        if (layouts[i])
            blas->cublasLtMatrixLayoutDestroy(layouts[i]);
    if (product.preference)
        blas->cublasLtMatmulPreferenceDestroy(product.preference);
    if (product.operation)
        blas->cublasLtMatmulDescDestroy(product.operation);
    return status;
}
