#include "tests/support/harness.h"

#include "gen/support/files.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *test_keep(void *memory) {
    static SC_LIST(void *) kept; /* what can be reached is no leak */
    return *SC_PUSH(&kept) = sc_needed(memory);
}

void *test_allocate(size_t count, size_t size) {
    return test_keep(sc_allocate(count, size));
}

char *test_text(const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = NULL;
    const int length = vasprintf(&text, format, args);
    va_end(args);
    return test_keep(length < 0 ? NULL : text);
}

size_t test_count(const char *text, const char *part) {
    size_t count = 0;
    for (const char *at = strstr(text, part); at; at = strstr(at + strlen(part), part))
        count++;
    return count;
}

void test_assert_contains(const char *text, const char *part, const char *file, int line) {
    if (!strstr(text, part))
        cr_assert_fail("%s:%d: expected '%s' in:\n%.3000s", file, line, part, text);
}

void test_assert_status(shapecut_status got, shapecut_status wanted, const char *part, const char *file,
                        int line) {
    if (got != wanted) /* an assertion that holds is a message to the runner too, which loops cannot afford */
        cr_assert_fail("%s:%d: status %d, not %d; the last error is: %s", file, line, got, wanted,
                       shapecut_last_error());
    if (got != SHAPECUT_OK)
        test_assert_contains(shapecut_last_error(), part, file, line);
}

const char *test_path(const char *relative) {
    char *root = test_keep(realpath("/proc/self/exe", NULL));
    for (int up = 0; up < 2 && strrchr(root, '/'); up++)
        *strrchr(root, '/') = '\0';
    return test_text("%s/%s", root, relative);
}

const char *test_source_path(const char *relative) {
    if (access(test_path("share/shapecut/templates/../CMakeLists.txt"), R_OK) != 0)
        cr_skip_test("the source tree is not here");
    return test_text("%s/%s", (char *)test_keep(realpath(test_path("share/shapecut/templates/.."), NULL)),
                     relative);
}

const char *test_scratch(const char *name) {
    static char *folder;
    if (!folder) {
        folder = test_text("%s/déjà vu XXXXXX", getenv("TMPDIR"));
        cr_assert(mkdtemp(folder), "cannot make %s", folder);
    }
    return *name ? test_text("%s/%s", folder, name) : folder;
}

const char *test_write_bytes(const char *name, const void *data, size_t size) {
    const char *path = test_scratch(name);
    ASSERT_OK(sc_folder_make(test_text("%.*s", (int)(strrchr(path, '/') - path), path)));
    ASSERT_OK(sc_file_write(path, data, size));
    return path;
}

const char *test_write(const char *name, const char *text) {
    return test_write_bytes(name, text, strlen(text));
}

void test_to_utf16(const char *latin1, bool big_endian, char *wide) {
    wide[big_endian] = '\xff';
    wide[!big_endian] = '\xfe';
    for (size_t i = 0; latin1[i]; i++) {
        wide[2 + 2 * i + big_endian] = latin1[i];
        wide[2 + 2 * i + !big_endian] = 0;
    }
}

char *test_read(const char *path, size_t *size) {
    sc_buffer contents = {0};
    ASSERT_OK(sc_file_read(path, SIZE_MAX, &contents));
    if (size)
        *size = contents.size;
    return test_keep(contents.data);
}
