/* shapecut_model_load, on the counter's weights in each kind of file. */
#include "tests/support/counter.h"
#include "tests/support/reverser.h"

#include "gen/support/buffer.h"
#include "shapecut_model.h"

#include <sys/stat.h>
#include <unistd.h>

#define SETTINGS "\nsetting theta; is 10000\nsetting rope.kind; is plain\nsetting scaling; absent"
#define CONFIG "{\"theta\": 1e4, \"rope\": {\"kind\": \"plain\"}}"

/* The sources from `first` to before `end`. In the header, `old` becomes `replacement`, which is as long. */
static const char *write_shard(const char *name, size_t first, size_t end, const char *old,
                               const char *replacement) {
    sc_buffer header = {0}, data = {0}, file = {0};
    for (size_t i = first; i < end; i++) {
        const test_counter_source source = test_counter_source_at(i);
        const size_t bytes = (size_t)(source.shape[0] * source.shape[1]) * sizeof(float);
        sc_buffer_printf(&header,
                         "%s\"%s\":{\"dtype\":\"F32\",\"shape\":[%ld,%ld],\"data_offsets\":[%zu,%zu]}",
                         i == first ? "{" : ",", source.name, source.shape[0], source.shape[1], data.size,
                         data.size + bytes);
        sc_buffer_append(&data, source.values, bytes);
    }
    sc_buffer_printf(&header, "}");
    if (old)
        memmove(strstr(header.data, old), replacement, strlen(old));
    sc_buffer_append(&file, &(uint64_t){header.size}, sizeof(uint64_t));
    sc_buffer_append(&file, test_keep(header.data), header.size);
    sc_buffer_append(&file, test_keep(data.data), data.size);
    return test_write_bytes(name, test_keep(file.data), file.size);
}

static const char *write_model(const char *config, const char *old, const char *replacement) {
    test_write("model/config.json", config);
    return write_shard("model/model.safetensors", 0, COUNTER_SOURCES, old, replacement);
}

/* A failure must leave the step without memory, and success must give the counter's tokens. */
static shapecut_status load_and_run(const test_device *device, const char *path) {
    shapecut_step *step =
        test_counter_create(device, (shapecut_step_options){.program = test_counter_program(SETTINGS)});
    shapecut_model *model = NULL;
    ASSERT_OK(shapecut_model_open(path, &model));
    const shapecut_status status = shapecut_model_load(model, step);
    shapecut_model_close(model);
    shapecut_tensor table = {.size = sizeof table};
    shapecut_sequence sequence = test_counter_request(20, 8);
    ASSERT_OK(shapecut_step_tensor(step, "table", &table));
    cr_expect_eq(!!table.data, status == SHAPECUT_OK);
    if (status == SHAPECUT_OK) {
        ASSERT_OK(shapecut_step_generate(step, &sequence, 1, NULL, NULL));
        test_counter_expect(&sequence, 8);
    }
    shapecut_step_destroy(step);
    return status;
}

DEVICE_TEST(model_load, safetensors_load_whole_or_in_shards) {
    ASSERT_OK(load_and_run(device, write_model(CONFIG, NULL, NULL)));
    test_write("shards/config.json", CONFIG);
    write_shard("shards/model-00001-of-00002.safetensors", 0, 2, NULL, NULL);
    write_shard("shards/model-00002-of-00002.safetensors", 2, 3, NULL, NULL);
    ASSERT_OK(load_and_run(device, test_scratch("shards")));
}

static const char *write_gguf(const char *name, size_t first, size_t end, const char *parts) {
    test_gguf_model model = {0};
    test_gguf_set(&model, "split.count", parts);
    if (!first) {
        test_gguf_set(&model, "theta", "10000.0");
        test_gguf_set(&model, "rope.kind", "plain");
    }
    for (size_t i = first; i < end; i++) {
        const test_counter_source source = test_counter_source_at(i);
        model.tensors[model.tensor_count++] = (test_gguf_tensor){
            source.name, GGUF_F32, (size_t)source.shape[0], (size_t)source.shape[1], source.values};
    }
    return test_gguf_write(name, &model);
}

