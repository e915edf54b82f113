/* The part of the CUDA driver API that we call, declared here so that building needs no CUDA headers. */
#ifndef SC_CUDA_API_H
#define SC_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

enum {
    SC_CU_ERROR_OUT_OF_MEMORY = 2,
    SC_CU_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    SC_CU_DEVICE_WARP_SIZE = 10,
    SC_CU_DEVICE_MULTIPROCESSOR_COUNT = 16,
    SC_CU_DEVICE_MEMORY_CLOCK_RATE = 36,
    SC_CU_DEVICE_GLOBAL_MEMORY_BUS_WIDTH = 37,
    SC_CU_DEVICE_L2_CACHE_SIZE = 38,
    SC_CU_DEVICE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
    SC_CU_DEVICE_COMPUTE_CAPABILITY_MAJOR = 75,
    SC_CU_DEVICE_COMPUTE_CAPABILITY_MINOR = 76,
    SC_CU_DEVICE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
    SC_CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    SC_CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    SC_CU_FUNC_PREFERRED_SHARED_MEMORY_CARVEOUT = 9,
    SC_CU_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    SC_CU_STREAM_NON_BLOCKING = 1,
    SC_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
    SC_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    SC_CU_STREAM_CAPTURE_STATUS_ACTIVE = 1,
    SC_CU_STREAM_SET_CAPTURE_DEPENDENCIES = 1,
    SC_CU_TENSOR_MAP_L2_PROMOTION_256B = 3,
};

typedef struct {
    _Alignas(128) unsigned char opaque[128];
} sc_cu_tensor_map;

typedef struct {
    int id;
    union {
        char bytes[64];
        int flag;
        void *alignment;
    } value;
} sc_cu_launch_attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    sc_cu_launch_attribute *attributes;
    unsigned attribute_count;
} sc_cu_launch_config;

/* Name, suffix of the exported symbol, parameters. Handles and device addresses are all pointer-sized. */
#define SC_CUDA_FUNCTIONS(F)                                                                         \
    F(cuInit, "", (unsigned))                                                                        \
    F(cuDriverGetVersion, "", (int *))                                                               \
    F(cuGetErrorString, "", (int, const char **))                                                    \
    F(cuDeviceGetCount, "", (int *))                                                                 \
    F(cuDeviceGet, "", (int *, int))                                                                 \
    F(cuDeviceCanAccessPeer, "", (int *, int, int))                                                  \
    F(cuDeviceGetName, "", (char *, int, int))                                                       \
    F(cuDeviceGetAttribute, "", (int *, int, int))                                                   \
    F(cuDeviceTotalMem, "_v2", (size_t *, int))                                                      \
    F(cuDevicePrimaryCtxGetState, "", (int, unsigned *, int *))                                      \
    F(cuDevicePrimaryCtxRetain, "", (void **, int))                                                  \
    F(cuDevicePrimaryCtxRelease, "_v2", (int))                                                       \
    F(cuCtxGetCurrent, "", (void **))                                                                \
    F(cuCtxGetDevice, "", (int *))                                                                   \
    F(cuCtxPushCurrent, "_v2", (void *))                                                             \
    F(cuCtxPopCurrent, "_v2", (void **))                                                             \
    F(cuThreadExchangeStreamCaptureMode, "", (int *))                                                \
    F(cuModuleLoadData, "", (void **, const void *))                                                 \
    F(cuModuleUnload, "", (void *))                                                                  \
    F(cuModuleGetFunction, "", (void **, void *, const char *))                                      \
    F(cuFuncSetAttribute, "", (void *, int, int))                                                    \
    F(cuLaunchKernelEx, "", (const sc_cu_launch_config *, void *, void **, void **))                 \
    F(cuTensorMapEncodeTiled, "",                                                                    \
      (void *, int, unsigned, const void *, const uint64_t *, const uint64_t *, const unsigned *,    \
       const unsigned *, int, int, int, int))                                                        \
    F(cuMemAlloc, "_v2", (void **, size_t))                                                          \
    F(cuMemFree, "_v2", (void *))                                                                    \
    F(cuMemcpyAsync, "", (void *, const void *, size_t, void *))                                     \
    F(cuMemsetD8Async, "", (void *, unsigned char, size_t, void *))                                  \
    F(cuStreamCreate, "", (void **, unsigned))                                                       \
    F(cuStreamDestroy, "_v2", (void *))                                                              \
    F(cuStreamSynchronize, "", (void *))                                                             \
    F(cuStreamIsCapturing, "", (void *, int *))                                                      \
    F(cuStreamBeginCapture, "_v2", (void *, int))                                                    \
    F(cuStreamGetCaptureInfo, "_v2", (void *, int *, uint64_t *, void **, void *const **, size_t *)) \
    F(cuStreamUpdateCaptureDependencies, "", (void *, void **, size_t, unsigned))                    \
    F(cuStreamEndCapture, "", (void *, void **))                                                     \
    F(cuGraphInstantiateWithFlags, "", (void **, void *, unsigned long long))                        \
    F(cuGraphLaunch, "", (void *, void *))                                                           \
    F(cuGraphDestroy, "", (void *))                                                                  \
    F(cuGraphExecDestroy, "", (void *))                                                              \
    F(cuEventCreate, "", (void **, unsigned))                                                        \
    F(cuEventDestroy, "_v2", (void *))                                                               \
    F(cuEventRecord, "", (void *, void *))                                                           \
    F(cuEventElapsedTime, "", (float *, void *, void *))

#endif
