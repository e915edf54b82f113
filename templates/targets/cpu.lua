-- The emulator, as a very small Hopper GPU, so that small problems meet every kind of variant.
return {
    vendor = "nvidia", device = "cpu", stands_for = "sm_90",
    language = "cpu", arch = "cpu", sm_count = 4, warp_width = 32, threads_per_sm = 2048,
    shared_bytes_per_sm = 228 << 10, shared_bytes_per_block = 227 << 10,
    tma_by_default = false, -- so that packs for the emulator stay small
    features = { "tensor_cores", "async_copy", "bulk_copy", "clusters", "dependent_launch" },
}
