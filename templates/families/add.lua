return require("pieces.pointwise.convert").family("add", "add n=* batch=* launch=* weights=%s dtype=%s")
