return require("pieces.quant.int4").format(64, "f16", true)
