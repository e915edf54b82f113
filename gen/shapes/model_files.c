/* Finds the files that make up a model, and hands each to its reader. */
#include "gen/shapes/model_parts.h"
#include "gen/support/files.h"
#include "gen/support/overwrite.h"

#include <errno.h>
#include <fcntl.h>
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

/* With its final slash, or empty. */
static char *folder_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return sc_sprintf("%.*s", slash ? (int)(slash + 1 - path) : 0, path);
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
    return sc_ends_with(path, ".gguf") ? GGUF : sc_ends_with(path, ".safetensors") ? SAFETENSORS : CONFIG;
}

/* `parts` is NULL for safetensors. */
static shapecut_status read_tensors(const char *path, sc_model *model, int64_t *parts) {
    if (exists(path) && !is_regular(path))
        return sc_invalid("%s: this is not a regular file", path);
    if (kind_of(path) == LFS_POINTER)
        return sc_invalid("%s: this is a Git LFS pointer; run 'git lfs pull', or name the config.json", path);
    sc_protect_input(path);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return sc_invalid("%s: %s", path, strerror(errno));
    const shapecut_status status =
        parts ? sc_gguf_read(file, model, parts) : sc_safetensors_read(file, model);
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

static shapecut_status read_gguf(const char *path, sc_model *model) {
    int64_t named = 1, stated = 1;
    const size_t stem = split_stem(path, &named);
    shapecut_status status = SHAPECUT_OK;
    for (int64_t part = 1; status == SHAPECUT_OK && part <= named; part++) {
        char *name =
            stem ? sc_sprintf("%.*s-%05" PRId64 "-of-%05" PRId64 ".gguf", (int)stem, path, part, named)
                 : sc_sprintf("%s", path);
        status = read_tensors(name, model, &stated);
        if (status == SHAPECUT_OK && stated > 1 && stated != named)
            status = sc_invalid("%s: this is one of %" PRId64 " parts, whose names must end like "
                                "-00001-of-%05" PRId64 ".gguf",
                                name, stated, stated);
        free(name);
    }
    return status;
}

/* ---- Safetensors ---- */

static bool is_listed(const sc_strings *names, const char *name) {
    for (size_t i = names->count; i--;)
        if (strcmp(names->items[i], name) == 0)
            return true;
    return false;
}

static shapecut_status list_shards(json_t *map, json_t *seen, sc_strings *names) {
    if (!json_object_size(map))
        return sc_invalid("there is no weight_map");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || !*name || strpbrk(name, "/\033\r\n"))
            return sc_invalid("weight_map must name files in the same folder");
        if (json_object_get(seen, name))
            continue;
        json_object_set_new(seen, name, json_null());
        sc_strings_add(names, name);
        if (names->count > MOST_FILES)
            return sc_invalid("a model has at most %d files", MOST_FILES);
    }
    return SHAPECUT_OK;
}

static shapecut_status read_index(const char *path, sc_strings *names) {
    json_t *index = NULL;
    SC_TRY(sc_json_read(path, &index));
    json_t *seen = sc_needed(json_object());
    const shapecut_status status = list_shards(json_object_get(index, "weight_map"), seen, names);
    json_decref(seen);
    json_decref(index);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", path);
}

static shapecut_status read_shards(const char *folder, const sc_strings *names, sc_model *model) {
    char *config_path = sc_sprintf("%sconfig.json", folder);
    json_t *config = NULL;
    shapecut_status status = is_regular(config_path) ? sc_json_read(config_path, &config) : SHAPECUT_OK;
    if (config)
        sc_config_read_hints(config, model);
    for (size_t i = 0; status == SHAPECUT_OK && i < names->count; i++) {
        char *path = sc_sprintf("%s%s", folder, names->items[i]);
        status = read_tensors(path, model, NULL);
        free(path);
    }
    json_decref(config);
    free(config_path);
    return status;
}

