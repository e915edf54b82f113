#include "gen/lua/arrays.h"

#include "gen/lua/generator.h"

#include <lauxlib.h>
#include <stdlib.h>
#include <string.h>

#define TYPE_NAME "operand"

/* Lua has its own copy, since a template may keep it after the call. */
typedef struct {
    char name[SC_WORD_BYTES];
    size_t length, period;
    bool writable, integers;
    bool sparse;     /* what is written goes to a table, which is the user value */
    double values[]; /* followed by a byte for each, which is 1 once it has been written */
} array;

static unsigned char *marks_of(array *own) {
    return (unsigned char *)(own->values + own->period);
}

static size_t place_of(lua_State *lua, const array *own) {
    int whole = 0;
    const lua_Integer index = lua_tointegerx(lua, 2, &whole);
    if (!whole || index < 0 || (size_t)index >= own->length)
        luaL_error(lua, "%s has the elements 0 to %I, and no element %s", own->name,
                   (lua_Integer)own->length - 1, luaL_tolstring(lua, 2, NULL));
    return (size_t)index < own->period ? (size_t)index : (size_t)index % own->period;
}

static void push_value(lua_State *lua, double value, bool integer) {
    lua_Integer whole = 0;
    if (integer && lua_numbertointeger(value, &whole) && (double)whole == value)
        lua_pushinteger(lua, whole);
    else
        lua_pushnumber(lua, value);
}

/* The arguments from `at` on are an array and an index, from which `count` elements must lie within it. */
static array *run_at(lua_State *lua, int at, lua_Integer count, size_t *place) {
    array *own = luaL_checkudata(lua, at, TYPE_NAME);
    const lua_Integer first = luaL_checkinteger(lua, at + 1);
    if (first < 0 || count < 0 || (size_t)first > own->length || (size_t)count > own->length - (size_t)first)
        luaL_error(lua, "%s has %I elements, so %I from element %I on are too many", own->name,
                   (lua_Integer)own->length, count, first);
    *place = count ? (size_t)first % own->period : 0;
    return own;
}

static size_t after(const array *own, size_t place) {
    return place + 1 == own->period ? 0 : place + 1;
}

/* a:dot(i, b, j, count) */
static int dot(lua_State *lua) {
    size_t i = 0, j = 0;
    lua_Integer count = luaL_checkinteger(lua, 5);
    const array *a = run_at(lua, 1, count, &i), *b = run_at(lua, 3, count, &j);
    double sum = 0;
    for (; count; count--, i = after(a, i), j = after(b, j))
        sum += a->values[i] * b->values[j];
    lua_pushnumber(lua, sum);
    return 1;
}

/* a:add(i, b, j, count, factor) */
static int add(lua_State *lua) {
    size_t i = 0, j = 0;
    lua_Integer count = luaL_checkinteger(lua, 5);
    const double factor = luaL_checknumber(lua, 6);
    array *a = run_at(lua, 1, count, &i);
    const array *b = run_at(lua, 3, count, &j);
    if (!a->writable || a->sparse)
        luaL_error(lua, "%s cannot be written here", a->name);
    for (; count; count--, i = after(a, i), j = after(b, j))
        a->values[i] += factor * b->values[j];
    return 0;
}

/* a:period() */
static int period(lua_State *lua) {
    lua_pushinteger(lua, (lua_Integer)((const array *)luaL_checkudata(lua, 1, TYPE_NAME))->period);
    return 1;
}

/* a:copy(), which may be written */
static int copy(lua_State *lua) {
    const array *from = luaL_checkudata(lua, 1, TYPE_NAME);
    const size_t bytes = sizeof *from + from->period * (sizeof(double) + 1);
    array *own = memcpy(lua_newuserdatauv(lua, bytes, 1), from, bytes);
    own->writable = true;
    own->sparse = false;
    luaL_setmetatable(lua, TYPE_NAME);
    return 1;
}

