-- NVIDIA GB10, of the DGX Spark, for sm_121, whose SMs have the RTX 5090's limits. Its other figures were not read in a
-- document of NVIDIA's.
return {
    vendor = "nvidia", device = "NVIDIA GB10", language = "cuda", arch = "sm_121",
    sm_count = 48, warp_width = 32, threads_per_sm = 1536, shared_bytes_per_sm = 100 << 10, shared_bytes_per_block = 99 << 10,
    cache_bytes = 24 << 20, memory_bytes = 128 << 30, bandwidth_gbs = 273,
    features = {
        "graphs", "tensor_cores", "int8_tensor_cores", "fp8_tensor_cores", "fp4_tensor_cores", "fp8_convert",
        "async_copy", "bulk_copy", "clusters", "dependent_launch",
    },
}
