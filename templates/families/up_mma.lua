return require("pieces.experts.family")("up", "mma")
