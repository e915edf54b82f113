-- NVIDIA Jetson AGX Orin, 64 GB, for sm_87. An SM's limits are as in NVIDIA's CUDA Programming Guide. The SMs, cache, memory
-- and bandwidth were not read in a document of NVIDIA's.
return {
    vendor = "nvidia", device = "Orin", language = "cuda", arch = "sm_87",
    sm_count = 16, warp_width = 32, threads_per_sm = 1536, shared_bytes_per_sm = 164 << 10, shared_bytes_per_block = 163 << 10,
    cache_bytes = 4 << 20, memory_bytes = 64 << 30, bandwidth_gbs = 205,
    features = { "graphs", "tensor_cores", "int8_tensor_cores", "async_copy" },
}
