/* The Lua state that templates run in. It sees only the template files, read beforehand, and has limits on
 * its memory and on the time of each call. Beside Lua's pure functions it has:
 *
 *   require("families.mma")            the module in families/mma.lua
 *   render("families/mma.cu.in", t)    the template's text, with the fields of t as its variables
 *   modules("families")                the names of a folder's modules, in byte order
 *   merge(a, b, ...)                   a new table with the fields of them all */
#ifndef SC_SANDBOX_H
#define SC_SANDBOX_H

#include "gen/support/buffer.h"

#include <lua.h>

typedef struct sc_sandbox sc_sandbox;

/* A later folder's files replace those of the same name in an earlier one. */
shapecut_status sc_sandbox_open(const sc_strings *folders, sc_sandbox **sandbox);
void sc_sandbox_close(sc_sandbox *sandbox);

/* Runs `body` with `state` as its one argument, a light userdata. Any Lua error becomes
 * SHAPECUT_ERROR_INVALID, with Lua's message. After a call that had to be stopped inside one of Lua's C
 * functions, every later one fails as it did. */
shapecut_status sc_sandbox_run(sc_sandbox *sandbox, lua_CFunction body, void *state);

#endif
