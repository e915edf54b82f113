return require("pieces.quant.int4").format(32, "bf16", true)
