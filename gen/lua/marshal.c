#include "gen/lua/marshal.h"

#include "runtime/schema/known_ops.h"

#include <lauxlib.h>
#include <string.h>

static void set_text(lua_State *lua, const char *field, const char *text) {
    lua_pushstring(lua, text);
    lua_setfield(lua, -2, field);
}

static void set_integer(lua_State *lua, const char *field, lua_Integer value) {
    lua_pushinteger(lua, value);
    lua_setfield(lua, -2, field);
}

void sc_push_problem(lua_State *lua, const sc_problem *problem) {
    lua_newtable(lua);
    set_text(lua, "op", problem->op->name);
    set_text(lua, "text", sc_problem_spell(problem).text);
    for (int i = 0; i < problem->op->key_count; i++) {
        const sc_key *key = &problem->op->keys[i];
        if (problem->any & 1U << i)
            lua_pushboolean(lua, false);
        else if (sc_key_is_number(key))
            lua_pushinteger(lua, problem->values[i].number);
        else
            lua_pushstring(lua, problem->values[i].word);
        lua_setfield(lua, -2, key->name);
    }
}

void sc_push_target(lua_State *lua, const sc_target *target) {
    lua_newtable(lua);
    set_text(lua, "name", target->name);
    set_text(lua, "arch", target->arch);
    set_integer(lua, "sm_count", target->sm_count);
    set_integer(lua, "threads_per_sm", target->threads_per_sm);
    set_integer(lua, "shared_bytes_per_sm", target->shared_bytes_per_sm);
    set_integer(lua, "shared_bytes_per_block", target->shared_bytes_per_block);
}

static void push_field(lua_State *lua, const char *field, int type) {
    if (lua_getfield(lua, -1, field) != type)
        luaL_error(lua, "'%s' must be a %s, not %s", field, lua_typename(lua, type), luaL_typename(lua, -1));
}

double sc_read_number(lua_State *lua, const char *field) {
    push_field(lua, field, LUA_TNUMBER);
    const double value = lua_tonumber(lua, -1);
    lua_pop(lua, 1);
    return value;
}

static uint64_t read_integer(lua_State *lua, const char *field, lua_Integer most) {
    push_field(lua, field, LUA_TNUMBER);
    const lua_Integer value = lua_tointeger(lua, -1);
    if (!lua_isinteger(lua, -1) || value < 0 || value > most)
        luaL_error(lua, "'%s' must be a whole number from 0 to %I", field, most);
    lua_pop(lua, 1);
    return (uint64_t)value;
}

static uint32_t read_u32(lua_State *lua, const char *field) {
    return (uint32_t)read_integer(lua, field, UINT32_MAX);
}

static bool read_flag(lua_State *lua, const char *field) {
    push_field(lua, field, LUA_TBOOLEAN);
    const bool flag = lua_toboolean(lua, -1);
    lua_pop(lua, 1);
    return flag;
}

void sc_read_text(lua_State *lua, const char *field, char *text, size_t size) {
    push_field(lua, field, LUA_TSTRING);
    if (lua_rawlen(lua, -1) >= size)
        luaL_error(lua, "the %s '%s' is longer than %d characters", field, lua_tostring(lua, -1),
                   (int)size - 1);
    snprintf(text, size, "%s", lua_tostring(lua, -1));
    lua_pop(lua, 1);
}

bool sc_push_element(lua_State *lua, size_t index) {
    if (!lua_istable(lua, -1) || index >= lua_rawlen(lua, -1))
        return false;
    lua_rawgeti(lua, -1, (lua_Integer)index + 1);
    return true;
}

/* A list of strings, with spaces between them. */
static void read_words(lua_State *lua, const char *field, char *text, size_t size) {
    push_field(lua, field, LUA_TTABLE);
    size_t length = 0;
    for (size_t i = 0; length < size && sc_push_element(lua, i); i++, lua_pop(lua, 1))
        length +=
            (size_t)snprintf(text + length, size - length, "%s%s", i ? " " : "", luaL_checkstring(lua, -1));
    if (length >= size)
        luaL_error(lua, "'%s' is longer than %d characters", field, (int)size - 1);
    lua_pop(lua, 1);
}

void sc_read_target(lua_State *lua, sc_target *target) {
    *target = (sc_target){0};
    sc_read_text(lua, "name", target->name, sizeof target->name);
    sc_read_text(lua, "arch", target->arch, sizeof target->arch);
    sc_read_text(lua, "language", target->language, sizeof target->language);
    target->sm_count = read_u32(lua, "sm_count");
    target->shared_bytes_per_block = read_u32(lua, "shared_bytes_per_block");
    sc_read_text(lua, "vendor", target->vendor, sizeof target->vendor);
    sc_read_text(lua, "device", target->device, sizeof target->device);
    target->warp_width = read_u32(lua, "warp_width");
    target->threads_per_sm = read_u32(lua, "threads_per_sm");
    target->shared_bytes_per_sm = read_u32(lua, "shared_bytes_per_sm");
    target->bandwidth_gbs = read_u32(lua, "bandwidth_gbs");
    target->cache_bytes = read_integer(lua, "cache_bytes", LUA_MAXINTEGER);
    target->memory_bytes = read_integer(lua, "memory_bytes", LUA_MAXINTEGER);
    read_words(lua, "features", target->features, sizeof target->features);
}

