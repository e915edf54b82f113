return require("pieces.attention.family")("attention")
