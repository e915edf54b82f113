/* A template, translated and run in a sandbox of its own. */
#include "tests/fuzz/fuzz.h"

#include "gen/lua/sandbox.h"
#include "gen/support/files.h"

#include <stdlib.h>
#include <string.h>

#define TEMPLATE "pieces/fuzzed.cu.in"

static void copy_template(const char *name) {
    char *relative = sc_sprintf("templates/%s", name), *path = sc_data_path(relative);
    sc_buffer text = {0};
    fuzz_require(sc_file_read(path, SIZE_MAX, &text) == SHAPECUT_OK, "the built-in templates are there");
    fuzz_write(name, text.data, text.size);
    sc_buffer_free(&text);
    free(path);
    free(relative);
}

/* The prelude and what it requires are all that a sandbox needs, and reading the other templates would take
 * most of the time. */
static void furnish_folder(void) {
    char *core = sc_sprintf("%s/core", fuzz_folder()), *pieces = sc_sprintf("%s/pieces", fuzz_folder());
    fuzz_require(sc_folder_make(core) == SHAPECUT_OK && sc_folder_make(pieces) == SHAPECUT_OK,
                 "the folders can be made");
    copy_template("core/prelude.lua");
    copy_template("core/aliases.lua");
    setenv("SHAPECUT_TEMPLATE_SECONDS", "0.05", 1);
    free(pieces);
    free(core);
}

static int render(lua_State *lua) {
    lua_getglobal(lua, "render");
    lua_pushstring(lua, TEMPLATE);
    lua_newtable(lua);
    lua_pushinteger(lua, 3);
    lua_setfield(lua, -2, "rows");
    lua_call(lua, 2, 1);
    return 0;
}

shapecut_status fuzz_template(const char *data, size_t size) {
    static sc_strings folders;
    if (!folders.count) {
        furnish_folder();
        sc_strings_add(&folders, fuzz_folder());
    }
    fuzz_write(TEMPLATE, data, size);
    sc_sandbox *sandbox = NULL;
    shapecut_status status = sc_sandbox_open(&folders, &sandbox);
    if (status == SHAPECUT_OK) {
        status = sc_sandbox_run(sandbox, render, NULL);
        sc_sandbox_close(sandbox);
    }
    if (status != SHAPECUT_OK && strstr(shapecut_last_error(), "stopped after"))
        return status; /* so short a time may run out before the template starts, or after it ends */
    return fuzz_outcome(status, "fuzzed.cu.in:");
}
