return require("pieces.experts.family")("down", "mma")
