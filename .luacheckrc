std = "lua54"
max_line_length = 140
include_files = { "templates/**/*.lua", "tests/**/*.lua" }
exclude_files = { "tests/fixtures/released" }

-- The sandbox has no files, processes or clock, and adds some functions of its own.
not_globals = { "io", "os", "debug", "package", "dofile", "loadfile" }
read_globals = { "locate", "merge", "modules", "render" }