void sc_read_family(lua_State *lua, sc_family *family) {
    sc_read_text(lua, "name", family->name, sizeof family->name);
    sc_read_text(lua, "op", family->op, sizeof family->op);
    sc_read_text(lua, "summary", family->summary, sizeof family->summary);
    sc_read_text(lua, "needs", family->needs, sizeof family->needs);
    sc_read_text(lua, "tags", family->tags, sizeof family->tags);
    sc_read_text(lua, "refusal", family->refusal, sizeof family->refusal);
    sc_read_text(lua, "default", family->default_variant, sizeof family->default_variant);
    family->priority = sc_read_number(lua, "priority");
}

void sc_read_format(lua_State *lua, sc_format *format) {
    sc_read_text(lua, "name", format->name, sizeof format->name);
    format->block_elements = read_u32(lua, "block_elements");
    format->block_bytes = read_u32(lua, "block_bytes");
    format->alignment = read_u32(lua, "alignment");
    format->tile_rows = read_u32(lua, "tile_rows");
    format->tile_length = read_u32(lua, "tile_length");
    format->scaled = read_flag(lua, "scaled");
    if (!format->block_elements || !format->block_bytes || !format->alignment)
        luaL_error(lua, "the format %s has a size of 0", format->name);
}

static sc_slot read_slot(lua_State *lua, const sc_op *op, const char *field) {
    char name[SC_WORD_BYTES];
    sc_read_text(lua, field, name, sizeof name);
    const int slot = sc_op_slot(op, name);
    if (slot == SC_NONE)
        luaL_error(lua, "'%s' is not a value that the runtime passes to kernels of %s", name, op->name);
    return (sc_slot)slot;
}

/* Pushes the list in `field`, and returns its length. */
static uint32_t push_list(lua_State *lua, const char *field, uint32_t most) {
    push_field(lua, field, LUA_TTABLE);
    if (lua_rawlen(lua, -1) > most)
        luaL_error(lua, "'%s' has more than %d entries", field, (int)most);
    return (uint32_t)lua_rawlen(lua, -1);
}

void sc_read_schema(lua_State *lua, sc_schema *schema) {
    sc_read_text(lua, "name", schema->name, sizeof schema->name);
    push_field(lua, "text", LUA_TSTRING);
    schema->text = sc_sprintf("%s", lua_tostring(lua, -1));
    lua_pop(lua, 1);
    schema->op = sc_library_op(schema->name);
    if (!schema->op && !*schema->text)
        luaL_error(lua, "ops/%s.lua: the module has no 'keys'", schema->name);
    if (!schema->op && sc_op_learn(schema->text, &schema->op) != SHAPECUT_OK)
        luaL_error(lua, "ops/%s.lua: %s", schema->name, shapecut_last_error());
}

void sc_read_facts(lua_State *lua, sc_facts *facts) {
    enum { MOST_DRAWS = 1024 };
    facts->tolerance = sc_read_number(lua, "tolerance");
    facts->bytes = sc_read_number(lua, "bytes");
    facts->has_reference = read_flag(lua, "has_reference");
    facts->reads_part = read_flag(lua, "reads_part");
    sc_read_text(lua, "independent", facts->independent, sizeof facts->independent);
    facts->unit = read_u32(lua, "unit");
    facts->draws = read_integer(lua, "draws", MOST_DRAWS);
    const int key = sc_op_key(facts->signature.problem.op, facts->independent);
    if (*facts->independent && (key == SC_NONE || !sc_key_is_number(&facts->signature.problem.op->keys[key])))
        luaL_error(lua, "'independent' names %s, which is no dimension of the op", facts->independent);
    if (!facts->unit || !facts->draws)
        luaL_error(lua, "'unit' and 'draws' must be at least 1");
    push_list(lua, "operands", SC_MAX_OPERANDS);
    for (size_t i = 0; i < SC_MAX_OPERANDS && sc_push_element(lua, i); i++, lua_pop(lua, 1))
        facts->operands[i] = (sc_operand_facts){sc_read_number(lua, "tolerance"), read_flag(lua, "as_bytes"),
                                                read_flag(lua, "repacked"), read_flag(lua, "sparse"),
                                                read_flag(lua, "repeats_rows")};
    lua_pop(lua, 1);
}

void sc_read_changes(lua_State *lua, sc_problem *problem) {
    for (const sc_key *key = problem->op->keys; key < problem->op->keys + problem->op->key_count; key++) {
        const bool changed = lua_getfield(lua, -1, key->name) != LUA_TNIL;
        lua_pop(lua, 1);
        char word[SC_WORD_BYTES];
        if (changed && sc_key_is_number(key)) {
            sc_problem_put_number(problem, key->name, (int64_t)read_integer(lua, key->name, LUA_MAXINTEGER));
        } else if (changed) {
            sc_read_text(lua, key->name, word, sizeof word);
            sc_problem_put_word(problem, key->name, word);
        }
    }
}

