/* Each function here asks the function of the same name in templates/core/host.lua. */
#include "gen/lua/generator.h"

#include "gen/lua/arrays.h"
#include "gen/lua/marshal.h"
#include "gen/lua/sandbox.h"
#include "gen/support/files.h"
#include "runtime/schema/bind.h"
#include "runtime/schema/known_ops.h"

#include <lauxlib.h>
#include <stdlib.h>
#include <string.h>

struct sc_generator {
    sc_sandbox *sandbox;
    sc_formats formats;
    sc_schemas schemas;
};

/* The arguments are those of `problem`, `target`, `text`, `numbers` and `push` that are set, in that order.
 * The host answers with a value for `read`, or with nil and the reason for a refusal. */
typedef struct {
    const char *function;
    const sc_problem *problem;
    const sc_target *target;
    const char *text;
    const lua_Integer *numbers;
    int number_count;
    void (*push)(lua_State *lua, void *answer);
    void (*read)(lua_State *lua, void *answer);
    void *answer;
    shapecut_status refusal;
    bool refused;
} question;

static int put_question(lua_State *lua) {
    question *asked = lua_touserdata(lua, 1);
    lua_getglobal(lua, "require");
    lua_pushstring(lua, "core.host");
    lua_call(lua, 1, 1);
    lua_getfield(lua, -1, asked->function);
    const int function = lua_gettop(lua);
    if (asked->problem)
        sc_push_problem(lua, asked->problem);
    if (asked->target)
        sc_push_target(lua, asked->target);
    if (asked->text)
        lua_pushstring(lua, asked->text);
    for (int i = 0; i < asked->number_count; i++)
        lua_pushinteger(lua, asked->numbers[i]);
    if (asked->push)
        asked->push(lua, asked->answer);
    lua_call(lua, lua_gettop(lua) - function, 2);
    asked->refused = lua_isnil(lua, -2);
    if (asked->refused)
        return lua_error(lua);
    lua_pop(lua, 1);
    asked->read(lua, asked->answer);
    return 0;
}

static shapecut_status ask(sc_generator *generator, question asked) {
    const shapecut_status status = sc_sandbox_run(generator->sandbox, put_question, &asked);
    return asked.refused && asked.refusal != SHAPECUT_OK ? asked.refusal : status;
}

static void read_formats(lua_State *lua, void *answer) {
    sc_formats *formats = answer;
    for (size_t i = 0; sc_push_element(lua, i); i++, lua_pop(lua, 1))
        sc_read_format(lua, SC_PUSH(formats));
}

static void read_schemas(lua_State *lua, void *answer) {
    sc_schemas *schemas = answer;
    for (size_t i = 0; sc_push_element(lua, i); i++, lua_pop(lua, 1))
        sc_read_schema(lua, SC_PUSH(schemas));
}

const sc_schemas *sc_generator_schemas(const sc_generator *generator) {
    return &generator->schemas;
}

shapecut_status sc_generator_open(const sc_strings *extra_folders, sc_generator **generator) {
    sc_strings folders = {0};
    *SC_PUSH(&folders) = sc_data_path("templates");
    for (size_t i = 0; extra_folders && i < extra_folders->count; i++)
        sc_strings_add(&folders, extra_folders->items[i]);
    sc_generator *opened = sc_allocate(1, sizeof *opened);
    shapecut_status status = sc_sandbox_open(&folders, &opened->sandbox);
    if (status == SHAPECUT_OK)
        status = ask(opened, (question){"formats", .read = read_formats, .answer = &opened->formats});
    if (status == SHAPECUT_OK)
        status = ask(opened, (question){"schemas", .read = read_schemas, .answer = &opened->schemas});
    if (status != SHAPECUT_OK)
        sc_generator_close(opened);
    *generator = status == SHAPECUT_OK ? opened : NULL;
    sc_strings_free(&folders);
    return status;
}

void sc_generator_close(sc_generator *generator) {
    if (!generator)
        return;
    if (generator->sandbox)
        sc_sandbox_close(generator->sandbox);
    for (size_t i = 0; i < generator->schemas.count; i++)
        free(generator->schemas.items[i].text);
    free(generator->schemas.items);
    free(generator->formats.items);
    free(generator);
}

