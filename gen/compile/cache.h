/* Compiled kernels on disk, shared by any number of threads and processes. A cache that cannot be read or
 * written only costs time, so nothing here fails. */
#ifndef SC_CACHE_H
#define SC_CACHE_H

#include "gen/support/buffer.h"

#include <stdbool.h>

typedef struct {
    char hex[33];
} sc_hash;

sc_hash sc_hash_bytes(const void *data, size_t size);

/* $SHAPECUT_CACHE, or else the XDG cache folder; NULL for a user without a home. The caller frees it. */
char *sc_cache_default_folder(void);

/* Appends the entry, if it is there and whole. In both, `folder` may be NULL for no cache. */
bool sc_cache_read(const char *folder, const sc_hash *key, sc_buffer *contents);
void sc_cache_write(const char *folder, const sc_hash *key, const sc_buffer *contents);

#endif
