#include "tests/support/harness.h"

#include "gen/support/files.h"
#include "gen/support/process.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_SECONDS = 300, POLLS_A_SECOND = 200 };

static const char *spell_command(const char *const *arguments) {
    sc_buffer command = {0};
    for (; *arguments; arguments++)
        sc_buffer_printf(&command, "'%.200s' ", *arguments);
    return test_keep(command.data);
}

test_process test_start(const char *const *arguments) {
    test_process started = {spell_command(arguments), 0, memfd_create("out", MFD_CLOEXEC),
                            memfd_create("err", MFD_CLOEXEC)};
    /* The program's own children share these files, and must not write over one another. */
    fcntl(started.out_file, F_SETFL, O_APPEND);
    fcntl(started.err_file, F_SETFL, O_APPEND);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, started.out_file, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, started.err_file, STDERR_FILENO);
    posix_spawn_file_actions_addchdir_np(&files, test_scratch(""));
    /* A test run in the background inherits an ignored SIGINT, which a user's program would not. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    const int error =
        posix_spawnp(&started.process, arguments[0], &files, &attributes, (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    cr_assert(!error, "cannot start %s: %s", started.command, strerror(error));
    return started;
}

static char *read_and_close(int file) {
    char *text = test_read(test_text("/proc/self/fd/%d", file), NULL);
    close(file);
    return text;
}

test_result test_wait(test_process process) {
    int status = 0, polls = 0;
    while (waitpid(process.process, &status, WNOHANG) == 0) {
        if (++polls == MOST_SECONDS * POLLS_A_SECOND)
            kill(process.process, SIGKILL);
        usleep(1000000 / POLLS_A_SECOND);
    }
    const test_result result = {process.command,
                                WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
                                read_and_close(process.out_file), read_and_close(process.err_file)};
    cr_assert(polls < MOST_SECONDS * POLLS_A_SECOND, "%sdid not end:\n%.3000s", result.command, result.err);
    cr_assert(result.exit_code != 128 + SIGABRT, "%saborted:\n%.6000s", result.command, result.err);
    /* A worker's leak would otherwise go unseen, since nobody asks how an idle worker ended. */
    cr_assert(!strstr(result.err, "LeakSanitizer"), "%sleaked:\n%.6000s", result.command, result.err);
    return result;
}

test_result test_assert_exit(test_result result, int exit_code, const char *part, const char *file,
                             int line) {
    cr_assert(result.exit_code == exit_code, "%s:%d: %sgave exit code %d, not %d:\n%.3000s%.3000s", file,
              line, result.command, result.exit_code, exit_code, result.err, result.out);
    test_assert_contains(result.err, part, file, line);
    return result;
}

static void need_compiler(const char *arch, const char *reason) {
    const test_result result = RUN_TOOL("build", "read n=32768", "--arch", arch, "-o", "/dev/null");
    if (strstr(result.err, "there is no compiler for"))
        cr_skip_test("%s", reason);
    ASSERT_EXIT(result, 0, "");
}

void test_need_nvrtc(void) {
    need_compiler("sm_90", "NVRTC is not installed");
}

void test_need_hip_compiler(void) {
    need_compiler("gfx942", "no clang that compiles for gfx942 is installed");
}

void test_need_program(const char *name) {
    sc_strings found = {0};
    sc_program_find(name, &found);
    const bool present = found.count;
    sc_strings_free(&found);
    if (!present)
        cr_skip_test("%s is not installed", name);
}
