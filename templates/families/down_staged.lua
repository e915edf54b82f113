return require("pieces.experts.family")("down", "staged")
