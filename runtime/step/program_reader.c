/* A program has a line for each declaration: "activation hidden; type bf16; dim rows; dim 768". */
#include "runtime/step/program.h"

#include "runtime/base/field.h"
#include "runtime/base/room.h"

#include <float.h>
#include <inttypes.h>
#include <search.h>

#define FOR_EACH_FIELD(rest) for (sc_field field; sc_field_next(&(rest), "is ", &field);)

/* The tensors are allocated whole, one for each line, since the tree of names points at them. */
typedef struct {
    sc_program *program;
    size_t line;
    size_t setting_room, op_room, source_room, import_room, argument_room, value_room;
    int64_t rows;              /* that the weight's sources and imports have so far */
    sc_program_import *import; /* to which the fields `with` and `flaw` would belong */
} reader;

static shapecut_status read_whole(const sc_field *field, int64_t least, int64_t most, int64_t *whole) {
    double number = 0;
    const shapecut_status status = sc_field_number(field, (double)least, (double)most, &number);
    if (status == SHAPECUT_ERROR_NO_MEMORY)
        return status;
    if (status != SHAPECUT_OK || number != (double)(int64_t)number)
        return sc_invalid("%s is '%.40s', and not a whole number from %" PRId64 " to %" PRId64, field->name,
                          field->value, least, most);
    *whole = (int64_t)number;
    return SHAPECUT_OK;
}

static shapecut_status check_name(const char *name) {
    if (!*name || strlen(name) >= SC_PROGRAM_NAME_BYTES || strchr(name, ' '))
        return sc_invalid("a name has 1 to %d bytes, and no space", SC_PROGRAM_NAME_BYTES - 1);
    return SHAPECUT_OK;
}

static shapecut_status check_word(const char *what, const char *word) {
    if (!word || !sc_word_is_name(word) || strlen(word) >= SC_WORD_BYTES)
        return sc_invalid("it needs a %s of 1 to %d lower-case letters, digits and underscores", what,
                          SC_WORD_BYTES - 1);
    return SHAPECUT_OK;
}

static bool starts_as_a_tensor(const char *name) {
    return (*name >= 'a' && *name <= 'z') || (*name >= 'A' && *name <= 'Z') || *name == '_';
}

static shapecut_status find_tensor(const sc_program *program, const char *name, size_t *index) {
    const sc_program_tensor *found = sc_program_lookup(program, name);
    if (!found)
        return sc_invalid("'%.256s' is no tensor of an earlier line", name);
    *index = (size_t)(found - program->tensors);
    return SHAPECUT_OK;
}

/* ---- The step and its settings ---- */

static shapecut_status read_listed(const sc_field *field, int64_t least, sc_program_numbers *list) {
    int64_t number = 0;
    SC_TRY(read_whole(field, least, SC_MAX_DIMENSION, &number));
    if (list->count == SC_PROGRAM_MAX_LISTED)
        return sc_invalid("a step has at most %d fields '%s'", SC_PROGRAM_MAX_LISTED, field->name);
    list->items[list->count++] = (int32_t)number;
    return SHAPECUT_OK;
}

static shapecut_status read_version(char **rest) {
    sc_field field;
    int64_t version = 0;
    if (!sc_field_next(rest, "is ", &field) || !sc_field_is(&field, "version"))
        return sc_invalid("its first field must be its version");
    SC_TRY(read_whole(&field, 1, SC_MAX_DIMENSION, &version));
    if (version > SC_PROGRAM_VERSION)
        return sc_fail(SHAPECUT_ERROR_PACK,
                       "the program has version %" PRId64
                       ", but shapecut %s reads up to version %d; upgrade the "
                       "library, or build the pack again",
                       version, shapecut_version(), SC_PROGRAM_VERSION);
    return SHAPECUT_OK;
}

