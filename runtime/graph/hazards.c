#include "runtime/graph/hazards.h"

#include <search.h>
#include <stdlib.h>

typedef struct written {
    sc_region rows;
    struct written *next;
} written;

/* A range of addresses with the writes inside it. The ranges of a tree never meet. Writes are kept one by
 * one, because the gaps between the rows of one may hold another operand. */
typedef struct {
    uint64_t first, end;
    written *newest, *oldest;
} range;

/* Ranges that meet are equal, so a search finds one of those that meet its key. */
static int by_address(const void *first, const void *second) {
    const range *a = first, *b = second;
    return (a->first >= b->end) - (a->end <= b->first);
}

static range *find(const sc_hazards *hazards, uint64_t first, uint64_t end) {
    range *const *found =
        (range *const *)tfind(&(range){.first = first, .end = end}, &hazards->ranges, by_address);
    return found ? *found : NULL;
}

static void free_range(void *node) {
    range *freed = node;
    for (written *next = NULL; freed->newest; freed->newest = next) {
        next = freed->newest->next;
        free(freed->newest);
    }
    free(freed);
}

void sc_hazards_clear(sc_hazards *hazards) {
    tdestroy(hazards->ranges, free_range);
    hazards->ranges = NULL;
}

/* The range that meets the range and starts first, or NULL. */
static range *find_first(const sc_hazards *hazards, uint64_t first, uint64_t end) {
    range *found = NULL;
    for (range *earlier = NULL; first < end && (earlier = find(hazards, first, end)); end = earlier->first)
        found = earlier;
    return found;
}

/* Stretches a range over the range, and takes in the others that it then meets. None starts before it. */
static void stretch(sc_hazards *hazards, range *own, uint64_t first, uint64_t end) {
    for (range *other = NULL; own->end < end && (other = find(hazards, own->end, end));) {
        tdelete(other, &hazards->ranges, by_address);
        end = other->end > end ? other->end : end;
        own->oldest->next = other->newest;
        own->oldest = other->oldest;
        free(other);
    }
    own->first = first < own->first ? first : own->first;
    own->end = end > own->end ? end : own->end;
}

static shapecut_status add_range(sc_hazards *hazards, written *write) {
    range *made = malloc(sizeof *made);
    if (made)
        *made = (range){write->rows.address, write->rows.address + write->rows.span, write, write};
    if (made && tsearch(made, &hazards->ranges, by_address))
        return SHAPECUT_OK;
    free(made);
    free(write);
    return sc_no_memory();
}

static shapecut_status add_write(sc_hazards *hazards, const sc_region *rows) {
    const uint64_t end = rows->address + rows->span;
    range *own = find_first(hazards, rows->address, end);
    written *write = malloc(sizeof *write);
    if (!write)
        return sc_no_memory();
    *write = (written){*rows, own ? own->newest : NULL};
    if (!own)
        return add_range(hazards, write);
    own->newest = write;
    stretch(hazards, own, rows->address, end);
    return SHAPECUT_OK;
}

static shapecut_status add_writes(sc_hazards *hazards, const sc_op *op, const sc_binding *binding) {
    for (int i = 0; i < op->operand_count; i++)
        if (binding->present & 1U << i && op->operands[i].access != SHAPECUT_READ && binding->covers[i].span)
            SC_TRY(add_write(hazards, &binding->covers[i]));
    return SHAPECUT_OK;
}

shapecut_status sc_hazards_add(sc_hazards *hazards, const sc_problem *problem, const sc_binding *binding) {
    if (sc_problem_is(problem, "launch", "chained") && !problem->op->waits_first)
        return add_writes(hazards, problem->op, binding);
    sc_hazards own = {0};
    const shapecut_status status = add_writes(&own, problem->op, binding);
    sc_hazards_clear(status == SHAPECUT_OK ? hazards : &own);
    if (status == SHAPECUT_OK)
        *hazards = own;
    return status;
}

static bool is_written(const sc_hazards *hazards, const sc_region *rows) {
    const uint64_t end = rows->address + rows->span;
    for (const range *next = find_first(hazards, rows->address, end); next;
         next = find_first(hazards, next->end, end))
        for (const written *write = next->newest; write; write = write->next)
            if (sc_regions_overlap(&write->rows, rows))
                return true;
    return false;
}

bool sc_hazards_meet(const sc_hazards *hazards, const sc_op *op, const sc_binding *binding) {
    for (int i = 0; i < op->operand_count; i++)
        if (binding->present & 1U << i && op->operands[i].early && is_written(hazards, &binding->covers[i]))
            return true;
    return false;
}

bool sc_calls_conflict(const sc_op *op, const sc_binding *first, const sc_binding *second) {
    for (int i = 0; i < op->operand_count; i++)
        for (int j = 0; j < op->operand_count; j++) {
            const bool writes =
                op->operands[i].access != SHAPECUT_READ || op->operands[j].access != SHAPECUT_READ;
            if (writes && first->present & 1U << i && second->present & 1U << j &&
                sc_regions_overlap(&first->covers[i], &second->covers[j]))
                return true;
        }
    return false;
}
