/* A GGUF file starts with its counts, its metadata as typed values, and a table of its tensors. */
#include "modelfile/json.h"
#include "modelfile/readers.h"

#include <endian.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_HEADER_BYTES = 256 << 20,
    LONGEST_STRING = 1 << 20,
    LONGEST_ARRAY = 1 << 14,
    USUAL_ALIGNMENT = 32
};

/* The types of metadata. */
enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 };
static const uint8_t value_bytes[] = {[U8] = 1,  [I8] = 1,   [U16] = 2, [I16] = 2, [U32] = 4, [I32] = 4,
                                      [F32] = 4, [BOOL] = 1, [U64] = 8, [I64] = 8, [F64] = 8};

/* All have a name, so that a message can give it, and so that a user's own format can serve them. */
static const struct {
    const char *name;
    uint16_t block_elements, block_bytes;
} tensor_types[] = {
    [0] = {"f32", 1, 4},         [1] = {"f16", 1, 2},         [2] = {"q4_0", 32, 18},
    [3] = {"q4_1", 32, 20},      [6] = {"q5_0", 32, 22},      [7] = {"q5_1", 32, 24},
    [8] = {"q8_0", 32, 34},      [9] = {"q8_1", 32, 36},      [10] = {"q2_k", 256, 84},
    [11] = {"q3_k", 256, 110},   [12] = {"q4_k", 256, 144},   [13] = {"q5_k", 256, 176},
    [14] = {"q6_k", 256, 210},   [15] = {"q8_k", 256, 292},   [16] = {"iq2_xxs", 256, 66},
    [17] = {"iq2_xs", 256, 74},  [18] = {"iq3_xxs", 256, 98}, [19] = {"iq1_s", 256, 50},
    [20] = {"iq4_nl", 32, 18},   [21] = {"iq3_s", 256, 110},  [22] = {"iq2_s", 256, 82},
    [23] = {"iq4_xs", 256, 136}, [24] = {"i8", 1, 1},         [25] = {"i16", 1, 2},
    [26] = {"i32", 1, 4},        [27] = {"i64", 1, 8},        [28] = {"f64", 1, 8},
    [29] = {"iq1_m", 256, 56},   [30] = {"bf16", 1, 2},       [34] = {"tq1_0", 256, 54},
    [35] = {"tq2_0", 256, 66},   [39] = {"mxfp4", 32, 17},    [40] = {"nvfp4", 64, 36},
    [41] = {"q1_0", 128, 18},
};

typedef struct {
    FILE *file;
    uint64_t offset;
    size_t values; /* of metadata, that were kept */
} reader;

/* `into` may be NULL. Reading is quicker than seeking past a vocabulary's many short strings. */
static shapecut_status take(reader *in, void *into, uint64_t count, size_t each) {
    if (count > (MOST_HEADER_BYTES - in->offset) / each)
        return sc_invalid("a length before byte %" PRIu64 " takes the header beyond the limit of %d bytes",
                          in->offset, MOST_HEADER_BYTES);
    char passed[4096];
    for (size_t left = count * each; left;) {
        const size_t piece = into || left < sizeof passed ? left : sizeof passed;
        if (fread(into ? into : passed, 1, piece, in->file) != piece)
            return sc_invalid("the file ends inside its header");
        left -= piece;
    }
    in->offset += count * each;
    return SHAPECUT_OK;
}

static shapecut_status take_number(reader *in, size_t bytes, uint64_t *number) {
    *number = 0;
    SC_TRY(take(in, number, 1, bytes));
    *number = le64toh(*number);
    return SHAPECUT_OK;
}

/* Keeps one byte more than a tensor's name may have, so that a longer one is still seen to be too long. */
typedef struct {
    char text[SC_LONGEST_TENSOR_NAME + 2];
} short_name;

static shapecut_status take_name(reader *in, short_name *name) {
    uint64_t length = 0;
    SC_TRY(take_number(in, 8, &length));
    const uint64_t kept = length < sizeof name->text ? length : sizeof name->text - 1;
    name->text[kept] = '\0';
    SC_TRY(take(in, name->text, kept, 1));
    return take(in, NULL, length - kept, 1);
}

static shapecut_status check_type(const reader *in, uint64_t type) {
    if (type >= SC_COUNT(value_bytes))
        return sc_invalid("%" PRIu64 ", before byte %" PRIu64 ", is not a type of metadata", type,
                          in->offset);
    return SHAPECUT_OK;
}

static shapecut_status skip_plain(reader *in, uint64_t type, uint64_t count) {
    SC_TRY(check_type(in, type));
    if (type != STRING)
        return take(in, NULL, count, value_bytes[type]);
    for (uint64_t length = 0; count; count--) {
        SC_TRY(take_number(in, 8, &length));
        SC_TRY(take(in, NULL, length, 1));
    }
    return SHAPECUT_OK;
}

