/* Finds the files that make up a model, and hands each to its reader. */
#include "modelfile/json.h"
#include "modelfile/readers.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX "model.safetensors.index.json"
#define PART_ENDING "-00001-of-00001.gguf"

enum { MOST_FILES = 10000 };

typedef enum { CONFIG, GGUF, SAFETENSORS, LFS_POINTER, PICKLE } file_kind;

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

static bool ends_with(const char *text, const char *end) {
    const size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

static const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* The path of a file in the same folder as `path`. NULL if memory runs out. */
static const char *beside(shapecut_model *model, const char *path, const char *name) {
    return sc_model_keep_path(model, "%.*s%s", (int)(last_part(path) - path), path, name);
}

/* A pipe is not opened, because that would take its first bytes away, or wait for ever. */
static bool is_regular(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode);
}

/* The contents decide before the name, since the files in a download cache have no endings. */
static file_kind kind_of(const char *path) {
    char start[32] = "";
    FILE *file = is_regular(path) ? fopen(path, "rbe") : NULL;
    if (file) {
        start[fread(start, 1, sizeof start - 1, file)] = '\0';
        fclose(file);
    }
    if (memcmp(start, "GGUF", 4) == 0)
        return GGUF;
    if (memcmp(start + 4, "\0\0\0\0{", 5) == 0)
        return SAFETENSORS;
    if (strstr(start, "version https://git-lfs") == start)
        return LFS_POINTER;
    if (memcmp(start, "PK\3\4", 4) == 0 || memcmp(start, "\x80\2", 2) == 0)
        return PICKLE;
    return ends_with(path, ".gguf") ? GGUF : ends_with(path, ".safetensors") ? SAFETENSORS : CONFIG;
}

/* `parts` is NULL for safetensors. */
static shapecut_status read_tensors(const char *path, shapecut_model *model, int64_t *parts) {
    if (!path)
        return sc_no_memory();
    if (exists(path) && !is_regular(path))
        return sc_invalid("%s: this is not a regular file", path);
    if (kind_of(path) == LFS_POINTER)
        return sc_invalid("%s: this is a Git LFS pointer; run 'git lfs pull', or name the config.json", path);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return sc_invalid("%s: %s", path, strerror(errno));
    const shapecut_status status =
        parts ? sc_gguf_read(file, path, model, parts) : sc_safetensors_read(file, path, model);
    fclose(file);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", path);
}

/* ---- GGUF ---- */

/* How much of a name such as "x-00002-of-00003.gguf" all the parts share, and their number; or 0. */
static size_t split_stem(const char *path, int64_t *parts) {
    const size_t length = strlen(path);
    if (length <= strlen(PART_ENDING))
        return 0;
    const char *ending = path + length - strlen(PART_ENDING);
    for (size_t i = 0; ending[i]; i++)
        if (strchr("01", PART_ENDING[i]) ? !strchr("0123456789", ending[i]) : ending[i] != PART_ENDING[i])
            return 0;
    *parts = strtol(strrchr(ending, '-') + 1, NULL, 10);
    return (size_t)(ending - path);
}

static shapecut_status read_gguf(const char *path, shapecut_model *model) {
    int64_t named = 1, stated = 1;
    const size_t stem = split_stem(path, &named);
    model->format = SC_MODEL_GGUF;
    for (int64_t part = 1; part <= named; part++) {
        const char *name = stem ? sc_model_keep_path(model, "%.*s-%05" PRId64 "-of-%05" PRId64 ".gguf",
                                                     (int)stem, path, part, named)
                                : path;
        SC_TRY(read_tensors(name, model, &stated));
        if (stated > 1 && stated != named)
            return sc_invalid("%s: this is one of %" PRId64 " parts, whose names must end like "
                              "-00001-of-%05" PRId64 ".gguf",
                              name, stated, stated);
        if (part == 1)
            model->settings_path = name;
    }
    return SHAPECUT_OK;
}

/* ---- Configs ---- */

/* Some quantisers leave their settings in a file of their own. It becomes the setting of that name. */
static shapecut_status read_quantiser_files(const char *path, shapecut_model *model) {
    static const char *const files[][2] = {{"hf_quant_config.json", "hf_quant_config"},
                                           {"quantize_config.json", "quantize_config"}};
    for (size_t i = 0; i < SC_COUNT(files); i++) {
        const char *own = beside(model, path, files[i][0]);
        json_t *settings = NULL;
        if (own && !is_regular(own))
            continue;
        SC_TRY(own ? sc_json_read(own, &settings) : sc_no_memory());
        if (json_object_set_new(model->settings, files[i][1], settings) != 0)
            return sc_no_memory();
    }
    return SHAPECUT_OK;
}

/* `path` may be NULL, for want of memory. */
static shapecut_status read_config(const char *path, shapecut_model *model) {
    const char *generation = path ? beside(model, path, "generation_config.json") : NULL;
    if (!generation)
        return sc_no_memory();
    json_t *config = NULL;
    SC_TRY(sc_json_read(path, &config));
    json_decref(model->settings);
    model->settings = config;
    model->settings_path = path;
    if (strcmp(last_part(path), "config.json") != 0)
        return SHAPECUT_OK;
    if (is_regular(generation))
        model->generation_path = generation;
    return read_quantiser_files(path, model);
}

/* ---- Safetensors. A set of names is an object, which keeps the order of its keys. ---- */

static shapecut_status add_name(json_t *names, const char *name) {
    return json_object_set_new_nocheck(names, name, json_null()) == 0 ? SHAPECUT_OK : sc_no_memory();
}

