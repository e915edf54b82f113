/* How to launch a kernel, as data: its arguments, its grid and the conditions that it relies on. */
#ifndef SC_LAUNCH_H
#define SC_LAUNCH_H

#include "runtime/base/format.h"
#include "runtime/schema/op.h"

enum { SC_MAX_ARGUMENTS = 48, SC_MAX_GUARDS = 16, SC_MAX_THREADS = 1024, SC_MAX_CLUSTER = 8 };
enum { SC_MAX_MAPS = 4, SC_MAX_MAP_RANK = 5, SC_MAX_BOX = 256, SC_MAX_CARVEOUT = 100 };

typedef struct {
    sc_slot slot;
    uint64_t least, most, multiple;
} sc_guard;

/* One block for each `per` of the slot's value, but no more than `most`. */
typedef struct {
    sc_slot slot;
    uint32_t per, most;
} sc_axis;

typedef struct {
    sc_axis extent;
    sc_slot stride; /* in bytes, once multiplied by `times`; the first dimension is dense, and ignores both */
    uint32_t times;
    uint32_t box; /* the elements that one copy takes */
} sc_dimension;

/* An operand as TMA sees it. The driver encodes a tensor map from it for each launch. */
typedef struct {
    sc_slot address;
    uint32_t element_bytes, swizzle_bytes, rank;
    sc_dimension dimensions[SC_MAX_MAP_RANK];
} sc_map;

typedef struct {
    const sc_op *op; /* whose slots these are */
    uint32_t threads, shared_bytes;
    uint32_t cluster; /* blocks in a cluster; multiplies the first axis */
    bool waits;       /* holds a dependent-launch wait, so it may start early */
    /* The percentage of an SM's L1 and shared memory that it asks to have as shared memory. */
    bool has_carveout;
    uint32_t carveout;
    sc_axis grid[3];
    uint32_t argument_count, guard_count, map_count;
    sc_slot arguments[SC_MAX_ARGUMENTS];
    sc_guard guards[SC_MAX_GUARDS];
    sc_map maps[SC_MAX_MAPS]; /* passed after the arguments */
} sc_launch;

/* The name of the carve-out, as an attribute in a pack and as a parameter of a variant. */
#define SC_CARVEOUT "carveout"

/* Whether the numbers are within the limits above, and no divisor is 0. */
bool sc_launch_is_sound(const sc_launch *launch);

/* The first guard that fails among those on values that are known at this stage, or NULL. */
const sc_guard *sc_launch_refusal(const sc_launch *launch, const sc_values *values, sc_stage known);

/* The guards that a plan leaves to its launches. Those on sizes come first, as they refuse the most. */
typedef struct {
    uint32_t count;
    sc_guard items[SC_MAX_GUARDS];
} sc_open_guards;

sc_open_guards sc_launch_open_guards(const sc_launch *launch);

static inline bool sc_guard_holds(const sc_guard *guard, const sc_values *values) {
    const uint64_t value = values->slots[guard->slot];
    return value >= guard->least && value <= guard->most && sc_divides(guard->multiple, value);
}

static inline bool sc_open_guards_hold(const sc_open_guards *guards, const sc_values *values) {
    for (const sc_guard *guard = guards->items; guard < guards->items + guards->count; guard++)
        if (!sc_guard_holds(guard, values))
            return false;
    return true;
}

uint64_t sc_axis_length(const sc_axis *axis, const sc_values *values);

/* False if the grid is larger than any GPU allows. */
bool sc_launch_grid(const sc_launch *launch, const sc_values *values, uint32_t grid[3]);

#endif
