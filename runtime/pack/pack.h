/* Reads a pack: binaries, and the rules that say when and how to launch each. docs/pack.md has the bytes. */
#ifndef SC_PACK_H
#define SC_PACK_H

#include "runtime/base/format.h"
#include "runtime/base/launch.h"

#define SC_PACK_MAGIC "SHAPECUT"

enum {
    SC_PACK_VERSION = 1,
    SC_PACK_HEADER_BYTES = 32, /* the magic, the version, the size, and a checksum of all that follows */
    SC_PACK_ALIGNMENT = 16,    /* of each binary */
};

#define SC_PACK_MAX_BYTES (UINT64_C(4) << 30)

/* Where a rule's parameters came from. */
typedef enum { SC_TUNED, SC_SPECIALISED, SC_GENERAL, SC_ORIGIN_COUNT } sc_origin;

typedef struct {
    const void *data; /* followed by a NUL, for PTX */
    size_t bytes;
} sc_binary;

typedef struct {
    sc_problem problem;
    const char *arch;    /* "sm_90", "compute_80" for PTX, "gfx942", "cpu" */
    const char *variant; /* "mma depth=4 row_groups=2 warps=8" */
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
    sc_format *formats;
    sc_binary *binaries;
    sc_rule *rules;
    uint32_t format_count, binary_count, rule_count;
} sc_pack;

shapecut_status sc_pack_read(const void *data, size_t bytes, sc_pack *pack);
void sc_pack_free(sc_pack *pack);

uint64_t sc_pack_checksum(const void *data, size_t bytes);

/* The pack inside the library; empty in the tool that makes it. */
extern const unsigned char sc_builtin_pack[];
extern const uint64_t sc_builtin_pack_bytes;

#endif
