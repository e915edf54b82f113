/* No command writes over a file that it reads, by whatever path. */
#include "tests/support/harness.h"

#include <stdlib.h>
#include <unistd.h>

#define PROBLEM "linear n=8 k=8 dtype=f32"
#define CPU "--device", "cpu"

/* The command is refused, and leaves `file` as it was. */
#define ASSERT_SPARED(file, ...) assert_spared(file, (const char *const[]){tool(), __VA_ARGS__, NULL})

static const char *tool(void) {
    return test_path("bin/shapecut");
}

static void assert_spared(const char *file, const char *const *arguments) {
    size_t before = 0, after = 0;
    const char *old = test_read(test_scratch(file), &before);
    ASSERT_EXIT(test_wait(test_start(arguments)), 2, "the output would replace");
    const char *new = test_read(test_scratch(file), &after);
    cr_assert(before == after && memcmp(old, new, before) == 0, "%s was changed", file);
}

Test(overwrite, tables_and_packs_are_spared) {
    test_write("s.csv", "n,k,dtype\n8,8,f32\n");
    test_write("peer.tsv", "format,n,k,batch,peer_us\nf32,8,8,1,5\n");
    test_write("saved.csv", "device,op,n,k,dtype,us\nA,linear,8,8,f32,5\n");
    cr_assert_eq(symlink("s.csv", test_scratch("soft")), 0);
    cr_assert_eq(link(test_scratch("s.csv"), test_scratch("hard")), 0);
    TOOL_OK("build", "read n=32768", "--arch", "cpu", "-o", "a.pack");
    static const char *const names[] = {"s.csv", "./s.csv", "soft", "hard"};
    for (size_t i = 0; i < SC_COUNT(names); i++)
        ASSERT_SPARED("s.csv", "bench", CPU, "--shapes", "s.csv", "--csv", names[i]);
    ASSERT_SPARED("s.csv", "bench", CPU, "--shapes", "soft", "--svg", "s.csv");
    ASSERT_SPARED("s.csv", "build", "--arch", "cpu", "--shapes", "s.csv", "-o", "s.csv");
    ASSERT_SPARED("s.csv", "tune", CPU, "--shapes", "s.csv", "-o", "s.csv");
    ASSERT_SPARED("peer.tsv", "bench", CPU, PROBLEM, "--peer", "peer.tsv", "--csv", "peer.tsv");
    ASSERT_SPARED("a.pack", "bench", CPU, PROBLEM, "--pack", "a.pack", "--csv", "a.pack");
    ASSERT_SPARED("saved.csv", "bench", "--from", "saved.csv", "--svg", "saved.csv");
}

Test(overwrite, databases_are_spared_whether_named_or_not) {
    setenv("XDG_DATA_HOME", test_scratch("data"), 1);
    const char *own = "data/shapecut/tunings.db";
    TOOL_OK("db", "import", test_write("empty", ""), "--db", "a.db");
    TOOL_OK("db", "import", "empty");
    ASSERT_SPARED("a.db", "tune", CPU, PROBLEM, "--db", "a.db", "-o", "a.db");
    ASSERT_SPARED("a.db", "build", "--arch", "cpu", PROBLEM, "--db", "a.db", "-o", "a.db");
    ASSERT_SPARED("a.db", "bench", CPU, PROBLEM, "--db", "a.db", "--csv", "a.db");
    ASSERT_SPARED("a.db", "db", "export", "a.db", "-o", "./a.db");
    ASSERT_SPARED(own, "tune", CPU, PROBLEM, "-o", own);
    ASSERT_SPARED(own, "bench", CPU, PROBLEM, "--csv", own);
    ASSERT_EXIT(RUN_TOOL("tune", CPU, PROBLEM, "--db", "new.db", "-o", "./new.db"), 2,
                "would replace new.db");
}

Test(overwrite, models_and_templates_are_spared_but_their_folders_take_outputs) {
    test_write("model/config.json",
               "{\"model_type\": \"gpt2\", \"n_embd\": 64, \"n_head\": 1, \"n_layer\": 1, "
               "\"vocab_size\": 64}");
    test_write("own/targets/mine.lua", "return merge(require('targets.a100'), { arch = 'sm_88' })");
    ASSERT_SPARED("model/config.json", "build", "--arch", "cpu", "--model", "model", "-o",
                  "model/config.json");
    ASSERT_SPARED("own/targets/mine.lua", "build", "read n=32768", "--arch", "cpu", "--templates", "own",
                  "-o", "own/targets/mine.lua");
    ASSERT_CONTAINS(TOOL_OK("gen", "--arch", "cpu", "--model", "model", "-o", "model").out, "model/linear");
}

Test(overwrite, two_outputs_may_share_a_device_but_not_a_file) {
    ASSERT_EXIT(RUN_TOOL("bench", CPU, PROBLEM, "--csv", "both", "--svg", "./both"), 2, "both name both");
    TOOL_OK("bench", CPU, PROBLEM, "--csv", "/dev/null", "--svg", "/dev/null");
}
