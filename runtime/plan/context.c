#include "runtime/plan/context.h"

#include "runtime/base/sized.h"
#include "runtime/plan/rule_order.h"
#include "runtime/plan/untuned_log.h"
#include "runtime/schema/known_ops.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void free_shelf(const sc_device *device, sc_shelf *shelf) {
    for (uint32_t i = 0; shelf->kernels && i < shelf->pack.rule_count; i++)
        if (shelf->kernels[i].label) {
            device->driver->unload(device, &shelf->kernels[i].function);
            free(shelf->kernels[i].label);
            free(shelf->kernels[i].expanded);
        }
    free(shelf->kernels);
    sc_pack_free(&shelf->pack);
    free(shelf->owned_bytes);
    free(shelf);
}

static shapecut_status fill_shelf(sc_shelf *shelf, const void *data, size_t bytes) {
    SC_TRY(sc_pack_read(data, bytes, &shelf->pack));
    const sc_pack *pack = &shelf->pack;
    shelf->kernels = calloc((size_t)pack->rule_count + 1, sizeof(sc_kernel));
    if (!shelf->kernels)
        return sc_no_memory();
    for (uint32_t i = 0; i < pack->rule_count; i++)
        shelf->kernels[i] =
            (sc_kernel){.rule = &pack->rules[i], .binary = &pack->binaries[pack->rules[i].binary]};
    return SHAPECUT_OK;
}

/* Takes over `owned`, which is `data` or NULL, even when it fails. */
static shapecut_status shelve(shapecut_context *context, const void *data, size_t bytes, void *owned) {
    sc_shelf *shelf = calloc(1, sizeof *shelf);
    if (!shelf) {
        free(owned);
        return sc_no_memory();
    }
    shelf->owned_bytes = owned;
    const shapecut_status status = fill_shelf(shelf, data, bytes);
    if (status != SHAPECUT_OK) {
        free_shelf(&context->device, shelf);
        return status;
    }
    pthread_mutex_lock(&context->lock);
    shelf->older = context->newest;
    context->newest = shelf;
    pthread_mutex_unlock(&context->lock);
    return SHAPECUT_OK;
}

static shapecut_status create(const sc_device *device, shapecut_context **context) {
    *context = calloc(1, sizeof **context);
    if (!*context)
        return sc_no_memory();
    (*context)->device = *device;
    (*context)->device.handle = NULL;
    pthread_mutex_init(&(*context)->lock, NULL);
    return SHAPECUT_OK;
}

/* The last step of opening, since overrides may name the ops of the built-in pack. */
static shapecut_status finish_opening(shapecut_status status, shapecut_context **context) {
    const char *path = secure_getenv("SHAPECUT_OVERRIDE_FILE");
    if (status == SHAPECUT_OK && path && *path) {
        status = shapecut_load_overrides(*context, path);
        if (status != SHAPECUT_OK)
            sc_prefix_error("SHAPECUT_OVERRIDE_FILE");
    }
    if (status != SHAPECUT_OK) {
        shapecut_close(*context);
        *context = NULL;
    }
    return status;
}

shapecut_status sc_context_imagine(const sc_device *device, shapecut_context **context) {
    return finish_opening(create(device, context), context);
}

shapecut_status shapecut_open(const shapecut_options *options, shapecut_context **context) {
    if (!context)
        return sc_invalid("shapecut_open needs somewhere to put the context");
    *context = NULL;
    shapecut_options chosen = {0};
    if (options)
        SC_TRY(SC_READ_SIZED(shapecut_options, objective, options, &chosen));
    SC_TRY(sc_objective_check(chosen.objective));
    SC_TRY(create(&(sc_device){0}, context));
    shapecut_context *opened = *context;
    opened->objective = (shapecut_objective)chosen.objective;
    shapecut_status status = sc_device_open(chosen.device, &opened->device);
    if (status == SHAPECUT_OK && !chosen.no_builtin_pack && sc_builtin_pack_bytes)
        status = shelve(opened, sc_builtin_pack, sc_builtin_pack_bytes, NULL);
    return finish_opening(status, context);
}

