/* Asks the templates about problems, and has them write kernels. Not thread-safe.
 *
 * A variant is a family and its parameters, spelt "mma depth=4 rows=16 warps=8": the names in byte
 * order, the values whole numbers. */
#ifndef SC_GENERATOR_H
#define SC_GENERATOR_H

#include "gen/support/buffer.h"
#include "runtime/drivers/driver.h"
#include "runtime/schema/signature.h"

typedef struct sc_generator sc_generator;

/* Reads the shipped templates, then those in `extra_folders`, which add modules or replace them by name. */
shapecut_status sc_generator_open(const sc_strings *extra_folders, sc_generator **generator);
void sc_generator_close(sc_generator *generator);

/* For the other files of this folder that ask the templates. */
struct sc_sandbox *sc_generator_sandbox(const sc_generator *generator);

typedef struct {
    char names[128]; /* sorted, each once: "clusters,wgmma" */
} sc_left_out;

/* From now on the generator acts as if these families did not exist, and no GPU had these features. `list`
 * has commas between the names, and replaces the last one. */
shapecut_status sc_generator_leave_out(sc_generator *generator, const char *list, sc_left_out *left_out);

typedef struct {
    char name[SC_WORD_BYTES];     /* of the description: "h100" */
    char arch[SC_WORD_BYTES];     /* "sm_90", "compute_80" for PTX, "gfx942", "cpu", "cpu64" */
    char language[SC_WORD_BYTES]; /* "cuda", "hip" or "cpu" */
    uint32_t sm_count, threads_per_sm, shared_bytes_per_sm, shared_bytes_per_block;
    /* The rest only describes it. */
    char vendor[SC_WORD_BYTES];
    char device[128]; /* as its driver names it */
    uint32_t warp_width, bandwidth_gbs;
    uint64_t cache_bytes, memory_bytes;
    char features[256];
} sc_target;

typedef SC_LIST(sc_target) sc_targets;

/* Appends every description. */
shapecut_status sc_generator_targets(sc_generator *generator, sc_targets *targets);

/* `name` is a description's name or an architecture. */
shapecut_status sc_generator_target(sc_generator *generator, const char *name, sc_target *target);

/* The nearest description, with the device's own answers laid over it. */
shapecut_status sc_generator_target_of(sc_generator *generator, const sc_device *device, sc_target *target);

typedef struct {
    char name[64], op[SC_WORD_BYTES], summary[256], needs[256];
    char tags[128];    /* of any of its kernels */
    char refusal[256]; /* why it cannot serve, or empty */
    /* For a problem that it serves. */
    double priority;
    char default_variant[256];
} sc_family;

typedef SC_LIST(sc_family) sc_families;

/* Appends every family, or with a problem those of its op. `target` may be NULL if `problem` is. */
shapecut_status sc_generator_families(sc_generator *generator, const sc_problem *problem,
                                      const sc_target *target, sc_families *families);

typedef SC_LIST(sc_format) sc_formats;

shapecut_status sc_generator_formats(sc_generator *generator, sc_formats *formats);

typedef struct {
    char name[SC_WORD_BYTES];
    char *text;      /* as the templates declare it */
    const sc_op *op; /* for one of the library's own ops, that holds whatever the text says */
} sc_schema;

typedef SC_LIST(sc_schema) sc_schemas;

/* Of every op. They live as long as the generator. */
const sc_schemas *sc_generator_schemas(const sc_generator *generator);

/* How the tuner fills and judges an operand. */
typedef struct {
    double tolerance; /* of an output: the largest relative L2 error, or 0 if it must be exact */
    bool as_bytes;    /* the reference sees its bytes, and not its values */
    bool repacked;
    bool sparse;       /* a launch overwrites only a few of its elements, and does not read those */
    bool repeats_rows; /* its values repeat after a whole number of rows, which a reference may rely on */
} sc_operand_facts;

typedef struct {
    sc_signature signature;
    double bytes;    /* that must move */
    bool reads_part; /* of its inputs, so `bytes` says how many copies of them flush the caches */
    /* For an op with a reference in Lua. */
    bool has_reference;
    sc_operand_facts operands[SC_MAX_OPERANDS];
    char independent[SC_WORD_BYTES]; /* a key along which each `unit` rows depend on no others, or "" */
    size_t unit, draws;
    /* For one with a fixture of its own: the largest relative L2 error against float64. */
    double tolerance;
} sc_facts;

