/* A step program: named tensors, and a list of ops over them. docs/pack.md has the grammar of its text. */
#ifndef SC_PROGRAM_H
#define SC_PROGRAM_H

#include "runtime/schema/op.h"

enum {
    SC_PROGRAM_VERSION = 1,
    SC_PROGRAM_BYTES = 16 << 20,
    SC_PROGRAM_MAX_LINES = 1 << 16,
    SC_PROGRAM_MAX_LISTED = 64, /* stop tokens, batches, contexts or parts */
    SC_PROGRAM_NAME_BYTES = 257,
    SC_PROGRAM_MAX_FLAWS = 4, /* of an import */
    SC_PROGRAM_MAX_ARGUMENTS = SC_MAX_OPERANDS + SC_MAX_SCALARS + SC_MAX_SIZES,
};

/* What a dimension may be other than a number. */
typedef enum {
    SC_ROWS_SIZE,
    SC_POOLS,
    SC_CAPACITY,
    SC_ROW_PAGES,
    SC_HISTORY,
    SC_STEP_SIZE_COUNT
} sc_step_size;

/* Both end with NULL. The second is in the order of shapecut_role. */
extern const char *const sc_step_size_names[], *const sc_role_names[];

typedef struct {
    int size; /* an sc_step_size, or SC_NONE for the number */
    int64_t number;
} sc_extent;

typedef struct {
    const char *name, *type;
    shapecut_role role;
    int dims;
    sc_extent shape[SC_MAX_RANK];
    /* A weight's. */
    bool repacked;
    const char *lossless; /* the type whose numbers its own holds exactly, if loading must pack them */
    double addend;
    size_t first_source, source_count;
    /* A constant's. */
    size_t first_value, value_count;
    /* A view's. The offset counts elements. */
    size_t parent;
    int64_t offset;
} sc_program_tensor;

typedef struct {
    const char *name, *type;
    size_t weight; /* the index of a tensor */
    int64_t first_row, rows;
    /* An imported one's. It shares its rows with the others of its import. */
    const char *operand;
    size_t import;
    int dims;
    int64_t shape[SC_MAX_RANK];
} sc_program_source;

/* An op that makes rows of a weight, in its operand `to`. It sets flaws[i] if its sources have that flaw. */
typedef struct {
    const char *problem;
    size_t weight;
    int64_t first_row, rows;
    size_t first_source, source_count;
    const char *flaws[SC_PROGRAM_MAX_FLAWS];
    size_t flaw_count;
} sc_program_import;

typedef struct {
    const char *name, *value; /* the value is NULL if it must be absent */
} sc_program_setting;

typedef struct {
    const char *name;
    enum { SC_TENSOR_ARGUMENT, SC_NUMBER_ARGUMENT, SC_CONTEXT_ARGUMENT } kind;
    size_t tensor;
    double number;
} sc_program_argument;

typedef struct {
    const char *problem; /* as the program spells it, without the keys that its operands give */
    int part;            /* an index into `parts` */
    size_t first_argument, argument_count;
    size_t line;
} sc_program_op;

typedef struct {
    int32_t items[SC_PROGRAM_MAX_LISTED];
    size_t count;
} sc_program_numbers;

typedef union {
    float f32;
    int32_t i32;
} sc_constant;

typedef struct {
    char *text;
    char *pieces; /* the text cut up, into which the names point */
    const char *name;
    int64_t vocabulary, positions;
    sc_program_numbers stop, batches, contexts;
    const char *parts[SC_PROGRAM_MAX_LISTED];
    int part_count;

    sc_program_tensor *tensors;
    sc_program_source *sources;
    sc_program_import *imports;
    sc_program_setting *settings;
    sc_program_op *ops;
    sc_program_argument *arguments;
    sc_constant *values;
    size_t tensor_count, source_count, import_count, setting_count, op_count, argument_count, value_count;
    void *names; /* a search tree of the tensors */
} sc_program;

/* Checks all that needs no format or schema. The text is copied. Call sc_program_free whatever this returns.
 */
shapecut_status sc_program_read(const char *text, sc_program *program);
void sc_program_free(sc_program *program);

/* NULL if the source holds its rows by itself. */
static inline const sc_program_import *sc_program_import_of(const sc_program *program, size_t source) {
    return program->sources[source].operand ? &program->imports[program->sources[source].import] : NULL;
}

/* Orders tensors in the tree of names. */
int sc_program_compare_names(const void *first, const void *second);

/* NULL if there is none. */
const sc_program_tensor *sc_program_lookup(const sc_program *program, const char *name);

/* `parts` reads "body head". The set has a bit for each index. */
shapecut_status sc_program_parts(const sc_program *program, const char *parts, uint64_t *set);

/* Of the contexts that the program lists, the nearest by ratio; `length` itself if it lists none. */
int64_t sc_program_context(const sc_program *program, int64_t length);

#endif
