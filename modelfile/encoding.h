/* Text as editors and spreadsheets save it: UTF-8, UTF-16 with a BOM, or Windows-1252, with any line ends. */
#ifndef SC_MODELFILE_ENCODING_H
#define SC_MODELFILE_ENCODING_H

#include "runtime/base/error.h"

/* `text` becomes UTF-8 that has "\n" line ends and no BOM. The caller frees it, also after a failure. */
shapecut_status sc_decode_text(const char *file_name, const char *bytes, size_t size, char **text);

/* The line that `at` lies in, from 1. */
size_t sc_text_line(const char *text, const char *at);

#endif