static shapecut_status read_step(sc_program *program, const char *name, char *rest) {
    SC_TRY(read_version(&rest));
    SC_TRY(check_name(name));
    program->name = name;
    FOR_EACH_FIELD(rest) {
        if (sc_field_is(&field, "vocabulary"))
            SC_TRY(read_whole(&field, 1, SC_MAX_DIMENSION, &program->vocabulary));
        else if (sc_field_is(&field, "positions"))
            SC_TRY(read_whole(&field, 1, SC_MAX_DIMENSION, &program->positions));
        else if (sc_field_is(&field, "stop"))
            SC_TRY(read_listed(&field, 0, &program->stop));
        else if (sc_field_is(&field, "batch"))
            SC_TRY(read_listed(&field, 1, &program->batches));
        else if (sc_field_is(&field, "context"))
            SC_TRY(read_listed(&field, 1, &program->contexts));
        else
            return sc_field_refuse(&field);
    }
    if (!program->vocabulary || !program->positions)
        return sc_invalid("it needs the fields 'vocabulary' and 'positions'");
    return SHAPECUT_OK;
}

static shapecut_status read_setting(reader *in, const char *name, char *rest) {
    sc_program *program = in->program;
    sc_field field;
    SC_TRY(check_name(name));
    if (!sc_field_next(&rest, "is ", &field) || rest ||
        !(sc_field_is(&field, "is") || sc_field_is(&field, "absent")))
        return sc_invalid("it needs one field: 'is VALUE' or 'absent'");
    SC_TRY(sc_make_room((void **)&program->settings, &in->setting_room, program->setting_count + 1,
                        sizeof *program->settings));
    program->settings[program->setting_count++] =
        (sc_program_setting){name, sc_field_is(&field, "is") ? field.value : NULL};
    return SHAPECUT_OK;
}

/* ---- Tensors ---- */

static shapecut_status read_dim(const sc_field *field, sc_program_tensor *tensor) {
    if (tensor->dims == SC_MAX_RANK)
        return sc_invalid("a tensor has at most %d dimensions", SC_MAX_RANK);
    const bool first = !tensor->dims, fixed = tensor->role == SHAPECUT_WEIGHT ||
                                              tensor->role == SHAPECUT_CONSTANT ||
                                              (tensor->role == SHAPECUT_VIEW && !first);
    sc_extent *extent = &tensor->shape[tensor->dims++];
    extent->size = fixed ? SC_NONE : sc_place_in(field->value, sc_step_size_names);
    if (extent->size == SC_ROWS_SIZE && !first)
        return sc_invalid("only its first dimension may be 'rows'");
    return extent->size == SC_NONE ? read_whole(field, 1, SC_MAX_DIMENSION, &extent->number) : SHAPECUT_OK;
}

static shapecut_status add_source(reader *in, sc_program_source source, sc_program_tensor *weight) {
    sc_program *program = in->program;
    SC_TRY(check_name(source.name));
    SC_TRY(check_word("type", source.type));
    SC_TRY(
        sc_make_room((void **)&program->sources, &in->source_room, program->source_count + 1, sizeof source));
    source.weight = program->tensor_count;
    program->sources[program->source_count++] = source;
    weight->source_count++;
    return SHAPECUT_OK;
}

static shapecut_status end_import(reader *in) {
    const bool empty = in->import && !in->import->source_count;
    in->import = NULL;
    return empty ? sc_invalid("an import needs a field 'with'") : SHAPECUT_OK;
}

static shapecut_status read_source(reader *in, char *text, sc_program_tensor *weight) {
    sc_program_source source = {.first_row = in->rows};
    SC_TRY(end_import(in));
    source.name = strsep(&text, " ");
    source.type = strsep(&text, " ");
    if (!text)
        return sc_invalid("a source reads 'from NAME TYPE ROWS'");
    SC_TRY(read_whole(&(sc_field){"a source's number of rows", text}, 1, SC_MAX_DIMENSION, &source.rows));
    in->rows += source.rows;
    return add_source(in, source, weight);
}

static shapecut_status read_import(reader *in, char *text) {
    sc_program *program = in->program;
    sc_program_import import = {
        .weight = program->tensor_count, .first_row = in->rows, .first_source = program->source_count};
    SC_TRY(end_import(in));
    SC_TRY(read_whole(&(sc_field){"an import's number of rows", strsep(&text, " ")}, 1, SC_MAX_DIMENSION,
                      &import.rows));
    if (!text)
        return sc_invalid("an import reads 'import ROWS PROBLEM'");
    import.problem = text;
    SC_TRY(
        sc_make_room((void **)&program->imports, &in->import_room, program->import_count + 1, sizeof import));
    in->rows += import.rows;
    in->import = &program->imports[program->import_count++];
    *in->import = import;
    return SHAPECUT_OK;
}

