/* A safetensors file starts with the length of its header, in 8 bytes. The header is a JSON object that gives
 * each tensor's dtype and shape, and where its bytes lie after the header. */
#include "modelfile/json.h"
#include "modelfile/readers.h"

#include <ctype.h>
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* 0 for a type that is not known, or that is smaller than a byte. */
static uint64_t element_bytes(const char *type) {
    static const char *const types[] = {"bool, u8, i8, fp8, f8_e5m2, f8_e8m0", "u16, i16, f16, bf16",
                                        "u32, i32, f32", "u64, i64, f64, c64"};
    for (size_t i = 0; i < SC_COUNT(types); i++)
        if (sc_word_is_listed(types[i], type))
            return UINT64_C(1) << i;
    return 0;
}

static void place(sc_stored_tensor *tensor, const json_t *offsets, uint64_t data_start) {
    const int64_t most = INT64_C(1) << 53;
    int64_t begin = 0, end = 0;
    if (!sc_json_whole(json_array_get(offsets, 0), most, &begin) ||
        !sc_json_whole(json_array_get(offsets, 1), most, &end) || end < begin) {
        tensor->flaw = "its data_offsets are not a start and an end";
        return;
    }
    tensor->offset = data_start + (uint64_t)begin;
    tensor->bytes = (uint64_t)(end - begin);
    const uint64_t each = element_bytes(tensor->type);
    if (each && sc_stored_bytes(tensor, 1, each) != tensor->bytes)
        tensor->flaw = "its data_offsets do not span the bytes that its shape needs";
}

static shapecut_status read_entry(const char *name, const json_t *entry, const char *path,
                                  uint64_t data_start, shapecut_model *model) {
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    uint64_t sizes[SC_MOST_AXES] = {0};
    bool sound = dtype && *dtype && json_is_array(shape) && json_array_size(shape) <= SC_MOST_AXES;
    for (size_t i = 0; sound && i < json_array_size(shape); i++) {
        int64_t size = 0;
        sound = sc_json_size(json_array_get(shape, i), &size);
        sizes[i] = (uint64_t)size;
    }
    char type[SC_WORD_BYTES] = "";
    for (size_t i = 0; sound && dtype[i] && i + 1 < sizeof type; i++)
        type[i] = (char)(isalnum((unsigned char)dtype[i]) ? tolower((unsigned char)dtype[i]) : '_');
    SC_TRY(sc_model_add_tensor(model, name, strcmp(type, "f8_e4m3") == 0 ? "fp8" : type, sizes,
                               sound ? json_array_size(shape) : 0));
    sc_stored_tensor *tensor = &model->tensors.items[model->tensors.count - 1];
    if (!sound)
        return sc_invalid("tensor %s needs a dtype, and a shape of at most %d whole numbers up to 2^30",
                          tensor->name, SC_MOST_AXES);
    tensor->file = path;
    place(tensor, json_object_get(entry, "data_offsets"), data_start);
    return SHAPECUT_OK;
}

shapecut_status sc_safetensors_read(FILE *file, const char *path, shapecut_model *model) {
    uint64_t length = 0;
    if (fread(&length, sizeof length, 1, file) != 1)
        return sc_invalid("the file ends inside its header");
    length = le64toh(length);
    if (length > SC_MOST_JSON_BYTES)
        return sc_invalid("this is no safetensors file, or its header of %" PRIu64
                          " bytes is beyond the limit of %d",
                          length, SC_MOST_JSON_BYTES);
    char *text = calloc(length + 1, 1);
    if (!text)
        return sc_no_memory();
    json_t *header = NULL;
    shapecut_status status = fread(text, 1, length, file) == length
                                 ? sc_json_parse(text, length, &header)
                                 : sc_invalid("the file ends inside its header");
    free(text);
    for (void *at = json_object_iter(header); at && status == SHAPECUT_OK;
         at = json_object_iter_next(header, at))
        if (strcmp(json_object_iter_key(at), "__metadata__") != 0)
            status = read_entry(json_object_iter_key(at), json_object_iter_value(at), path,
                                sizeof length + length, model);
    json_decref(header);
    return status;
}