/* `path` is an index or a tensor file. A shard stands for its whole model, as a part of a GGUF file does. */
static shapecut_status read_safetensors(const char *path, bool is_index, sc_model *model) {
    char *folder = folder_of(path);
    char *index = is_index ? sc_sprintf("%s", path) : sc_sprintf("%s" INDEX, folder);
    sc_strings names = {0};
    shapecut_status status = is_index || is_regular(index) ? read_index(index, &names) : SHAPECUT_OK;
    if (!is_index && !is_listed(&names, path + strlen(folder))) {
        sc_strings_free(&names);
        sc_strings_add(&names, path + strlen(folder));
    }
    if (status == SHAPECUT_OK)
        status = read_shards(folder, &names, model);
    sc_strings_free(&names);
    free(index);
    free(folder);
    return status;
}

/* ---- Any file or folder ---- */

static shapecut_status read_config(const char *path, sc_model *model) {
    json_t *config = NULL;
    SC_TRY(sc_json_read(path, &config));
    const shapecut_status status = sc_config_read(config, model);
    json_decref(config);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", path);
}

static shapecut_status read_file(const char *path, sc_model *model) {
    const file_kind kind = kind_of(path);
    if (kind == PICKLE)
        return sc_invalid("%s: PyTorch's own checkpoints are not read; name the config.json beside it", path);
    if (kind == GGUF)
        return read_gguf(path, model);
    if (kind != CONFIG || sc_ends_with(path, ".index.json"))
        return read_safetensors(path, kind == CONFIG, model);
    return read_config(path, model);
}

static shapecut_status read_in(const char *folder, const char *name, sc_model *model) {
    char *path = sc_sprintf("%s%s", folder, name);
    const shapecut_status status = read_file(path, model);
    free(path);
    return status;
}

static shapecut_status read_listed(const char *folder, const sc_strings *names, sc_model *model) {
    sc_strings shards = {0}, ggufs = {0};
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        int64_t parts = 0;
        const size_t stem = split_stem(name, &parts);
        const bool same_model =
            stem && ggufs.count && strncmp(ggufs.items[ggufs.count - 1], name, stem + 2) == 0;
        if (sc_ends_with(name, ".safetensors"))
            sc_strings_add(&shards, name);
        else if (sc_ends_with(name, ".gguf") && !strstr(name, "mmproj") && !same_model)
            sc_strings_add(&ggufs, name);
    }
    shapecut_status status = SHAPECUT_OK;
    if (is_listed(names, "model.safetensors"))
        status = read_in(folder, "model.safetensors", model);
    else if (shards.count && is_listed(names, INDEX))
        status = read_in(folder, INDEX, model);
    else if (shards.count)
        status = read_shards(folder, &shards, model);
    else if (ggufs.count > 1)
        status = sc_invalid("%s holds both %s and %s; name one", folder, ggufs.items[0], ggufs.items[1]);
    else if (ggufs.count || is_listed(names, "config.json"))
        status = read_in(folder, ggufs.count ? ggufs.items[0] : "config.json", model);
    else
        status = sc_invalid("%s holds no safetensors file, GGUF file or config.json", folder);
    sc_strings_free(&shards);
    sc_strings_free(&ggufs);
    return status;
}

static shapecut_status read_folder(const char *path, sc_model *model) {
    char *folder = sc_sprintf("%s%s", path, sc_ends_with(path, "/") ? "" : "/");
    sc_strings names = {0};
    const shapecut_status status = sc_folder_list(path, &names) == SHAPECUT_OK
                                       ? read_listed(folder, &names, model)
                                       : SHAPECUT_ERROR_INVALID;
    sc_strings_free(&names);
    free(folder);
    return status;
}

shapecut_status sc_model_read(const char *path, sc_model *model) {
    struct stat about;
    if (stat(path, &about) != 0)
        return sc_invalid("%s: %s", path, strerror(errno));
    SC_TRY(S_ISDIR(about.st_mode) ? read_folder(path, model) : read_file(path, model));
    const shapecut_status status = model->weights.count ? SHAPECUT_OK : sc_model_find_weights(model);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", path);
}

void sc_model_free(sc_model *model) {
    for (size_t i = 0; i < model->tensors.count; i++)
        free(model->tensors.items[i].name);
    for (size_t i = 0; i < model->weights.count; i++)
        free(model->weights.items[i].name);
    for (size_t i = 0; i < model->remarks.count; i++) {
        free(model->remarks.items[i].text);
        free(model->remarks.items[i].first);
    }
    free(model->tensors.items);
    free(model->weights.items);
    free(model->remarks.items);
    *model = (sc_model){0};
}
