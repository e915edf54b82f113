/* The part of HIP that we call, declared here so that building needs no ROCm. It is the same in ROCm 6 and 7.
 */
#ifndef SC_HIP_API_H
#define SC_HIP_API_H

#include <stddef.h>

enum {
    SC_HIP_ERROR_OUT_OF_MEMORY = 2,
    SC_HIP_DEVICE_L2_CACHE_SIZE = 19,
    SC_HIP_DEVICE_MEMORY_BUS_WIDTH = 59,
    SC_HIP_DEVICE_MEMORY_CLOCK_RATE = 60,
    SC_HIP_DEVICE_MULTIPROCESSOR_COUNT = 63,
    SC_HIP_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK = 74,
    SC_HIP_DEVICE_WARP_SIZE = 87,
    SC_HIP_MEMCPY_DEFAULT = 4,
    SC_HIP_STREAM_NON_BLOCKING = 1,
    SC_HIP_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
    SC_HIP_STREAM_CAPTURE_MODE_RELAXED = 2,
};

/* hipDeviceProp_tR0600, the only place that names the architecture. The suffix, which the function that fills
 * it has too, fixes the layout: a later one would come with a new symbol. */
typedef struct {
    _Alignas(8) char before[1160];
    char arch[256]; /* "gfx942:sramecc+:xnack-" */
    char after[56];
} sc_hip_properties;

/* Result, name and parameters. Handles are all pointers, and enums ints. */
#define SC_HIP_FUNCTIONS(F)                                                                           \
    F(const char *, hipGetErrorString, (int))                                                         \
    F(int, hipGetLastError, (void))                                                                   \
    F(int, hipInit, (unsigned))                                                                       \
    F(int, hipRuntimeGetVersion, (int *))                                                             \
    F(int, hipGetDeviceCount, (int *))                                                                \
    F(int, hipGetDevice, (int *))                                                                     \
    F(int, hipSetDevice, (int))                                                                       \
    F(int, hipDeviceCanAccessPeer, (int *, int, int))                                                 \
    F(int, hipDeviceGetName, (char *, int, int))                                                      \
    F(int, hipDeviceGetAttribute, (int *, int, int))                                                  \
    F(int, hipDeviceTotalMem, (size_t *, int))                                                        \
    F(int, hipThreadExchangeStreamCaptureMode, (int *))                                               \
    F(int, hipModuleLoadData, (void **, const void *))                                                \
    F(int, hipModuleUnload, (void *))                                                                 \
    F(int, hipModuleGetFunction, (void **, void *, const char *))                                     \
    F(int, hipModuleLaunchKernel,                                                                     \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, \
       void **))                                                                                      \
    F(int, hipMalloc, (void **, size_t))                                                              \
    F(int, hipFree, (void *))                                                                         \
    F(int, hipMemcpyAsync, (void *, const void *, size_t, int, void *))                               \
    F(int, hipMemsetAsync, (void *, int, size_t, void *))                                             \
    F(int, hipStreamCreateWithFlags, (void **, unsigned))                                             \
    F(int, hipStreamDestroy, (void *))                                                                \
    F(int, hipStreamSynchronize, (void *))                                                            \
    F(int, hipStreamIsCapturing, (void *, int *))                                                     \
    F(int, hipStreamBeginCapture, (void *, int))                                                      \
    F(int, hipStreamEndCapture, (void *, void **))                                                    \
    F(int, hipGraphInstantiateWithFlags, (void **, void *, unsigned long long))                       \
    F(int, hipGraphLaunch, (void *, void *))                                                          \
    F(int, hipGraphDestroy, (void *))                                                                 \
    F(int, hipGraphExecDestroy, (void *))                                                             \
    F(int, hipEventCreate, (void **))                                                                 \
    F(int, hipEventDestroy, (void *))                                                                 \
    F(int, hipEventRecord, (void *, void *))                                                          \
    F(int, hipEventElapsedTime, (float *, void *, void *))                                            \
    F(int, hipGetDevicePropertiesR0600, (sc_hip_properties *, int))

#endif
