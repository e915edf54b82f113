return require("pieces.import.family")("import_fp4", "n=* k=* dtype=* weights=*", "a thread moves the weights that share a scale")
