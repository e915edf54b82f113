/* Runs a kernel's threads as fibers on the host, one cluster of blocks at a time. */
#ifndef SC_EMULATOR_H
#define SC_EMULATOR_H

#include "runtime/drivers/driver.h"

enum { SC_EMULATED_SHARED_BYTES = 256 << 10, SC_MAILBOX_WORDS = 2 * 64 * 8 };

/* With SC_MEET_CHANGE a thread sleeps until another has changed the word that it watches. */
typedef enum { SC_MEET_WARP, SC_MEET_BLOCK, SC_MEET_CLUSTER, SC_MEET_CHANGE } sc_meeting;

/* What a kernel sees of its thread. templates/primitives/cpu.cu.in declares the same layout, and packs hold
 * kernels compiled against it: add fields only at the end. */
typedef struct sc_emulated_thread {
    uint32_t thread, block[3], grid[3], cluster_rank;
    unsigned char *const *shared; /* of each block in the cluster */
    uint32_t *mailbox;            /* through which the lanes of a warp exchange registers */
    void (*meet)(struct sc_emulated_thread *self, uint32_t meeting);
    uint32_t exchanges; /* the kernel's own count, which starts at 0 */
    const uint32_t *watched;
} sc_emulated_thread;

/* A tensor map, as templates/primitives/cpu_bulk.cu.in declares it. Their addresses follow the arguments. */
typedef struct {
    uint64_t address, extents[SC_MAX_MAP_RANK], strides[SC_MAX_MAP_RANK];
    uint32_t box[SC_MAX_MAP_RANK], element_bytes, swizzle_bytes;
} sc_emulated_map;

typedef void (*sc_emulated_kernel)(sc_emulated_thread *self, const uint64_t *arguments);

/* Not thread-safe. */
typedef struct sc_emulator sc_emulator;

sc_emulator *sc_emulator_create(uint32_t warp_width);
void sc_emulator_destroy(sc_emulator *emulator);

/* Sets memory aside for a kernel of this shape, so that running it need not. */
shapecut_status sc_emulator_reserve(sc_emulator *emulator, const sc_launch *launch);
shapecut_status sc_emulator_run(sc_emulator *emulator, sc_emulated_kernel kernel,
                                const sc_dispatch *dispatch);

#endif
