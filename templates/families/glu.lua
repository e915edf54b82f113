return require("pieces.pointwise.elementwise")("glu")
