return require("pieces.experts.family")("up", "dot")
