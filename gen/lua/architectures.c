/* Each question goes to the function of the same name in templates/core/model.lua. */
#include "gen/lua/architectures.h"

#include "gen/lua/marshal.h"
#include "gen/lua/sandbox.h"

#include <lauxlib.h>
#include <stdlib.h>

enum { MOST_DEPTH = 8, MOST_STOPS = 64 };

typedef struct {
    const shapecut_model *model;
    const sc_step_options *options;
    int32_t stops[MOST_STOPS];
    size_t stop_count;
    void *answer;
    char *refusal;
} question;

/* ---- The model as Lua sees it: ModelFile in templates/pieces/model/settings.lua ---- */

/* JSON's null is a null pointer, and so is whatever lies deeper than any setting does. */
/* NOLINTNEXTLINE(misc-no-recursion): at most MOST_DEPTH levels */
static void push_json(lua_State *lua, json_t *value, int depth) {
    luaL_checkstack(lua, 3, NULL);
    if (json_is_number(value)) {
        lua_pushnumber(lua, json_number_value(value));
    } else if (json_is_string(value)) {
        lua_pushstring(lua, json_string_value(value));
    } else if (json_is_boolean(value)) {
        lua_pushboolean(lua, json_is_true(value));
    } else if (json_is_null(value) || depth == MOST_DEPTH) {
        lua_pushlightuserdata(lua, NULL);
    } else {
        lua_newtable(lua);
        for (size_t i = 0; i < json_array_size(value); i++) {
            push_json(lua, json_array_get(value, i), depth + 1);
            lua_rawseti(lua, -2, (lua_Integer)i + 1);
        }
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
            push_json(lua, json_object_iter_value(at), depth + 1);
            lua_setfield(lua, -2, json_object_iter_key(at));
        }
    }
}

static int read_setting(lua_State *lua) {
    const question *asked = lua_touserdata(lua, lua_upvalueindex(1));
    const json_t *value = sc_model_setting(asked->model, luaL_checkstring(lua, 1));
    char spelling[SC_SETTING_BYTES];
    if (!value)
        return 0;
    if (sc_setting_spell(value, spelling) != SHAPECUT_OK)
        return luaL_error(lua, "%s", shapecut_last_error());
    push_json(lua, (json_t *)value, 0);
    lua_pushstring(lua, spelling);
    return 2;
}

/* The fault is the model's, so the message does not get the template's file and line, as an error does. */
static int refuse(lua_State *lua) {
    question *asked = lua_touserdata(lua, lua_upvalueindex(1));
    const char *message = luaL_checkstring(lua, 1);
    if (!asked->refusal)
        asked->refusal = sc_sprintf("%s", message);
    return lua_error(lua);
}

static void append_integer(lua_State *lua, lua_Integer value) {
    lua_pushinteger(lua, value);
    lua_rawseti(lua, -2, (lua_Integer)lua_rawlen(lua, -2) + 1);
}

static void push_tensors(lua_State *lua, const sc_stored_tensors *tensors) {
    lua_newtable(lua);
    for (size_t i = 0; i < tensors->count; i++) {
        const sc_stored_tensor *tensor = &tensors->items[i];
        lua_createtable(lua, 0, 2);
        lua_pushstring(lua, tensor->type);
        lua_setfield(lua, -2, "type");
        lua_createtable(lua, (int)tensor->axes, 0);
        for (size_t axis = 0; axis < tensor->axes; axis++)
            append_integer(lua, tensor->sizes[axis]);
        lua_setfield(lua, -2, "shape");
        lua_setfield(lua, -2, tensor->name);
    }
}

static void push_keys(lua_State *lua, json_t *settings) {
    lua_newtable(lua);
    lua_Integer count = 0;
    for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at)) {
        lua_pushstring(lua, json_object_iter_key(at));
        lua_rawseti(lua, -2, ++count);
    }
}

/* Pushes the function, and its first argument. */
static void begin_call(lua_State *lua, const char *function, question *asked) {
    static const luaL_Reg functions[] = {{"setting", read_setting}, {"refuse", refuse}, {NULL, NULL}};
    lua_getglobal(lua, "require");
    lua_pushstring(lua, "core.model");
    lua_call(lua, 1, 1);
    lua_getfield(lua, -1, function);
    lua_newtable(lua);
    lua_pushlightuserdata(lua, asked);
    luaL_setfuncs(lua, functions, 1);
    lua_pushstring(lua, shapecut_model_format(asked->model));
    lua_setfield(lua, -2, "kind");
    lua_pushlightuserdata(lua, NULL);
    lua_setfield(lua, -2, "null");
    push_tensors(lua, &asked->model->tensors);
    lua_setfield(lua, -2, "tensors");
    push_keys(lua, asked->model->settings);
    lua_setfield(lua, -2, "keys");
}

static void end_call(lua_State *lua, int arguments) {
    lua_call(lua, arguments, 1);
    if (!lua_istable(lua, -1))
        luaL_error(lua, "a module in models/ gave a %s, and not a table", luaL_typename(lua, -1));
}

