/* Keeps the manual true: its links lead somewhere, and its walks through an example work as printed. */
#include "tests/support/model.h"

#include <ctype.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#define ELLIPSIS "…"

static char *read_source(const char *relative) {
    return test_read(test_source_path(relative), NULL);
}

/* Cuts the text at the next `separator`, and returns what came before it. NULL once the text is used up. */
static char *cut(char **text, const char *separator) {
    char *first = *text, *end = first ? strstr(first, separator) : NULL;
    *text = end ? end + strlen(separator) : NULL;
    if (end)
        *end = '\0';
    return first;
}

/* The next fenced block, from the name of its language on; or NULL. */
static char *next_block(char **page) {
    cut(page, "\n```");
    return cut(page, "\n```");
}

/* With one space for each run of white space, and if `any_numbers` one 0 for each run of digits. */
static char *squeeze(const char *text, bool any_numbers) {
    char *squeezed = test_allocate(strlen(text) + 1, 1), *end = squeezed;
    for (; *text; text++) {
        const bool space = isspace((unsigned char)*text),
                   digit = any_numbers && isdigit((unsigned char)*text);
        const char next = (char)(space ? ' ' : digit ? '0' : *text);
        if (!(space || digit) || end == squeezed || end[-1] != next)
            *end++ = next;
    }
    return squeezed;
}

/* ---- Links ---- */

/* The anchors of a page's headings, each between two line ends. */
static const char *anchors_of(const char *path) {
    char *page = test_read(path, NULL), *anchors = test_allocate(strlen(page) + 2, 1), *end = anchors;
    for (const char *line = cut(&page, "\n"); line; line = cut(&page, "\n")) {
        if (*line != '#')
            continue;
        *end++ = '\n';
        for (line += strspn(line, "# "); *line; line++)
            if (isalnum((unsigned char)*line) || strchr(" -_", *line))
                *end++ = (char)(*line == ' ' ? '-' : tolower((unsigned char)*line));
    }
    *end = '\n';
    return anchors;
}

static size_t check_links(const char *path) {
    const int folder_length = (int)(strrchr(path, '/') - path);
    char *page = test_read(path, NULL);
    size_t count = 0;
    for (cut(&page, "]("); page; cut(&page, "]("), count++) {
        char *anchor = cut(&page, ")");
        const char *file = cut(&anchor, "#");
        const char *target = *file ? test_text("%.*s/%s", folder_length, path, file) : path;
        if (strstr(file, "://"))
            continue;
        cr_assert_eq(access(target, F_OK), 0, "%s links to %s, which is not there", path, file);
        cr_expect(!anchor || strstr(anchors_of(target), test_text("\n%s\n", anchor)),
                  "%s links to %s#%s, which is no heading", path, file, anchor);
    }
    return count;
}

Test(docs, every_link_leads_to_a_file_and_a_heading) {
    size_t count = check_links(test_source_path("README.md"));
    glob_t pages;
    cr_assert_eq(chdir(test_source_path("")), 0);
    cr_assert_eq(glob("docs/*.md", 0, NULL, &pages), 0);
    for (size_t i = 0; i < pages.gl_pathc; i++)
        count += check_links(pages.gl_pathv[i]);
    globfree(&pages);
    cr_expect_gt(count, 100);
}

/* ---- Code ---- */

Test(docs, quoted_code_is_that_of_the_examples) {
    static const char *const files[] = {"tutorial/main.c",
                                        "plugin/main.c",
                                        "plugin/ops/rms_norm.lua",
                                        "plugin/families/rms_norm.lua",
                                        "plugin/families/rms_norm.cu.in",
                                        "plugin/models/gemma.lua"};
    const char *examples = "";
    for (size_t i = 0; i < SC_COUNT(files); i++)
        examples = test_text("%s%s", examples, read_source(test_text("examples/%s", files[i])));
    examples = squeeze(examples, false);
    char *pages = test_text("%s%s%s", read_source("docs/tutorial.md"), read_source("docs/ops.md"),
                            read_source("docs/architectures.md"));
    size_t count = 0;
    for (char *block = next_block(&pages); block; block = next_block(&pages))
        if (strstr(" c lua cuda ", test_text(" %s ", cut(&block, "\n")))) {
            cr_expect(strstr(examples, squeeze(block, false)), "no example has this:\n%s", block);
            count++;
        }
    cr_expect_geq(count, SC_COUNT(files));
}

