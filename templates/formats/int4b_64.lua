return require("pieces.quant.int4").format(64, "bf16", false)
