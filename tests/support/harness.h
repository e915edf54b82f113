/* What all tests share. Each test is a process of its own, and all that these functions return lives until it
 * ends: nothing needs freeing. Whatever goes wrong inside them fails the test. */
#ifndef TEST_HARNESS_H
#define TEST_HARNESS_H

#include "runtime/base/error.h"

#include <criterion/criterion.h>
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

/* ---- Memory and text ---- */

void *test_keep(void *memory) __attribute__((returns_nonnull)); /* from malloc */
void *test_allocate(size_t count, size_t size);                 /* zeroed */
char *test_text(const char *format, ...) SC_PRINTF(1, 2);

/* How often `part` occurs in `text`. */
size_t test_count(const char *text, const char *part);

void test_assert_contains(const char *text, const char *part, const char *file, int line);
#define ASSERT_CONTAINS(text, part) test_assert_contains(text, part, __FILE__, __LINE__)

/* ---- Statuses ---- */

void test_assert_status(shapecut_status got, shapecut_status wanted, const char *part, const char *file,
                        int line);
#define ASSERT_OK(call) test_assert_status(call, SHAPECUT_OK, "", __FILE__, __LINE__)
/* The call fails with this status, and a message that holds `part`. */
#define ASSERT_FAILS(call, status, part) test_assert_status(call, status, part, __FILE__, __LINE__)

/* ---- Files ---- */

/* In the build tree that holds this executable: "bin/shapecut", "share/shapecut/shapes/dense.csv". */
const char *test_path(const char *relative);

/* In the source tree. Skips the test if the build tree has been copied away from it. */
const char *test_source_path(const char *relative);

/* In a folder of this test's own, whose name has a space and an accent in it. "" is the folder itself. */
const char *test_scratch(const char *name);

/* Both make the scratch file `name` and its folders, and return its path. */
const char *test_write_bytes(const char *name, const void *data, size_t size);
const char *test_write(const char *name, const char *text);

/* With a byte-order mark and no terminator, so `wide` takes twice the size of the string. */
void test_to_utf16(const char *latin1, bool big_endian, char *wide);

/* The contents, followed by a NUL. `size` may be NULL. */
char *test_read(const char *path, size_t *size);

/* ---- Programs ---- */

/* A program runs in the scratch folder, in the test's environment: use setenv. SHAPECUT_CACHE starts as the
 * build tree's cache, which all tests share, and HOME as an empty folder. */
typedef struct {
    const char *command; /* for messages */
    pid_t process;
    int out_file, err_file;
} test_process;

typedef struct {
    const char *command;
    int exit_code; /* 128 + the signal, if one ended it */
    char *out, *err;
} test_result;

/* `arguments` ends with NULL. Its first is a path, or a name on PATH. */
test_process test_start(const char *const *arguments);

/* Fails the test if the program aborts, as it does on a sanitizer's report, or takes over five minutes. */
test_result test_wait(test_process process);

#define START(...) test_start((const char *const[]){__VA_ARGS__, NULL})
#define START_TOOL(...) START(test_path("bin/shapecut"), __VA_ARGS__)
#define RUN(...) test_wait(START(__VA_ARGS__))
#define RUN_TOOL(...) test_wait(START_TOOL(__VA_ARGS__))

test_result test_assert_exit(test_result result, int exit_code, const char *part, const char *file, int line);
/* Yields the result, if it has this exit code and its standard error holds `part`. */
#define ASSERT_EXIT(result, exit_code, part) test_assert_exit(result, exit_code, part, __FILE__, __LINE__)
/* Runs the tool, which must succeed, and yields the result. */
#define TOOL_OK(...) ASSERT_EXIT(RUN_TOOL(__VA_ARGS__), 0, "")

/* ---- Each of these skips the test, saying why, on a machine that lacks the thing ---- */

/* Makes GPU 0 current in this thread. The names of suites that need one start with "gpu_". */
void test_need_gpu(void);
/* Suites that only cross-compile start with "cross_", and are not run again under the sanitizers. */
void test_need_nvrtc(void);
void test_need_hip_compiler(void);
void test_need_program(const char *name);

#endif
