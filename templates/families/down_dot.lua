return require("pieces.experts.family")("down", "dot")
