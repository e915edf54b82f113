/* A template, translated and run in a sandbox of its own. */
#include "tests/fuzz/fuzz.h"

#include "gen/lua/sandbox.h"
#include "gen/support/files.h"

#include <stdlib.h>
#include <string.h>

#define TEMPLATE "pieces/fuzzed.cu.in"

/* The prelude is all that a sandbox needs, and reading the other templates would take most of the time. */
static void furnish_folder(void) {
    char *core = sc_sprintf("%s/core", fuzz_folder()), *pieces = sc_sprintf("%s/pieces", fuzz_folder());
    char *path = sc_data_path("templates/core/prelude.lua");
    sc_buffer prelude = {0};
    fuzz_require(sc_folder_make(core) == SHAPECUT_OK && sc_folder_make(pieces) == SHAPECUT_OK &&
                     sc_file_read(path, SIZE_MAX, &prelude) == SHAPECUT_OK,
                 "the prelude is there");
    fuzz_write("core/prelude.lua", prelude.data, prelude.size);
    setenv("SHAPECUT_TEMPLATE_SECONDS", "0.05", 1);
    sc_buffer_free(&prelude);
    free(path);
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
    if (status != SHAPECUT_OK && strstr(shapecut_last_error(), "stopped after") == shapecut_last_error())
        return status; /* so short a time may run out before the template starts, or after it ends */
    return fuzz_outcome(status, "fuzzed.cu.in:");
}
