/* The limits of docs/limits.md. Just past each, the tool refuses, in little memory, and says why. */
#include "tests/support/model.h"

#include <stdlib.h>
#include <unistd.h>

/* The sanitizers reserve terabytes of addresses, so they watch the resident size themselves. */
static const char capped[] =
#ifdef SC_SANITIZING_COMPILER
    "export ASAN_OPTIONS=$ASAN_OPTIONS:hard_rss_limit_mb=1024 && exec \"$@\"";
#else
    "ulimit -v 524288 && exec \"$@\"";
#endif

#define REFUSED(message, ...) \
    ASSERT_EXIT(RUN("sh", "-c", capped, "sh", test_path("bin/shapecut"), __VA_ARGS__), 2, message)

#define PROBLEM "linear n=8 k=8 dtype=f32"
#define GEN "gen", "--arch", "cpu"
#define EXPLAIN "explain", PROBLEM, "--target", "cpu"
#define BENCH "bench", PROBLEM, "--device", "cpu"

/* Each '?' in `piece` becomes its number. */
static const char *repeated(const char *name, const char *start, const char *piece, size_t count,
                            const char *end) {
    sc_buffer text = {0};
    sc_buffer_printf(&text, "%s", start);
    for (size_t i = 0; i < count; i++)
        for (const char *at = piece; *at; at++)
            if (*at == '?')
                sc_buffer_printf(&text, "%zu", i);
            else
                sc_buffer_append(&text, at, 1);
    sc_buffer_printf(&text, "%s", end);
    return test_write_bytes(name, test_keep(text.data), text.size);
}

static const char *sparse(const char *name, const char *start, off_t size) {
    const char *path = test_write(name, start);
    cr_assert_eq(truncate(path, size + 1), 0);
    return path;
}

Test(limits, of_the_sizes_of_files) {
    REFUSED("limit of 67108864 bytes", GEN, "--shapes", sparse("list", "n,k\n", 64 << 20));
    REFUSED("limit of 33554432 bytes", "shapes", sparse("config.json", "{", 32 << 20));
    REFUSED("limit of 134217728 bytes", "db", "export", sparse("export", "#", 128 << 20));
    REFUSED("limit of 16777216 bytes", "bench", "--from", sparse("results", "#", 16 << 20));
    REFUSED("limit of 16777216 bytes", BENCH, "--peer", "results");
    REFUSED("at most 1 MiB", EXPLAIN, "--overrides", sparse("overrides", "#", 1 << 20));
    REFUSED("limit of 4294967296 bytes", BENCH, "--pack", sparse("pack", "SHAPECUT", (off_t)4 << 30));
    REFUSED("pack: ", EXPLAIN, "--pack", "pack");
    sparse("own/families/own.lua", "--", 1 << 20);
    REFUSED("limit of 1048576 bytes", GEN, PROBLEM, "--templates", "own");
}

Test(limits, of_a_stream_without_end) {
    REFUSED("/dev/zero: the file is larger than the limit", GEN, "--shapes", "/dev/zero");
    REFUSED("/dev/zero: the file is larger than the limit", "shapes", "/dev/zero");
    REFUSED("/dev/zero: a file of overrides has at most", EXPLAIN, "--overrides", "/dev/zero");
}

Test(limits, of_problems_and_their_lists) {
    REFUSED("n=1073741825 is not between", GEN, "linear n=1073741825 k=8 dtype=f32");
    REFUSED("at most 1215 characters", GEN, test_text("%-1216s", PROBLEM));
    REFUSED("list:1000002: a shape list has at most 1000000 rows", GEN, "--shapes",
            repeated("list", "n,k,dtype\n", "?,8,f32\n", 1000001, ""));
    REFUSED("list:2: a row has at most 16384 cells", GEN, "--shapes",
            repeated("list", "n,k,dtype\n8,8,f32", ",", 16382, ""));
    REFUSED("list:2: a name has at most 256 bytes", GEN, "--shapes",
            repeated("list", "n,k,dtype,name\n8,8,f32,", "a", 257, ""));
    REFUSED("there is no header", GEN, "--shapes",
            repeated("list", "", "title\n", 101, "n,k,dtype\n8,8,f32"));
    const char *values = test_read(repeated("values", "", "?,", 1001, ""), NULL);
    REFUSED("that would make 1002001 problems", GEN, PROBLEM, "--set", test_text("n=%s", values), "--set",
            test_text("k=%s", values));
}

Test(limits, of_tables_and_overrides) {
    REFUSED("table:250002: an export of tunings has at most 250000 rows", "db", "export",
            repeated("table", "problem\tvariant\n", "a\tb\n", 250001, ""));
    REFUSED("at most 10000 rows", "bench", "--from", repeated("table", "device,us,op\n", "a,1\n", 10001, ""));
    REFUSED("at most 10000 rows", BENCH, "--peer", "table");
    REFUSED("at most 256 columns", "bench", "--from", repeated("table", "device,us,op", ",?", 254, ""));
    REFUSED("many:10001: there may be at most 10000 overrides", EXPLAIN, "--overrides",
            repeated("many", "", "add:a\n", 10001, ""));
}

Test(limits, of_json) {
    REFUSED("maximum parsing depth", "shapes", repeated("config.json", "{\"a\":", "[", 2048, ""));
    REFUSED("at most 1000000 values", "shapes", repeated("config.json", "{\"a\":[", "{},", 1000000, "1]}"));
    REFUSED("limit of 1024", "shapes",
            test_write("config.json", "{\"model_type\": \"llama\", \"num_hidden_layers\": 1025}"));
    REFUSED("a list of at most 4096 names", "shapes",
            repeated("config.json",
                     "{\"model_type\": \"llama\", \"quantization_config\": {\"quant_method\": \"fp8\", "
                     "\"modules_to_not_convert\": [",
                     "\"?\",", 4096, "\"a\"]}}"));
    REFUSED("at most 10000 files", "shapes",
            repeated("model.safetensors.index.json", "{\"weight_map\": {", "\"?\": \"?\",", 10000,
                     "\"a\": \"a\"}}"));
}

Test(limits, of_lengths_that_a_header_claims) {
    REFUSED("beyond the limit of 33554432", "shapes", test_write_bytes("long", "\1\0\0\2\0\0\0\0{", 9));
    REFUSED("the file ends inside its header", "shapes", test_write_bytes("cut", "\0\0\0\2\0\0\0\0{", 9));
    static const char key[] = "GGUF\3\0\0\0"
                              "\0\0\0\0\0\0\0\0"
                              "\1\0\0\0\0\0\0\0"
                              "\0\0\0\x10\0\0\0\0";
    const char *path = test_write_bytes("key", key, sizeof key);
    cr_assert_eq(truncate(path, 1 << 30), 0);
    REFUSED("beyond the limit of 268435456 bytes", "shapes", path);
}

Test(limits, of_the_memory_of_a_template) {
    test_write("own/formats/own.lua", "local t = {}\nwhile true do t[#t + 1] = ('x'):rep(1 << 20) end");
    REFUSED("own.lua:2: stopped at 256 MiB", GEN, PROBLEM, "--templates", "own");
}
