/* A safetensors file starts with the length of its header, in 8 bytes. The header is a JSON object that gives
 * each tensor's dtype and shape. */
#include "gen/shapes/model_parts.h"

#include <ctype.h>
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static shapecut_status read_entry(const char *name, const json_t *entry, sc_model *model) {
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
    if (!sound)
        return sc_invalid("tensor %s needs a dtype, and a shape of at most %d whole numbers up to 2^30",
                          model->tensors.items[model->tensors.count - 1].name, SC_MOST_AXES);
    return SHAPECUT_OK;
}

shapecut_status sc_safetensors_read(FILE *file, sc_model *model) {
    uint64_t length = 0;
    if (fread(&length, sizeof length, 1, file) != 1)
        return sc_invalid("the file ends inside its header");
    length = le64toh(length);
    if (length > SC_MOST_JSON_BYTES)
        return sc_invalid("this is no safetensors file, or its header of %" PRIu64
                          " bytes is beyond the limit "
                          "of %d",
                          length, SC_MOST_JSON_BYTES);
    char *text = sc_allocate(length + 1, 1);
    json_t *header = NULL;
    shapecut_status status = fread(text, 1, length, file) == length
                                 ? sc_json_parse(text, length, &header)
                                 : sc_invalid("the file ends inside its header");
    free(text);
    for (void *at = json_object_iter(header); at && status == SHAPECUT_OK;
         at = json_object_iter_next(header, at))
        if (strcmp(json_object_iter_key(at), "__metadata__") != 0)
            status = read_entry(json_object_iter_key(at), json_object_iter_value(at), model);
    json_decref(header);
    return status;
}
