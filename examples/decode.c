/* From a model's files to token ids, on a GPU or on the emulator.
 *
 *   shapecut build --model MODEL --step --arch sm_90 -o step.pack
 *   cc decode.c -lshapecut-model -lshapecut -o decode
 *   ./decode cuda step.pack MODEL 16 128000 9906 1917
 *
 * It prints up to 16 ids that follow the three of the prompt. A tokeniser turns those into text. */
#include <shapecut_model.h>
#include <stdio.h>
#include <stdlib.h>

enum { FIRST_TOKEN = 5, MOST_TOKENS = 4096 };

typedef struct {
    shapecut_context *context;
    shapecut_model *model;
    shapecut_step *step;
} engine;

/* The pack has the model's step program and its kernels. The model's files have the weights. */
static int start(const char *device, const char *pack, const char *path, int64_t length, engine *own) {
    const shapecut_options options = {.size = sizeof options, .device = device};
    const shapecut_step_options sizes = {.size = sizeof sizes, .context = length};
    return shapecut_model_open(path, &own->model) || shapecut_open(&options, &own->context) ||
           shapecut_add_pack_file(own->context, pack) ||
           shapecut_step_create(own->context, &sizes, &own->step) ||
           shapecut_model_load(own->model, own->step);
}

static void stop(engine *own) {
    shapecut_step_destroy(own->step);
    shapecut_close(own->context);
    shapecut_model_close(own->model);
}

/* Gets each token as it comes. A result other than 0 would end the sequence. */
static int print_token(void *printed, size_t sequence, int32_t token) {
    (void)sequence;
    printf("%s%d", (*(int *)printed)++ ? "," : "", (int)token);
    return fflush(stdout);
}

/* Greedy, up to one of the model's stop tokens. To sample, set the sequence's temperature and seed. */
static int generate(shapecut_step *step, const int32_t *prompt, int64_t length, int64_t count) {
    static int32_t tokens[MOST_TOKENS];
    int printed = 0;
    const shapecut_generate_options options = {
        .size = sizeof options, .callback = print_token, .state = &printed};
    shapecut_sequence sequence = {.size = sizeof sequence,
                                  .prompt = prompt,
                                  .prompt_length = length,
                                  .tokens = tokens,
                                  .max_tokens = count};
    const shapecut_status status = shapecut_step_generate(step, &sequence, 1, &options, NULL);
    if (printed)
        putchar('\n');
    return status != SHAPECUT_OK;
}

/* -1 unless the text is a whole number from 0 to `most`. */
static int32_t read_number(const char *text, long most) {
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    return end == text || *end || number < 0 || number > most ? -1 : (int32_t)number;
}

int main(int argc, char **argv) {
    static int32_t prompt[MOST_TOKENS];
    const int length = argc - FIRST_TOKEN;
    const int32_t count = length > 0 && length <= MOST_TOKENS ? read_number(argv[4], MOST_TOKENS) : -1;
    int usable = count > 0;
    for (int i = 0; usable && i < length; i++) {
        prompt[i] = read_number(argv[FIRST_TOKEN + i], INT32_MAX);
        usable = prompt[i] >= 0;
    }
    if (!usable) {
        fprintf(stderr, "usage: decode DEVICE PACK MODEL COUNT ID..., with up to %d ids in and out\n",
                MOST_TOKENS);
        return 2;
    }

    engine own = {0};
    const int failed =
        start(argv[1], argv[2], argv[3], length + count, &own) || generate(own.step, prompt, length, count);
    if (failed)
        fprintf(stderr, "decode: %s\n", shapecut_last_error());
    stop(&own);
    return failed;
}
