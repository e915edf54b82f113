#include "gen/lua/sandbox.h"

#include "gen/lua/heap.h"
#include "gen/lua/template.h"
#include "gen/lua/watchdog.h"
#include "gen/support/environment.h"
#include "gen/support/files.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define TIME_VARIABLE "SHAPECUT_TEMPLATE_SECONDS"

enum { MOST_FILE_BYTES = 1 << 20, MOST_MEMORY_MIB = 256, DEFAULT_SECONDS = 20 };

/* Lua collects garbage when its heap has grown to this. Its default of 200 slows every start of the tool. */
enum { COLLECT_AT_PERCENT = 400 };

typedef struct {
    char *name; /* "families/mma.lua" */
    char *path;
    sc_buffer lua;
    bool added; /* by a folder other than the first */
} script;

struct sc_sandbox {
    lua_State *lua;
    SC_LIST(script) scripts;
    sc_heap heap;
    double seconds;
    char *abandoned; /* the message, once the state can no longer be used */
};

static sc_sandbox *sandbox_of(lua_State *lua) {
    return *(sc_sandbox **)lua_getextraspace(lua);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* A module's name becomes part of identifiers, variants and file names. */
static bool is_well_named(const char *file) {
    const size_t stem = strspn(file, "abcdefghijklmnopqrstuvwxyz0123456789_");
    return file[stem] == '.' && !file[stem + strspn(file + stem, "abcdefghijklmnopqrstuvwxyz.")];
}

static shapecut_status load_script(script *read, bool is_template) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    sc_buffer text = {0};
    shapecut_status status = sc_file_read(read->path + 1, MOST_FILE_BYTES, &text);
    if (status == SHAPECUT_OK) {
        const size_t mark = strlen(byte_order_mark);
        const size_t start = strncmp(text.data, byte_order_mark, mark) == 0 ? mark : 0;
        if (is_template)
            status = sc_template_translate(read->path + 1, text.data + start, text.size - start, &read->lua);
        else
            sc_buffer_append(&read->lua, text.data + start, text.size - start);
    }
    sc_buffer_free(&text);
    return status;
}

static shapecut_status read_script(sc_sandbox *sandbox, const char *root, const char *folder,
                                   const char *file) {
    const bool is_template = ends_with(file, ".in");
    if (!is_template && !ends_with(file, ".lua"))
        return SHAPECUT_OK;
    if (!is_well_named(file))
        return sc_invalid("%s/%s/%s: a template's name has only lower-case letters, digits and '_'", root,
                          folder, file);
    script *read = SC_PUSH(&sandbox->scripts);
    read->name = sc_sprintf("%s/%s", folder, file);
    read->path = sc_sprintf("@%s/%s", root, read->name); /* Lua takes a name with an @ for a file's */
    return load_script(read, is_template);
}

/* Only pieces/ has folders of its own, which are added to `folders`. A name that is no folder is passed over.
 */
static shapecut_status read_folder(sc_sandbox *sandbox, const char *root, const char *folder,
                                   sc_strings *folders) {
    char *path = sc_sprintf("%s/%s", root, folder);
    sc_strings files = {0};
    struct stat about;
    shapecut_status status = SHAPECUT_OK;
    if (stat(path, &about) == 0 && S_ISDIR(about.st_mode))
        status = sc_folder_list(path, &files);
    for (size_t i = 0; status == SHAPECUT_OK && i < files.count; i++) {
        status = read_script(sandbox, root, folder, files.items[i]);
        if (strcmp(folder, "pieces") == 0)
            *SC_PUSH(folders) = sc_sprintf("%s/%s", folder, files.items[i]);
    }
    sc_strings_free(&files);
    free(path);
    return status;
}

