/* Winners as sorted, tab-separated text: the form in which tunings are shipped and kept under version
 * control. */
#ifndef SC_EXPORT_H
#define SC_EXPORT_H

#include "autotune/db/database.h"

shapecut_status sc_export(sc_database *database, sc_filter filter, sc_buffer *text);

/* Merges the file's winners into the database: all of them, or after a failure none. */
shapecut_status sc_import(sc_database *database, const char *path);

/* Opens an existing database, or reads exported text into one in memory. */
shapecut_status sc_database_open_any(const char *path, sc_database **database);

#endif