/* Nested arrays lie one after another, so counting those still to come does for a stack. */
static shapecut_status skip_arrays(reader *in, uint64_t arrays) {
    for (; arrays; arrays--) {
        uint64_t type = 0, count = 0;
        SC_TRY(take_number(in, 4, &type));
        SC_TRY(take_number(in, 8, &count));
        if (type != ARRAY)
            SC_TRY(skip_plain(in, type, count));
        else
            arrays += count < MOST_HEADER_BYTES ? count : MOST_HEADER_BYTES;
    }
    return SHAPECUT_OK;
}

/* ---- Metadata. A reader of a value leaves it NULL if memory runs out. ---- */

/* What is too large to keep must still not read as absent. */
static json_t *left_out(uint64_t count, const char *things) {
    return json_sprintf("(%" PRIu64 " %s, not kept)", count, things);
}

/* The shortest decimal that gives these bits is what the model's makers wrote: 1e-05, not 9.99999975e-06. */
static double widen(float number) {
    char text[32];
    for (int digits = 1; digits < 9; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, (double)number);
        if ((float)strtod(text, NULL) == number)
            return strtod(text, NULL);
    }
    return number;
}

static json_t *number_of(uint64_t type, uint64_t bits) {
    const union {
        uint32_t bits;
        float number;
    } single = {(uint32_t)bits};
    const union {
        uint64_t bits;
        double number;
    } twice = {bits};
    const int unused = 64 - 8 * value_bytes[type];
    const bool is_signed = type == I8 || type == I16 || type == I32 || type == I64;
    const double number = type == F32   ? widen(single.number)
                          : type == F64 ? twice.number
                          : is_signed   ? (double)((int64_t)(bits << unused) >> unused)
                                        : (double)bits;
    return isfinite(number) ? json_real(number)
                            : json_string(isnan(number) ? "nan"
                                          : number < 0  ? "-inf"
                                                        : "inf");
}

static shapecut_status count_value(reader *in) {
    if (++in->values > SC_MOST_JSON_VALUES)
        return sc_invalid("the metadata may hold at most %d values, beside the tokeniser's",
                          SC_MOST_JSON_VALUES);
    return SHAPECUT_OK;
}

static shapecut_status read_string(reader *in, json_t **value) {
    uint64_t length = 0;
    SC_TRY(take_number(in, 8, &length));
    if (length > LONGEST_STRING) {
        SC_TRY(take(in, NULL, length, 1));
        *value = left_out(length, "bytes");
        return SHAPECUT_OK;
    }
    char *text = malloc(length + 1);
    const shapecut_status status = text ? take(in, text, length, 1) : sc_no_memory();
    if (status == SHAPECUT_OK) {
        json_t *string = json_stringn(text, length);
        *value = string ? string : left_out(length, "bytes that are not UTF-8");
    }
    free(text);
    return status;
}

static shapecut_status read_plain(reader *in, uint64_t type, json_t **value) {
    SC_TRY(check_type(in, type));
    SC_TRY(count_value(in));
    if (type == STRING)
        return read_string(in, value);
    uint64_t bits = 0;
    SC_TRY(take_number(in, value_bytes[type], &bits));
    *value = type == BOOL ? json_boolean(bits) : number_of(type, bits);
    return SHAPECUT_OK;
}

/* The caller releases `value`, also after a failure. */
static shapecut_status read_array(reader *in, bool wanted, json_t **value) {
    uint64_t type = 0, count = 0;
    SC_TRY(take_number(in, 4, &type));
    SC_TRY(take_number(in, 8, &count));
    SC_TRY(count_value(in));
    if (!wanted || type == ARRAY || count > LONGEST_ARRAY) {
        *value = left_out(count, "values");
        return type == ARRAY ? skip_arrays(in, count < MOST_HEADER_BYTES ? count : MOST_HEADER_BYTES)
                             : skip_plain(in, type, count);
    }
    SC_TRY(check_type(in, type));
    for (*value = json_array(); count; count--) {
        json_t *item = NULL;
        SC_TRY(read_plain(in, type, &item));
        if (json_array_append_new(*value, item) != 0)
            return sc_no_memory();
    }
    return SHAPECUT_OK;
}

static shapecut_status read_metadatum(reader *in, json_t *settings) {
    short_name key;
    uint64_t type = 0;
    SC_TRY(take_name(in, &key));
    SC_TRY(take_number(in, 4, &type));
    for (char *at = key.text; *at; at++) /* the format allows only ASCII */
        if ((unsigned char)*at < ' ' || (unsigned char)*at > '~')
            *at = '?';
    json_t *value = NULL;
    const bool of_tokeniser = strncmp(key.text, "tokenizer.", strlen("tokenizer.")) == 0;
    shapecut_status status =
        type == ARRAY ? read_array(in, !of_tokeniser, &value) : read_plain(in, type, &value);
    if (status == SHAPECUT_OK && json_object_set(settings, key.text, value) != 0)
        status = sc_no_memory();
    json_decref(value);
    return status;
}