static shapecut_status read_root(sc_sandbox *sandbox, const char *root) {
    const size_t before = sandbox->scripts.count;
    sc_strings folders = {0};
    shapecut_status status = sc_folder_list(root, &folders);
    for (size_t i = 0; status == SHAPECUT_OK && i < folders.count; i++)
        status = read_folder(sandbox, root, folders.items[i], &folders);
    sc_strings_free(&folders);
    for (size_t i = before; i < sandbox->scripts.count; i++)
        sandbox->scripts.items[i].added = before > 0;
    if (status != SHAPECUT_OK)
        return sc_invalid("cannot read the templates: %s", shapecut_last_error());
    if (sandbox->scripts.count == before)
        return sc_invalid("%s has no templates; they go in its folders families/, formats/ or targets/",
                          root);
    return SHAPECUT_OK;
}

/* Of two with one name, that of the later folder. */
static const script *find_script(const sc_sandbox *sandbox, const char *name) {
    const script *found = NULL;
    for (size_t i = 0; i < sandbox->scripts.count; i++)
        if (strcmp(sandbox->scripts.items[i].name, name) == 0)
            found = &sandbox->scripts.items[i];
    return found;
}

static int has_file(lua_State *lua) {
    lua_pushboolean(lua, find_script(sandbox_of(lua), luaL_checkstring(lua, 1)) != NULL);
    return 1;
}

/* Pushes the compiled script, from the cache in the registry if it is there. */
static void push_script(lua_State *lua, const char *name) {
    luaL_getsubtable(lua, LUA_REGISTRYINDEX, "scripts");
    if (lua_getfield(lua, -1, name) == LUA_TNIL) {
        lua_pop(lua, 1);
        const script *found = find_script(sandbox_of(lua), name);
        if (!found)
            luaL_error(lua, "there is no %s among the templates", name);
        else if (luaL_loadbufferx(lua, found->lua.data, found->lua.size, found->path, "t") != LUA_OK)
            lua_error(lua);
        lua_pushvalue(lua, -1);
        lua_setfield(lua, -3, name);
    }
    lua_remove(lua, -2);
}

static int require(lua_State *lua) {
    const char *name = lua_pushfstring(lua, "%s.lua", luaL_gsub(lua, luaL_checkstring(lua, 1), ".", "/"));
    luaL_getsubtable(lua, LUA_REGISTRYINDEX, "modules");
    const int modules = lua_gettop(lua);
    if (lua_getfield(lua, modules, name) != LUA_TNIL)
        return 1;
    push_script(lua, name);
    lua_call(lua, 0, 1);
    if (lua_isnil(lua, -1))
        return luaL_error(lua, "%s returns nothing", name);
    lua_pushvalue(lua, -1);
    lua_setfield(lua, modules, name);
    return 1;
}

static int variable_or_global(lua_State *lua) {
    lua_pushvalue(lua, 2);
    if (lua_rawget(lua, lua_upvalueindex(1)) != LUA_TNIL)
        return 1;
    lua_pushglobaltable(lua);
    lua_pushvalue(lua, 2);
    if (lua_rawget(lua, -2) != LUA_TNIL)
        return 1;
    return luaL_error(lua, "'%s' is not declared", luaL_tolstring(lua, 2, NULL));
}

static int refuse_global(lua_State *lua) {
    return luaL_error(lua, "'%s' is not declared; use 'local'", luaL_tolstring(lua, 2, NULL));
}

/* Gives the table on top of the stack the fields of the table at `variables`, and then the globals. */
static void make_scope(lua_State *lua, int variables) {
    lua_newtable(lua);
    lua_pushvalue(lua, variables);
    lua_pushcclosure(lua, variable_or_global, 1);
    lua_setfield(lua, -2, "__index");
    lua_pushcfunction(lua, refuse_global);
    lua_setfield(lua, -2, "__newindex");
    lua_setmetatable(lua, -2);
}

