#include "runtime/pack/binary.h"

#include <lzma.h>
#include <stdlib.h>
#include <string.h>

/* The private copy that cmake/unxz.cmake makes. */
__attribute__((visibility("hidden"))) __typeof__(lzma_stream_buffer_decode) sc_unxz;

shapecut_status sc_binary_expand(const sc_binary *stored, sc_binary *code, void **owned) {
    const char *header = stored->data;
    *code = *stored;
    *owned = NULL;
    if (stored->bytes < SC_COMPRESSED_HEADER_BYTES ||
        memcmp(header, SC_COMPRESSED_MAGIC, strlen(SC_COMPRESSED_MAGIC)) != 0)
        return SHAPECUT_OK;
    uint32_t stated = 0;
    memcpy(&stated, header + strlen(SC_COMPRESSED_MAGIC), sizeof stated);
    if (stated > SC_MAX_BINARY_BYTES)
        return sc_fail(SHAPECUT_ERROR_PACK, "a compressed binary expands to at most 256 MiB");
    uint8_t *expanded = malloc((size_t)stated + 1);
    if (!expanded)
        return sc_no_memory();
    uint64_t most_memory = SC_MAX_BINARY_BYTES;
    size_t read = SC_COMPRESSED_HEADER_BYTES, bytes = 0;
    const lzma_ret result =
        sc_unxz(&most_memory, 0, NULL, stored->data, &read, stored->bytes, expanded, &bytes, stated);
    if (result != LZMA_OK || bytes != stated) {
        free(expanded);
        return result == LZMA_MEM_ERROR ? sc_no_memory()
                                        : sc_fail(SHAPECUT_ERROR_PACK, "a compressed binary is damaged");
    }
    expanded[bytes] = '\0';
    *code = (sc_binary){expanded, bytes};
    *owned = expanded;
    return SHAPECUT_OK;
}