/* The format of one of the op's operands. */
const sc_format *sc_facts_format(const sc_facts *facts, const char *operand);

/* Fails with SHAPECUT_ERROR_INVALID, and the reason, if the problem breaks a rule of its op or formats. */
shapecut_status sc_generator_facts(sc_generator *generator, const sc_problem *problem, sc_facts *facts);

typedef SC_LIST(sc_problem) sc_problems;

/* Appends the problems whose tuning this one may borrow, the most alike first. */
shapecut_status sc_generator_similar(sc_generator *generator, const sc_problem *problem,
                                     sc_problems *similar);

typedef struct {
    sc_strings all;  /* valid for the problem and within the target's limits */
    size_t defaults; /* `all` starts with this many: the default of each family, the preferred one first */
} sc_variants;

/* Empty for a problem that only the general kernels serve, such as one with no elements. */
shapecut_status sc_generator_variants(sc_generator *generator, const sc_problem *problem,
                                      const sc_target *target, sc_variants *variants);

/* The first of those, found quickly, or NULL. The caller frees it. */
shapecut_status sc_generator_default(sc_generator *generator, const sc_problem *problem,
                                     const sc_target *target, char **variant);

typedef struct {
    sc_buffer text;    /* self-contained source */
    size_t code_start; /* where the opening comment ends; problems with the same code share a binary */
    char entry[96];
    char tags[128];
    sc_launch launch;
} sc_source;

/* Fails with SHAPECUT_ERROR_UNSUPPORTED, and the reason, if the variant cannot serve the problem. `problem`
 * may be a pattern, which yields a general kernel. */
shapecut_status sc_generator_emit(sc_generator *generator, const sc_problem *problem, const sc_target *target,
                                  const char *variant, sc_source *source);
void sc_source_free(sc_source *source);

typedef struct {
    sc_problem pattern;
    char variant[256];
    char tags[128];
    bool built_in; /* or else it is built only for the problems that need it */
    bool off_path; /* no decode step runs it, so a second PTX of it would gain nothing */
    /* Where the kernel is a good choice, on top of what it needs. */
    uint32_t guard_count;
    sc_guard guards[SC_MAX_GUARDS];
} sc_general;

typedef SC_LIST(sc_general) sc_generals;

/* The target's general kernels, in their order of preference. */
shapecut_status sc_generator_generals(sc_generator *generator, const sc_target *target,
                                      sc_generals *generals);

/* `count` random blocks of a format and their values, which are of the order of 1. The values come from the
 * format's plain Lua definition, which shares nothing with its kernel text. Slow: keep to some 100,000
 * values. */
shapecut_status sc_generator_sample(sc_generator *generator, const sc_format *format, uint32_t seed,
                                    size_t count, unsigned char *blocks, double *values);

/* The values of `count` blocks, by that same definition. */
shapecut_status sc_generator_decode(sc_generator *generator, const sc_format *format, size_t count,
                                    const unsigned char *blocks, double *values);

typedef struct {
    size_t index;
    double value;
} sc_change;

typedef SC_LIST(sc_change) sc_changes;

/* An operand as an op's `fill` and `reference` see it: `length` values, which repeat after `period`. One with
 * a length of SC_A_NUMBER is a scalar or a size. */
typedef struct {
    const char *name;
    double *values;
    size_t length, period;
    bool writable, integers;
    bool all_written;    /* set by the call */
    sc_changes *changes; /* if not NULL, gets what is written, by rising index, and `values` stay */
} sc_array;

#define SC_A_NUMBER SIZE_MAX

typedef SC_LIST(sc_array) sc_arrays;

/* Both call the op's function of that name, and keep what it writes. */
shapecut_status sc_generator_fill(sc_generator *generator, const sc_problem *problem, size_t draw,
                                  sc_arrays *data);
shapecut_status sc_generator_reference(sc_generator *generator, const sc_problem *problem, sc_arrays *data);

/* The repacked layout is a run of tiles, each of tile_rows by tile_length weights, in order of k and then of
 * n. Byte i of a tile is byte `order[i]` of the same weights in the native layout, taken as a dense matrix of
 * their own. `order` has room for a tile's bytes. */
shapecut_status sc_generator_repack_order(sc_generator *generator, const sc_format *format, uint32_t *order);

#endif
