/* Model files, all the way to their shape lists and steps. */
#include "tests/fuzz/fuzz.h"

#include "gen/shapes/model.h"
#include "gen/step/model_step.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Far fewer models have a step than a shape list, so this does not decide the outcome. A refusal may quote an
 * input that `names_lua`. */
static void make_step(sc_generator *generator, const char *path, const char *mix, bool names_lua) {
    const sc_step_options options = {.mix = mix, .batches = {.items = (int64_t[]){1}, .count = 1}};
    sc_model_step step = {0};
    sc_sequences sequences = {0};
    const shapecut_status status = sc_model_step_make(generator, path, &options, &step, &sequences);
    fuzz_require(status == SHAPECUT_OK || names_lua || !strstr(shapecut_last_error(), ".lua:"),
                 "a model is refused by name, and not by a fault in a template");
    for (size_t i = 0; i < sequences.count; i++)
        sc_sequence_free(&sequences.items[i]);
    free(sequences.items);
    sc_model_step_free(&step);
}

/* The options follow from the length, so that the input is a plain file. */
static shapecut_status list_path(const char *path, const char *data, size_t size) {
    static sc_generator *generator;
    if (!generator)
        fuzz_require(sc_generator_open(NULL, &generator) == SHAPECUT_OK, "the templates are there");
    const sc_model_options options = {.fuse = size & 1, .ranks = size & 2 ? 2 : 1};
    make_step(generator, path, size & 4 ? "q4_k_m" : NULL, memmem(data, size, "lua", 3));
    sc_shapes shapes = {0};
    sc_strings notes = {0};
    const shapecut_status status = sc_model_shapes(generator, path, &options, &shapes, &notes);
    fuzz_require((status == SHAPECUT_OK) == (shapes.count > 0), "a model gives shapes or a refusal");
    for (const sc_shape *shape = shapes.items; shapes.count && shape < shapes.items + shapes.count; shape++)
        fuzz_require(shape->count > 0 && !strpbrk(shape->name, ",;\"#=+-@\t\r\n\033"),
                     "a shape has a count, and a name that needs no quotes");
    sc_shapes_free(&shapes);
    sc_strings_free(&notes);
    return fuzz_outcome(status, path);
}

static shapecut_status list_model(const char *name, const char *data, size_t size) {
    return list_path(fuzz_write(name, data, size), data, size);
}

/* A quantised checkpoint's folder. Form feeds part the input into the config, the header of the safetensors
 * file, and the quantiser's own settings. A part that is empty makes no file. */
shapecut_status fuzz_checkpoint(const char *data, size_t size) {
    static const char *const names[] = {"config.json", "model.safetensors", "hf_quant_config.json"};
    const char *whole = data;
    for (size_t i = 0; i < SC_COUNT(names); i++) {
        const uint64_t length = strcspn(data, "\f");
        sc_buffer file = {0};
        sc_buffer_append(&file, &length, i == 1 ? sizeof length : 0);
        sc_buffer_append(&file, data, length);
        const char *path = fuzz_write(names[i], file.data, file.size);
        if (!length)
            remove(path);
        sc_buffer_free(&file);
        data += length + (data[length] != '\0');
    }
    return list_path(fuzz_folder(), whole, size);
}

shapecut_status fuzz_gguf(const char *data, size_t size) {
    return list_model("model.gguf", data, size);
}

shapecut_status fuzz_safetensors(const char *data, size_t size) {
    return list_model("model.safetensors", data, size);
}

shapecut_status fuzz_config(const char *data, size_t size) {
    return list_model("config.json", data, size);
}
