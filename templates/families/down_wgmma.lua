return require("pieces.experts.tma_family")("down", true)
