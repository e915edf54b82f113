return require("pieces.quant.reference").float_format(8, 23)
