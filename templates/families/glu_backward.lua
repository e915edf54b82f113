return require("pieces.pointwise.elementwise")("glu_backward")
