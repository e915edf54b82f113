#include "runtime/pack/pack.h"

#include "runtime/schema/known_ops.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "packs and GPUs are little-endian");

#define bad_pack(...) sc_fail(SHAPECUT_ERROR_PACK, __VA_ARGS__)

/* After the first fault a reader yields zeros, so its users check once, at the end of a record. */
typedef struct {
    const unsigned char *data;
    size_t at, bytes;
    const char *fault;
    uint64_t version;
    sc_pack *pack;
    const sc_op *op; /* of the rule that is being read; NULL once it has proved to be of a later version */
} reader;

static void fault(reader *in, const char *what) {
    if (!in->fault)
        in->fault = what;
}

static const unsigned char *take(reader *in, size_t bytes) {
    if (bytes > in->bytes - in->at)
        fault(in, "a record runs past the end");
    if (in->fault)
        return NULL;
    in->at += bytes;
    return in->data + in->at - bytes;
}

static uint64_t read_integer(reader *in, size_t bytes) {
    uint64_t value = 0;
    const unsigned char *data = take(in, bytes);
    if (data)
        memcpy(&value, data, bytes);
    return value;
}

static uint32_t read_u32(reader *in) {
    return (uint32_t)read_integer(in, sizeof(uint32_t));
}

static uint64_t read_u64(reader *in) {
    return read_integer(in, sizeof(uint64_t));
}

static uint32_t read_at_most(reader *in, uint64_t most) {
    const uint32_t value = read_u32(in);
    if (value > most)
        fault(in, "a number is out of range");
    return in->fault ? 0 : value;
}

static const char *read_terminated(reader *in, uint32_t length) {
    const unsigned char *text = take(in, (size_t)length + 1);
    if (text && text[length])
        fault(in, "a string does not end");
    return in->fault ? "" : (const char *)text;
}

static const char *read_string(reader *in, uint32_t longest) {
    return read_terminated(in, read_at_most(in, longest));
}

/* The thread's message says what is unknown. */
static void note_unknown(reader *in) {
    if (!*in->pack->unknown)
        snprintf(in->pack->unknown, sizeof in->pack->unknown, "%s", shapecut_last_error());
    in->op = NULL;
}

static sc_slot read_slot(reader *in) {
    const char *name = read_string(in, SC_WORD_BYTES);
    const int slot = in->op ? sc_op_slot(in->op, name) : SC_SLOT_ONE;
    if (slot != SC_NONE)
        return (sc_slot)slot;
    sc_set_error("a kernel of %s takes the unknown argument '%s'", in->op->name, name);
    note_unknown(in);
    return SC_SLOT_ONE;
}

/* A count cannot claim more records than the bytes that are left could hold. */
static void *read_table(reader *in, size_t least_bytes, size_t element, uint32_t *count) {
    *count = read_at_most(in, (in->bytes - in->at) / least_bytes);
    return calloc((size_t)*count + 1, element);
}

static void read_format(reader *in, sc_format *format) {
    enum { LARGEST_BLOCK = 1 << 16 };
    const char *name = read_string(in, SC_WORD_BYTES - 1);
    memcpy(format->name, name, strlen(name) + 1);
    format->block_elements = read_at_most(in, LARGEST_BLOCK);
    format->block_bytes = read_at_most(in, (uint64_t)format->block_elements * sizeof(double));
    format->alignment = read_u32(in);
    format->tile_rows = read_u32(in);
    format->tile_length = read_u32(in);
    format->scaled = read_at_most(in, 1);
    if (!format->block_bytes || !format->alignment)
        fault(in, "a format has no size");
}

static void read_binary(reader *in, sc_binary *binary) {
    const uint32_t bytes = read_u32(in);
    take(in, -in->at % SC_PACK_ALIGNMENT);
    *binary = (sc_binary){read_terminated(in, bytes), bytes};
}

static void read_axis(reader *in, sc_axis *axis) {
    axis->slot = read_slot(in);
    axis->per = read_u32(in);
    axis->most = read_u32(in);
}

static void read_map(reader *in, sc_map *map) {
    map->address = read_slot(in);
    map->element_bytes = read_u32(in);
    map->swizzle_bytes = read_u32(in);
    map->rank = read_at_most(in, SC_MAX_MAP_RANK);
    for (uint32_t i = 0; i < map->rank; i++) {
        read_axis(in, &map->dimensions[i].extent);
        map->dimensions[i].stride = read_slot(in);
        map->dimensions[i].times = read_u32(in);
        map->dimensions[i].box = read_u32(in);
    }
}

