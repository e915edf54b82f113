-- One of the two dies of an AMD Instinct MI250, since each is a device of its own. Compute units, wave width, LDS,
-- cache and memory are as in the ROCm documentation's GPU hardware specifications, and threads as in its profiler's
-- description of a CDNA compute unit. The bandwidth is as others quote AMD.
return {
    vendor = "amd", device = "AMD Instinct MI250X/MI250", language = "hip", arch = "gfx90a",
    sm_count = 104, warp_width = 64, threads_per_sm = 2048, shared_bytes_per_sm = 64 << 10, shared_bytes_per_block = 64 << 10,
    cache_bytes = 8 << 20, memory_bytes = 64 << 30, bandwidth_gbs = 1638,
    flushes_f16 = true, -- its matrix instructions take subnormal f16 inputs for 0
    features = { "graphs", "tensor_cores", "int8_tensor_cores" },
}