void shapecut_close(shapecut_context *context) {
    if (!context)
        return;
    sc_untuned_log_try_flush();
    sc_overrides_free(&context->overrides);
    while (context->newest) {
        sc_shelf *shelf = context->newest;
        context->newest = shelf->older;
        free_shelf(&context->device, shelf);
    }
    if (context->device.handle)
        context->device.driver->close(&context->device);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

const char *shapecut_device_name(const shapecut_context *context) {
    return context ? context->device.name : "";
}

static shapecut_status allocate_pack(uint64_t bytes, void **copy) {
    if (bytes > SC_PACK_MAX_BYTES)
        return sc_fail(SHAPECUT_ERROR_PACK, "a pack has at most 4 GiB");
    *copy = malloc(bytes + 1);
    return *copy ? SHAPECUT_OK : sc_no_memory();
}

shapecut_status shapecut_add_pack(shapecut_context *context, const void *data, size_t bytes) {
    if (!context || !data)
        return sc_invalid("shapecut_add_pack needs a context and the pack's bytes");
    void *copy = NULL;
    SC_TRY(allocate_pack(bytes, &copy));
    memcpy(copy, data, bytes);
    return shelve(context, copy, bytes, copy);
}

static shapecut_status shelve_file(shapecut_context *context, FILE *file) {
    struct stat about;
    if (fstat(fileno(file), &about) != 0 || !S_ISREG(about.st_mode))
        return sc_fail(SHAPECUT_ERROR_IO, "this is not a file");
    void *copy = NULL;
    SC_TRY(allocate_pack((uint64_t)about.st_size, &copy));
    return shelve(context, copy, fread(copy, 1, (size_t)about.st_size, file), copy);
}

shapecut_status shapecut_add_pack_file(shapecut_context *context, const char *path) {
    if (!context || !path)
        return sc_invalid("shapecut_add_pack_file needs a context and a path");
    FILE *file = fopen(path, "rbe");
    if (!file)
        return sc_fail(SHAPECUT_ERROR_IO, "%s: %s", path, strerror(errno));
    const shapecut_status status = shelve_file(context, file);
    fclose(file);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", path);
}

shapecut_status shapecut_load_overrides(shapecut_context *context, const char *path) {
    if (!context || !path)
        return sc_invalid("shapecut_load_overrides needs a context and a path");
    sc_overrides loaded = {0};
    SC_TRY(sc_overrides_read(path, &loaded));
    pthread_mutex_lock(&context->lock);
    sc_overrides_free(&context->overrides);
    context->overrides = loaded;
    pthread_mutex_unlock(&context->lock);
    return SHAPECUT_OK;
}

shapecut_status shapecut_set_oracle(shapecut_context *context, shapecut_oracle oracle, void *state) {
    if (!context)
        return sc_invalid("shapecut_set_oracle needs a context");
    pthread_mutex_lock(&context->lock);
    context->oracle = oracle;
    context->oracle_state = state;
    pthread_mutex_unlock(&context->lock);
    return SHAPECUT_OK;
}

shapecut_status shapecut_reset_selection(shapecut_context *context) {
    if (!context)
        return sc_invalid("shapecut_reset_selection needs a context");
    sc_overrides_pop_all();
    pthread_mutex_lock(&context->lock);
    for (sc_shelf *shelf = context->newest; shelf; shelf = shelf->older)
        shelf->retired = shelf->owned_bytes != NULL; /* all but the built-in one */
    sc_overrides_free(&context->overrides);
    context->oracle = NULL;
    pthread_mutex_unlock(&context->lock);
    return SHAPECUT_OK;
}

static const sc_op *find_op(void *state, const char *name) {
    shapecut_context *context = state;
    const sc_op *op = sc_library_op(name);
    pthread_mutex_lock(&context->lock);
    for (const sc_shelf *shelf = context->newest; shelf && !op; shelf = shelf->older)
        op = shelf->retired ? NULL : sc_pack_op(&shelf->pack, name);
    pthread_mutex_unlock(&context->lock);
    return op;
}

shapecut_status sc_context_read_problem(shapecut_context *context, const char *text, sc_problem *problem) {
    if (!context)
        return sc_invalid("the context is NULL");
    return sc_problem_read(text, &(sc_op_source){find_op, context}, false, problem);
}

/* Needs the lock. */
static shapecut_status find_format(const void *state, const char *key, const char *name, sc_format *format) {
    const shapecut_context *context = state;
    if (!context->newest)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "the context has no pack; add one with shapecut_add_pack");
    for (const sc_shelf *shelf = context->newest; shelf; shelf = shelf->older)
        for (uint32_t i = 0; !shelf->retired && i < shelf->pack.format_count; i++)
            if (strcmp(shelf->pack.formats[i].name, name) == 0) {
                *format = shelf->pack.formats[i];
                return SHAPECUT_OK;
            }
    return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "%s=%s is not a format of any loaded pack", key, name);
}

