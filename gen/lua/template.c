#include "gen/lua/template.h"

#include <lauxlib.h>
#include <stdbool.h>
#include <string.h>

static void put_quoted(sc_buffer *lua, const char *text, const char *end) {
    sc_buffer_append(lua, "\"", 1);
    for (; text < end; text++)
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
            sc_buffer_printf(lua, "\\%03d", *text);
        else
            sc_buffer_append(lua, text, 1);
    sc_buffer_append(lua, "\"", 1);
}

/* The brace that closes an expression, or NULL. Braces inside it nest, and those in its strings do not count.
 */
static const char *closing_brace(const char *at, const char *end) {
    char quote = 0;
    for (int depth = 0; at < end; at++) {
        if (quote && *at == '\\' && at + 1 < end)
            at++;
        else if (quote)
            quote = (char)(*at == quote ? 0 : quote);
        else if (*at == '"' || *at == '\'')
            quote = *at;
        else if (*at == '{')
            depth++;
        else if (*at == '}' && depth-- == 0)
            return at;
    }
    return NULL;
}

static bool put_text_line(sc_buffer *lua, const char *at, const char *end) {
    sc_buffer_printf(lua, "_line(");
    for (const char *open = NULL; (open = memmem(at, (size_t)(end - at), "${", 2));) {
        const char *close = closing_brace(open + 2, end);
        if (!close)
            return false;
        put_quoted(lua, at, open);
        sc_buffer_append(lua, ",", 1);
        put_quoted(lua, open, close + 1);
        sc_buffer_printf(lua, ",(%.*s),", (int)(close - open - 2), open + 2);
        at = close + 1;
    }
    put_quoted(lua, at, end);
    sc_buffer_append(lua, ");", 2);
    return true;
}

shapecut_status sc_template_translate(const char *path, const char *text, size_t size, sc_buffer *lua) {
    sc_buffer_printf(lua, "local _ENV, _line = ...; ");
    const char *const last = text + size;
    for (int number = 1; text < last; number++) {
        const char *newline = memchr(text, '\n', (size_t)(last - text));
        const char *end = newline ? newline : last;
        if (end > text && end[-1] == '\r')
            end--;
        const char *visible = text;
        while (visible < end && (*visible == ' ' || *visible == '\t'))
            visible++;
        if (visible < end && *visible == '%')
            sc_buffer_append(lua, visible + 1, (size_t)(end - visible - 1));
        else if (!put_text_line(lua, text, end))
            return sc_invalid("%s:%d: ${ is not closed on its line", path, number);
        sc_buffer_append(lua, "\n", 1);
        text = newline ? newline + 1 : last;
    }
    return SHAPECUT_OK;
}

/* The later lines of a value take the indentation of the line that it stands in. */
static void add_indented(luaL_Buffer *out, const char *value, const char *indent, size_t indent_size) {
    for (; *value; value++) {
        luaL_addchar(out, *value);
        if (*value == '\n' && value[1] && value[1] != '\n')
            luaL_addlstring(out, indent, indent_size);
    }
}

/* Joining the lines comes after the template has ended, when a failure could no longer name its line. */
static void count_output(lua_State *lua, size_t bytes) {
    enum { MOST_MIB = 4 };
    const lua_Integer total = lua_tointeger(lua, lua_upvalueindex(2)) + (lua_Integer)bytes + 1;
    if (total > MOST_MIB << 20)
        luaL_error(lua, "a template may write at most %d MiB", MOST_MIB);
    lua_pushinteger(lua, total);
    lua_replace(lua, lua_upvalueindex(2));
}

int sc_template_line(lua_State *lua) {
    const int count = lua_gettop(lua);
    const char *first = luaL_checkstring(lua, 1);
    for (int i = 3; i <= count; i += 3)
        if (lua_type(lua, i) != LUA_TSTRING && !lua_isinteger(lua, i))
            return luaL_error(lua, "%s is %s, but must be a string or a whole number",
                              lua_tostring(lua, i - 1),
                              lua_isnumber(lua, i) ? "a float" : luaL_typename(lua, i));
    luaL_Buffer out;
    luaL_buffinit(lua, &out);
    luaL_addstring(&out, first);
    for (int i = 3; i < count; i += 3) {
        add_indented(&out, lua_tostring(lua, i), first, strspn(first, " \t"));
        luaL_addstring(&out, luaL_checkstring(lua, i + 1));
    }
    luaL_pushresult(&out);
    count_output(lua, lua_rawlen(lua, -1));
    lua_rawseti(lua, lua_upvalueindex(1), (lua_Integer)lua_rawlen(lua, lua_upvalueindex(1)) + 1);
    return 0;
}
