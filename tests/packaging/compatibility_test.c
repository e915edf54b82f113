/* What users keep across releases. scripts/freeze stores the files that these tests read. The repacked layout
 * of weights is held fixed in quantised_test.c. */
#include "tests/support/product.h"
#include "tests/support/reverser.h"
#include "tests/support/tuning.h"

#include "runtime/pack/pack.h"
#include "shapecut_model.h"

#include <ctype.h>
#include <unistd.h>

#define PROBLEM "linear n=128 k=256 batch=64 dtype=bf16 weights=q4_k bias=1 layout=repacked"

static const char *released(const char *name) {
    const char *path = test_path(test_text("share/tests/released/%s", name));
    cr_assert(access(path, R_OK) == 0, "%s is not stored; run scripts/freeze", name);
    return path;
}

static const char *released_header(int version) {
    return released(test_text("api-%d/shapecut.h", version));
}

/* The library's part of the header, without comments or spaces. */
static char *declarations(const char *header) {
    char *text = strstr(
        ASSERT_EXIT(RUN("cc", "-E", "-P", "-xc", "-I", test_source_path("runtime/include"), header), 0, "")
            .out,
        "typedef enum shapecut_status");
    cr_assert(text);
    char *end = text;
    for (const char *at = text; *at; at++)
        if (!isspace((unsigned char)*at))
            *end++ = *at;
    *end = '\0';
    return text;
}

/* A struct may gain fields at its end, and an enum values anywhere. All else must stay as it is. */
static void expect_still_declared(const char *now, const char *before) {
    while (*before) {
        const size_t head = strcspn(before, "{;"), body = before[head] == '{' ? strcspn(before, "}") : head;
        char *kept = test_text("%.*s", (int)body, before);
        if (strncmp(kept, "typedefenum", strlen("typedefenum")) == 0)
            for (char *values = kept + head + 1; values;)
                ASSERT_CONTAINS(now, strsep(&values, ","));
        else
            ASSERT_CONTAINS(now, kept);
        before = strchr(before + body, ';') + 1;
    }
}

Test(compatibility, the_header_only_grows_and_then_so_does_its_version) {
    const char *now = declarations(test_source_path("runtime/include/shapecut.h"));
    for (int version = 1; version <= SHAPECUT_API_VERSION; version++)
        expect_still_declared(now, declarations(released_header(version)));
    cr_expect(strcmp(now, declarations(released_header(SHAPECUT_API_VERSION))) == 0,
              "the header has changed; raise SHAPECUT_API_VERSION, and run scripts/freeze");
}

/* The library for model files came with version 2. */
Test(compatibility, the_header_for_model_files_only_grows) {
    const char *now = declarations(test_source_path("modelfile/include/shapecut_model.h"));
    for (int version = 2; version <= SHAPECUT_API_VERSION; version++)
        expect_still_declared(now, declarations(released(test_text("api-%d/shapecut_model.h", version))));
}

Test(compatibility, the_library_exports_what_was_released) {
    test_need_program("nm");
    const char *exports =
        ASSERT_EXIT(RUN("nm", "-D", "--defined-only", test_path("lib/libshapecut.so")), 0, "").out;
    size_t count = 0;
    for (const char *at = test_read(released_header(SHAPECUT_API_VERSION), NULL);
         (at = strstr(at + 1, "\nSHAPECUT_API ")); count++) {
        const char *end = strchr(at, '('), *name = end;
        while (name[-1] != ' ' && name[-1] != '*')
            name--;
        ASSERT_CONTAINS(exports, test_text(" T %.*s\n", (int)(end - name), name));
    }
    cr_expect_eq(count, test_count(exports, "\n"));
}

Test(compatibility, a_program_for_the_first_header_runs) {
#ifdef SC_SANITIZING_COMPILER
    const char *compiler = SC_SANITIZING_COMPILER, *option = "-fsanitize=address,undefined";
#else
    const char *compiler = "cc", *option = "-O0";
#endif
    ASSERT_EXIT(RUN(compiler, option, "-std=c99", "-Wall", "-Wextra", "-Werror", "-I", released("api-1"),
                    released("first_program.c"), "-o", "program", "-L", test_path("lib"), "-lshapecut",
                    "-Xlinker", "-rpath", "-Xlinker", test_path("lib")),
                0, "");
    for (int version = 1; version <= SC_PACK_VERSION; version++) {
        const char *pack = released(test_text("version-%d.pack", version));
        cr_expect_str_eq(ASSERT_EXIT(RUN("./program", pack, test_write("overrides", "# none")), 0, "").out,
                         "cpu\n");
    }
}

static bool runs_the_stored_code(const test_device *device) {
#ifdef __x86_64__
    return !device->is_gpu || strcmp(device->arch, "sm_90") == 0;
#else
    return strcmp(device->arch, "sm_90") == 0;
#endif
}

