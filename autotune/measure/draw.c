#include "autotune/measure/draw.h"

#include "autotune/measure/floats.h"
#include "runtime/schema/bind.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Periods are prime where they can be, so that no mistake in an index lands on an equal value. */
enum {
    MOST_PERIOD = 1048573,    /* in elements, of an input */
    ROWS_PERIOD = 257,        /* in rows, of an input that asks for whole ones */
    REPACKED_PERIOD = 17,     /* in rows of tiles */
    WANTED_OUTPUTS = 1 << 18, /* in all the independent rows that the reference sees */
    MOST_SEEN = 1 << 23,      /* elements of an output, which Lua must hold and work out */
    LARGEST_VALUE = 4,
    KEPT_SETS = 12, /* enough for the ops of a step at three batches */
};

/* ---- Sizes ---- */

static shapecut_status measure(const sc_signature *signature, const sc_values *values, int index,
                               int64_t shape[SC_MAX_RANK], size_t *length) {
    const sc_operand *operand = &signature->problem.op->operands[index];
    uint64_t elements = 0;
    for (int i = 0; i < operand->rank; i++)
        shape[i] = sc_op_evaluate(signature->problem.op, &operand->shape[i], values);
    if (sc_shape_check(operand->rank, shape, &elements) != SHAPECUT_OK)
        return sc_fail_at(SHAPECUT_ERROR_INVALID, "%s", operand->name);
    *length = elements;
    return SHAPECUT_OK;
}

/* Whether the operand has one row for each of the problem's independent ones. */
static bool is_cut(const sc_facts *facts, const sc_problem *problem, int index, const int64_t *shape) {
    return !sc_operand_is_workspace(&problem->op->operands[index]) &&
           shape[0] == sc_problem_number(problem, facts->independent);
}

static void reduce(const sc_facts *facts, sc_draw_sizes *sizes) {
    static const size_t primes[] = {67, 13, 3};
    const sc_op *op = sizes->reduced.op;
    size_t longest = 0, choice = 0;
    for (int i = 0; i < op->operand_count; i++)
        if (is_cut(facts, &sizes->reduced, i, sizes->operands[i].shape) &&
            sizes->operands[i].row_length > longest)
            longest = sizes->operands[i].row_length;
    while (choice + 1 < SC_COUNT(primes) && primes[choice] * facts->unit * longest > WANTED_OUTPUTS)
        choice++;
    const int64_t rows = (int64_t)(primes[choice] * facts->unit);
    if (rows < sc_problem_number(&sizes->reduced, facts->independent))
        sc_problem_put_number(&sizes->reduced, facts->independent, rows);
}

static shapecut_status find_period(const sc_facts *facts, int index, sc_operand_size *size) {
    const sc_operand *operand = &facts->signature.problem.op->operands[index];
    const sc_format *format = &size->format;
    size->period = size->seen;
    size->sparse = facts->operands[index].sparse;
    size->is_input = operand->access == SHAPECUT_READ || size->sparse;
    if (size->sparse && !sc_format_is_plain(format))
        return sc_invalid("%s is sparse, so it cannot be of the type %s", operand->name, format->name);
    if (!size->is_input && !sc_operand_is_workspace(operand) && size->seen > MOST_SEEN)
        return sc_invalid(
            "the reference would have to work out %zu elements of %s, and the limit is %d; if the "
            "op's rows are independent, its module can say so",
            size->seen, operand->name, MOST_SEEN);
    const size_t most = facts->operands[index].repacked
                            ? REPACKED_PERIOD * (size_t)format->tile_rows * size->row_length
                        : facts->operands[index].repeats_rows
                            ? ROWS_PERIOD * size->row_length
                            : (size_t)(MOST_PERIOD / format->block_elements | 1) * format->block_elements;
    if (size->is_input && size->period > most)
        size->period = most;
    return SHAPECUT_OK;
}

static void view_as_bytes(sc_operand_size *size) {
    size_t *const lengths[] = {&size->length, &size->row_length, &size->seen, &size->period};
    for (size_t i = 0; i < SC_COUNT(lengths); i++)
        *lengths[i] = sc_format_bytes(&size->format, (int64_t)*lengths[i]);
    size->format = sc_byte_format;
}

