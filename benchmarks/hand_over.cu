// What it costs to pass a vector from one phase of a step to the next, with no weights to read: through a chain of programmatic
// dependent launches, or within a persistent kernel. It needs Hopper.
//
//   nvcc -O2 -arch=sm_90 benchmarks/hand_over.cu -o hand_over && ./hand_over
#include <cstdio>
#include <cuda_runtime.h>

// In each phase every block reads a whole vector of 1024 floats, and writes eight of the next.
constexpr int BLOCKS = 128, THREADS = 256, PHASES = 200, PITCH = 2048;

__device__ __forceinline__ float block_sum(float sum) {
    __shared__ float warps[8];
    for (int mask = 16; mask; mask /= 2)
        sum += __shfl_xor_sync(~0u, sum, mask);
    if (threadIdx.x % 32 == 0)
        warps[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = 0;
    for (int i = 0; i < 8; i++)
        sum += warps[i];
    return sum * 1e-4f;
}

__device__ __forceinline__ void phase(const float *x, float *y) {
    const float4 own = __ldcg((const float4 *)x + threadIdx.x);
    const float sum = block_sum(own.x + own.y + own.z + own.w);
    if (threadIdx.x < 8)
        y[blockIdx.x * 8 + threadIdx.x] = sum;
}

__global__ void chain(const float *x, float *y) {
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    phase(x, y);
}

// A counter makes a barrier of the whole grid.
__global__ void counter(float *vectors, unsigned *arrivals) {
    for (int p = 0; p < PHASES; p++) {
        phase(vectors + p % 2 * PITCH, vectors + (p + 1) % 2 * PITCH);
        __syncwarp();
        if (threadIdx.x == 0) {
            asm volatile("red.release.gpu.add.u32 [%0],1;" ::"l"(arrivals) : "memory");
            unsigned seen;
            do
                asm volatile("ld.acquire.gpu.u32 %0,[%1];" : "=r"(seen) : "l"(arrivals) : "memory");
            while (seen < (p + 1) * gridDim.x);
        }
        __syncthreads();
    }
}

__device__ __forceinline__ uint4 load_volatile(const uint4 *from) {
    uint4 v;
    asm volatile("ld.volatile.global.v4.u32 {%0,%1,%2,%3},[%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
    return v;
}

// There is no barrier: each value comes with the number of its phase, for which its readers poll.
__global__ void tagged(uint2 *vectors) {
    for (int i = 0; i < PHASES; i++) {
        const unsigned p = i;
        uint2 *x = vectors + p * PITCH, *y = x + PITCH;
        uint4 a, b;
        do {
            a = load_volatile((uint4 *)x + threadIdx.x);
            b = load_volatile((uint4 *)x + THREADS + threadIdx.x);
        } while (a.y != p || a.w != p || b.y != p || b.w != p);
        const float sum = block_sum(__uint_as_float(a.x) + __uint_as_float(a.z) + __uint_as_float(b.x) + __uint_as_float(b.z));
        if (threadIdx.x < 8)
            asm volatile("st.volatile.global.v2.u32 [%0],{%1,%2};" ::"l"(y + blockIdx.x * 8 + threadIdx.x),
                         "r"(__float_as_uint(sum)), "r"(p + 1));
        __syncthreads();
    }
}

// Prints the best of nine replays of a graph of these launches, each on zeroed memory.
template <typename F> static void report(const char *name, F launch) {
    constexpr size_t BYTES = sizeof(uint2) * PITCH * (PHASES + 2);
    float *memory, best = 1e9;
    cudaStream_t stream;
    cudaEvent_t start, end;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaMalloc(&memory, BYTES);
    cudaStreamCreate(&stream);
    cudaEventCreate(&start);
    cudaEventCreate(&end);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    launch(memory, stream);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&ready, graph);
    for (int replay = 0; replay < 9; replay++) {
        float milliseconds = 0;
        cudaMemsetAsync(memory, 0, BYTES, stream);
        cudaEventRecord(start, stream);
        cudaGraphLaunch(ready, stream);
        cudaEventRecord(end, stream);
        cudaStreamSynchronize(stream);
        cudaEventElapsedTime(&milliseconds, start, end);
        best = fminf(best, milliseconds);
    }
    if (const cudaError_t error = cudaGetLastError()) {
        fprintf(stderr, "%s: %s\n", name, cudaGetErrorString(error));
        exit(1);
    }
    printf("%s: %.2f us\n", name, best * 1000 / PHASES);
}

int main() {
    report("a chain of launches", [](float *memory, cudaStream_t stream) {
        cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
        early.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config = {BLOCKS, THREADS, 0, stream, &early, 1};
        for (int p = 0; p < PHASES; p++)
            cudaLaunchKernelEx(&config, chain, (const float *)memory + p % 2 * PITCH, memory + (p + 1) % 2 * PITCH);
    });
    report("a persistent kernel with a barrier", [](float *memory, cudaStream_t stream) {
        counter<<<BLOCKS, THREADS, 0, stream>>>(memory, (unsigned *)memory + 4 * PITCH);
    });
    report("a persistent kernel with tagged values",
           [](float *memory, cudaStream_t stream) { tagged<<<BLOCKS, THREADS, 0, stream>>>((uint2 *)memory); });
}
