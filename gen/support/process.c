#include "gen/support/process.h"

#include <errno.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_PRINTED = 1 << 16 };

void sc_program_find(const char *name, sc_strings *paths) {
    const char *variable = getenv("PATH");
    char *folders = sc_sprintf("%s", variable ? variable : ""), *rest = NULL;
    const size_t before = paths->count;
    for (const char *folder = strtok_r(folders, ":", &rest); folder && paths->count == before;
         folder = strtok_r(NULL, ":", &rest)) {
        char *path = sc_sprintf("%s/%s", folder, name);
        if (access(path, X_OK) == 0)
            sc_strings_add(paths, path);
        free(path);
    }
    free(folders);
}

/* Returns an errno value. */
static int spawn_and_wait(const sc_strings *arguments, int input, int output, int *wait_status) {
    char **argv = (char **)sc_allocate(arguments->count + 1, sizeof *argv);
    memcpy((void *)argv, (const void *)arguments->items, arguments->count * sizeof *argv);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
    pid_t process = 0;
    int error = posix_spawnp(&process, argv[0], &files, NULL, argv, environ);
    while (!error && waitpid(process, wait_status, 0) < 0)
        error = errno == EINTR ? 0 : errno;
    posix_spawn_file_actions_destroy(&files);
    free((void *)argv);
    return error;
}

/* Files in memory, unlike pipes, never fill up, so neither side has to keep pace with the other. */
static int run_on_files(const sc_strings *arguments, const char *input, sc_buffer *printed,
                        int *wait_status) {
    const int in = memfd_create("input", MFD_CLOEXEC), out = memfd_create("output", MFD_CLOEXEC);
    const bool ready = in >= 0 && out >= 0 && pwrite(in, input, strlen(input), 0) == (ssize_t)strlen(input);
    const int error = ready ? spawn_and_wait(arguments, in, out, wait_status) : errno;
    char text[MOST_PRINTED];
    const ssize_t got = ready ? pread(out, text, sizeof text, 0) : 0;
    sc_buffer_append(printed, text, got > 0 ? (size_t)got : 0);
    if (in >= 0)
        close(in);
    if (out >= 0)
        close(out);
    return error;
}

shapecut_status sc_program_run(const sc_strings *arguments, const char *input, sc_buffer *printed,
                               int *exit_code) {
    int wait_status = 0;
    const int error = run_on_files(arguments, input, printed, &wait_status);
    if (error)
        return sc_fail(SHAPECUT_ERROR_IO, "cannot run %s: %s", arguments->items[0], strerror(error));
    if (WIFSIGNALED(wait_status))
        return sc_fail(SHAPECUT_ERROR_IO, "%s died of signal %d (%s)", arguments->items[0],
                       WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
    *exit_code = WEXITSTATUS(wait_status);
    return SHAPECUT_OK;
}
