return require("pieces.quant.int4").format(32, "f16", true)
