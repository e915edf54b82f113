#include "cli/autotune_commands.h"
#include "cli/selection_commands.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_FAILED = 1, EXIT_BAD_INPUT = 2 };

static const struct {
    const char *name;
    shapecut_status (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"gen", sc_gen_command, "write the source of kernels"},
    {"build", sc_build_command, "compile kernels into a pack"},
    {"tune", sc_tune_command, "find the fastest kernels on this GPU, and record them"},
    {"check", sc_check_command, "verify kernels against float64"},
    {"bench", sc_bench_command, "time kernels beside cuBLAS and the bandwidth floor"},
    {"shapes", sc_shapes_command, "print the shape list of a model"},
    {"decode", sc_decode_command, "run a model, from token ids to the next ids"},
    {"explain", sc_explain_command, "say which kernel is chosen, and why each other is not"},
    {"targets", sc_targets_command, "list the GPUs that are described, and those that are present"},
    {"ops", sc_ops_command, "print the keys and operands of each op"},
    {"kernels", sc_kernels_command, "list the kernel families"},
    {"db", sc_db_command, "show, merge, export, import and prune tunings"},
};

/* The roles in which the tool starts copies of itself. */
static const struct {
    const char *name;
    int (*run)(void);
} workers[] = {
    {"compile", sc_compile_worker_main},
    {"measure", sc_measure_worker_main},
};

static void print_usage(FILE *stream) {
    fputs("usage: shapecut COMMAND [options]\n\n"
          "Generates, tunes and packs GPU kernels for language-model decoding.\n\n",
          stream);
    for (size_t i = 0; i < SC_COUNT(commands); i++)
        fprintf(stream, "  %-8s %s\n", commands[i].name, commands[i].summary);
    fputs("\n'shapecut COMMAND --help' says more, and 'shapecut --version' names this release.\n", stream);
}

static shapecut_status dispatch(int argc, char **argv) {
    for (size_t i = 0; i < SC_COUNT(commands); i++)
        if (strcmp(argv[0], commands[i].name) == 0)
            return commands[i].run(argc, argv);
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0 || strcmp(argv[0], "help") == 0)
        print_usage(stdout);
    else if (strcmp(argv[0], "--version") == 0)
        printf("shapecut %s\n", shapecut_version());
    else
        return sc_invalid("'%s' is not a command; see 'shapecut --help'", argv[0]);
    return SHAPECUT_OK;
}

/* A worker measures the kernel that it is handed, whatever the shell has set for applications. */
static int run_worker(int (*run)(void)) {
    unsetenv("SHAPECUT_OVERRIDE");
    unsetenv("SHAPECUT_OVERRIDE_FILE");
    unsetenv("SHAPECUT_RECORD");
    return run();
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_BAD_INPUT;
    }
    for (size_t i = 0; argc == 3 && strcmp(argv[1], "worker") == 0 && i < SC_COUNT(workers); i++)
        if (strcmp(argv[2], workers[i].name) == 0)
            return run_worker(workers[i].run);
    shapecut_status status = dispatch(argc - 1, argv + 1);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == SHAPECUT_OK)
        status = sc_fail(SHAPECUT_ERROR_IO, "cannot write the output: %s", strerror(errno));
    if (status == SHAPECUT_OK)
        return 0;
    sc_note("%s", shapecut_last_error());
    return status == SHAPECUT_ERROR_INVALID ? EXIT_BAD_INPUT : EXIT_FAILED;
}