static int render(lua_State *lua) {
    enum { NAME = 1, VARIABLES, LINES };
    luaL_checktype(lua, VARIABLES, LUA_TTABLE);
    lua_settop(lua, VARIABLES);
    lua_newtable(lua);
    push_script(lua, luaL_checkstring(lua, NAME));
    lua_newtable(lua);
    make_scope(lua, VARIABLES);
    lua_pushvalue(lua, LINES);
    lua_pushinteger(lua, 0);
    lua_pushcclosure(lua, sc_template_line, 2);
    lua_call(lua, 2, 0);
    luaL_Buffer out;
    luaL_buffinit(lua, &out);
    for (lua_Integer i = 1; i <= (lua_Integer)lua_rawlen(lua, LINES); i++) {
        lua_rawgeti(lua, LINES, i);
        luaL_addvalue(&out);
        luaL_addchar(&out, '\n');
    }
    luaL_pushresult(&out);
    return 1;
}

/* As a set, which the prelude sorts. */
static int module_set(lua_State *lua) {
    const char *prefix = lua_pushfstring(lua, "%s/", luaL_checkstring(lua, 1));
    const sc_sandbox *sandbox = sandbox_of(lua);
    lua_newtable(lua);
    for (size_t i = 0; i < sandbox->scripts.count; i++) {
        const char *name = sandbox->scripts.items[i].name;
        if (strncmp(name, prefix, strlen(prefix)) != 0 || !ends_with(name, ".lua") ||
            strchr(name + strlen(prefix), '/'))
            continue;
        lua_pushlstring(lua, name + strlen(prefix), strlen(name) - strlen(prefix) - strlen(".lua"));
        lua_pushboolean(lua, true);
        lua_rawset(lua, -3);
    }
    return 1;
}

static int furnish(lua_State *lua) {
    static const luaL_Reg libraries[] = {{LUA_GNAME, luaopen_base},
                                         {LUA_STRLIBNAME, luaopen_string},
                                         {LUA_TABLIBNAME, luaopen_table},
                                         {LUA_MATHLIBNAME, luaopen_math}};
    static const char *const withheld[] = {"collectgarbage", "dofile", "load", "loadfile",
                                           "pcall",          "print",  "warn", "xpcall"};
    for (size_t i = 0; i < SC_COUNT(libraries); i++)
        luaL_requiref(lua, libraries[i].name, libraries[i].func, true);
    for (size_t i = 0; i < SC_COUNT(withheld); i++) {
        lua_pushnil(lua);
        lua_setglobal(lua, withheld[i]);
    }
    lua_register(lua, "require", require);
    lua_register(lua, "render", render);
    push_script(lua, "core/prelude.lua");
    lua_pushcfunction(lua, module_set);
    lua_pushcfunction(lua, has_file);
    lua_call(lua, 2, 0);
    lua_pushglobaltable(lua);
    make_scope(lua, lua_gettop(lua));
    return 0;
}

/* A fault is likelier to be the user's than ours, and a family's than the core's. */
static int suspicion(const script *file) {
    return file->added ? 2 : strncmp(file->name, "core/", strlen("core/")) != 0;
}

/* The innermost of the most suspect calls, or NULL if no template was running. */
static const script *find_culprit(const sc_sandbox *sandbox, lua_State *thread, int *line) {
    enum { MOST_LEVELS = 200 };
    const script *culprit = NULL;
    lua_Debug call;
    for (int level = 0; level < MOST_LEVELS && lua_getstack(thread, level, &call); level++) {
        lua_getinfo(thread, "Sl", &call);
        for (size_t i = 0; i < sandbox->scripts.count; i++) {
            const script *file = &sandbox->scripts.items[i];
            if (strcmp(file->path, call.source) == 0 && (!culprit || suspicion(file) > suspicion(culprit))) {
                culprit = file;
                *line = call.currentline;
            }
        }
    }
    return culprit;
}

