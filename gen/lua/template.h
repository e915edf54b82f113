/* Translates a template to Lua, line for line, so that Lua's line numbers are the template's.
 *
 * A line whose first visible character is % is Lua. Any other line becomes a call of `line`, with its text
 * and the source and value of each ${expression} as arguments. */
#ifndef SC_TEMPLATE_H
#define SC_TEMPLATE_H

#include "gen/support/buffer.h"

#include <lua.h>

/* The Lua takes two arguments: the template's variables, and the function `line`. */
shapecut_status sc_template_translate(const char *path, const char *text, size_t size, sc_buffer *lua);

/* `line`, as a closure whose upvalues are the list that collects the output, and its bytes so far. */
int sc_template_line(lua_State *lua);

#endif
