/* The compiler of each kernel language. Only `flags` and `twin` may be called outside a worker process: the
 * rest may hang, crash or change the environment. */
#ifndef SC_TOOLCHAIN_H
#define SC_TOOLCHAIN_H

#include "gen/support/buffer.h"

#include <stdbool.h>

typedef struct {
    const char *compiler; /* the path of a program or a library */
    const char *arch;
    const char *scratch;   /* a folder that does not exist yet, for temporary files */
    sc_buffer *by_product; /* NULL, or where to put the binary of the architecture that `twin` names */
} sc_invocation;

typedef struct {
    const char *language;
    const char *file_name; /* of the source, in the compiler's messages */
    const char *variable;  /* of the environment; if set, it names the only compiler to try */
    const char *advice;    /* for when there is no compiler */

    /* All the options that bear on the binary. */
    void (*flags)(const char *arch, sc_strings *flags);
    /* Whether compiling for `arch` yields the same code's binary for another on the way. May be NULL. */
    bool (*twin)(const char *arch, char *other, size_t size);
    /* The compilers to try, best first. */
    void (*candidates)(sc_strings *paths);
    /* Appends the compiler's name and version, if it can compile for the architecture. */
    shapecut_status (*identify)(const sc_invocation *how, sc_buffer *identity);
    /* Fails with SHAPECUT_ERROR_INVALID if the compiler refuses the code. */
    shapecut_status (*compile)(const sc_invocation *how, const char *code, sc_buffer *binary);
} sc_toolchain;

extern const sc_toolchain sc_cuda_toolchain, sc_hip_toolchain, sc_cpu_toolchain;

/* NULL if there is no such language. */
const sc_toolchain *sc_toolchain_find(const char *language);

/* Fails with SHAPECUT_ERROR_INVALID and the start of a compiler's log, from its first error on. */
shapecut_status sc_toolchain_refusal(const char *log);

#endif
