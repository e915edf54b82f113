/* Carries an sc_arrays to an op's `fill` or `reference`, and back. In Lua it is a table in which each operand
 * is a flat array, indexed from 0 as in the kernel, and each scalar or size a number. */
#ifndef SC_ARRAYS_H
#define SC_ARRAYS_H

#include <lua.h>

void sc_push_arrays(lua_State *lua, void *arrays);

/* From the table on top of the stack. */
void sc_read_arrays(lua_State *lua, void *arrays);

#endif
