local PATTERN = "n=* k=* experts=* dtype=* weights=* transposed=* interleaved=*"

return require("pieces.import.family")("import_experts", PATTERN, "a thread moves one weight")
