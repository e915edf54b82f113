#include "runtime/schema/op.h"

#include <string.h>

/* For lists whose elements start with their name. */
static int find_named(const void *list, int count, size_t size, const char *name) {
    for (int i = 0; i < count; i++) {
        const char *own = *(const char *const *)((const char *)list + (size_t)i * size);
        if (*own == *name && strcmp(own, name) == 0)
            return i;
    }
    return SC_NONE;
}

int sc_op_key(const sc_op *op, const char *name) {
    return find_named(op->keys, op->key_count, sizeof *op->keys, name);
}

int sc_op_size(const sc_op *op, const char *name) {
    return find_named(op->sizes, op->size_count, sizeof *op->sizes, name);
}

int sc_op_scalar(const sc_op *op, const char *name) {
    return find_named(op->scalars, op->scalar_count, sizeof *op->scalars, name);
}

int sc_op_operand(const sc_op *op, const char *name) {
    return find_named(op->operands, op->operand_count, sizeof *op->operands, name);
}

int sc_op_slot(const sc_op *op, const char *name) {
    int slot = op->slot_count - 1;
    while (slot != SC_NONE && strcmp(op->slots[slot].name, name) != 0)
        slot--;
    return slot;
}

int sc_op_value(const sc_op *op, const char *name) {
    const int key = sc_op_key(op, name);
    if (key != SC_NONE)
        return SC_FIRST_KEY_SLOT + key;
    for (const sc_operand *operand = op->operands; operand < op->operands + op->operand_count; operand++) {
        const size_t length = strlen(operand->name);
        if (strncmp(name, operand->name, length) != 0)
            continue;
        if (strcmp(name + length, ".address") == 0)
            return operand->slot;
        if (strcmp(name + length, ".stride") == 0 && operand->layout != SC_STRIDED)
            return operand->slot + 1;
    }
    return sc_op_slot(op, name);
}

static bool starts_with_word(const char *text, const char *word) {
    const size_t length = strcspn(word, " ");
    return strcspn(text, " ") == length && strncmp(text, word, length) == 0;
}

bool sc_op_same_family(const sc_op *op, const char *a, const char *b) {
    return starts_with_word(a, b) ||
           (op->formerly && ((starts_with_word(a, op->name) && starts_with_word(b, op->formerly)) ||
                             (starts_with_word(a, op->formerly) && starts_with_word(b, op->name))));
}