DEVICE_TEST(compatibility, a_stored_pack_of_each_version_runs) {
    if (!runs_the_stored_code(device))
        cr_skip_test("the stored packs have code for x86-64 and sm_90 only");
    for (int version = 1; version <= SC_PACK_VERSION; version++) {
        ASSERT_OK(shapecut_reset_selection(device->context));
        ASSERT_OK(shapecut_add_pack_file(device->context, released(test_text("version-%d.pack", version))));
        test_shape shape = {128, 256, 64, .weights = "q4_k", .has_bias = true, .repacked = true};
        ASSERT_CONTAINS(test_product_check(device, shape), device->is_gpu ? "(specialised)" : "(tuned)");
        shape.batch = 3;
        ASSERT_CONTAINS(test_product_check(device, shape), "(general)");
    }
}

DEVICE_TEST(compatibility, a_stored_step_program_decodes) {
    const shapecut_step_options options = {sizeof options,
                                           .program = test_read(released("version-1.step"), NULL)};
    shapecut_step *step = NULL;
    shapecut_model *model = NULL;
    ASSERT_OK(shapecut_step_create(device->context, &options, &step));
    ASSERT_OK(shapecut_model_open(REVERSER, &model));
    ASSERT_OK(shapecut_model_load(model, step));
    int32_t tokens[3] = {0};
    shapecut_sequence sequence = {sizeof sequence, (const int32_t[]){3, 1, 4, 10}, 4, tokens,
                                  .max_tokens = 3};
    ASSERT_OK(shapecut_step_generate(step, &sequence, 1, NULL, NULL));
    cr_expect_arr_eq(tokens, ((const int32_t[]){4, 1, 3}), sizeof tokens);
    shapecut_model_close(model);
    shapecut_step_destroy(step);
}

/* Its kernels were made before ops had schemas, and name their arguments as they did then. */
Test(compatibility, a_pack_of_version_1_serves_every_op_that_it_had) {
    if (!runs_the_stored_code(test_device_open("cpu")))
        cr_skip_test("the stored pack has code for x86-64 only");
    const test_result result = TOOL_OK("bench", "--shapes", released("version-1-ops.csv"), "--device", "cpu",
                                       "--pack", released("version-1-ops.pack"), "--csv", "times.csv");
    const char *times = test_read(test_scratch("times.csv"), NULL);
    cr_expect_eq(test_count(times, ",ok,"), test_count(times, "\n") - 1, "%s", result.err);
    static const char *const families[] = {",gate ", ",ungate ", ",sum ", ",recode ", ",retile ", ",dot "};
    for (size_t i = 0; i < SC_COUNT(families); i++)
        ASSERT_CONTAINS(times, families[i]);
}

/* A copy, since SQLite may write to what it opens. */
static const char *copy_of(const char *name) {
    size_t size = 0;
    const char *bytes = test_read(released(name), &size);
    test_write_bytes(name, bytes, size);
    return name;
}

static void expect_the_winners(const char *name, int version) {
    const sc_rows winners = test_rows(name, SC_WINNERS);
    const char *exported = TOOL_OK("db", "export", "--db", name).out;
    cr_assert_eq(winners.count, version == 1 ? 1 : 2, "%s",
                 name); /* later ones have a second, with a context */
    for (const sc_row *winner = winners.items; winner < winners.items + winners.count; winner++) {
        cr_expect(strcmp(winner->arch, "cpu") == 0 && winner->result.microseconds > 0, "%s", name);
        ASSERT_CONTAINS(exported, test_text("\n" PROBLEM "\t%s\t", winner->variant));
    }
}

Test(compatibility, a_database_of_version_1_is_upgraded_only_by_a_writer_and_loses_nothing) {
    const char *name = copy_of("version-1.db");
    const char *trials = TOOL_OK("db", "show", name, "--trials").out;
    cr_assert_str_eq(TOOL_OK("db", "export", name).out, test_read(released("version-1.tsv"), NULL));
    ASSERT_EXIT(RUN("cmp", name, released(name)), 0, "");
    TOOL_OK("db", "import", test_write("empty", ""), "--db", name);
    ASSERT_EXIT(RUN("cmp", name, released(name)), 1, "");
    cr_assert_str_eq(TOOL_OK("db", "export", name).out, test_read(released("version-1.tsv"), NULL));
    cr_assert_str_eq(TOOL_OK("db", "show", name, "--trials").out, trials);
}

Test(compatibility, a_stored_database_and_export_of_each_version_are_read) {
    enum { LOW_BYTE_OF_USER_VERSION = 63 };
    TOOL_OK("db", "merge", copy_of("version-1.db"), "-o", "new.db");
    const int databases = (unsigned char)test_read(test_scratch("new.db"), NULL)[LOW_BYTE_OF_USER_VERSION];
    for (int version = 1; version <= databases; version++) {
        const char *name = copy_of(test_text("version-%d.db", version));
        expect_the_winners(name, version);
        cr_expect_geq(test_rows(name, SC_TRIALS).count, 2);
    }
    const char *newest = TOOL_OK("db", "export", "--db", test_text("version-%d.db", databases)).out;
    const int exports = newest[strcspn(newest, "\n") - 1] - '0';
    cr_assert(databases >= 1 && exports >= 1);
    for (int version = 1; version <= exports; version++) {
        const char *name = test_text("from-%d.db", version);
        TOOL_OK("db", "import", released(test_text("version-%d.tsv", version)), "--db", name);
        expect_the_winners(name, version);
    }
}
