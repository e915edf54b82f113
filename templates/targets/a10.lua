-- NVIDIA A10, for sm_86, which the RTX 30 cards have too. An SM's limits are as in NVIDIA's Ampere Tuning Guide. The SMs,
-- cache, memory and bandwidth were not read in a document of NVIDIA's.
return {
    vendor = "nvidia", device = "NVIDIA A10", language = "cuda", arch = "sm_86",
    sm_count = 72, warp_width = 32, threads_per_sm = 1536, shared_bytes_per_sm = 100 << 10, shared_bytes_per_block = 99 << 10,
    cache_bytes = 6 << 20, memory_bytes = 24 << 30, bandwidth_gbs = 600,
    features = { "graphs", "tensor_cores", "int8_tensor_cores", "async_copy" },
}
