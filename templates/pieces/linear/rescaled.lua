-- The format whose blocks have scales of their own, and whose sums may take a scale for the tensor or each row on top. The library
-- has the schema of `linear` compiled in, so a format cannot ask for that with a field.
return "nvfp4"