/* ---- Commands. A user's program cannot link the instrumented library. ---- */

#ifndef SC_SANITIZING_COMPILER

/* `transcript` is a command, followed by lines that it prints. An ellipsis stands for any text. */
static void replay(char *transcript, bool any_numbers) {
    const char *command = cut(&transcript, "\n");
    const test_result result = ASSERT_EXIT(RUN("sh", "-c", command), 0, "");
    const char *rest = squeeze(test_text("%s%s", result.out, result.err), any_numbers);
    for (char *line = cut(&transcript, "\n"); line; line = cut(&transcript, "\n"))
        for (const char *part = cut(&line, ELLIPSIS); part; part = cut(&line, ELLIPSIS)) {
            const char *wanted = squeeze(part, any_numbers), *found = strstr(rest, wanted);
            cr_assert(found, "'%s' did not print '%s', but:\n%s%s", command, part, result.out, result.err);
            rest = found + strlen(wanted);
        }
}

/* Runs the blocks that are marked "console", in the tutorial's environment, and counts their commands. */
static size_t follow(char *page, bool any_numbers) {
    test_need_program("cc");
    setenv("SHAPECUT", test_source_path(""), 1);
    setenv("PATH", test_text("%s:%s", test_path("bin"), getenv("PATH")), 1);
    setenv("CPATH", test_source_path("runtime/include"), 1);
    setenv("LIBRARY_PATH", test_path("lib"), 1);
    setenv("LD_LIBRARY_PATH", test_path("lib"), 1);
    size_t count = 0;
    for (char *block = next_block(&page); block; block = next_block(&page))
        for (const bool runs = strcmp(cut(&block, "\n$ "), "console") == 0; runs && block; count++)
            replay(cut(&block, "\n$ "), any_numbers);
    return count;
}

Test(docs, an_op_is_added_as_the_manual_says) {
    cr_expect_geq(follow(read_source("docs/ops.md"), false), 5);
}

Test(docs, an_architecture_is_added_as_the_manual_says) {
    cr_expect_geq(follow(read_source("docs/architectures.md"), false), 2);
}

/* One small layer stands in for the tutorial's model, and so the numbers differ. */
Test(docs, the_tutorial_can_be_followed) {
    enum { TABLE_BYTES = 2 * 80 * 32 };
    test_write("smollm2/config.json", "{\"model_type\": \"llama\", \"hidden_act\": \"silu\"}");
    const char *model = test_write_safetensors("smollm2/model.safetensors",
                                               TENSORS("model.embed_tokens.weight BF16 80x32",
                                                       "model.layers.0.self_attn.q_proj.weight BF16 32x32",
                                                       "model.layers.0.self_attn.k_proj.weight BF16 16x32",
                                                       "model.layers.0.self_attn.v_proj.weight BF16 16x32",
                                                       "model.layers.0.self_attn.o_proj.weight BF16 32x32",
                                                       "model.layers.0.mlp.gate_proj.weight BF16 48x32",
                                                       "model.layers.0.mlp.up_proj.weight BF16 48x32",
                                                       "model.layers.0.mlp.down_proj.weight BF16 32x48"));
    size_t header_bytes = 0;
    test_read(model, &header_bytes);
    cr_assert_eq(truncate(model, (off_t)header_bytes + TABLE_BYTES), 0);
    char *page = RUN("sed", "s/n=49152 k=576/n=80 k=32/", test_source_path("docs/tutorial.md")).out;
    cr_expect_geq(follow(page, true), 13);
}

#endif
