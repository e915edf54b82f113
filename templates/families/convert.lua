return require("pieces.pointwise.convert").family("convert", "convert n=* batch=* launch=* dtype=%s out=%s")
