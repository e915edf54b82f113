/* Whole files, and where the tool's own data lies. Errors name the path. */
#ifndef SC_FILES_H
#define SC_FILES_H

#include "gen/support/buffer.h"

/* Appends the file to `contents`. Pipes work. A file of more than `most` bytes is refused. The
 * file counts as an input from now on: see overwrite.h. */
shapecut_status sc_file_read(const char *path, size_t most, sc_buffer *contents);

/* Writes beside `path` and renames, so that a reader sees the old file or the whole new one. */
shapecut_status sc_file_write(const char *path, const void *data, size_t size);

/* The same for a file that the user asked for, which may not replace an input. See overwrite.h. */
shapecut_status sc_output_write(const char *path, const sc_buffer *contents);

/* Makes the folder and its parents, unless they exist. */
shapecut_status sc_folder_make(const char *path);

/* Removes a folder with all that it holds, as far as it can. Links are not followed. */
void sc_folder_remove(const char *path);

/* Appends the names in a folder that do not start with a dot, in byte order. */
shapecut_status sc_folder_list(const char *path, sc_strings *names);

/* share/shapecut/NAME beside the folder of this executable. The caller frees it. */
char *sc_data_path(const char *name);

#endif