sc_sandbox *sc_generator_sandbox(const sc_generator *generator) {
    return generator->sandbox;
}

static void read_left_out(lua_State *lua, void *answer) {
    sc_left_out *left_out = answer;
    const char *names = luaL_checkstring(lua, -1);
    if (strlen(names) >= sizeof left_out->names)
        luaL_error(lua, "the names to leave out may have %d characters in all",
                   (int)sizeof left_out->names - 1);
    memcpy(left_out->names, names, strlen(names) + 1);
}

shapecut_status sc_generator_leave_out(sc_generator *generator, const char *list, sc_left_out *left_out) {
    return ask(generator, (question){"leave_out", .text = list, .read = read_left_out, .answer = left_out});
}

static void read_target(lua_State *lua, void *answer) {
    sc_read_target(lua, answer);
}

shapecut_status sc_generator_target(sc_generator *generator, const char *name, sc_target *target) {
    return ask(generator, (question){"target", .text = name, .read = read_target, .answer = target});
}

static void read_targets(lua_State *lua, void *answer) {
    sc_targets *targets = answer;
    for (size_t i = 0; sc_push_element(lua, i); i++, lua_pop(lua, 1))
        sc_read_target(lua, SC_PUSH(targets));
}

shapecut_status sc_generator_targets(sc_generator *generator, sc_targets *targets) {
    return ask(generator, (question){"targets", .read = read_targets, .answer = targets});
}

static void read_families(lua_State *lua, void *answer) {
    sc_families *families = answer;
    for (size_t i = 0; sc_push_element(lua, i); i++, lua_pop(lua, 1))
        sc_read_family(lua, SC_PUSH(families));
}

shapecut_status sc_generator_families(sc_generator *generator, const sc_problem *problem,
                                      const sc_target *target, sc_families *families) {
    return ask(generator, (question){problem ? "standings" : "families", problem, target,
                                     .read = read_families, .answer = families});
}

shapecut_status sc_generator_target_of(sc_generator *generator, const sc_device *device, sc_target *target) {
    const shapecut_status status = sc_generator_target(generator, device->arch, target);
    if (status != SHAPECUT_OK && *device->unsupported)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "%s (%s) is not supported; %s", device->name, device->arch,
                       device->unsupported);
    SC_TRY(status);
    if (device->threads_per_sm && device->shared_bytes_per_sm) {
        target->threads_per_sm = device->threads_per_sm;
        target->shared_bytes_per_sm = device->shared_bytes_per_sm;
    }
    if (!device->driver || !device->driver->emulated) {
        target->sm_count = device->sm_count;
        target->shared_bytes_per_block = device->shared_bytes_per_block;
        target->warp_width = device->warp_width;
        target->bandwidth_gbs = device->bandwidth_gbs;
        target->cache_bytes = device->cache_bytes;
        target->memory_bytes = device->memory_bytes;
        memcpy(target->device, device->name, sizeof target->device);
    }
    return SHAPECUT_OK;
}

shapecut_status sc_generator_formats(sc_generator *generator, sc_formats *formats) {
    for (size_t i = 0; i < generator->formats.count; i++)
        *SC_PUSH(formats) = generator->formats.items[i];
    return SHAPECUT_OK;
}

static shapecut_status find_format(const void *state, const char *key, const char *name, sc_format *format) {
    const sc_generator *generator = state;
    for (size_t i = 0; i < generator->formats.count; i++)
        if (strcmp(generator->formats.items[i].name, name) == 0) {
            *format = generator->formats.items[i];
            return SHAPECUT_OK;
        }
    sc_set_error("%s=%s is not one of", key, name);
    for (size_t i = 0; i < generator->formats.count; i++)
        sc_set_error("%s%s %s", shapecut_last_error(), i ? "," : "", generator->formats.items[i].name);
    return SHAPECUT_ERROR_INVALID;
}

static void read_facts(lua_State *lua, void *answer) {
    sc_read_facts(lua, answer);
}

static shapecut_status check_schema(const sc_generator *generator, const sc_op *op) {
    for (const sc_schema *own = generator->schemas.items;
         own < generator->schemas.items + generator->schemas.count; own++)
        if (own->op == op && *own->text && strcmp(own->text, op->text) != 0)
            return sc_invalid(
                "ops/%s.lua declares other keys or operands than the library has compiled in; give "
                "the op a name of its own, or in shapecut's own tree run scripts/regenerate and build again",
                op->name);
    return SHAPECUT_OK;
}

