/* Reads a pack: binaries, the rules that say when and how to launch each, and step programs. docs/pack.md has
 * the bytes. */
#ifndef SC_PACK_H
#define SC_PACK_H

#include "runtime/base/format.h"
#include "runtime/pack/binary.h"
#include "runtime/schema/launch.h"
#include "runtime/schema/problem.h"

#define SC_PACK_MAGIC "SHAPECUT"

enum {
    SC_PACK_VERSION = 2,       /* that the tool writes; every earlier one is read too */
    SC_PACK_HEADER_BYTES = 32, /* the magic, the version, the size, and a checksum of all that follows */
    SC_PACK_ALIGNMENT = 16,    /* of each binary */
    SC_PACK_MAX_PROGRAMS = 256,
};

#define SC_PACK_MAX_BYTES (UINT64_C(4) << 30)

/* What a rule of version 2 describes. A reader passes over a kind that it does not know. */
typedef enum { SC_KERNEL_RULE, SC_PROGRAM_RULE } sc_rule_kind;

/* Where a rule's parameters came from. */
typedef enum { SC_TUNED, SC_SPECIALISED, SC_GENERAL, SC_ORIGIN_COUNT } sc_origin;

typedef struct {
    sc_problem problem;
    const char *arch;    /* "sm_90", "compute_80" for PTX, "gfx942", "cpu" */
    const char *variant; /* "mma depth=4 rows=16 warps=8" */
    const char *entry;
    const char *tags; /* "deterministic portable" */
    sc_origin origin;
    /* A tuned rule's device, and its time there. The time is 0 if it was borrowed, or has gone stale. */
    const char *device;
    uint32_t sm_count, bandwidth_gbs;
    uint64_t nanoseconds;
    uint32_t binary;
    sc_launch launch;
} sc_rule;

/* Points into the bytes that it was read from. General rules stand in their order of preference. */
typedef struct {
    const sc_op **ops;
    sc_format *formats;
    sc_binary *binaries;
    sc_rule *rules;
    const char *programs[SC_PACK_MAX_PROGRAMS]; /* of steps; each is read only when a step is made of it */
    uint32_t op_count, format_count, binary_count, rule_count, program_count;
    /* Rules of a later version, which are not among `rules`, and what was unknown in the first. */
    uint32_t passed_over;
    char unknown[256];
} sc_pack;

shapecut_status sc_pack_read(const void *data, size_t bytes, sc_pack *pack);
void sc_pack_free(sc_pack *pack);

/* One of the library's own, or else of the pack's; or NULL. */
const sc_op *sc_pack_op(const sc_pack *pack, const char *name);

uint64_t sc_pack_checksum(const void *data, size_t bytes);

/* The pack inside the library; empty in the tool that makes it. */
extern const unsigned char sc_builtin_pack[];
extern const uint64_t sc_builtin_pack_bytes;

#endif
