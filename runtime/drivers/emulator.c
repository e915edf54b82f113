/* The schedule is chosen to expose mistakes. A warp runs as far as it can before the next one starts, so a
 * missing barrier reads shared memory that is still poisoned or already overwritten; and shared memory ends
 * at a page that cannot be touched. */
#include "runtime/drivers/emulator.h"

#include "runtime/drivers/fiber.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GUARD_BYTES = 64 << 10, STACK_BYTES = 256 << 10, POISON = 0xff };

/* Stacks that all began at the same place in a page would compete for a few sets of the host's cache. */
enum { STAGGER_BYTES = 3 * 64 };

typedef struct {
    sc_fiber fiber;
    sc_emulated_thread seen;
    sc_meeting waits_for;
    bool released;      /* from the meeting that it waits for */
    uint32_t last_seen; /* in the word that it watches */
    sc_emulator *emulator;
} thread;

/* `count` pieces of memory, each between two guards. */
typedef struct {
    unsigned char *base;
    size_t count, piece_bytes;
} guarded;

struct sc_emulator {
    uint32_t warp_width;
    guarded stacks, shared;
    thread *threads;
    uint32_t *mailboxes;
    sc_emulated_kernel kernel;
    uint64_t arguments[SC_MAX_ARGUMENTS + SC_MAX_MAPS];
    sc_emulated_map maps[SC_MAX_MAPS];
    bool moved; /* some thread has run */
    unsigned char *shared_of[SC_MAX_CLUSTER];
};

static unsigned char *piece(const guarded *memory, size_t index) {
    return memory->base + GUARD_BYTES + index * (memory->piece_bytes + GUARD_BYTES);
}

static void unmap(guarded *memory) {
    if (memory->base)
        munmap(memory->base, (size_t)(piece(memory, memory->count) - memory->base));
    *memory = (guarded){0};
}