/* ---- Tensors ---- */

/* `offset` counts from the start of the data, which is not known yet. */
static void place(sc_stored_tensor *tensor, uint64_t type, uint64_t offset) {
    if (type >= SC_COUNT(tensor_types) || !tensor_types[type].name) {
        tensor->flaw = "the size of that type is not known";
    } else {
        tensor->bytes =
            sc_stored_bytes(tensor, tensor_types[type].block_elements, tensor_types[type].block_bytes);
        tensor->flaw = tensor->bytes ? NULL : "it is empty, or its rows are not whole blocks";
    }
    if (offset > UINT64_C(1) << 60)
        tensor->flaw = "its offset is beyond any file";
    else
        tensor->offset = offset;
}

static shapecut_status read_tensor(reader *in, shapecut_model *model) {
    short_name name;
    uint64_t axes = 0, type = 0, offset = 0, sizes[SC_MOST_AXES] = {0};
    SC_TRY(take_name(in, &name));
    SC_TRY(take_number(in, 4, &axes));
    if (axes > SC_MOST_AXES)
        return sc_invalid("a tensor before byte %" PRIu64 " has %" PRIu64 " axes, and the limit is %d",
                          in->offset, axes, SC_MOST_AXES);
    for (size_t i = axes; i--;) /* the innermost comes first */
        SC_TRY(take_number(in, 8, &sizes[i]));
    SC_TRY(take_number(in, 4, &type));
    SC_TRY(take_number(in, 8, &offset));
    size_t first = 0;
    while (axes - first > 2 && sizes[first] == 1)
        first++;
    char unnamed[SC_WORD_BYTES];
    snprintf(unnamed, sizeof unnamed, "gguf_type_%" PRIu32, (uint32_t)type);
    const char *named = type < SC_COUNT(tensor_types) ? tensor_types[type].name : NULL;
    SC_TRY(sc_model_add_tensor(model, name.text, named ? named : unnamed, sizes + first, axes - first));
    place(&model->tensors.items[model->tensors.count - 1], type, offset);
    return SHAPECUT_OK;
}

/* ---- The header ---- */

static shapecut_status read_version(reader *in) {
    char magic[4] = "";
    uint64_t version = 0;
    SC_TRY(take(in, magic, 1, sizeof magic));
    if (memcmp(magic, "GGUF", sizeof magic) != 0)
        return sc_invalid("the file does not start with 'GGUF'");
    SC_TRY(take_number(in, 4, &version));
    if (version == 2U << 24 || version == 3U << 24)
        return sc_invalid("this GGUF file is big-endian, and only little-endian ones are supported");
    if (version != 2 && version != 3)
        return sc_invalid("this is GGUF version %" PRIu64 ", and only 2 and 3 are supported", version);
    return SHAPECUT_OK;
}

static shapecut_status read_count(const json_t *settings, const char *key, int64_t *count) {
    const json_t *value = json_object_get(settings, key);
    if (value && !sc_json_size(value, count))
        return sc_invalid("%s must be a whole number up to 2^30", key);
    return SHAPECUT_OK;
}

/* Each part of a split model has its own `settings`. */
static shapecut_status read_header(reader *in, const char *path, shapecut_model *model, json_t *settings) {
    uint64_t tensors = 0, metadata = 0;
    SC_TRY(read_version(in));
    SC_TRY(take_number(in, 8, &tensors));
    SC_TRY(take_number(in, 8, &metadata));
    if (tensors > SC_MOST_TENSORS)
        return sc_invalid("a model has at most %d tensors, not %" PRIu64, SC_MOST_TENSORS, tensors);
    for (; metadata; metadata--)
        SC_TRY(read_metadatum(in, settings));
    const size_t first = model->tensors.count;
    for (; tensors; tensors--)
        SC_TRY(read_tensor(in, model));
    int64_t stated = USUAL_ALIGNMENT;
    SC_TRY(read_count(settings, "general.alignment", &stated));
    if (!stated)
        return sc_invalid("general.alignment must be at least 1");
    const uint64_t alignment = (uint64_t)stated,
                   data_start = (in->offset + alignment - 1) / alignment * alignment;
    for (size_t i = first; i < model->tensors.count; i++) {
        model->tensors.items[i].file = path;
        model->tensors.items[i].offset += data_start;
    }
    return SHAPECUT_OK;
}

shapecut_status sc_gguf_read(FILE *file, const char *path, shapecut_model *model, int64_t *parts) {
    json_t *settings = json_object();
    shapecut_status status =
        settings ? read_header(&(reader){.file = file}, path, model, settings) : sc_no_memory();
    *parts = 1;
    if (status == SHAPECUT_OK)
        status = read_count(settings, "split.count", parts);
    if (status == SHAPECUT_OK && json_object_update_missing(model->settings, settings) != 0)
        status = sc_no_memory();
    json_decref(settings);
    return status;
}
