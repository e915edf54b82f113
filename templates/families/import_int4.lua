return require("pieces.import.family")("import_int4", "n=* k=* group=* packing=* dtype=* weights=*", "a thread moves 32 weights of a row")