static bool map(guarded *memory, size_t count, size_t piece_bytes) {
    void *base = mmap(NULL, GUARD_BYTES + count * (piece_bytes + GUARD_BYTES), PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return false;
    *memory = (guarded){base, count, piece_bytes};
    for (size_t i = 0; i < count; i++)
        if (mprotect(piece(memory, i), piece_bytes, PROT_READ | PROT_WRITE) != 0) {
            unmap(memory);
            return false;
        }
    return true;
}

sc_emulator *sc_emulator_create(uint32_t warp_width) {
    sc_emulator *emulator = calloc(1, sizeof *emulator);
    if (emulator && !map(&emulator->shared, SC_MAX_CLUSTER, SC_EMULATED_SHARED_BYTES)) {
        free(emulator);
        return NULL;
    }
    if (emulator)
        emulator->warp_width = warp_width;
    return emulator;
}

static void drop_threads(sc_emulator *emulator) {
    unmap(&emulator->stacks);
    free(emulator->threads);
    free(emulator->mailboxes);
}

void sc_emulator_destroy(sc_emulator *emulator) {
    drop_threads(emulator);
    unmap(&emulator->shared);
    free(emulator);
}

shapecut_status sc_emulator_reserve(sc_emulator *emulator, const sc_launch *launch) {
    if (launch->threads % emulator->warp_width || launch->shared_bytes > SC_EMULATED_SHARED_BYTES)
        return sc_fail(SHAPECUT_ERROR_DRIVER,
                       "the emulator cannot run %u threads with %u bytes of shared memory", launch->threads,
                       launch->shared_bytes);
    const size_t count = (size_t)launch->threads * launch->cluster;
    if (count <= emulator->stacks.count)
        return SHAPECUT_OK;
    sc_emulator grown = *emulator;
    grown.stacks = (guarded){0};
    grown.threads = calloc(count, sizeof(thread));
    grown.mailboxes = calloc(count / emulator->warp_width, SC_MAILBOX_WORDS * sizeof(uint32_t));
    if (!grown.threads || !grown.mailboxes || !map(&grown.stacks, count, STACK_BYTES)) {
        drop_threads(&grown);
        return sc_no_memory();
    }
    drop_threads(emulator);
    *emulator = grown;
    return SHAPECUT_OK;
}

static void meet(sc_emulated_thread *seen, uint32_t meeting) {
    thread *self = (thread *)((char *)seen - offsetof(thread, seen));
    self->waits_for = (sc_meeting)meeting;
    if (meeting == SC_MEET_CHANGE)
        self->last_seen = *seen->watched;
    sc_fiber_yield(&self->fiber);
}

static void enter_kernel(sc_fiber *fiber) {
    thread *self = (thread *)fiber;
    self->emulator->kernel(&self->seen, self->emulator->arguments);
}

/* How far a group of threads got. */
typedef enum { AT_WARP, AT_BLOCK, AT_CLUSTER, WATCHING, FINISHED, DIVERGED } progress;

/* Threads that have finished no longer count at a block's or a cluster's barrier, as on a GPU. One that
 * watches a word may yet come to any meeting. */
static progress together(progress a, progress b) {
    if ((a == WATCHING || b == WATCHING) && a != DIVERGED && b != DIVERGED)
        return WATCHING;
    if (a == b || (b == FINISHED && a != AT_WARP))
        return a;
    return a == FINISHED && b != AT_WARP ? b : DIVERGED;
}

static progress step(thread *self) {
    if (self->fiber.finished)
        return FINISHED;
    if (self->released || (self->waits_for == SC_MEET_CHANGE && *self->seen.watched != self->last_seen)) {
        self->released = false;
        self->emulator->moved = true;
        sc_fiber_resume(&self->fiber);
    }
    return self->fiber.finished ? FINISHED : (progress)self->waits_for;
}

/* Lets the threads go on if they have all reached the meeting. */
static bool release(thread *threads, size_t count, progress reached, progress meeting) {
    for (size_t i = 0; reached == meeting && i < count; i++)
        threads[i].released = true;
    return reached == meeting;
}

static progress run_warp(thread *lanes, uint32_t width) {
    progress reached = AT_WARP;
    do {
        reached = step(lanes);
        for (uint32_t lane = 1; lane < width; lane++)
            reached = together(reached, step(lanes + lane));
    } while (release(lanes, width, reached, AT_WARP));
    return reached;
}

static progress run_block(thread *threads, uint32_t count, uint32_t width) {
    progress reached = AT_BLOCK;
    do {
        reached = FINISHED;
        for (uint32_t first = 0; first < count; first += width)
            reached = together(reached, run_warp(threads + first, width));
    } while (release(threads, count, reached, AT_BLOCK));
    return reached;
}

static void prepare_cluster(sc_emulator *emulator, const sc_dispatch *dispatch, const uint32_t first[3]) {
    const sc_launch *launch = dispatch->launch;
    const size_t shared_bytes = ((size_t)launch->shared_bytes + 15) / 16 * 16;
    for (uint32_t rank = 0; rank < launch->cluster; rank++) {
        emulator->shared_of[rank] = piece(&emulator->shared, rank) + SC_EMULATED_SHARED_BYTES - shared_bytes;
        memset(emulator->shared_of[rank], POISON, shared_bytes);
    }
    for (uint32_t i = 0; i < launch->threads * launch->cluster; i++) {
        const uint32_t rank = i / launch->threads;
        thread *self = &emulator->threads[i];
        self->emulator = emulator;
        self->released = true;
        self->seen = (sc_emulated_thread){
            .thread = i % launch->threads,
            .block = {first[0] + rank, first[1], first[2]},
            .grid = {dispatch->grid[0], dispatch->grid[1], dispatch->grid[2]},
            .cluster_rank = rank,
            .shared = emulator->shared_of,
            .mailbox = emulator->mailboxes + (size_t)(i / emulator->warp_width) * SC_MAILBOX_WORDS,
            .meet = meet,
        };
        sc_fiber_prepare(&self->fiber, enter_kernel, piece(&emulator->stacks, i),
                         STACK_BYTES - i % 64 * STAGGER_BYTES);
    }
}

static progress run_cluster(sc_emulator *emulator, const sc_launch *launch) {
    const size_t count = (size_t)launch->threads * launch->cluster;
    progress reached = AT_CLUSTER;
    do {
        reached = FINISHED;
        emulator->moved = false;
        for (size_t rank = 0; rank < launch->cluster; rank++) {
            const progress block =
                run_block(emulator->threads + rank * launch->threads, launch->threads, emulator->warp_width);
            if (block == FINISHED && launch->cluster > 1) /* its shared memory is gone */
                memset(emulator->shared_of[rank], POISON, launch->shared_bytes);
            reached = together(reached, block);
        }
    } while (release(emulator->threads, count, reached, AT_CLUSTER) ||
             (reached == WATCHING && emulator->moved));
    return reached;
}

static sc_emulated_map encode_map(const sc_map *map, const sc_values *values) {
    sc_emulated_map encoded = {values->slots[map->address], .element_bytes = map->element_bytes,
                               .swizzle_bytes = map->swizzle_bytes};
    for (uint32_t i = 0; i < map->rank; i++) {
        const sc_dimension *dimension = &map->dimensions[i];
        encoded.extents[i] = sc_axis_length(&dimension->extent, values);
        encoded.strides[i] = i ? values->slots[dimension->stride] * dimension->times : map->element_bytes;
        encoded.box[i] = dimension->box;
    }
    return encoded;
}

shapecut_status sc_emulator_run(sc_emulator *emulator, sc_emulated_kernel kernel,
                                const sc_dispatch *dispatch) {
    const sc_launch *launch = dispatch->launch;
    emulator->kernel = kernel;
    for (uint32_t i = 0; i < launch->argument_count; i++)
        emulator->arguments[i] = dispatch->values->slots[launch->arguments[i]];
    for (uint32_t i = 0; i < launch->map_count; i++) {
        emulator->maps[i] = encode_map(&launch->maps[i], dispatch->values);
        emulator->arguments[launch->argument_count + i] = (uintptr_t)&emulator->maps[i];
    }
    uint32_t block[3];
    for (block[2] = 0; block[2] < dispatch->grid[2]; block[2]++)
        for (block[1] = 0; block[1] < dispatch->grid[1]; block[1]++)
            for (block[0] = 0; block[0] < dispatch->grid[0]; block[0] += launch->cluster) {
                prepare_cluster(emulator, dispatch, block);
                const progress reached = run_cluster(emulator, launch);
                if (reached != FINISHED)
                    return sc_fail(SHAPECUT_ERROR_DRIVER, "the threads of block (%u, %u, %u) wait %s",
                                   block[0], block[1], block[2],
                                   reached == DIVERGED ? "at different barriers or shuffles"
                                                       : "for an mbarrier whose phase never ends");
            }
    return SHAPECUT_OK;
}
