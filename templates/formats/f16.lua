return require("pieces.quant.reference").float_format(5, 10)
