-- For the tensors of checkpoints only: bytes that an import reads, and that no other op takes as numbers.
return {
    contract = 1, block_elements = 1, block_bytes = 1, opaque = true, built_in = false,
    values = function(block) return { block:byte() } end,
    random = function(draw) return string.char(draw(256)) end,
}
