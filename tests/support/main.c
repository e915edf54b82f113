/* Runs the tests apart from the user's own files, and ends with "N passed, N failed, N skipped". */
#include "tests/support/harness.h"

#include "gen/compile/compile.h"
#include "gen/support/files.h"

#include <criterion/hooks.h>
#include <criterion/logging.h>
#include <criterion/options.h>
#include <criterion/stats.h>
#include <stdio.h>
#include <stdlib.h>

/* A sanitizer's report must end in a signal, or Criterion may take no notice of it. */
#define ASAN_OPTIONS "abort_on_error=1"
#define UBSAN_OPTIONS "abort_on_error=1:print_stacktrace=1"

static size_t passed, failed, skipped;

/* Leaks are found after the test has passed, and to Criterion a death at that point is only a warning. */
static void fail_after_all(struct criterion_test_stats *test) {
    fprintf(stderr, "[FAIL] %s::%s: it died outside its body, as it does on a leak\n", test->test->category,
            test->test->name);
    test->crashed = true;
}

/* Criterion's own totals take those that a filter leaves out for skipped. */
static void count(const struct criterion_test_stats *test) {
    if (test->test->data->disabled)
        return;
    if (test->crashed || test->test_status == CR_STATUS_FAILED)
        failed++;
    else if (test->test_status == CR_STATUS_PASSED)
        passed++;
    else
        skipped++;
}

ReportHook(POST_ALL)(struct criterion_global_stats *all) {
    for (const struct criterion_suite_stats *suite = all->suites; suite; suite = suite->next) {
        const size_t before = skipped;
        const char *reason = "";
        for (const struct criterion_test_stats *test = suite->tests; test; test = test->next) {
            count(test);
            if (test->test_status == CR_STATUS_SKIPPED && test->message)
                reason = test->message;
        }
        if (skipped > before)
            fprintf(stderr, "[SKIP] %zu of %s: %s\n", skipped - before, suite->suite->name, reason);
    }
}

static char *make_own_world(void) {
    const char *outer = getenv("TMPDIR");
    char *folder = test_text("%s/shapecut-tests-XXXXXX", outer && *outer == '/' ? outer : "/tmp");
    if (!mkdtemp(folder)) {
        perror(folder);
        exit(1);
    }
    setenv("TMPDIR", folder, 1);
    setenv("HOME", folder, 1);
    unsetenv("XDG_CACHE_HOME");
    unsetenv("XDG_DATA_HOME");
    unsetenv("SHAPECUT_DB");
    setenv("SHAPECUT_CACHE", test_path("cache"), 1);
    setenv("ASAN_OPTIONS", ASAN_OPTIONS, 0);
    setenv("UBSAN_OPTIONS", UBSAN_OPTIONS, 0);
    return folder;
}

/* Criterion looks it up by name, to send each test's process elsewhere. */
__attribute__((visibility("default"))) int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], "worker") == 0) /* a test's own compiler starts copies of this program */
        return sc_compile_worker_main();
    struct criterion_test_set *tests = criterion_initialize();
    bool good = true;
    if (criterion_handle_args(argc, argv, true)) {
        static struct criterion_logger logger;
        logger = *criterion_options.logger;
        logger.log_other_crash = logger.log_abnormal_exit = fail_after_all;
        criterion_options.logger = &logger;
        char *folder = make_own_world();
        good = criterion_run_all_tests(tests) && !failed && passed + skipped;
        sc_folder_remove(folder);
        printf("%zu passed, %zu failed, %zu skipped\n", passed, failed, skipped);
    }
    criterion_finalize(tests);
    return !good;
}
