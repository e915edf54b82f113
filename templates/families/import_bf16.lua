return require("pieces.import.family")("import_bf16", "n=* k=*", "a thread packs one block")