shapecut_status sc_draw_sizes_of(sc_generator *generator, const sc_facts *facts, sc_draw_sizes *sizes) {
    const sc_signature *signature = &facts->signature;
    const sc_op *op = signature->problem.op;
    *sizes = (sc_draw_sizes){.reduced = signature->problem};
    sc_bind_example(signature, SC_OWN_BATCH, &sizes->values);
    for (int i = 0; i < op->operand_count; i++) {
        sc_operand_size *size = &sizes->operands[i];
        size->taken = sc_bind_takes(signature, i, &sizes->values);
        size->format = signature->types[i];
        if (size->taken)
            SC_TRY(measure(signature, &sizes->values, i, size->shape, &size->length));
        const bool has_rows = sc_operand_has_rows(&op->operands[i]);
        size->row_length = has_rows && size->length ? size->length / (size_t)size->shape[0] : size->length;
    }
    reduce(facts, sizes);
    sc_facts reduced;
    SC_TRY(sc_generator_facts(generator, &sizes->reduced, &reduced));
    sc_bind_example(&reduced.signature, SC_OWN_BATCH, &sizes->reduced_values);
    for (int i = 0; i < op->operand_count; i++) {
        sc_operand_size *size = &sizes->operands[i];
        if (!size->taken)
            continue;
        int64_t shape[SC_MAX_RANK] = {0};
        SC_TRY(measure(&reduced.signature, &sizes->reduced_values, i, shape, &size->seen));
        const bool cut =
            is_cut(facts, &sizes->reduced, i, shape) && size->seen == (size_t)shape[0] * size->row_length;
        if (size->seen != size->length && !cut && !sc_operand_is_workspace(&op->operands[i]))
            return sc_invalid(
                "the op's rows are independent along %s, so that must be the first dimension of %s",
                facts->independent, op->operands[i].name);
        SC_TRY(find_period(facts, i, size));
        if (facts->operands[i].as_bytes || sc_operand_is_workspace(&op->operands[i]))
            view_as_bytes(size);
    }
    return SHAPECUT_OK;
}

/* ---- Values ---- */

/* Blocks of a quantised format come from its sample, whose values are known. */
static shapecut_status draw_operand(sc_buffers *buffers, const sc_format *type, const sc_operand_size *size,
                                    uint64_t random, unsigned char *bytes, double *values) {
    const sc_format *format = &size->format;
    if (sc_format_is_plain(format) && sc_format_is_plain(type) && format->block_bytes == type->block_bytes) {
        for (size_t i = 0; i < size->period; i++)
            values[i] = sc_random_between(&random, -LARGEST_VALUE, LARGEST_VALUE);
        return SHAPECUT_OK;
    }
    sc_sample sample;
    SC_TRY(sc_buffers_sample(buffers, type, &sample));
    const size_t elements = type->block_elements, block_bytes = type->block_bytes;
    for (size_t i = 0; i < sc_format_bytes(format, (int64_t)size->period) / block_bytes; i++) {
        const size_t block = sc_random_bits(&random) % sample.count;
        memcpy(bytes + i * block_bytes, sample.blocks + block * block_bytes, block_bytes);
        if (!sc_format_is_plain(format))
            memcpy(values + i * elements, sample.values + block * elements, elements * sizeof *values);
    }
    if (sc_format_is_plain(format))
        sc_floats_read(format, bytes, size->period, values);
    return SHAPECUT_OK;
}

static bool is_drawn(const sc_operand *operand) {
    return operand->access == SHAPECUT_READ || operand->access == SHAPECUT_UPDATE;
}

/* Lists what `fill` sees, or the reference. `numbers` has room for the sizes. */
static void list_arrays(const sc_draw_sizes *sizes, sc_draw *draw, bool filling, double *numbers,
                        sc_arrays *data) {
    const sc_op *op = sizes->reduced.op;
    data->count = 0;
    for (int i = 0; i < op->operand_count; i++) {
        const sc_operand *operand = &op->operands[i];
        const sc_operand_size *size = &sizes->operands[i];
        const bool writable = filling ? sc_format_is_plain(&size->format) : operand->access != SHAPECUT_READ;
        if (size->taken && !sc_operand_is_workspace(operand) && (is_drawn(operand) || !filling))
            *SC_PUSH(data) = (sc_array){operand->name,
                                        draw->values[i],
                                        size->seen,
                                        size->period,
                                        writable,
                                        .integers = sc_format_is_integer(&size->format),
                                        .changes = size->sparse && !filling ? &draw->changes[i] : NULL};
    }
    for (int i = 0; i < op->scalar_count; i++)
        *SC_PUSH(data) = (sc_array){op->scalars[i].name,
                                    &draw->scalars[i],
                                    SC_A_NUMBER,
                                    1,
                                    filling,
                                    .integers = !op->scalars[i].is_float};
    for (int i = 0; i < op->size_count; i++) {
        numbers[i] = (double)sizes->reduced_values.slots[op->sizes[i].slot];
        if (op->sizes[i].key == SC_NONE)
            *SC_PUSH(data) = (sc_array){op->sizes[i].name, &numbers[i], SC_A_NUMBER, 1, .integers = true};
    }
}

/* The reference must see the values that the kernel will. */
static void round_inputs(const sc_draw_sizes *sizes, sc_draw *draw) {
    const sc_op *op = sizes->reduced.op;
    for (int i = 0; i < op->operand_count; i++)
        if (sizes->operands[i].taken && is_drawn(&op->operands[i]) &&
            sc_format_is_plain(&sizes->operands[i].format))
            sc_floats_write_nearest(&sizes->operands[i].format, draw->values[i], sizes->operands[i].period,
                                    draw->bytes[i]);
    for (int i = 0; i < op->scalar_count; i++)
        if (op->scalars[i].is_float)
            draw->scalars[i] = (float)draw->scalars[i];
}