/* What is updated moves twice, unless it is sparse, and a workspace stays in the cache. */
static double operand_bytes(const sc_facts *facts, const sc_values *values) {
    const sc_signature *signature = &facts->signature;
    const sc_op *op = signature->problem.op;
    double total = 0;
    for (int i = 0; i < op->operand_count; i++) {
        const sc_operand *operand = &op->operands[i];
        if (!sc_bind_takes(signature, i, values) || sc_operand_is_workspace(operand))
            continue;
        double bytes = (double)signature->types[i].block_bytes / signature->types[i].block_elements;
        for (int j = 0; j < operand->rank; j++)
            bytes *= (double)sc_op_evaluate(op, &operand->shape[j], values);
        total += operand->access == SHAPECUT_UPDATE && !facts->operands[i].sparse ? 2 * bytes : bytes;
    }
    return total;
}

shapecut_status sc_generator_facts(sc_generator *generator, const sc_problem *problem, sc_facts *facts) {
    *facts = (sc_facts){0};
    SC_TRY(check_schema(generator, problem->op));
    SC_TRY(sc_signature_make(problem, find_format, generator, &facts->signature));
    sc_values values;
    sc_bind_example(&facts->signature, SC_OWN_BATCH, &values);
    SC_TRY(sc_take_steps(&facts->signature, SC_AT_SIZES, true, &values));
    SC_TRY(ask(generator, (question){"facts", problem, .read = read_facts, .answer = facts}));
    if (facts->bytes < 0)
        facts->bytes = operand_bytes(facts, &values);
    return SHAPECUT_OK;
}

const sc_format *sc_facts_format(const sc_facts *facts, const char *operand) {
    return &facts->signature.types[sc_op_operand(facts->signature.problem.op, operand)];
}

typedef struct {
    const sc_problem *problem;
    sc_problems *similar;
} kinship;

static void read_similar(lua_State *lua, void *answer) {
    const kinship *wanted = answer;
    for (size_t i = 0; sc_push_element(lua, i); i++, lua_pop(lua, 1)) {
        sc_problem changed = *wanted->problem;
        sc_read_changes(lua, &changed);
        *SC_PUSH(wanted->similar) = changed;
    }
}

shapecut_status sc_generator_similar(sc_generator *generator, const sc_problem *problem,
                                     sc_problems *similar) {
    return ask(generator,
               (question){"similar", problem, .read = read_similar, .answer = &(kinship){problem, similar}});
}

static void read_variants(lua_State *lua, void *answer) {
    sc_variants *variants = answer;
    variants->defaults = (size_t)sc_read_number(lua, "defaults");
    for (size_t i = 0; sc_push_element(lua, i); i++, lua_pop(lua, 1))
        sc_strings_add(&variants->all, luaL_checkstring(lua, -1));
}

shapecut_status sc_generator_variants(sc_generator *generator, const sc_problem *problem,
                                      const sc_target *target, sc_variants *variants) {
    *variants = (sc_variants){0};
    return ask(generator, (question){"variants", problem, target, .read = read_variants, .answer = variants});
}

static void read_default(lua_State *lua, void *answer) {
    if (lua_toboolean(lua, -1))
        *(char **)answer = sc_sprintf("%s", luaL_checkstring(lua, -1));
}

shapecut_status sc_generator_default(sc_generator *generator, const sc_problem *problem,
                                     const sc_target *target, char **variant) {
    *variant = NULL;
    return ask(generator,
               (question){"default", problem, target, .read = read_default, .answer = (void *)variant});
}

static void read_source(lua_State *lua, void *answer) {
    sc_read_source(lua, answer);
}

shapecut_status sc_generator_emit(sc_generator *generator, const sc_problem *problem, const sc_target *target,
                                  const char *variant, sc_source *source) {
    *source = (sc_source){.launch.op = problem->op};
    const shapecut_status status =
        ask(generator, (question){"emit", problem, target, variant, .read = read_source, .answer = source,
                                  .refusal = SHAPECUT_ERROR_UNSUPPORTED});
    if (status != SHAPECUT_OK)
        sc_source_free(source);
    return status;
}

