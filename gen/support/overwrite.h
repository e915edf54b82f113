/* Keeps a command from writing over a file that it reads. Readers
 * register their files, since the command line does not name them all: a model is a folder of files, and the
 * default database has no option. Thread-safe. */
#ifndef SC_OVERWRITE_H
#define SC_OVERWRITE_H

#include "runtime/base/error.h"

#include <stdbool.h>

/* Whether two paths lead to one file, or would once it is made. */
bool sc_same_file(const char *a, const char *b);

/* Registers a file that this process reads or keeps. It need not exist yet. */
void sc_protect_input(const char *path);

/* Fails with SHAPECUT_ERROR_INVALID if writing to `path` would replace a registered file. Devices and pipes
 * always pass, and so does NULL. */
shapecut_status sc_refuse_overwrite(const char *path);

#endif