static shapecut_status ask(sc_generator *generator, lua_CFunction body, question *asked) {
    shapecut_status status = sc_sandbox_run(sc_generator_sandbox(generator), body, asked);
    if (asked->refusal)
        status = sc_invalid("%s", asked->refusal);
    free(asked->refusal);
    return status;
}

/* ---- Matrices ---- */

static int64_t read_size(lua_State *lua, const char *field) {
    const double size = sc_read_number(lua, field);
    if (!(size >= 1 && size <= SC_MAX_DIMENSION))
        return luaL_error(lua, "'%s' must be from 1 to 2^30", field);
    return (int64_t)size;
}

static void read_optional_text(lua_State *lua, const char *field, char *text, size_t room) {
    lua_getfield(lua, -1, field);
    snprintf(text, room, "%s", lua_isstring(lua, -1) ? lua_tostring(lua, -1) : "");
    lua_pop(lua, 1);
}

static void read_matrices(lua_State *lua, sc_matrices *matrices) {
    for (size_t i = 0; sc_push_element(lua, i); i++, lua_pop(lua, 2)) {
        sc_matrix *matrix = SC_PUSH(&matrices->list);
        sc_read_text(lua, "name", matrix->name, sizeof matrix->name);
        matrix->n = read_size(lua, "n");
        matrix->k = read_size(lua, "k");
        matrix->count = read_size(lua, "count");
        read_optional_text(lua, "weights", matrix->weights, sizeof matrix->weights);
        read_optional_text(lua, "scales", matrix->scales, sizeof matrix->scales);
        read_optional_text(lua, "skipped", matrix->skipped, sizeof matrix->skipped);
        lua_getfield(lua, -1, "bias");
        matrix->bias = lua_toboolean(lua, -1);
    }
}

static int ask_matrices(lua_State *lua) {
    question *asked = lua_touserdata(lua, 1);
    sc_matrices *matrices = asked->answer;
    begin_call(lua, "matrices", asked);
    end_call(lua, 1);
    matrices->heads = read_size(lua, "heads");
    matrices->kv_heads = read_size(lua, "kv_heads");
    read_matrices(lua, matrices);
    return 0;
}

static int ask_packed_matrices(lua_State *lua) {
    question *asked = lua_touserdata(lua, 1);
    begin_call(lua, "packed_matrices", asked);
    end_call(lua, 1);
    read_matrices(lua, asked->answer);
    return 0;
}

shapecut_status sc_packed_matrices(sc_generator *generator, const shapecut_model *model,
                                   sc_matrices *matrices) {
    return ask(generator, ask_packed_matrices, &(question){.model = model, .answer = matrices});
}

shapecut_status sc_architecture_matrices(sc_generator *generator, const shapecut_model *config,
                                         sc_matrices *matrices) {
    return ask(generator, ask_matrices, &(question){.model = config, .answer = matrices});
}

/* ---- Steps ---- */

static void set_integers(lua_State *lua, const char *field, const sc_integers *values) {
    lua_newtable(lua);
    for (size_t i = 0; i < values->count; i++)
        append_integer(lua, values->items[i]);
    lua_setfield(lua, -2, field);
}

static void push_options(lua_State *lua, const question *asked) {
    lua_newtable(lua);
    lua_pushstring(lua, asked->options->mix);
    lua_setfield(lua, -2, "mix");
    set_integers(lua, "batches", &asked->options->batches);
    set_integers(lua, "contexts", &asked->options->contexts);
    lua_newtable(lua);
    for (size_t i = 0; i < asked->stop_count; i++)
        append_integer(lua, asked->stops[i]);
    lua_setfield(lua, -2, "stops");
}

static void read_strings(lua_State *lua, const char *field, sc_strings *strings) {
    lua_getfield(lua, -1, field);
    for (size_t i = 0; sc_push_element(lua, i); i++, lua_pop(lua, 1))
        sc_strings_add(strings, luaL_checkstring(lua, -1));
    lua_pop(lua, 1);
}

static int ask_step(lua_State *lua) {
    question *asked = lua_touserdata(lua, 1);
    sc_step_text *text = asked->answer;
    begin_call(lua, "step", asked);
    push_options(lua, asked);
    end_call(lua, 2);
    read_strings(lua, "labels", &text->labels);
    read_strings(lua, "notes", &text->notes);
    if (lua_getfield(lua, -1, "program") != LUA_TSTRING)
        return luaL_error(lua, "a module in models/ gave a step with no 'program'");
    text->program = sc_sprintf("%s", lua_tostring(lua, -1));
    return 0;
}

shapecut_status sc_architecture_step(sc_generator *generator, const shapecut_model *model,
                                     const sc_step_options *options, sc_step_text *text) {
    question asked = {.model = model, .options = options, .answer = text};
    SC_TRY(shapecut_model_stop_tokens(model, asked.stops, MOST_STOPS, &asked.stop_count));
    if (asked.stop_count > MOST_STOPS)
        return sc_invalid("the model has %zu stop tokens, and the limit is %d", asked.stop_count, MOST_STOPS);
    return ask(generator, ask_step, &asked);
}

void sc_step_text_free(sc_step_text *text) {
    free(text->program);
    sc_strings_free(&text->labels);
    sc_strings_free(&text->notes);
    *text = (sc_step_text){0};
}
