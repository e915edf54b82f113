/* Text as editors and spreadsheets save it: UTF-8, UTF-16 with a BOM, or Windows-1252, with any line ends. */
#ifndef SC_TEXT_H
#define SC_TEXT_H

#include "gen/support/buffer.h"
#include "modelfile/encoding.h"

/* Both fill an empty buffer with UTF-8 that has "\n" line ends and no BOM. They fail with
 * SHAPECUT_ERROR_INVALID, also if the file is not there. */
shapecut_status sc_text_decode(const char *file_name, const char *bytes, size_t size, sc_buffer *text);
shapecut_status sc_text_read(const char *path, size_t most_bytes, sc_buffer *text);

#endif
