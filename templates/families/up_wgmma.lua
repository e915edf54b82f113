return require("pieces.experts.tma_family")("up", true)
