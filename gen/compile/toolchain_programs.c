/* HIP and the emulator's C++ are compiled by programs. The code goes in on standard input, so that no
 * temporary name finds its way into the binary. */
#include "gen/compile/toolchain.h"
#include "gen/support/files.h"
#include "gen/support/process.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_BINARY = 1 << 29 };

static void add_words(sc_strings *list, const char *words) {
    while (*(words += strspn(words, " "))) {
        const size_t length = strcspn(words, " ");
        *SC_PUSH(list) = sc_sprintf("%.*s", (int)length, words);
        words += length;
    }
}

static shapecut_status run_checked(const sc_strings *arguments, const char *input, sc_buffer *printed) {
    int exit_code = 0;
    SC_TRY(sc_program_run(arguments, input, printed, &exit_code));
    return exit_code ? sc_toolchain_refusal(printed->data) : SHAPECUT_OK;
}

static shapecut_status no_room(const sc_invocation *how, int cause) {
    return sc_fail(
        SHAPECUT_ERROR_NO_MEMORY,
        "the compiler cannot write its temporary files in %s: %s; set TMPDIR to a folder with room",
        how->scratch, strerror(cause));
}

/* The libraries follow the input, as linkers want. */
static shapecut_status compile_with(const sc_toolchain *toolchain, const char *libraries,
                                    const sc_invocation *how, const char *code, sc_buffer *binary) {
    if (mkdir(how->scratch, 0700) != 0)
        return no_room(how, errno);
    setenv("TMPDIR", how->scratch, 1); /* a compiler that is killed leaves its own files there too */
    setenv("LC_ALL", "C", 1);
    char *output = sc_sprintf("%s/kernel", how->scratch);
    sc_strings arguments = {0};
    sc_strings_add(&arguments, how->compiler);
    toolchain->flags(how->arch, &arguments);
    add_words(&arguments, "- -o");
    sc_strings_add(&arguments, output);
    add_words(&arguments, libraries);
    sc_buffer log = {0};
    shapecut_status status = run_checked(&arguments, code, &log);
    static const int full_disk[] = {ENOSPC, EDQUOT};
    for (size_t i = 0; i < SC_COUNT(full_disk); i++)
        if (status == SHAPECUT_ERROR_INVALID && strstr(log.data, strerror(full_disk[i])))
            status = no_room(how, full_disk[i]);
    if (status == SHAPECUT_OK)
        status = sc_file_read(output, LARGEST_BINARY, binary);
    if (status == SHAPECUT_OK && !binary->size)
        status = sc_fail(SHAPECUT_ERROR_IO, "%s wrote an empty binary", how->compiler);
    sc_buffer_free(&log);
    sc_strings_free(&arguments);
    free(output);
    return status;
}

static shapecut_status append_first_line(const char *compiler, const char *option, sc_buffer *out) {
    sc_strings arguments = {0};
    sc_strings_add(&arguments, compiler);
    sc_strings_add(&arguments, option);
    sc_buffer printed = {0};
    const shapecut_status status = run_checked(&arguments, "", &printed);
    if (status == SHAPECUT_OK)
        sc_buffer_append(out, printed.data, strcspn(printed.data, "\n"));
    sc_buffer_free(&printed);
    sc_strings_free(&arguments);
    return status;
}

/* ---- HIP ---- */

static void hip_flags(const char *arch, sc_strings *flags) {
    add_words(flags, "-x hip -std=c++17 -O3 --cuda-device-only --no-gpu-bundle-output -nogpuinc -nogpulib "
                     "-mcode-object-version=5 -fuse-cuid=none");
    *SC_PUSH(flags) = sc_sprintf("--offload-arch=%s", arch);
}

static void hip_candidates(sc_strings *paths) {
    enum { NEWEST_CLANG = 30, OLDEST_CLANG = 17 };
    const char *const roots[] = {getenv("ROCM_PATH"), "/opt/rocm"};
    for (size_t i = 0; i < SC_COUNT(roots); i++) {
        char *path = sc_sprintf("%s/llvm/bin/clang", roots[i] ? roots[i] : "");
        if (roots[i] && access(path, X_OK) == 0)
            sc_strings_add(paths, path);
        free(path);
    }
    for (int version = NEWEST_CLANG; version >= OLDEST_CLANG; version--) {
        char *name = sc_sprintf("clang-%d", version);
        sc_program_find(name, paths);
        free(name);
    }
    sc_program_find("clang", paths);
}

static shapecut_status hip_compile(const sc_invocation *how, const char *code, sc_buffer *binary) {
    return compile_with(&sc_hip_toolchain, "", how, code, binary);
}

/* Only a trial shows whether this clang knows the GPU and has its linker. */
static shapecut_status hip_identify(const sc_invocation *how, sc_buffer *identity) {
    sc_buffer binary = {0};
    const shapecut_status status =
        hip_compile(how, "extern \"C\" __attribute__((global)) void probe() {}\n", &binary);
    sc_buffer_free(&binary);
    return status == SHAPECUT_OK ? append_first_line(how->compiler, "--version", identity) : status;
}

const sc_toolchain sc_hip_toolchain = {
    .language = "hip",
    .file_name = "kernel.hip",
    .variable = "SHAPECUT_HIP_CLANG",
    .advice = "install ROCm, or a recent clang with its lld (clang-22 and lld-22)",
    .flags = hip_flags,
    .candidates = hip_candidates,
    .identify = hip_identify,
    .compile = hip_compile,
};

/* ---- The emulator ---- */

static void cpu_flags(const char *, sc_strings *flags) {
    add_words(flags, "-x c++ -std=c++17 -shared -fPIC -fno-exceptions -fno-rtti -fno-strict-aliasing "
                     "-fvisibility=hidden -ffp-contract=off -s -Wl,--as-needed");
#ifdef SC_SANITIZING_COMPILER
    /* Instrumented, -O1 takes three times as long to compile, and runs hardly faster. */
    add_words(flags, "-Og -fsanitize=address,undefined -fno-sanitize-recover=all");
#else
    add_words(flags, "-O1 -Wl,-z,defs");
#endif
}

static void cpu_candidates(sc_strings *paths) {
#ifdef SC_SANITIZING_COMPILER
    sc_strings_add(paths, SC_SANITIZING_COMPILER);
#else
    sc_program_find("c++", paths);
    sc_program_find("g++", paths);
    sc_program_find("clang++", paths);
#endif
}

static shapecut_status cpu_compile(const sc_invocation *how, const char *code, sc_buffer *binary) {
    return compile_with(&sc_cpu_toolchain, "-lm", how, code, binary);
}

/* Machines of different kinds may share a cache. */
static shapecut_status cpu_identify(const sc_invocation *how, sc_buffer *identity) {
    SC_TRY(append_first_line(how->compiler, "--version", identity));
    sc_buffer_printf(identity, " for ");
    return append_first_line(how->compiler, "-dumpmachine", identity);
}

const sc_toolchain sc_cpu_toolchain = {
    .language = "cpu",
    .file_name = "kernel.cpp",
    .variable = "SHAPECUT_CXX",
    .advice = "install a C++ compiler, such as g++",
    .flags = cpu_flags,
    .candidates = cpu_candidates,
    .identify = cpu_identify,
    .compile = cpu_compile,
};