static uint32_t read_guards(lua_State *lua, const sc_op *op, sc_guard *guards) {
    const uint32_t count = push_list(lua, "guards", SC_MAX_GUARDS);
    for (size_t i = 0; i < count && sc_push_element(lua, i); i++, lua_pop(lua, 1)) {
        guards[i].slot = read_slot(lua, op, "name");
        guards[i].least = read_integer(lua, "least", LUA_MAXINTEGER);
        guards[i].most = read_integer(lua, "most", LUA_MAXINTEGER);
        guards[i].multiple = read_integer(lua, "multiple", LUA_MAXINTEGER);
        if (guards[i].most == LUA_MAXINTEGER)
            guards[i].most = UINT64_MAX;
    }
    lua_pop(lua, 1);
    return count;
}

static sc_axis read_axis(lua_State *lua, const sc_op *op) {
    return (sc_axis){read_slot(lua, op, "name"), read_u32(lua, "per"), read_u32(lua, "most")};
}

static void read_map(lua_State *lua, const sc_op *op, sc_map *map) {
    map->address = read_slot(lua, op, "address");
    map->element_bytes = read_u32(lua, "element_bytes");
    map->swizzle_bytes = read_u32(lua, "swizzle_bytes");
    map->rank = push_list(lua, "dimensions", SC_MAX_MAP_RANK);
    for (size_t i = 0; i < SC_MAX_MAP_RANK && sc_push_element(lua, i); i++, lua_pop(lua, 1))
        map->dimensions[i] = (sc_dimension){read_axis(lua, op), read_slot(lua, op, "stride"),
                                            read_u32(lua, "times"), read_u32(lua, "box")};
    lua_pop(lua, 1);
}

static void read_launch(lua_State *lua, sc_launch *launch) {
    const sc_op *op = launch->op;
    launch->threads = read_u32(lua, "threads");
    launch->shared_bytes = read_u32(lua, "shared_bytes");
    launch->cluster = read_u32(lua, "cluster");
    launch->waits = read_flag(lua, "waits");
    launch->has_carveout = read_flag(lua, "has_carveout");
    launch->carveout = launch->has_carveout ? read_u32(lua, "carveout") : 0;
    const uint32_t axes = push_list(lua, "grid", SC_COUNT(launch->grid));
    for (size_t i = 0; i < axes && sc_push_element(lua, i); i++, lua_pop(lua, 1))
        /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): push_list does not return a greater count */
        launch->grid[i] = read_axis(lua, op);
    lua_pop(lua, 1);
    launch->argument_count = push_list(lua, "arguments", SC_MAX_ARGUMENTS);
    for (size_t i = 0; i < launch->argument_count && sc_push_element(lua, i); i++, lua_pop(lua, 1))
        launch->arguments[i] = read_slot(lua, op, "name");
    lua_pop(lua, 1);
    launch->guard_count = read_guards(lua, op, launch->guards);
    launch->map_count = push_list(lua, "maps", SC_MAX_MAPS);
    for (size_t i = 0; i < SC_MAX_MAPS && sc_push_element(lua, i); i++, lua_pop(lua, 1))
        read_map(lua, op, &launch->maps[i]);
    lua_pop(lua, 1);
    if (!sc_launch_is_sound(launch))
        luaL_error(lua, "the launch description is beyond the runtime's limits, or divides by 0");
}

static void append_field(lua_State *lua, const char *field, sc_buffer *text) {
    push_field(lua, field, LUA_TSTRING);
    sc_buffer_append(text, lua_tostring(lua, -1), lua_rawlen(lua, -1));
    lua_pop(lua, 1);
}

void sc_read_source(lua_State *lua, sc_source *source) {
    sc_read_text(lua, "entry", source->entry, sizeof source->entry);
    sc_read_text(lua, "tags", source->tags, sizeof source->tags);
    read_launch(lua, &source->launch);
    append_field(lua, "header", &source->text);
    source->code_start = source->text.size;
    append_field(lua, "code", &source->text);
}

void sc_read_general(lua_State *lua, sc_general *general) {
    char pattern[SC_PROBLEM_BYTES];
    sc_read_text(lua, "pattern", pattern, sizeof pattern);
    if (sc_pattern_parse(pattern, &general->pattern) != SHAPECUT_OK)
        luaL_error(lua, "the general kernel '%s': %s", pattern, shapecut_last_error());
    sc_read_text(lua, "variant", general->variant, sizeof general->variant);
    sc_read_text(lua, "tags", general->tags, sizeof general->tags);
    general->built_in = read_flag(lua, "built_in");
    general->off_path = read_flag(lua, "off_path");
    general->guard_count = read_guards(lua, general->pattern.op, general->guards);
}
