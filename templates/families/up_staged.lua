return require("pieces.experts.family")("up", "staged")