static shapecut_status take_outputs(const sc_op *op, const sc_arrays *data, sc_draw *draw) {
    for (const sc_array *array = data->items; array < data->items + data->count; array++) {
        const int index = sc_op_operand(op, array->name);
        if (index == SC_NONE || !array->writable)
            continue;
        if (op->operands[index].access == SHAPECUT_WRITE && !array->all_written)
            return sc_invalid("the reference of %s does not write all of %s", op->name, array->name);
        double squares = 0;
        for (size_t i = 0; i < array->period; i++)
            squares += isfinite(array->values[i]) ? array->values[i] * array->values[i] : 0;
        draw->rms[index] = array->period ? sqrt(squares / (double)array->period) : 0;
    }
    return SHAPECUT_OK;
}

static shapecut_status consult_op(sc_generator *generator, const sc_facts *facts, const sc_draw_sizes *sizes,
                                  size_t number, sc_draw *draw, sc_arrays *data) {
    double numbers[SC_MAX_SIZES];
    list_arrays(sizes, draw, true, numbers, data);
    SC_TRY(sc_generator_fill(generator, &sizes->reduced, number, data));
    for (int i = 0; i < sizes->reduced.op->scalar_count; i++)
        if (isnan(draw->scalars[i]))
            return sc_invalid("the scalar %s has no default, so the op's 'fill' must set it",
                              sizes->reduced.op->scalars[i].name);
    round_inputs(sizes, draw);
    if (!facts->has_reference)
        return SHAPECUT_OK;
    list_arrays(sizes, draw, false, numbers, data);
    SC_TRY(sc_generator_reference(generator, &sizes->reduced, data));
    return take_outputs(sizes->reduced.op, data, draw);
}

shapecut_status sc_draw_make(sc_buffers *buffers, const sc_facts *facts, const sc_draw_sizes *sizes,
                             size_t number, sc_draw *draw) {
    const sc_op *op = sizes->reduced.op;
    for (int i = 0; i < op->operand_count; i++) {
        const sc_operand_size *size = &sizes->operands[i];
        if (!size->taken || sc_operand_is_workspace(&op->operands[i]))
            continue;
        draw->bytes[i] = sc_allocate(sc_format_bytes(&size->format, (int64_t)size->period), 1);
        draw->values[i] = sc_allocate(size->period, sizeof(double));
        const uint64_t seed = (number * SC_MAX_OPERANDS + (size_t)i + 1) * 0xD1342543DE82EF95U;
        if (is_drawn(&op->operands[i]))
            SC_TRY(draw_operand(buffers, &facts->signature.types[i], size, seed, draw->bytes[i],
                                draw->values[i]));
    }
    for (int i = 0; i < op->scalar_count; i++)
        draw->scalars[i] = op->scalars[i].fallback;
    sc_arrays data = {0};
    const shapecut_status status = consult_op(buffers->generator, facts, sizes, number, draw, &data);
    free(data.items);
    draw->made = status == SHAPECUT_OK;
    return status;
}

void sc_draw_free(sc_draw *draw) {
    for (int i = 0; i < SC_MAX_OPERANDS; i++) {
        free(draw->bytes[i]);
        free(draw->values[i]);
        free(draw->changes[i].items);
    }
    *draw = (sc_draw){0};
}

/* ---- Sets ---- */

static sc_draw_set **kept_sets(sc_buffers *buffers) {
    return buffers->owner ? &buffers->owner->draws : &buffers->draws;
}

sc_draw_set *sc_draw_set_take(sc_buffers *buffers, const sc_problem *problem, size_t count) {
    for (sc_draw_set **link = kept_sets(buffers); *link; link = &(*link)->older) {
        sc_draw_set *set = *link;
        if (set->count == count && !sc_problem_mismatch(&set->problem, problem)) {
            *link = set->older;
            return set;
        }
    }
    sc_draw_set *made = sc_allocate(1, sizeof *made);
    *made = (sc_draw_set){*problem, sc_allocate(count, sizeof(sc_draw)), .count = count};
    return made;
}

void sc_draw_set_give_back(sc_buffers *buffers, sc_draw_set *set) {
    set->older = *kept_sets(buffers);
    *kept_sets(buffers) = set;
    for (int kept = 1; set->older && kept < KEPT_SETS; kept++)
        set = set->older;
    sc_draw_sets_free(set->older);
    set->older = NULL;
}

void sc_draw_sets_free(sc_draw_set *set) {
    for (sc_draw_set *older = NULL; set; set = older) {
        older = set->older;
        for (size_t i = 0; i < set->count; i++)
            sc_draw_free(&set->items[i]);
        free(set->items);
        free(set);
    }
}
