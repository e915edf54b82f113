/* An entry is a file named by its key. It holds the key, the contents, and a hash of both. */
#include "gen/compile/cache.h"

#include "gen/support/files.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { DIGITS = sizeof(sc_hash) - 1, LARGEST_ENTRY = 1 << 30 };

sc_hash sc_hash_bytes(const void *data, size_t size) {
    const XXH128_hash_t bits = XXH3_128bits(data, size);
    sc_hash hash;
    snprintf(hash.hex, sizeof hash.hex, "%016" PRIx64 "%016" PRIx64, bits.high64, bits.low64);
    return hash;
}

char *sc_cache_default_folder(void) {
    const char *own = getenv("SHAPECUT_CACHE");
    if (own && *own)
        return sc_sprintf("%s", own);
    const char *xdg = getenv("XDG_CACHE_HOME");
    if (xdg && *xdg == '/')
        return sc_sprintf("%s/shapecut", xdg);
    const char *home = getenv("HOME");
    return home && *home ? sc_sprintf("%s/.cache/shapecut", home) : NULL;
}

static char *entry_path(const char *folder, const sc_hash *key) {
    return sc_sprintf("%s/%.2s/%s", folder, key->hex, key->hex + 2);
}

static bool is_whole(const sc_buffer *entry, const sc_hash *key) {
    if (entry->size <= DIGITS + DIGITS || memcmp(entry->data, key->hex, DIGITS) != 0)
        return false;
    const sc_hash checksum = sc_hash_bytes(entry->data, entry->size - DIGITS);
    return memcmp(entry->data + entry->size - DIGITS, checksum.hex, DIGITS) == 0;
}

bool sc_cache_read(const char *folder, const sc_hash *key, sc_buffer *contents) {
    if (!folder)
        return false;
    char *path = entry_path(folder, key);
    sc_buffer entry = {0};
    const bool hit = sc_file_read(path, LARGEST_ENTRY, &entry) == SHAPECUT_OK && is_whole(&entry, key);
    if (hit)
        sc_buffer_append(contents, entry.data + DIGITS, entry.size - DIGITS - DIGITS);
    sc_buffer_free(&entry);
    free(path);
    return hit;
}

void sc_cache_write(const char *folder, const sc_hash *key, const sc_buffer *contents) {
    if (!folder)
        return;
    sc_buffer entry = {0};
    sc_buffer_append(&entry, key->hex, DIGITS);
    sc_buffer_append(&entry, contents->data, contents->size);
    const sc_hash checksum = sc_hash_bytes(entry.data, entry.size);
    sc_buffer_append(&entry, checksum.hex, DIGITS);
    char *path = entry_path(folder, key);
    char *parent = sc_sprintf("%s/%.2s", folder, key->hex);
    if (sc_folder_make(parent) == SHAPECUT_OK)
        sc_file_write(path, entry.data, entry.size);
    free(parent);
    free(path);
    sc_buffer_free(&entry);
}
