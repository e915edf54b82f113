#include "cli/autotune_commands.h"
#include "cli/problems.h"
#include "runtime/step/step.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const char *tokens, *count, *device, *pack;
    bool stop;
    sc_problem_options problems;
    sc_tuning_options tuned;
} decode_options;

/* Starts as {0}. */
typedef struct {
    SC_LIST(int32_t) prompt;
    int64_t count;
    shapecut_model *model;
    shapecut_context *context;
    sc_buffer pack;
    shapecut_step *step;
} decoding;

static shapecut_status read_request(const decode_options *options, decoding *own) {
    sc_strings words = {0};
    sc_split_commas(options->tokens ? options->tokens : "", &words);
    shapecut_status status = words.count
                                 ? sc_parse_integer("--count", options->count ? options->count : "16", 1,
                                                    SC_MAX_DIMENSION, &own->count)
                                 : sc_invalid("decode needs the prompt's token ids, such as --tokens 1,2,3");
    for (size_t i = 0; status == SHAPECUT_OK && i < words.count; i++) {
        int64_t id = 0;
        status = sc_parse_integer("--tokens", words.items[i], 0, INT32_MAX, &id);
        *SC_PUSH(&own->prompt) = (int32_t)id;
    }
    sc_strings_free(&words);
    return status;
}

/* Loading would find a file that is cut off too, but only after every kernel has been compiled. */
static shapecut_status open_model(const char *path, decoding *own) {
    SC_TRY(shapecut_model_open(path, &own->model));
    if (own->model->format == SC_MODEL_CONFIG)
        return sc_invalid(
            "%s: a config has no weights to decode with; name the model's safetensors or GGUF files", path);
    for (size_t i = 0; i < own->model->tensors.count; i++)
        if (own->model->tensors.items[i].bytes)
            SC_TRY(sc_stored_check(&own->model->tensors.items[i]));
    return SHAPECUT_OK;
}

static shapecut_status compile_step(sc_command *command, const sc_target *target, sc_buffer *pack) {
    sc_build *build = sc_build_begin(command->generator, command->compiler, &command->tunings);
    shapecut_status status = sc_build_add_step(build, command->step, target);
    for (size_t i = 0; status == SHAPECUT_OK && i < command->shapes.count; i++)
        status = sc_build_add_problem(build, &command->shapes.items[i].problem, target);
    if (status == SHAPECUT_OK)
        status = sc_build_finish(build, sc_show_build_progress, pack);
    sc_build_free(build);
    return status;
}

static int64_t length_of(const decoding *own) {
    return (int64_t)own->prompt.count + own->count;
}

static shapecut_status make_pack(const decode_options *options, sc_command *command, decoding *own) {
    enum { USUAL_CONTEXT = 4096 };
    sc_target target;
    sc_problem_options problems = options->problems;
    char length[24];
    snprintf(length, sizeof length, "%" PRId64, length_of(own));
    if (!problems.contexts && length_of(own) > USUAL_CONTEXT)
        problems.contexts = length;
    SC_TRY(sc_gather_problems(&problems, true, command));
    SC_TRY(sc_command_overlay(command, options->tuned, SC_READ_DEFAULT, &command->overlay));
    command->tunings = sc_overlay_source(&command->overlay);
    SC_TRY(sc_generator_target_of(command->generator, &own->context->device, &target));
    SC_TRY(compile_step(command, &target, &own->pack));
    return shapecut_add_pack(own->context, own->pack.data, own->pack.size);
}

static int print_token(void *state, size_t, int32_t token) {
    const char **separator = (const char **)state;
    printf("%s%" PRId32, *separator, token);
    *separator = ",";
    return fflush(stdout) != 0;
}

static shapecut_status generate(const decode_options *options, const decoding *own) {
    const char *separator = "";
    const shapecut_generate_options how = {sizeof how, .stop = options->stop ? NULL : own->prompt.items,
                                           .callback = print_token, .state = (void *)&separator};
    shapecut_sequence sequence = {sizeof sequence, own->prompt.items, (int64_t)own->prompt.count,
                                  sc_allocate((size_t)own->count, sizeof(int32_t)), .max_tokens = own->count};
    const shapecut_status status = shapecut_step_generate(own->step, &sequence, 1, &how, NULL);
    if (*separator)
        putchar('\n');
    free(sequence.tokens);
    return status;
}

static void note_misfits(const shapecut_step *step) {
    for (size_t i = 0; i < step->program.tensor_count; i++) {
        const sc_program_tensor *declared = &step->program.tensors[i];
        if (declared->lossless && !step->tensors.items[i].packs)
            sc_note("%s does not fit in %s, and stays in %s", declared->name, declared->type,
                    declared->lossless);
    }
}

static shapecut_status decode(const decode_options *options, sc_command *command, decoding *own) {
    if (command->positional.count != 1)
        return sc_invalid("decode needs one model; see 'shapecut decode --help'");
    if (options->pack && (options->problems.mix || options->problems.contexts || options->tuned.path))
        return sc_invalid("--mix, --context and --db say how to make a pack, so they do not go with --pack");
    SC_TRY(read_request(options, own));
    SC_TRY(open_model(command->positional.items[0], own));
    SC_TRY(
        shapecut_open(&(shapecut_options){.size = sizeof(shapecut_options), options->device}, &own->context));
    SC_TRY(options->pack ? shapecut_add_pack_file(own->context, options->pack)
                         : make_pack(options, command, own));
    const shapecut_step_options sizes = {sizeof sizes, .context = length_of(own)};
    SC_TRY(shapecut_step_create(own->context, &sizes, &own->step));
    SC_TRY(shapecut_model_load(own->model, own->step));
    note_misfits(own->step);
    return generate(options, own);
}

shapecut_status sc_decode_command(int argc, char **argv) {
    decode_options chosen = {.problems.step = true};
    const sc_option options[] = {
        {"tokens", 0, "LIST", "the prompt's token ids: 1,2,3", .value = &chosen.tokens},
        {"count", 0, "N", "print this many more (default: 16)", .value = &chosen.count},
        {"stop", 0, NULL, "end sooner, after one of the model's stop tokens", .flag = &chosen.stop},
        SC_DEVICE_OPTION(chosen.device),
        {"pack", 0, "FILE", "take the step and its kernels from this pack", .value = &chosen.pack},
        {"context", 0, "LIST", "choose kernels for these lengths (default: 4096)",
         .value = &chosen.problems.contexts},
        SC_MIX_OPTION(chosen.problems.mix),
        SC_TUNING_OPTIONS(chosen.tuned, "lay this database or export over the shipped tunings"),
    };
    const sc_command_spec spec = {"decode MODEL --tokens LIST [options]",
                                  "Continues a prompt greedily, and prints the new token ids with commas\n"
                                  "between them. MODEL is a GGUF file, or safetensors files with their\n"
                                  "config.json. Without --pack it compiles the model's step first.",
                                  SC_WITH_TEMPLATES | SC_WITH_COMPILER, options, SC_COUNT(options)};
    sc_command command = {0};
    decoding own = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = decode(&chosen, &command, &own);
    shapecut_step_destroy(own.step);
    shapecut_close(own.context);
    shapecut_model_close(own.model);
    sc_buffer_free(&own.pack);
    free(own.prompt.items);
    sc_command_end(&command);
    return status;
}
