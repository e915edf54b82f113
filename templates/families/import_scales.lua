return require("pieces.import.family")("import_scales", "n=* count=* dtype=* reciprocal=*", "a thread writes one scale")