static shapecut_status read_imported_source(reader *in, char *text, sc_program_tensor *weight) {
    sc_program_import *import = in->import;
    sc_program_source source = {
        .first_row = import->first_row, .rows = import->rows, .import = in->program->import_count - 1};
    source.operand = strsep(&text, " ");
    source.name = strsep(&text, " ");
    source.type = strsep(&text, " ");
    while (text && source.dims < SC_MAX_RANK)
        SC_TRY(read_whole(&(sc_field){"a source's size", strsep(&text, " ")}, 1, SC_MAX_DIMENSION,
                          &source.shape[source.dims++]));
    if (!source.dims || text)
        return sc_invalid("a source reads 'with OPERAND NAME TYPE', and then 1 to %d sizes", SC_MAX_RANK);
    if (import->source_count++ == SC_MAX_OPERANDS)
        return sc_invalid("an import has at most %d sources", SC_MAX_OPERANDS);
    return add_source(in, source, weight);
}

static shapecut_status read_flaw(sc_program_import *import, const char *text) {
    if (import->flaw_count == SC_PROGRAM_MAX_FLAWS)
        return sc_invalid("an import has at most %d flaws", SC_PROGRAM_MAX_FLAWS);
    import->flaws[import->flaw_count++] = text;
    return SHAPECUT_OK;
}

static shapecut_status read_value(const sc_field *field, bool is_float, sc_constant *value) {
    double number = 0;
    int64_t whole = 0;
    SC_TRY(is_float ? sc_field_number(field, -FLT_MAX, FLT_MAX, &number)
                    : read_whole(field, INT32_MIN, INT32_MAX, &whole));
    *value = is_float ? (sc_constant){.f32 = (float)number} : (sc_constant){.i32 = (int32_t)whole};
    return SHAPECUT_OK;
}

static shapecut_status read_values(reader *in, char *text, sc_program_tensor *constant) {
    sc_program *program = in->program;
    const int type =
        sc_place_in(constant->type ? constant->type : "", (const char *const[]){"i32", "f32", NULL});
    if (type == SC_NONE)
        return sc_invalid("'type f32' or 'type i32' must come before its values");
    for (; text; constant->value_count++) {
        SC_TRY(sc_make_room((void **)&program->values, &in->value_room, program->value_count + 1,
                            sizeof *program->values));
        SC_TRY(read_value(&(sc_field){"a value", strsep(&text, " ")}, type,
                          &program->values[program->value_count++]));
    }
    return SHAPECUT_OK;
}

static shapecut_status read_view_parent(const sc_program *program, const char *name,
                                        sc_program_tensor *view) {
    SC_TRY(find_tensor(program, name, &view->parent));
    const sc_program_tensor *parent = &program->tensors[view->parent];
    if (parent->role != SHAPECUT_ACTIVATION || parent->shape[0].size != SC_ROWS_SIZE)
        return sc_invalid("%s is not an activation whose first dimension is 'rows'", name);
    view->type = parent->type;
    return SHAPECUT_OK;
}

