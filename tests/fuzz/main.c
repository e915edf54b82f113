/* libFuzzer's entry points. It leaves options with two dashes alone, so --reader=NAME picks the harness. */
#include "tests/fuzz/fuzz.h"

#include "gen/support/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPTION "--reader="

static const struct {
    const char *name;
    fuzz_harness *harness;
} readers[] = {
    {"checkpoint", fuzz_checkpoint}, {"config", fuzz_config},   {"gguf", fuzz_gguf},
    {"overrides", fuzz_overrides},   {"pack", fuzz_pack},       {"problem", fuzz_problem},
    {"program", fuzz_program},       {"results", fuzz_results}, {"safetensors", fuzz_safetensors},
    {"schema", fuzz_schema},         {"shapes", fuzz_shapes},   {"template", fuzz_template},
    {"tunings", fuzz_tunings},
};

static fuzz_harness *chosen;
static char *folder;

void fuzz_require(bool holds, const char *promise) {
    if (holds)
        return;
    fprintf(stderr, "broken promise: %s\nthe last error: %s\n", promise, shapecut_last_error());
    abort();
}

shapecut_status fuzz_outcome(shapecut_status status, const char *path) {
    fuzz_require(status == SHAPECUT_OK || status == SHAPECUT_ERROR_INVALID, "a refusal is for bad input");
    fuzz_require(status == SHAPECUT_OK || strstr(shapecut_last_error(), path), "a refusal names the file");
    return status;
}

static void remove_folder(void) {
    sc_folder_remove(folder);
}

const char *fuzz_folder(void) {
    if (!folder) {
        const char *outer = getenv("TMPDIR");
        folder = sc_sprintf("%s/shapecut-fuzz-XXXXXX", outer && *outer ? outer : "/tmp");
        fuzz_require(mkdtemp(folder) && atexit(remove_folder) == 0, "there is a scratch folder");
    }
    return folder;
}

/* A new file each time, since a file system flushes one that is replaced. */
const char *fuzz_write(const char *name, const void *data, size_t size) {
    static char *path;
    free(path);
    path = sc_sprintf("%s/%s", fuzz_folder(), name);
    remove(path);
    FILE *file = fopen(path, "wbe");
    const bool written = file && fwrite(data, 1, size, file) == size;
    fuzz_require(file && fclose(file) == 0 && written, "the scratch folder can be written");
    return path;
}

/* Seeds that a change of format has left behind would reach no further than the first check. */
static void check_seeds(const char *reader) {
    char *seeds = sc_sprintf("%s/%s", SC_SEEDS, reader);
    sc_strings names = {0};
    fuzz_require(sc_folder_list(seeds, &names) == SHAPECUT_OK && names.count, "there are seeds");
    for (size_t i = 0; i < names.count; i++) {
        char *path = sc_sprintf("%s/%s", seeds, names.items[i]);
        sc_buffer seed = {0};
        fuzz_require(sc_file_read(path, SIZE_MAX, &seed) == SHAPECUT_OK, path);
        const bool bad = strncmp(names.items[i], "bad-", strlen("bad-")) == 0;
        fuzz_require((chosen(seed.data, seed.size) != SHAPECUT_OK) == bad, path);
        sc_buffer_free(&seed);
        free(path);
    }
    sc_strings_free(&names);
    free(seeds);
}

/* NOLINTBEGIN(misc-use-internal-linkage,readability-non-const-parameter): libFuzzer declares these */
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    const char *first = *argc > 1 ? (*argv)[1] : "";
    for (size_t i = 0; strncmp(first, OPTION, strlen(OPTION)) == 0 && i < SC_COUNT(readers); i++)
        if (strcmp(first + strlen(OPTION), readers[i].name) == 0) {
            chosen = readers[i].harness;
            check_seeds(readers[i].name);
            return 0;
        }
    fputs("usage: shapecut-fuzz " OPTION "NAME [libFuzzer's options], for a folder of " SC_SEEDS "\n",
          stderr);
    exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *copy = sc_allocate(size + 1, 1);
    memcpy(copy, data, size);
    chosen(copy, size);
    free(copy);
    return 0;
}
/* NOLINTEND(misc-use-internal-linkage,readability-non-const-parameter) */
