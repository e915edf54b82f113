local PATTERN = "n=* k=* dtype=* weights=* interleaved=*"

return require("pieces.import.family")("import_fp4", PATTERN, "a thread moves the weights that share a scale")
