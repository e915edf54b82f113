-- NVIDIA B300, for sm_103, whose SMs have the B200's limits. Its other figures were not read in a document of NVIDIA's.
return {
    vendor = "nvidia", device = "NVIDIA B300 SXM6 AC", language = "cuda", arch = "sm_103",
    sm_count = 148, warp_width = 32, threads_per_sm = 2048, shared_bytes_per_sm = 228 << 10, shared_bytes_per_block = 227 << 10,
    cache_bytes = 126 << 20, memory_bytes = 270 << 30, bandwidth_gbs = 8000,
    features = {
        "graphs", "tensor_cores", "int8_tensor_cores", "fp8_tensor_cores", "fp4_tensor_cores", "fp8_convert",
        "async_copy", "bulk_copy", "clusters", "dependent_launch",
    },
}
