return require("pieces.quant.int4").format(128, "bf16", false)