static void describe_failure(const sc_sandbox *sandbox, lua_State *thread, int result, bool overran) {
    if (overran)
        sc_set_error(
            "stopped after %g s of processor time; if this is no loop without end, raise " TIME_VARIABLE,
            sandbox->seconds);
    else if (result == LUA_ERRMEM)
        sc_set_error("stopped at %d MiB of memory", MOST_MEMORY_MIB);
    else
        sc_set_error("%s",
                     lua_type(thread, -1) == LUA_TSTRING ? lua_tostring(thread, -1) : "a template failed");
    int line = 0;
    const script *culprit = find_culprit(sandbox, thread, &line);
    if (!culprit)
        return;
    char *mention = sc_sprintf("%s:", culprit->name);
    if (overran || result == LUA_ERRMEM || (suspicion(culprit) && !strstr(shapecut_last_error(), mention)))
        sc_prefix_error("%s:%d", culprit->path + 1, line);
    free(mention);
}

/* Each run has a Lua thread of its own, since a thread that fails keeps its calls to be looked at. */
shapecut_status sc_sandbox_run(sc_sandbox *sandbox, lua_CFunction body, void *state) {
    if (sandbox->abandoned)
        return sc_invalid("%s", sandbox->abandoned);
    sandbox->heap.most = SIZE_MAX / 2; /* an error here would have nowhere to go */
    lua_State *thread = lua_newthread(sandbox->lua);
    sandbox->heap.most = (size_t)MOST_MEMORY_MIB << 20;
    lua_pushcfunction(thread, body);
    lua_pushlightuserdata(thread, state);
    int result = LUA_OK;
    const sc_watchdog_verdict verdict = sc_watchdog_resume(thread, 1, sandbox->seconds, &result);
    if (result != LUA_OK)
        describe_failure(sandbox, thread, result, verdict != SC_WATCHDOG_SLEPT);
    if (verdict == SC_WATCHDOG_ABANDONED) {
        sandbox->abandoned = sc_sprintf("%s", shapecut_last_error());
        return SHAPECUT_ERROR_INVALID;
    }
    lua_settop(sandbox->lua, 0);
    if (result == LUA_ERRMEM) /* a string's buffer is freed only by its finaliser */
        lua_gc(sandbox->lua, LUA_GCCOLLECT);
    return result == LUA_OK ? SHAPECUT_OK : SHAPECUT_ERROR_INVALID;
}

static shapecut_status start(sc_sandbox *sandbox, const sc_strings *folders) {
    sandbox->seconds = DEFAULT_SECONDS;
    SC_TRY(sc_environment_seconds(TIME_VARIABLE, &sandbox->seconds));
    for (size_t i = 0; i < folders->count; i++)
        SC_TRY(read_root(sandbox, folders->items[i]));
    sandbox->heap.most = (size_t)MOST_MEMORY_MIB << 20;
    sandbox->lua = sc_needed(lua_newstate(sc_heap_allocate, &sandbox->heap));
    *(sc_sandbox **)lua_getextraspace(sandbox->lua) = sandbox;
    lua_gc(sandbox->lua, LUA_GCINC, COLLECT_AT_PERCENT, 0, 0);
    return sc_sandbox_run(sandbox, furnish, NULL);
}

shapecut_status sc_sandbox_open(const sc_strings *folders, sc_sandbox **sandbox) {
    *sandbox = sc_allocate(1, sizeof **sandbox);
    const shapecut_status status = start(*sandbox, folders);
    if (status != SHAPECUT_OK) {
        sc_sandbox_close(*sandbox);
        *sandbox = NULL;
    }
    return status;
}

void sc_sandbox_close(sc_sandbox *sandbox) {
    sc_heap_free(&sandbox->heap);
    free(sandbox->abandoned);
    for (size_t i = 0; i < sandbox->scripts.count; i++) {
        free(sandbox->scripts.items[i].name);
        free(sandbox->scripts.items[i].path);
        sc_buffer_free(&sandbox->scripts.items[i].lua);
    }
    free(sandbox->scripts.items);
    free(sandbox);
}
