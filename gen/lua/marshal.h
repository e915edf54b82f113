/* Carries the generator's structs to and from Lua. The readers look at the table on top of the stack, leave
 * the stack as it was, and raise a Lua error if a field is missing or out of range. */
#ifndef SC_MARSHAL_H
#define SC_MARSHAL_H

#include "gen/lua/generator.h"

#include <lua.h>

/* A key spelt "*" becomes `false`. */
void sc_push_problem(lua_State *lua, const sc_problem *problem);
void sc_push_target(lua_State *lua, const sc_target *target);

double sc_read_number(lua_State *lua, const char *field);
void sc_read_text(lua_State *lua, const char *field, char *text, size_t size);
void sc_read_target(lua_State *lua, sc_target *target);
void sc_read_family(lua_State *lua, sc_family *family);
void sc_read_format(lua_State *lua, sc_format *format);
void sc_read_schema(lua_State *lua, sc_schema *schema);
void sc_read_facts(lua_State *lua, sc_facts *facts);

/* The table has some of the problem's keys. */
void sc_read_changes(lua_State *lua, sc_problem *problem);

/* The launch has its op already. */
void sc_read_source(lua_State *lua, sc_source *source);
void sc_read_general(lua_State *lua, sc_general *general);

/* Pushes element `index` of the list on top of the stack; or pushes nothing, and returns false, past its end.
 */
bool sc_push_element(lua_State *lua, size_t index);

#endif
