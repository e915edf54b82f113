/* runtime/drivers/cuda_api.h against the toolkit's own cuda.h. */
#include "tests/support/gpu.h"

#ifdef SC_CUDA_INCLUDE_DIR
#include <cuda.h>

#define SAME(ours, theirs) cr_expect_eq((size_t)(ours), (size_t)(theirs), "%s", #theirs)

Test(cuda_api, constants_and_layouts_agree) {
    SAME(SC_CU_ERROR_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
    SAME(SC_CU_DEVICE_WARP_SIZE, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
    SAME(SC_CU_DEVICE_MULTIPROCESSOR_COUNT, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    SAME(SC_CU_DEVICE_MEMORY_CLOCK_RATE, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
    SAME(SC_CU_DEVICE_GLOBAL_MEMORY_BUS_WIDTH, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
    SAME(SC_CU_DEVICE_L2_CACHE_SIZE, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    SAME(SC_CU_DEVICE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    SAME(SC_CU_DEVICE_COMPUTE_CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    SAME(SC_CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
         CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    SAME(SC_CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    SAME(SC_CU_FUNC_PREFERRED_SHARED_MEMORY_CARVEOUT, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    SAME(SC_CU_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION,
         CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
    SAME(SC_CU_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
    SAME(SC_CU_STREAM_CAPTURE_STATUS_ACTIVE, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    SAME(SC_CU_STREAM_SET_CAPTURE_DEPENDENCIES, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    SAME(SC_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    SAME(SC_CU_STREAM_CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
    SAME(SC_CU_TENSOR_MAP_L2_PROMOTION_256B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
    SAME(1 / 2, CU_TENSOR_MAP_DATA_TYPE_UINT8);
    SAME(2 / 2, CU_TENSOR_MAP_DATA_TYPE_UINT16);
    SAME(4 / 2, CU_TENSOR_MAP_DATA_TYPE_UINT32);
    SAME(__builtin_ctz(32 / 16), CU_TENSOR_MAP_SWIZZLE_32B);
    SAME(__builtin_ctz(128 / 16), CU_TENSOR_MAP_SWIZZLE_128B);
    SAME(sizeof(sc_cu_tensor_map), sizeof(CUtensorMap));
    SAME(sizeof(sc_cu_launch_attribute), sizeof(CUlaunchAttribute));
    SAME(offsetof(sc_cu_launch_attribute, value), offsetof(CUlaunchAttribute, value));
    SAME(sizeof(sc_cu_launch_config), sizeof(CUlaunchConfig));
    SAME(offsetof(sc_cu_launch_config, block), offsetof(CUlaunchConfig, blockDimX));
    SAME(offsetof(sc_cu_launch_config, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
    SAME(offsetof(sc_cu_launch_config, stream), offsetof(CUlaunchConfig, hStream));
    SAME(offsetof(sc_cu_launch_config, attributes), offsetof(CUlaunchConfig, attrs));
    SAME(offsetof(sc_cu_launch_config, attribute_count), offsetof(CUlaunchConfig, numAttrs));
}

#define DESCRIBE(name, suffix, parameters) {#name, suffix, #parameters},

/* C cannot take a prototype apart, so a C++ program compares the size of each parameter. For its own build
 * the driver declares every version of a function under its exported name, and so does this program. */
Test(cuda_api, functions_agree) {
    static const char *const functions[][3] = {TEST_CUDA_FUNCTIONS(DESCRIBE)};
    const char *program = test_text(
        "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>\n#include <stdint.h>\n#include <utility>\n"
        "struct sc_cu_launch_config;\n"
        "template <class R, class... A> std::index_sequence<sizeof(R), sizeof(A)...> sizes(R (*)(A...));\n");
    for (size_t i = 0; i < SC_COUNT(functions); i++)
        program = test_text(
            "%sstatic_assert(std::is_same_v<decltype(sizes(%s%s)), decltype(sizes((int (*)%s)0))>);\n",
            program, functions[i][0], functions[i][1], functions[i][2]);
    ASSERT_EXIT(RUN("c++", "-std=c++17", "-fsyntax-only", "-I", SC_CUDA_INCLUDE_DIR,
                    test_write("check.cpp", program)),
                0, "");
}

#else

Test(cuda_api, agrees_with_the_toolkit) {
    cr_skip_test("the CUDA Toolkit's headers are not installed");
}

#endif