static shapecut_status list_shards(json_t *map, json_t *names) {
    if (!json_object_size(map))
        return sc_invalid("there is no weight_map");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || !*name || strpbrk(name, "/\033\r\n"))
            return sc_invalid("weight_map must name files in the same folder");
        SC_TRY(add_name(names, name));
        if (json_object_size(names) > MOST_FILES)
            return sc_invalid("a model has at most %d files", MOST_FILES);
    }
    return SHAPECUT_OK;
}

static shapecut_status read_index(const char *path, json_t *names) {
    json_t *index = NULL;
    SC_TRY(sc_json_read(path, &index));
    const shapecut_status status = list_shards(json_object_get(index, "weight_map"), names);
    json_decref(index);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", path);
}

/* The shards lie beside `path`. */
static shapecut_status read_shards(const char *path, json_t *names, shapecut_model *model) {
    model->format = SC_MODEL_SAFETENSORS;
    const char *config = beside(model, path, "config.json");
    if (!config || is_regular(config))
        SC_TRY(read_config(config, model));
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at))
        SC_TRY(read_tensors(beside(model, path, json_object_iter_key(at)), model, NULL));
    return SHAPECUT_OK;
}

/* `path` is an index or a tensor file. A shard stands for its whole model, as a part of a GGUF file does. */
static shapecut_status read_safetensors(const char *path, bool is_index, shapecut_model *model) {
    const char *index = is_index ? path : beside(model, path, INDEX);
    json_t *names = json_object();
    shapecut_status status = !index || !names                ? sc_no_memory()
                             : is_index || is_regular(index) ? read_index(index, names)
                                                             : SHAPECUT_OK;
    if (status == SHAPECUT_OK && !is_index && !json_object_get(names, last_part(path))) {
        json_object_clear(names);
        status = add_name(names, last_part(path));
    }
    if (status == SHAPECUT_OK)
        status = read_shards(path, names, model);
    json_decref(names);
    return status;
}

/* ---- Any file or folder ---- */

/* `path` may be NULL, for want of memory. */
static shapecut_status read_file(const char *path, shapecut_model *model) {
    if (!path)
        return sc_no_memory();
    const file_kind kind = kind_of(path);
    if (kind == PICKLE)
        return sc_invalid("%s: PyTorch's own checkpoints are not read; name the config.json beside it", path);
    if (kind == GGUF)
        return read_gguf(path, model);
    if (kind != CONFIG || ends_with(path, ".index.json"))
        return read_safetensors(path, kind == CONFIG, model);
    return read_config(path, model);
}

/* What a folder has that could be a model. */
typedef struct {
    json_t *shards;
    const char *gguf, *other_gguf; /* a file of each of the first two models */
    bool has_index, has_config;
} folder_contents;

static shapecut_status note_entry(const char *name, folder_contents *found) {
    found->has_index |= strcmp(name, INDEX) == 0;
    found->has_config |= strcmp(name, "config.json") == 0;
    if (ends_with(name, ".safetensors"))
        return add_name(found->shards, name);
    if (!ends_with(name, ".gguf") || strstr(name, "mmproj") || found->other_gguf)
        return SHAPECUT_OK;
    int64_t parts = 0;
    const size_t stem = split_stem(name, &parts);
    if (!found->gguf)
        found->gguf = name;
    else if (!stem || strncmp(found->gguf, name, stem + 2) != 0)
        found->other_gguf = name;
    return SHAPECUT_OK;
}

/* `folder` ends with a slash. */
static shapecut_status read_found(const char *folder, const folder_contents *found, shapecut_model *model) {
    if (json_object_get(found->shards, "model.safetensors"))
        return read_file(beside(model, folder, "model.safetensors"), model);
    if (json_object_size(found->shards))
        return found->has_index ? read_file(beside(model, folder, INDEX), model)
                                : read_shards(folder, found->shards, model);
    if (found->other_gguf)
        return sc_invalid("%s holds both %s and %s; name one", folder, found->gguf, found->other_gguf);
    if (found->gguf || found->has_config)
        return read_file(beside(model, folder, found->gguf ? found->gguf : "config.json"), model);
    return sc_invalid("%s holds no safetensors file, GGUF file or config.json", folder);
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static shapecut_status read_folder(const char *path, shapecut_model *model) {
    struct dirent **entries = NULL;
    const int count = scandir(path, &entries, is_visible, by_bytes);
    if (count < 0)
        return sc_invalid("%s: %s", path, strerror(errno));
    const char *folder = sc_model_keep_path(model, "%s%s", path, ends_with(path, "/") ? "" : "/");
    folder_contents found = {.shards = json_object()};
    shapecut_status status = folder && found.shards ? SHAPECUT_OK : sc_no_memory();
    for (int i = 0; status == SHAPECUT_OK && i < count; i++)
        status = note_entry(entries[i]->d_name, &found);
    if (status == SHAPECUT_OK)
        status = read_found(folder, &found, model);
    json_decref(found.shards);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    return status;
}

static shapecut_status read_model(shapecut_model *model) {
    const char *path = model->path;
    struct stat about;
    if (stat(path, &about) != 0)
        return sc_invalid("%s: %s", path, strerror(errno));
    SC_TRY(S_ISDIR(about.st_mode) ? read_folder(path, model) : read_file(path, model));
    const shapecut_status status =
        model->format == SC_MODEL_CONFIG ? SHAPECUT_OK : sc_model_sort_tensors(model);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", path);
}

shapecut_status shapecut_model_open(const char *path, shapecut_model **model) {
    if (!path || !model)
        return sc_invalid("the %s is NULL", path ? "place for the model" : "path");
    *model = NULL;
    SC_TRY(sc_model_create(path, model));
    const shapecut_status status = read_model(*model);
    if (status != SHAPECUT_OK) {
        shapecut_model_close(*model);
        *model = NULL;
    }
    return status;
}
