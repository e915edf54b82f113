#include "cli/command.h"
#include "gen/support/files.h"
#include "runtime/schema/bind.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *archs, *variant, *folder;
    bool all, list;
} gen_options;

/* One problem on one target. */
typedef struct {
    const gen_options *options;
    sc_generator *generator;
    const sc_tuning_source *tunings;
    const sc_problem *problem;
    sc_target target;
} request;

/* "linear-n4096-k4096-batch1-dtypebf16" reads badly, so words lose their keys:
 * "linear-n4096-k4096-batch1-bf16". */
static void append_slug(sc_buffer *name, const char *text) {
    while (*text) {
        const size_t length = strcspn(text, " "), key = strcspn(text, "= ");
        const char *value = text + (key < length ? key + 1 : 0);
        const bool keeps_key =
            key < length && ((*value >= '0' && *value <= '9') || strncmp(text, "out=", 4) == 0);
        sc_buffer_printf(name, "%.*s%.*s%s", keeps_key ? (int)key : 0, text, (int)(text + length - value),
                         value, text[length] ? "-" : ".");
        text += length + (text[length] != '\0');
    }
}

static shapecut_status write_source(const request *asked, const char *variant, const sc_source *source) {
    if (!asked->options->folder) {
        fwrite(source->text.data, 1, source->text.size, stdout);
        return SHAPECUT_OK;
    }
    const char *language = asked->target.language;
    const char *extension = strcmp(language, "cpu") == 0 ? "cpp" : language;
    sc_buffer path = {0};
    sc_buffer_printf(&path, "%s/", asked->options->folder);
    append_slug(&path, sc_problem_spell(asked->problem).text);
    append_slug(&path, variant);
    sc_buffer_printf(&path, "%s.%s", asked->target.arch, strcmp(language, "cuda") == 0 ? "cu" : extension);
    shapecut_status status = sc_folder_make(asked->options->folder);
    if (status == SHAPECUT_OK)
        status = sc_output_write(path.data, &source->text);
    if (status == SHAPECUT_OK)
        puts(path.data);
    sc_buffer_free(&path);
    return status;
}

static shapecut_status write_variant(const request *asked, const char *variant) {
    sc_source source;
    shapecut_status status =
        sc_generator_emit(asked->generator, asked->problem, &asked->target, variant, &source);
    if (status != SHAPECUT_OK)
        return SHAPECUT_ERROR_INVALID;
    if (asked->options->list)
        puts(variant);
    else
        status = write_source(asked, variant, &source);
    sc_source_free(&source);
    return status;
}

/* The general kernel that the runtime would try first, for a problem that has no specialised one. */
static shapecut_status write_general(const request *asked) {
    sc_generals generals = {0};
    shapecut_status status = sc_generator_generals(asked->generator, &asked->target, &generals);
    sc_facts facts = {0};
    sc_values values;
    if (status == SHAPECUT_OK)
        status = sc_generator_facts(asked->generator, asked->problem, &facts);
    if (status == SHAPECUT_OK)
        sc_bind_example(&facts.signature, SC_OWN_BATCH, &values);
    bool found = false;
    for (size_t i = 0; status == SHAPECUT_OK && !found && i < generals.count; i++) {
        const sc_general *general = &generals.items[i];
        if (sc_problem_mismatch(&general->pattern, asked->problem))
            continue;
        sc_source source;
        status =
            sc_generator_emit(asked->generator, &general->pattern, &asked->target, general->variant, &source);
        sc_launch preference = {.op = asked->problem->op, .guard_count = general->guard_count};
        memcpy(preference.guards, general->guards, sizeof preference.guards);
        found = status == SHAPECUT_OK && !sc_launch_refusal(&source.launch, &values, SC_AT_SIZES) &&
                !sc_launch_refusal(&preference, &values, SC_AT_SIZES);
        if (found && asked->options->list)
            puts(general->variant);
        else if (found)
            status = write_source(asked, general->variant, &source);
        sc_source_free(&source);
    }
    free(generals.items);
    if (status == SHAPECUT_OK && !found)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "no family serves it on %s", asked->target.arch);
    return status;
}

static shapecut_status list_variants(const request *asked, sc_strings *variants) {
    if (asked->options->variant) {
        sc_strings_add(variants, asked->options->variant);
        return SHAPECUT_OK;
    }
    if (asked->options->all) {
        sc_variants found;
        const shapecut_status status =
            sc_generator_variants(asked->generator, asked->problem, &asked->target, &found);
        *variants = found.all;
        return status;
    }
    sc_choices choices;
    const shapecut_status status =
        sc_pack_variants(asked->generator, asked->tunings, asked->problem, &asked->target, &choices);
    if (choices.count)
        sc_strings_add(variants, choices.items[0].tuning.variant);
    sc_choices_free(&choices);
    return status;
}

static shapecut_status write_problem(const request *asked) {
    sc_strings variants = {0};
    shapecut_status status = list_variants(asked, &variants);
    if (status == SHAPECUT_OK && !variants.count)
        status = write_general(asked);
    for (size_t i = 0; status == SHAPECUT_OK && i < variants.count; i++)
        status = write_variant(asked, variants.items[i]);
    sc_strings_free(&variants);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", sc_problem_spell(asked->problem).text);
}

static shapecut_status generate(const gen_options *options, const sc_command *command) {
    if (options->all && options->variant)
        return sc_invalid("give --all or --variant, not both");
    sc_targets targets = {0};
    shapecut_status status = sc_parse_targets(command->generator, options->archs, &targets);
    if (status == SHAPECUT_OK && !targets.count)
        status = sc_invalid("gen needs --arch, such as --arch sm_90");
    for (size_t t = 0; t < targets.count; t++)
        for (size_t i = 0; status == SHAPECUT_OK && i < command->shapes.count; i++)
            status = write_problem(&(request){options, command->generator, &command->tunings,
                                              &command->shapes.items[i].problem, targets.items[t]});
    free(targets.items);
    return status;
}

shapecut_status sc_gen_command(int argc, char **argv) {
    gen_options chosen = {0};
    const sc_option options[] = {
        {"arch", 0, "LIST", "architectures or GPUs: sm_90, gfx942, h100, cpu", .value = &chosen.archs},
        {"all", 0, NULL, "every variant that the tuner would consider", .flag = &chosen.all},
        {"variant", 0, "TEXT", "this variant, spelt as --list prints it", .value = &chosen.variant},
        {"list", 0, NULL, "print the variants' names instead of their source", .flag = &chosen.list},
        {"output", 'o', "DIR", "write a file for each kernel here, and print the paths",
         .value = &chosen.folder},
    };
    const sc_command_spec spec = {"gen PROBLEMS --arch LIST [options]",
                                  "Writes the source of each problem's chosen kernel, to standard output\n"
                                  "unless -o is given. Needs neither a GPU nor a compiler.",
                                  SC_WITH_PROBLEMS | SC_WITH_TUNINGS, options, SC_COUNT(options)};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = generate(&chosen, &command);
    sc_command_end(&command);
    return status;
}