shapecut_status sc_context_type(shapecut_context *context, const char *key, const char *type,
                                sc_format *format) {
    char name[SC_WORD_BYTES];
    if (!context)
        return sc_invalid("the context is NULL");
    SC_TRY(sc_word_of_type(key, type, name));
    pthread_mutex_lock(&context->lock);
    const shapecut_status status = find_format(context, key, name, format);
    pthread_mutex_unlock(&context->lock);
    return status;
}

shapecut_status sc_context_signature(shapecut_context *context, const sc_problem *problem,
                                     sc_signature *signature) {
    pthread_mutex_lock(&context->lock);
    const shapecut_status status = sc_signature_make(problem, find_format, context, signature);
    pthread_mutex_unlock(&context->lock);
    return status;
}

shapecut_status shapecut_format_bytes(shapecut_context *context, const char *format, int64_t count,
                                      size_t *bytes) {
    if (!context || !format || !bytes)
        return sc_invalid("shapecut_format_bytes needs a context, a format and somewhere to put the size");
    if (count < 0 || count > SC_MAX_DIMENSION * SC_MAX_DIMENSION)
        return sc_invalid("count=%" PRId64 " is not between 0 and 2^60", count);
    sc_format found;
    SC_TRY(sc_context_type(context, "format", format, &found));
    SC_TRY(sc_format_check_length(&found, "count", count));
    *bytes = sc_format_bytes(&found, count);
    return SHAPECUT_OK;
}

bool sc_context_has_kernels(shapecut_context *context) {
    bool found = false;
    pthread_mutex_lock(&context->lock);
    for (const sc_shelf *shelf = context->newest; shelf; shelf = shelf->older)
        for (uint32_t i = 0; !found && !shelf->retired && i < shelf->pack.rule_count; i++)
            found = sc_rule_runs_on(&shelf->pack.rules[i], &context->device);
    pthread_mutex_unlock(&context->lock);
    return found;
}

static shapecut_status load_code(const sc_device *device, sc_kernel *kernel) {
    sc_binary code;
    SC_TRY(sc_binary_expand(kernel->binary, &code, &kernel->expanded));
    const shapecut_status status = device->driver->load(device, &code, kernel->rule, &kernel->function);
    if (status != SHAPECUT_OK) {
        kernel->refusal = kernel->function.refusal;
        free(kernel->expanded);
    }
    return status;
}

shapecut_status sc_context_load(const shapecut_context *context, sc_kernel *kernel) {
    if (kernel->label)
        return SHAPECUT_OK;
    const sc_device *device = &context->device;
    char *label = NULL;
    if (asprintf(&label, "%s (%s)", kernel->rule->variant, sc_tier_name(sc_rule_tier(kernel->rule, device))) <
        0)
        return sc_no_memory();
    const shapecut_status status = load_code(device, kernel);
    if (status != SHAPECUT_OK) {
        free(label);
        return sc_fail_at(status, "loading %s for %s", kernel->rule->variant, kernel->rule->arch);
    }
    kernel->label = label;
    return SHAPECUT_OK;
}
