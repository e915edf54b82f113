/* The two ends of a decode step, on a model's own token table: a token's embedding, the tied head, and the id
 * of the largest logit. docs/tutorial.md explains it.
 *
 *   ./head DEVICE model.safetensors TOKEN [PACK] */
#include <shapecut.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static shapecut_context *context;

static void require(int holds, const char *message) {
    if (holds)
        return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void check(shapecut_status status) {
    if (status != SHAPECUT_OK)
        require(0, shapecut_last_error());
}

static shapecut_tensor allocate(const char *type, int64_t dims, const int64_t *shape) {
    shapecut_tensor tensor = {.size = sizeof tensor};
    check(shapecut_tensor_allocate(context, &tensor, type, dims, shape));
    return tensor;
}

static char *read_bytes(FILE *file, size_t count) {
    require(count < (size_t)1 << 34, "the model is damaged, or too large");
    char *bytes = calloc(count + 1, 1);
    require(bytes && fread(bytes, 1, count, file) == count, "the model cannot be read");
    return bytes;
}

static const char *after(const char *text, const char *part) {
    const char *found = strstr(text, part);
    require(found != NULL, "the model has no model.embed_tokens.weight in bf16");
    return found + strlen(part);
}

/* A safetensors file is the length of a JSON header, that header, and the tensors' bytes. Searching the
 * header's text is enough for an example; an engine would parse it. */
static shapecut_tensor load_token_table(const char *path) {
    FILE *file = fopen(path, "rb");
    uint32_t length[2] = {0};
    require(file && fread(length, sizeof length, 1, file) == 1, "the model cannot be read");
    char *header = read_bytes(file, length[0]);
    const char *entry = after(header, "\"model.embed_tokens.weight\":{\"dtype\":\"BF16\",\"shape\":[");
    const int64_t shape[2] = {strtoll(entry, NULL, 10), strtoll(after(entry, ","), NULL, 10)};
    const long offset = strtol(after(entry, "\"data_offsets\":["), NULL, 10);
    require(fseek(file, offset, SEEK_CUR) == 0, "the model cannot be read");

    const shapecut_tensor table = allocate("bf16", 2, shape);
    const size_t size = 2 * (size_t)(shape[0] * shape[1]);
    char *bytes = read_bytes(file, size);
    check(shapecut_tensor_upload(context, &table, bytes, size, NULL));
    free(bytes);
    free(header);
    fclose(file);
    return table;
}

int main(int argc, char **argv) {
    require(argc == 4 || argc == 5, "usage: head DEVICE model.safetensors TOKEN [PACK]");
    const shapecut_options options = {.size = sizeof options, .device = argv[1]};
    check(shapecut_open(&options, &context));
    if (argc == 5)
        check(shapecut_add_pack_file(context, argv[4]));

    shapecut_tensor table = load_token_table(argv[2]);
    shapecut_tensor ids = allocate("i32", 1, (int64_t[]){1});
    shapecut_tensor state = allocate("bf16", 2, (int64_t[]){1, table.shape[1]});
    shapecut_tensor logits = allocate("bf16", 2, (int64_t[]){1, table.shape[0]});

    const shapecut_argument look_up[] = {SHAPECUT_OPERAND("ids", &ids), SHAPECUT_OPERAND("table", &table),
                                         SHAPECUT_OPERAND("y", &state)};
    const shapecut_linear_node head = {.size = sizeof head, .x = &state, .w = &table, .y = &logits};
    const shapecut_argument pick[] = {SHAPECUT_OPERAND("logits", &logits), SHAPECUT_OPERAND("ids", &ids)};
    shapecut_graph *graph = NULL;
    check(shapecut_graph_create(context, &graph));
    check(shapecut_graph_op(graph, "embedding", look_up, 3));
    check(shapecut_graph_linear(graph, &head));
    check(shapecut_graph_op(graph, "argmax", pick, 2));
    check(shapecut_graph_finish(graph));

    int32_t token = (int32_t)strtol(argv[3], NULL, 10);
    check(shapecut_tensor_upload(context, &ids, &token, sizeof token, NULL));
    check(shapecut_graph_launch(graph, NULL));
    check(shapecut_tensor_download(context, &ids, &token, sizeof token, NULL));
    printf("%sthe largest logit is that of token %d\n", shapecut_graph_describe(graph), token);

    shapecut_graph_destroy(graph);
    shapecut_tensor *const tensors[] = {&table, &ids, &state, &logits};
    for (size_t i = 0; i < sizeof tensors / sizeof tensors[0]; i++)
        shapecut_tensor_free(context, tensors[i]);
    shapecut_close(context);
    return 0;
}