static shapecut_status read_tensor_field(reader *in, const sc_field *field, sc_program_tensor *tensor) {
    const bool weight = tensor->role == SHAPECUT_WEIGHT, view = tensor->role == SHAPECUT_VIEW;
    if (sc_field_is(field, "dim"))
        return read_dim(field, tensor);
    if (weight && sc_field_is(field, "from"))
        return read_source(in, field->value, tensor);
    if (weight && sc_field_is(field, "import"))
        return read_import(in, field->value);
    if (in->import && sc_field_is(field, "with"))
        return read_imported_source(in, field->value, tensor);
    if (in->import && sc_field_is(field, "flaw"))
        return read_flaw(in->import, field->value);
    if (weight && sc_field_is(field, "add"))
        return sc_field_number(field, -FLT_MAX, FLT_MAX, &tensor->addend);
    if (tensor->role == SHAPECUT_CONSTANT && sc_field_is(field, "values"))
        return read_values(in, field->value, tensor);
    if (view && sc_field_is(field, "of"))
        return read_view_parent(in->program, field->value, tensor);
    if (view && sc_field_is(field, "offset"))
        return read_whole(field, 0, SC_MAX_DIMENSION, &tensor->offset);
    if (weight && sc_field_is(field, "repacked") && !*field->value)
        tensor->repacked = true;
    else if (weight && !tensor->lossless && sc_field_is(field, "lossless"))
        tensor->lossless = field->value;
    else if (!view && !tensor->type && sc_field_is(field, "type"))
        tensor->type = field->value;
    else
        return sc_field_refuse(field);
    return SHAPECUT_OK;
}

static shapecut_status check_lossless(const sc_program *program, const sc_program_tensor *weight) {
    for (size_t i = weight->first_source; i < weight->first_source + weight->source_count; i++)
        if (program->sources[i].operand)
            return sc_invalid("an import makes its rows, so it cannot have the field 'lossless'");
    return check_word("lossless", weight->lossless);
}

static shapecut_status check_tensor(const reader *in, const sc_program_tensor *tensor) {
    if (tensor->role == SHAPECUT_VIEW && (!tensor->type || tensor->shape[0].size != SC_ROWS_SIZE))
        return sc_invalid("it needs the field 'of', and 'rows' as its first dimension");
    SC_TRY(check_word("type", tensor->type));
    if (!tensor->dims)
        return sc_invalid("it has no shape");
    if (tensor->lossless)
        SC_TRY(check_lossless(in->program, tensor));
    if (in->rows && in->rows != tensor->shape[0].number)
        return sc_invalid("its sources have %" PRId64 " rows, but it has %" PRId64, in->rows,
                          tensor->shape[0].number);
    double elements = 1;
    for (int i = 0; i < tensor->dims; i++)
        elements *= (double)tensor->shape[i].number;
    if (tensor->role == SHAPECUT_CONSTANT && elements != (double)tensor->value_count)
        return sc_invalid("it has %zu values for %.0f elements", tensor->value_count, elements);
    return SHAPECUT_OK;
}

static shapecut_status read_tensor(reader *in, shapecut_role role, const char *name, char *rest) {
    sc_program *program = in->program;
    SC_TRY(check_name(name));
    if (!starts_as_a_tensor(name) || strcmp(name, "context") == 0)
        return sc_invalid("a tensor's name starts with a letter or an underscore, and is not 'context'");
    if (sc_program_lookup(program, name))
        return sc_invalid("the name is taken");
    sc_program_tensor *tensor = &program->tensors[program->tensor_count];
    *tensor = (sc_program_tensor){.name = name,
                                  .role = role,
                                  .first_source = program->source_count,
                                  .first_value = program->value_count};
    in->rows = 0;
    FOR_EACH_FIELD(rest) {
        SC_TRY(read_tensor_field(in, &field, tensor));
    }
    SC_TRY(end_import(in));
    SC_TRY(check_tensor(in, tensor));
    program->tensor_count++;
    return tsearch(tensor, &program->names, sc_program_compare_names) ? SHAPECUT_OK : sc_no_memory();
}

/* ---- Ops ---- */

static shapecut_status read_part(sc_program *program, const char *name, int *part) {
    SC_TRY(check_word("part", name));
    for (*part = 0; *part < program->part_count; ++*part)
        if (strcmp(program->parts[*part], name) == 0)
            return SHAPECUT_OK;
    if (program->part_count == SC_PROGRAM_MAX_LISTED)
        return sc_invalid("a step has at most %d parts", SC_PROGRAM_MAX_LISTED);
    program->parts[program->part_count++] = name;
    return SHAPECUT_OK;
}