static int get(lua_State *lua) {
    static const luaL_Reg methods[] = {{"dot", dot}, {"add", add}, {"period", period}, {"copy", copy}};
    const array *own = luaL_checkudata(lua, 1, TYPE_NAME);
    for (size_t i = 0; lua_type(lua, 2) == LUA_TSTRING && i < SC_COUNT(methods); i++)
        if (strcmp(lua_tostring(lua, 2), methods[i].name) == 0) {
            lua_pushcfunction(lua, methods[i].func);
            return 1;
        }
    push_value(lua, own->values[place_of(lua, own)], own->integers);
    return 1;
}

static int set(lua_State *lua) {
    array *own = luaL_checkudata(lua, 1, TYPE_NAME);
    if (!own->writable)
        luaL_error(lua, "%s cannot be written here", own->name);
    const size_t place = place_of(lua, own);
    const double value = luaL_checknumber(lua, 3);
    if (own->sparse) {
        lua_getiuservalue(lua, 1, 1);
        lua_pushnumber(lua, value);
        lua_seti(lua, -2, lua_tointeger(lua, 2));
    } else {
        own->values[place] = value;
        marks_of(own)[place] = 1;
    }
    return 0;
}

static int length(lua_State *lua) {
    lua_pushinteger(lua, (lua_Integer)((const array *)luaL_checkudata(lua, 1, TYPE_NAME))->length);
    return 1;
}

static void push_array(lua_State *lua, const sc_array *given) {
    static const luaL_Reg methods[] = {
        {"__index", get}, {"__newindex", set}, {"__len", length}, {NULL, NULL}};
    array *own = lua_newuserdatauv(lua, sizeof *own + given->period * (sizeof(double) + 1), 1);
    lua_newtable(lua);
    lua_setiuservalue(lua, -2, 1);
    *own =
        (array){"", given->length, given->period, given->writable, given->integers, given->changes != NULL};
    strncat(own->name, given->name, sizeof own->name - 1);
    memcpy(own->values, given->values, given->period * sizeof(double));
    memset(marks_of(own), 0, given->period);
    if (luaL_newmetatable(lua, TYPE_NAME)) {
        luaL_setfuncs(lua, methods, 0);
        lua_pushboolean(lua, false);
        lua_setfield(lua, -2, "__metatable");
    }
    lua_setmetatable(lua, -2);
}

void sc_push_arrays(lua_State *lua, void *arrays) {
    const sc_arrays *list = arrays;
    lua_newtable(lua);
    for (const sc_array *given = list->items; given < list->items + list->count; given++) {
        if (given->length == SC_A_NUMBER)
            push_value(lua, *given->values, given->integers);
        else
            push_array(lua, given);
        lua_setfield(lua, -2, given->name);
    }
}

static int by_index(const void *a, const void *b) {
    const size_t left = ((const sc_change *)a)->index, right = ((const sc_change *)b)->index;
    return (left > right) - (left < right);
}

static void read_changes(lua_State *lua, sc_changes *changes) {
    lua_getiuservalue(lua, -1, 1);
    for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1))
        *SC_PUSH(changes) = (sc_change){(size_t)lua_tointeger(lua, -2), lua_tonumber(lua, -1)};
    lua_pop(lua, 1);
    if (changes->count)
        qsort(changes->items, changes->count, sizeof *changes->items, by_index);
}

static void read_array(lua_State *lua, sc_array *wanted) {
    array *own = luaL_testudata(lua, -1, TYPE_NAME);
    if (wanted->length == SC_A_NUMBER && lua_type(lua, -1) == LUA_TNUMBER) {
        *wanted->values = lua_tonumber(lua, -1);
    } else if (own && strcmp(own->name, wanted->name) == 0 && own->period == wanted->period) {
        memcpy(wanted->values, own->values, own->period * sizeof(double));
        wanted->all_written = !memchr(marks_of(own), 0, own->period);
        if (wanted->changes)
            read_changes(lua, wanted->changes);
    } else {
        luaL_error(lua, "data.%s was replaced by something of another kind", wanted->name);
    }
}

void sc_read_arrays(lua_State *lua, void *arrays) {
    const sc_arrays *list = arrays;
    for (sc_array *wanted = list->items; wanted < list->items + list->count; wanted++) {
        lua_getfield(lua, -1, wanted->name);
        if (wanted->writable)
            read_array(lua, wanted);
        lua_pop(lua, 1);
    }
}