DEVICE_TEST(model_load, gguf_loads_whole_or_in_parts) {
    ASSERT_OK(load_and_run(device, write_gguf("whole.gguf", 0, 3, "1")));
    write_gguf("split-00001-of-00002.gguf", 0, 1, "2");
    ASSERT_OK(load_and_run(device, write_gguf("split-00002-of-00002.gguf", 1, 3, "2")));
}

Test(model_load, a_model_that_is_not_the_steps_is_refused_with_the_cause) {
    static const char *const cases[][4] = {
        {"{\"theta\": 5e5, \"rope\": {\"kind\": \"plain\"}}", NULL, NULL,
         "config.json: theta is 500000, but the step was made for a model in which it is 10000"},
        {"{\"theta\": [1, 2]}", NULL, NULL, "theta is not as in the model that the step was made for"},
        {"{\"theta\": 10000}", NULL, NULL, "rope.kind is absent, but"},
        {"{\"theta\": 10000, \"rope\": {\"kind\": \"plain\"}, \"scaling\": \"absent\"}", NULL, NULL,
         "scaling is"},
        {CONFIG, "\"head.top\":", "\"scaling\" :",
         "has the tensor scaling, but the step was made for a model without"},
        {CONFIG, "head.top", "head.tip", "has no tensor head.top, which the step needs for its weight head"},
        {CONFIG, "[10,32]", "[32,10]",
         "the tensor head.bottom is f32 [32, 10], but the step needs f32 [10, 32]"},
        {CONFIG, "F32", "I32", "the tensor embed is i32 [16, 16], but the step needs f32 [16, 16]"},
        {CONFIG, "[0,1024]", "[0,1020]", "tensor embed, of type f32, cannot be read"},
    };
    const test_device *device = test_device_open("cpu");
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_FAILS(load_and_run(device, write_model(cases[i][0], cases[i][1], cases[i][2])),
                     SHAPECUT_ERROR_INVALID, cases[i][3]);
    ASSERT_FAILS(load_and_run(device, write_shard("bare/model.safetensors", 0, 3, NULL, NULL)),
                 SHAPECUT_ERROR_INVALID, "has no config.json beside it");
    ASSERT_FAILS(load_and_run(device, test_write("alone/config.json", CONFIG)), SHAPECUT_ERROR_INVALID,
                 "a config has no weights");
    ASSERT_FAILS(shapecut_model_load(NULL, NULL), SHAPECUT_ERROR_INVALID, "the model is NULL");
}

Test(model_load, a_file_that_lacks_its_last_bytes_is_refused_before_anything_is_loaded) {
    const test_device *device = test_device_open("cpu");
    const char *const paths[] = {write_model(CONFIG, NULL, NULL), write_gguf("whole.gguf", 0, 3, "1")};
    for (size_t i = 0; i < SC_COUNT(paths); i++) {
        struct stat about;
        cr_assert(stat(paths[i], &about) == 0 && truncate(paths[i], about.st_size - 1) == 0);
        ASSERT_FAILS(load_and_run(device, paths[i]), SHAPECUT_ERROR_INVALID, "the file is cut off");
    }
}

DEVICE_TEST(model_load, the_example_goes_from_a_models_path_to_its_tokens) {
#define EXAMPLE(...) RUN(test_path("bin/example-decode"), device->name, "step.pack", __VA_ARGS__)
    TOOL_OK("build", "--model", REVERSER, "--step", "--arch", device->arch, "--no-general", "-o",
            "step.pack");
    cr_expect_str_eq(ASSERT_EXIT(EXAMPLE(REVERSER, "20", "3", "1", "4", "1", "5", "9", "10"), 0, "").out,
                     REVERSER_ANSWER);
    ASSERT_EXIT(EXAMPLE("nowhere", "20", "3"), 1, "nowhere");
    ASSERT_EXIT(EXAMPLE(REVERSER, "20", "3x"), 2, "usage");
}
