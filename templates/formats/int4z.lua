return require("pieces.quant.int4").format(128, "f16", true)
