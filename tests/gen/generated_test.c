#include "gen/support/files.h"
#include "tests/support/harness.h"

static const char *header_field(const char *source, const char *name) {
    const char *line = strstr(source, test_text("\n//   %s ", name));
    cr_assert(line, "the header has no %s", name);
    const char *value = line + strlen("\n//   ") + strlen(name);
    value += strspn(value, " ");
    return test_text("%.*s", (int)strcspn(value, "\n"), value);
}

Test(generated, the_kernels_kept_for_reading_are_what_the_templates_give) {
    const char *folder = test_source_path("generated");
    sc_strings names = {0};
    ASSERT_OK(sc_folder_list(folder, &names));
    cr_assert_geq(names.count, 12);
    for (size_t i = 0; i < names.count; i++) {
        if (strcmp(names.items[i], "ops.txt") == 0)
            continue;
        const char *kept = test_read(test_text("%s/%s", folder, names.items[i]), NULL);
        const test_result fresh =
            TOOL_OK("gen", header_field(kept, "problem"), "--arch", header_field(kept, "target"), "--variant",
                    header_field(kept, "variant"));
        cr_expect(strcmp(fresh.out, kept) == 0, "generated/%s has drifted; run scripts/regenerate",
                  names.items[i]);
    }
    sc_strings_free(&names);
}

Test(generated, the_schemas_in_the_library_are_what_the_templates_declare) {
    const test_result fresh =
        TOOL_OK("ops", "add", "convert", "glu", "glu_backward", "linear", "read", "repack");
    cr_expect_str_eq(test_read(test_source_path("generated/ops.txt"), NULL), fresh.out,
                     "run scripts/regenerate");
}
