/* Problems, and the files that are made of them: shape lists, overrides and packs. */
#include "tests/fuzz/fuzz.h"

#include "gen/shapes/shapes.h"
#include "runtime/plan/explain.h"

#include <stdlib.h>
#include <string.h>

static void check_spelling(const sc_problem *problem) {
    sc_problem again;
    const sc_spelling spelling = sc_problem_spell(problem);
    fuzz_require(sc_pattern_parse(spelling.text, &again) == SHAPECUT_OK && again.any == problem->any &&
                     !sc_problem_mismatch(problem, &again),
                 "a problem's spelling reads back as the problem");
}

shapecut_status fuzz_problem(const char *data, size_t) {
    sc_problem problem;
    if (sc_problem_parse(data, &problem) == SHAPECUT_OK)
        check_spelling(&problem);
    SC_TRY(sc_pattern_parse(data, &problem));
    check_spelling(&problem);
    return SHAPECUT_OK;
}

shapecut_status fuzz_shapes(const char *data, size_t size) {
    sc_shapes shapes = {0};
    const shapecut_status status = sc_shapes_parse("list.csv", data, size, &shapes);
    fuzz_require((status == SHAPECUT_OK) == (shapes.count > 0), "a list gives shapes or a refusal");
    for (size_t i = 0; i < shapes.count; i++)
        check_spelling(&shapes.items[i].problem);
    sc_shapes_free(&shapes);
    return fuzz_outcome(status, "list.csv:");
}

shapecut_status fuzz_overrides(const char *data, size_t size) {
    const char *path = fuzz_write("overrides", data, size);
    sc_overrides file = {0}, governing = {0};
    const shapecut_status status = fuzz_outcome(sc_overrides_read(path, &file), path);
    fuzz_require(status == SHAPECUT_OK || !file.count, "nothing of a bad file is kept");
    for (size_t i = 0; i < file.count && i < 4; i++) {
        sc_problem problem = file.items[i].pattern;
        problem.any = 0;
        fuzz_require(sc_overrides_gather(&problem, NULL, &file, &governing) == SHAPECUT_OK &&
                         sc_overrides_at(&governing, (uint64_t)file.items[i].batch),
                     "a problem that an override names is governed");
        sc_overrides_free(&governing);
    }
    sc_overrides_free(&file);
    if (shapecut_push_overrides(data) == SHAPECUT_OK)
        shapecut_pop_overrides();
    return status;
}

/* Selection trusts what the reader has let through. */
static void explain_rules(shapecut_context *context) {
    const sc_pack *pack = &context->newest->pack;
    for (uint32_t i = 0; i < pack->rule_count && i < 4; i++) {
        sc_problem problem;
        char *text = NULL;
        bool served = false;
        if (sc_problem_parse(sc_problem_spell(&pack->rules[i].problem).text, &problem) == SHAPECUT_OK)
            sc_explain(context, &problem, NULL, &text, &served);
        free(text);
    }
}

static void expand_binaries(const sc_pack *pack) {
    for (uint32_t i = 0; i < pack->binary_count && i < 4; i++) {
        sc_binary code;
        void *owned = NULL;
        if (sc_binary_expand(&pack->binaries[i], &code, &owned) == SHAPECUT_OK)
            fuzz_require(!((const char *)code.data)[code.bytes], "a NUL follows the code");
        free(owned);
    }
}

/* The size and the checksum are put right, or hardly any change would get past them. */
shapecut_status fuzz_pack(const char *data, size_t size) {
    char *bytes = memcpy(sc_allocate(size, 1), data, size);
    if (size >= SC_PACK_HEADER_BYTES) {
        const uint64_t seal[] = {size, sc_pack_checksum(bytes, size)};
        memcpy(bytes + SC_PACK_HEADER_BYTES - sizeof seal, seal, sizeof seal);
    }
    const sc_device device = {.name = "a GPU",
                              .arch = "sm_90",
                              .sm_count = 132,
                              .shared_bytes_per_block = 227 << 10,
                              .bandwidth_gbs = 3352};
    shapecut_context *context = NULL;
    fuzz_require(sc_context_imagine(&device, &context) == SHAPECUT_OK, "a context opens");
    const shapecut_status status = shapecut_add_pack(context, bytes, size);
    if (status == SHAPECUT_OK) {
        explain_rules(context);
        expand_binaries(&context->newest->pack);
    }
    shapecut_close(context);
    free(bytes);
    return status;
}