static void read_launch(reader *in, sc_launch *launch) {
    launch->op = in->op;
    launch->threads = read_u32(in);
    launch->shared_bytes = read_u32(in);
    launch->cluster = read_u32(in);
    launch->waits = read_at_most(in, 1);
    for (int i = 0; i < 3; i++)
        read_axis(in, &launch->grid[i]);
    launch->argument_count = read_at_most(in, SC_MAX_ARGUMENTS);
    for (uint32_t i = 0; i < launch->argument_count; i++)
        launch->arguments[i] = read_slot(in);
    launch->guard_count = read_at_most(in, SC_MAX_GUARDS);
    for (uint32_t i = 0; i < launch->guard_count; i++) {
        launch->guards[i].slot = read_slot(in);
        launch->guards[i].least = read_u64(in);
        launch->guards[i].most = read_u64(in);
        launch->guards[i].multiple = read_u64(in);
    }
    launch->map_count = read_at_most(in, SC_MAX_MAPS);
    for (uint32_t i = 0; i < launch->map_count; i++)
        read_map(in, &launch->maps[i]);
    if (!sc_launch_is_sound(launch))
        fault(in, "a launch description is impossible");
}

const sc_op *sc_pack_op(const sc_pack *pack, const char *name) {
    for (uint32_t i = 0; i < pack->op_count; i++)
        if (strcmp(pack->ops[i]->name, name) == 0)
            return pack->ops[i];
    return sc_library_op(name);
}

static const sc_op *find_op(void *pack, const char *name) {
    return sc_pack_op(pack, name);
}

static void read_problem(reader *in, sc_problem *problem) {
    const char *text = read_string(in, SC_PROBLEM_BYTES);
    if (sc_problem_read(text, &(sc_op_source){find_op, in->pack}, true, problem) == SHAPECUT_OK &&
        sc_problem_finish(problem) == SHAPECUT_OK)
        in->op = problem->op;
    else
        note_unknown(in);
}

/* Later versions may add ways to launch a kernel, and it must not be launched without them. */
static void read_attributes(reader *in, sc_launch *launch) {
    enum { MOST_ATTRIBUTES = 64 };
    for (uint32_t left = read_at_most(in, MOST_ATTRIBUTES); left; left--) {
        const char *name = read_string(in, SC_WORD_BYTES);
        const uint64_t value = read_u64(in);
        if (strcmp(name, SC_CARVEOUT) != 0) {
            sc_set_error("a kernel has the unknown attribute '%s'", name);
            note_unknown(in);
        } else if (value > SC_MAX_CARVEOUT) {
            fault(in, "a carve-out is above 100 percent");
        } else {
            launch->has_carveout = true;
            launch->carveout = (uint32_t)value;
        }
    }
}

static void read_kernel(reader *in, sc_rule *rule) {
    enum { LONGEST_NAME = 1024 };
    read_problem(in, &rule->problem);
    rule->arch = read_string(in, SC_WORD_BYTES);
    rule->variant = read_string(in, LONGEST_NAME);
    rule->entry = read_string(in, LONGEST_NAME);
    rule->tags = read_string(in, LONGEST_NAME);
    rule->origin = (sc_origin)read_at_most(in, SC_ORIGIN_COUNT - 1);
    rule->device = read_string(in, LONGEST_NAME);
    rule->sm_count = read_u32(in);
    rule->bandwidth_gbs = read_u32(in);
    rule->nanoseconds = read_u64(in);
    rule->binary = read_u32(in);
    if (rule->binary >= in->pack->binary_count)
        fault(in, "a rule names a binary that is not there");
    read_launch(in, &rule->launch);
}

static void read_program(reader *in) {
    const char *text = read_string(in, UINT32_MAX);
    if (in->pack->program_count == SC_PACK_MAX_PROGRAMS)
        fault(in, "there are more than 256 step programs");
    else
        in->pack->programs[in->pack->program_count++] = text;
}

/* Returns its kind. */
static uint32_t read_rule(reader *in, sc_rule *rule) {
    if (in->version == 1) {
        read_kernel(in, rule);
        return SC_KERNEL_RULE;
    }
    const uint32_t kind = read_u32(in), bytes = read_u32(in);
    const size_t start = in->at;
    if (kind == SC_KERNEL_RULE) {
        read_kernel(in, rule);
        read_attributes(in, &rule->launch);
    } else if (kind == SC_PROGRAM_RULE) {
        read_program(in);
    } else {
        take(in, bytes);
        sc_set_error("a rule is of the unknown kind %" PRIu32, kind);
        note_unknown(in);
    }
    if (in->at - start != bytes)
        fault(in, "a rule is not of the size that it states");
    return kind;
}