void sc_source_free(sc_source *source) {
    sc_buffer_free(&source->text);
}

static void read_generals(lua_State *lua, void *answer) {
    sc_generals *generals = answer;
    for (size_t i = 0; sc_push_element(lua, i); i++, lua_pop(lua, 1))
        sc_read_general(lua, SC_PUSH(generals));
}

shapecut_status sc_generator_generals(sc_generator *generator, const sc_target *target,
                                      sc_generals *generals) {
    return ask(generator,
               (question){"generals", .target = target, .read = read_generals, .answer = generals});
}

typedef struct {
    unsigned char *blocks;
    double *values;
    size_t bytes, value_count;
} sample;

static void read_values(lua_State *lua, void *answer) {
    const sample *wanted = answer;
    for (size_t i = 0; i < wanted->value_count && sc_push_element(lua, i); i++, lua_pop(lua, 1))
        wanted->values[i] = lua_tonumber(lua, -1);
}

static void read_sample(lua_State *lua, void *answer) {
    const sample *wanted = answer;
    lua_getfield(lua, -1, "blocks");
    if (!lua_isstring(lua, -1) || lua_rawlen(lua, -1) != wanted->bytes ||
        lua_rawlen(lua, -2) != wanted->value_count)
        luaL_error(lua, "a format's 'random' or 'values' disagrees with its block size");
    memcpy(wanted->blocks, lua_tostring(lua, -1), wanted->bytes);
    lua_pop(lua, 1);
    read_values(lua, answer);
}

/* NOLINTBEGIN(readability-non-const-parameter): the readers write through these */
shapecut_status sc_generator_sample(sc_generator *generator, const sc_format *format, uint32_t seed,
                                    size_t count, unsigned char *blocks, double *values) {
    const lua_Integer numbers[] = {seed, (lua_Integer)count};
    sample wanted = {blocks, values, count * format->block_bytes, count * format->block_elements};
    return ask(generator,
               (question){"sample", .text = format->name, .numbers = numbers,
                          .number_count = SC_COUNT(numbers), .read = read_sample, .answer = &wanted});
}

static void push_blocks(lua_State *lua, void *answer) {
    const sample *given = answer;
    lua_pushlstring(lua, (const char *)given->blocks, given->bytes);
}

shapecut_status sc_generator_decode(sc_generator *generator, const sc_format *format, size_t count,
                                    const unsigned char *blocks, double *values) {
    sample given = {(unsigned char *)blocks, values, count * format->block_bytes,
                    count * format->block_elements};
    return ask(generator, (question){"decode", .text = format->name, .push = push_blocks, .read = read_values,
                                     .answer = &given});
}

shapecut_status sc_generator_fill(sc_generator *generator, const sc_problem *problem, size_t draw,
                                  sc_arrays *data) {
    return ask(generator,
               (question){"fill", problem, .numbers = &(lua_Integer){(lua_Integer)draw}, .number_count = 1,
                          .push = sc_push_arrays, .read = sc_read_arrays, .answer = data});
}

shapecut_status sc_generator_reference(sc_generator *generator, const sc_problem *problem, sc_arrays *data) {
    return ask(generator, (question){"reference", problem, .push = sc_push_arrays, .read = sc_read_arrays,
                                     .answer = data});
}

typedef struct {
    uint32_t *order;
    size_t bytes;
} tile;

static void read_order(lua_State *lua, void *answer) {
    const tile *wanted = answer;
    for (size_t i = 0; i < wanted->bytes && sc_push_element(lua, i); i++, lua_pop(lua, 1))
        wanted->order[i] = (uint32_t)lua_tointeger(lua, -1);
}

shapecut_status sc_generator_repack_order(sc_generator *generator, const sc_format *format, uint32_t *order) {
    if (!format->tile_rows)
        return sc_invalid("%s has no repacked layout", format->name);
    tile wanted = {order, format->tile_rows * sc_format_bytes(format, format->tile_length)};
    return ask(generator,
               (question){"repack_order", .text = format->name, .read = read_order, .answer = &wanted});
}
/* NOLINTEND(readability-non-const-parameter) */
