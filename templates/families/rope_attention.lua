return require("pieces.attention.family")("rope_attention")