static shapecut_status read_rules(reader *in, sc_pack *pack) {
    enum { LEAST_RULE = 8 };
    size_t room = 0;
    for (uint32_t left = read_at_most(in, (in->bytes - in->at) / LEAST_RULE); left && !in->fault; left--) {
        if (pack->rule_count == room) {
            room = 2 * room + 1;
            sc_rule *rules = reallocarray(pack->rules, room, sizeof *rules);
            if (!rules)
                return sc_no_memory();
            pack->rules = rules;
        }
        if (read_rule(in, memset(&pack->rules[pack->rule_count], 0, sizeof(sc_rule))) != SC_PROGRAM_RULE)
            ++*(in->op ? &pack->rule_count : &pack->passed_over);
    }
    return SHAPECUT_OK;
}

/* A schema that this version cannot read costs the pack only that op's rules. */
static shapecut_status read_ops(reader *in, sc_pack *pack) {
    enum { LEAST_OP = 5 };
    uint32_t count = 0;
    pack->ops = (const sc_op **)read_table(in, LEAST_OP, sizeof *pack->ops, &count);
    if (!pack->ops)
        return sc_no_memory();
    for (uint32_t i = 0; i < count && !in->fault; i++) {
        const shapecut_status status = sc_op_learn(read_string(in, UINT32_MAX), &pack->ops[pack->op_count]);
        if (status == SHAPECUT_ERROR_NO_MEMORY)
            return status;
        if (status == SHAPECUT_OK)
            pack->op_count++;
        else
            note_unknown(in);
    }
    return SHAPECUT_OK;
}

uint64_t sc_pack_checksum(const void *data, size_t bytes) {
    return XXH3_64bits((const unsigned char *)data + SC_PACK_HEADER_BYTES, bytes - SC_PACK_HEADER_BYTES);
}

static shapecut_status read_header(reader *in) {
    const unsigned char *magic = take(in, strlen(SC_PACK_MAGIC));
    if (!magic || memcmp(magic, SC_PACK_MAGIC, strlen(SC_PACK_MAGIC)) != 0)
        return bad_pack("this is not a shapecut pack");
    in->version = read_u64(in);
    const uint64_t bytes = read_u64(in);
    const uint64_t checksum = read_u64(in);
    if (in->fault)
        return bad_pack("the pack is cut short inside its header");
    if (in->version < 1 || in->version > SC_PACK_VERSION)
        return bad_pack("the pack has format version %" PRIu64
                        ", but shapecut %s reads versions 1 to %d; upgrade "
                        "the library, or build the pack again",
                        in->version, shapecut_version(), SC_PACK_VERSION);
    if (bytes != in->bytes)
        return bad_pack("the pack is %s: it has %zu bytes, and should have %" PRIu64,
                        bytes > in->bytes ? "cut short" : "damaged", in->bytes, bytes);
    if (checksum != sc_pack_checksum(in->data, in->bytes))
        return bad_pack("the pack is damaged: its checksum does not match");
    return SHAPECUT_OK;
}

static shapecut_status read_tables(reader *in, sc_pack *pack) {
    enum { LEAST_FORMAT = 29, LEAST_BINARY = 5 };
    if (in->version > 1)
        SC_TRY(read_ops(in, pack));
    pack->formats = read_table(in, LEAST_FORMAT, sizeof(sc_format), &pack->format_count);
    for (uint32_t i = 0; pack->formats && i < pack->format_count; i++)
        read_format(in, &pack->formats[i]);
    pack->binaries = read_table(in, LEAST_BINARY, sizeof(sc_binary), &pack->binary_count);
    for (uint32_t i = 0; pack->binaries && i < pack->binary_count; i++)
        read_binary(in, &pack->binaries[i]);
    if (!pack->formats || !pack->binaries)
        return sc_no_memory();
    SC_TRY(read_rules(in, pack));
    if (in->at != in->bytes)
        fault(in, "bytes follow the last rule");
    return in->fault ? bad_pack("the pack cannot be read at byte %zu: %s", in->at, in->fault) : SHAPECUT_OK;
}

shapecut_status sc_pack_read(const void *data, size_t bytes, sc_pack *pack) {
    *pack = (sc_pack){0};
    reader in = {.data = data, .bytes = bytes, .pack = pack};
    SC_TRY(read_header(&in));
    const shapecut_status status = read_tables(&in, pack);
    if (status != SHAPECUT_OK)
        sc_pack_free(pack);
    return status;
}

void sc_pack_free(sc_pack *pack) {
    free((void *)pack->ops);
    free(pack->formats);
    free(pack->binaries);
    free(pack->rules);
    *pack = (sc_pack){0};
}