static shapecut_status read_argument(reader *in, const sc_field *field, sc_program_op *op) {
    sc_program *program = in->program;
    sc_program_argument argument = {.name = field->name};
    if (op->argument_count++ == SC_PROGRAM_MAX_ARGUMENTS)
        return sc_invalid("an op has at most %d arguments", SC_PROGRAM_MAX_ARGUMENTS);
    if (strcmp(field->value, "context") == 0) {
        argument.kind = SC_CONTEXT_ARGUMENT;
    } else if (starts_as_a_tensor(field->value)) {
        argument.kind = SC_TENSOR_ARGUMENT;
        SC_TRY(find_tensor(program, field->value, &argument.tensor));
    } else {
        argument.kind = SC_NUMBER_ARGUMENT;
        SC_TRY(sc_field_number(field, -DBL_MAX, DBL_MAX, &argument.number));
    }
    SC_TRY(sc_make_room((void **)&program->arguments, &in->argument_room, program->argument_count + 1,
                        sizeof argument));
    program->arguments[program->argument_count++] = argument;
    return SHAPECUT_OK;
}

static shapecut_status read_op(reader *in, const char *problem, char *rest) {
    sc_program *program = in->program;
    sc_program_op op = {problem, SC_NONE, program->argument_count, .line = in->line};
    FOR_EACH_FIELD(rest) {
        SC_TRY(op.part == SC_NONE && sc_field_is(&field, "part") ? read_part(program, field.value, &op.part)
                                                                 : read_argument(in, &field, &op));
    }
    if (op.part == SC_NONE)
        return sc_invalid("it needs the field 'part'");
    SC_TRY(sc_make_room((void **)&program->ops, &in->op_room, program->op_count + 1, sizeof op));
    program->ops[program->op_count++] = op;
    return SHAPECUT_OK;
}

/* ---- Lines ---- */

static shapecut_status read_declaration(reader *in, const sc_field *head, char *rest) {
    const int role = sc_place_in(head->name, sc_role_names);
    if (sc_field_is(head, "step") == (in->program->name != NULL))
        return sc_invalid("a program has one line 'step NAME', which is its first");
    if (sc_field_is(head, "step"))
        return read_step(in->program, head->value, rest);
    if (sc_field_is(head, "setting"))
        return read_setting(in, head->value, rest);
    if (sc_field_is(head, "op"))
        return read_op(in, head->value, rest);
    return role == SC_NONE ? sc_field_refuse(head) : read_tensor(in, (shapecut_role)role, head->value, rest);
}

static shapecut_status read_line(reader *in, char *line) {
    sc_field head = {"", line};
    const size_t length = strlen(line);
    if (length && line[length - 1] == '\r')
        line[length - 1] = '\0';
    if (!line[strspn(line, " ")])
        return SHAPECUT_OK;
    sc_field_next(&line, "is ", &head);
    const shapecut_status status = read_declaration(in, &head, line);
    if (status == SHAPECUT_OK)
        return status;
    return sc_fail_at(status, "line %zu of the step program, %.20s %.80s", in->line, head.name, head.value);
}

static shapecut_status allocate(const char *text, sc_program *program) {
    size_t lines = 1;
    if (strnlen(text, SC_PROGRAM_BYTES + 1) > SC_PROGRAM_BYTES)
        return sc_invalid("a step program has at most %d MiB", SC_PROGRAM_BYTES >> 20);
    for (const char *end = strchr(text, '\n'); end && end[1]; end = strchr(end + 1, '\n'))
        lines++;
    if (lines > SC_PROGRAM_MAX_LINES)
        return sc_invalid("a step program has at most %d lines, but this has %zu", SC_PROGRAM_MAX_LINES,
                          lines);
    program->text = strdup(text);
    program->pieces = strdup(text);
    program->tensors = calloc(lines, sizeof *program->tensors);
    return program->text && program->pieces && program->tensors ? SHAPECUT_OK : sc_no_memory();
}

shapecut_status sc_program_read(const char *text, sc_program *program) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    *program = (sc_program){0};
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    SC_TRY(allocate(text, program));
    reader in = {program, .line = 1};
    for (char *rest = program->pieces; rest; in.line++)
        SC_TRY(read_line(&in, strsep(&rest, "\n")));
    return program->name ? SHAPECUT_OK : sc_invalid("the step program is empty");
}
