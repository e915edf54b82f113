/* The tests' own hold on the CUDA driver, as a program that uses shapecut would have. */
#ifndef TEST_GPU_H
#define TEST_GPU_H

#include "tests/support/product.h"

#include "runtime/drivers/cuda_api.h"

#define TEST_CUDA_FUNCTIONS(F)                      \
    SC_CUDA_FUNCTIONS(F)                            \
    F(cuCtxCreate, "_v2", (void **, unsigned, int)) \
    F(cuCtxSetCurrent, "", (void *))                \
    F(cuMemGetInfo, "_v2", (size_t *, size_t *))    \
    F(cuCtxSynchronize, "", (void))                 \
    F(cuMemcpy, "", (void *, const void *, size_t))

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define TEST_DECLARE(name, suffix, parameters) int(*name) parameters;

typedef struct {
    TEST_CUDA_FUNCTIONS(TEST_DECLARE)
    void *context; /* the primary one of GPU 0 */
    int version;   /* 90 for sm_90 */
} test_cuda_api;

extern test_cuda_api test_cuda;

void test_assert_cuda(int result, const char *call, const char *file, int line);
#define CUDA(name, ...) test_assert_cuda(test_cuda.name(__VA_ARGS__), #name, __FILE__, __LINE__)

/* Skips the test unless the GPU has this much free. */
void test_need_gpu_memory(size_t bytes);

/* Waits for all the GPU's work. */
void test_gpu_wait(void);

/* One that does not wait for the default stream, nor it for this one. */
void *test_gpu_stream(void);

/* Capture is in the global mode, which a forbidden call on any thread invalidates. Yields a graph to launch.
 */
void test_gpu_capture(void *stream);
void *test_gpu_end_capture(void *stream);

/* A product that leaves room on the GPU for another kernel. Tests that share it share its compilations. */
test_shape test_gpu_small_shape(bool chained);

/* Launches a kernel that lets the next one start at once, idles for `cycles`, and only then copies. `bytes`
 * is a multiple of 4. The first call loads the kernel, so it may not be captured. */
void test_gpu_late_copy(void *to, const void *from, size_t bytes, uint64_t cycles, void *stream);

/* That kernel, for GPUs with and without dependent launch. */
const char *test_gpu_late_copy_ptx(bool triggers);

#endif
