/* The worker's side of compiling. A request has `language` and `arch`, and as its payload the scratch folder,
 * the compiler and the code, each ended by a NUL, since paths need not be the UTF-8 that JSON wants. With no
 * compiler it asks for one. The reply has `status`, and as its payload the message, the binary, or the
 * compiler, a NUL and its identity. If the request has `twin`, the by-product follows the binary, and the
 * reply's `twin` is its size. */
#include "gen/compile/toolchain.h"

#include "gen/compile/compile.h"
#include "gen/support/files.h"
#include "gen/support/worker.h"

#include <stdlib.h>
#include <string.h>

const sc_toolchain *sc_toolchain_find(const char *language) {
    static const sc_toolchain *const all[] = {&sc_cuda_toolchain, &sc_hip_toolchain, &sc_cpu_toolchain};
    for (size_t i = 0; i < SC_COUNT(all); i++)
        if (strcmp(all[i]->language, language) == 0)
            return all[i];
    return NULL;
}

shapecut_status sc_toolchain_refusal(const char *log) {
    enum { MOST_BYTES = 1200 };
    const char *start = strstr(log, "error");
    if (!start)
        start = log;
    while (start > log && start[-1] != '\n')
        start--;
    size_t length = strnlen(start, MOST_BYTES);
    const char *last_break = start[length] ? memrchr(start, '\n', length) : NULL;
    if (last_break)
        length = (size_t)(last_break - start);
    while (length && start[length - 1] == '\n')
        length--;
    return length ? sc_invalid("%.*s", (int)length, start)
                  : sc_invalid("the compiler failed without a message");
}

static shapecut_status find_compiler(const sc_toolchain *toolchain, sc_invocation how, sc_buffer *found) {
    sc_strings paths = {0};
    const char *chosen = getenv(toolchain->variable);
    if (chosen && *chosen)
        sc_strings_add(&paths, chosen);
    else
        toolchain->candidates(&paths);
    sc_buffer first_fault = {0};
    for (size_t i = 0; i < paths.count && !found->size; i++) {
        how.compiler = paths.items[i];
        sc_buffer identity = {0};
        if (toolchain->identify(&how, &identity) == SHAPECUT_OK) {
            sc_buffer_append(found, how.compiler, strlen(how.compiler) + 1);
            sc_buffer_append(found, identity.data, identity.size);
        } else if (!first_fault.size) {
            const char *why = shapecut_last_error();
            sc_buffer_printf(&first_fault, " (%s: %.*s)", how.compiler, (int)strcspn(why, "\n"), why);
        }
        sc_buffer_free(&identity);
        sc_folder_remove(how.scratch);
    }
    if (!found->size)
        sc_set_error("there is no compiler for %s%s; %s, or set %s to its path", how.arch,
                     first_fault.size ? first_fault.data : "", toolchain->advice, toolchain->variable);
    sc_buffer_free(&first_fault);
    sc_strings_free(&paths);
    return found->size ? SHAPECUT_OK : SHAPECUT_ERROR_UNSUPPORTED;
}

static void answer(void *, const sc_message *request, sc_message *reply) {
    const sc_toolchain *toolchain =
        sc_toolchain_find(json_string_value(json_object_get(request->fields, "language")));
    sc_invocation how = {.arch = json_string_value(json_object_get(request->fields, "arch")),
                         .scratch = request->payload.data};
    sc_buffer by_product = {0};
    if (json_is_true(json_object_get(request->fields, "twin")))
        how.by_product = &by_product;
    how.compiler = how.scratch + strlen(how.scratch) + 1;
    const char *code = how.compiler + strlen(how.compiler) + 1;
    const shapecut_status status = *how.compiler ? toolchain->compile(&how, code, &reply->payload)
                                                 : find_compiler(toolchain, how, &reply->payload);
    sc_folder_remove(how.scratch);
    sc_buffer_append(&reply->payload, by_product.data, by_product.size);
    json_object_set_new(reply->fields, "twin", json_integer((json_int_t)by_product.size));
    sc_buffer_free(&by_product);
    if (status != SHAPECUT_OK) {
        sc_buffer_free(&reply->payload);
        sc_buffer_printf(&reply->payload, "%s", shapecut_last_error());
    }
    json_object_set_new(reply->fields, "status", json_integer(status));
}

int sc_compile_worker_main(void) {
    return sc_worker_serve(answer, NULL);
}
