-- The emulator, as a very small AMD GPU. It has the flaw of gfx90a, so that what is right here is right there too.
return {
    vendor = "amd", device = "cpu64", stands_for = "gfx942",
    language = "cpu", arch = "cpu64", sm_count = 4, warp_width = 64, threads_per_sm = 2048,
    shared_bytes_per_sm = 64 << 10, shared_bytes_per_block = 64 << 10,
    flushes_f16 = true,
    features = { "tensor_cores" },
}
