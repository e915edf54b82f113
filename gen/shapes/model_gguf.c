/* A GGUF file starts with its counts, its metadata as typed values, and a table of its tensors. */
#include "gen/shapes/model_parts.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

enum { MOST_HEADER_BYTES = 256 << 20 };

/* The types of metadata. */
enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 };
static const uint8_t value_bytes[] = {[U8] = 1,  [I8] = 1,   [U16] = 2, [I16] = 2, [U32] = 4, [I32] = 4,
                                      [F32] = 4, [BOOL] = 1, [U64] = 8, [I64] = 8, [F64] = 8};

/* All have a name, so that a message can give it, and so that a user's own format can serve them. */
static const char *const tensor_types[] = {
    [0] = "f32",     [1] = "f16",    [2] = "q4_0",     [3] = "q4_1",    [6] = "q5_0",     [7] = "q5_1",
    [8] = "q8_0",    [9] = "q8_1",   [10] = "q2_k",    [11] = "q3_k",   [12] = "q4_k",    [13] = "q5_k",
    [14] = "q6_k",   [15] = "q8_k",  [16] = "iq2_xxs", [17] = "iq2_xs", [18] = "iq3_xxs", [19] = "iq1_s",
    [20] = "iq4_nl", [21] = "iq3_s", [22] = "iq2_s",   [23] = "iq4_xs", [24] = "i8",      [25] = "i16",
    [26] = "i32",    [27] = "i64",   [28] = "f64",     [29] = "iq1_m",  [30] = "bf16",    [34] = "tq1_0",
    [35] = "tq2_0",  [39] = "mxfp4", [40] = "nvfp4",   [41] = "q1_0",
};

typedef struct {
    FILE *file;
    uint64_t offset;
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

static shapecut_status skip_plain(reader *in, uint64_t type, uint64_t count) {
    if (type >= SC_COUNT(value_bytes))
        return sc_invalid("%" PRIu64 ", before byte %" PRIu64 ", is not a type of metadata", type,
                          in->offset);
    if (type != STRING)
        return take(in, NULL, count, value_bytes[type]);
    for (uint64_t length = 0; count; count--) {
        SC_TRY(take_number(in, 8, &length));
        SC_TRY(take(in, NULL, length, 1));
    }
    return SHAPECUT_OK;
}

/* Nested arrays lie one after another, so counting those still to come does for a stack. */
static shapecut_status skip_array(reader *in) {
    for (uint64_t arrays = 1; arrays; arrays--) {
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

static shapecut_status read_architecture(reader *in, sc_model *model) {
    short_name name;
    SC_TRY(take_name(in, &name));
    model->activation = sc_name_activation(name.text, NULL);
    return SHAPECUT_OK;
}

static shapecut_status read_metadatum(reader *in, sc_model *model, int64_t *parts) {
    short_name key;
    uint64_t type = 0, value = 0;
    SC_TRY(take_name(in, &key));
    SC_TRY(take_number(in, 4, &type));
    if (type == STRING && strcmp(key.text, "general.architecture") == 0)
        return read_architecture(in, model);
    if (type == ARRAY)
        return skip_array(in);
    if (type > I32 && type != U64 && type != I64)
        return skip_plain(in, type, 1);
    SC_TRY(take_number(in, value_bytes[type], &value));
    const char *rest = key.text + strcspn(key.text, "."); /* after the architecture */
    int64_t *wanted = strcmp(key.text, "split.count") == 0            ? parts
                      : strcmp(rest, ".attention.head_count") == 0    ? &model->heads
                      : strcmp(rest, ".attention.head_count_kv") == 0 ? &model->kv_heads
                                                                      : NULL;
    if (wanted && value > SC_MAX_DIMENSION)
        return sc_invalid("a count of heads or files before byte %" PRIu64 " is beyond 2^30", in->offset);
    if (wanted)
        *wanted = (int64_t)value;
    return SHAPECUT_OK;
}

static shapecut_status read_tensor(reader *in, sc_model *model) {
    short_name name;
    uint64_t axes = 0, type = 0, sizes[SC_MOST_AXES] = {0};
    SC_TRY(take_name(in, &name));
    SC_TRY(take_number(in, 4, &axes));
    if (axes > SC_MOST_AXES)
        return sc_invalid("a tensor before byte %" PRIu64 " has %" PRIu64 " axes, and the limit is %d",
                          in->offset, axes, SC_MOST_AXES);
    for (size_t i = axes; i--;) /* the innermost comes first */
        SC_TRY(take_number(in, 8, &sizes[i]));
    SC_TRY(take_number(in, 4, &type));
    SC_TRY(take(in, NULL, 1, 8)); /* where its data lies */
    size_t first = 0;
    while (axes - first > 2 && sizes[first] == 1)
        first++;
    char unnamed[SC_WORD_BYTES];
    snprintf(unnamed, sizeof unnamed, "gguf_type_%" PRIu32, (uint32_t)type);
    const bool named = type < SC_COUNT(tensor_types) && tensor_types[type];
    return sc_model_add_tensor(model, name.text, named ? tensor_types[type] : unnamed, sizes + first,
                               axes - first);
}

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

shapecut_status sc_gguf_read(FILE *file, sc_model *model, int64_t *parts) {
    reader in = {file, 0};
    uint64_t tensors = 0, metadata = 0;
    SC_TRY(read_version(&in));
    SC_TRY(take_number(&in, 8, &tensors));
    SC_TRY(take_number(&in, 8, &metadata));
    if (tensors > SC_MOST_TENSORS)
        return sc_invalid("a model has at most %d tensors, not %" PRIu64, SC_MOST_TENSORS, tensors);
    *parts = 1;
    for (; metadata; metadata--)
        SC_TRY(read_metadatum(&in, model, parts));
    for (; tensors; tensors--)
        SC_TRY(read_tensor(&in, model));
    model->tying = SC_TIED;                              /* leaving the head out is how GGUF says so */
    snprintf(model->dtype, sizeof model->dtype, "bf16"); /* GGUF names no type for x */
    return SHAPECUT_OK;
}
