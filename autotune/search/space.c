#include "autotune/search/space.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool same_family(const sc_variant *a, const sc_variant *b) {
    return a->count == b->count && strcmp(a->family, b->family) == 0;
}

/* Goes through the values of one parameter of one family from the least up. */
static void rank_parameter(sc_space *space, size_t family, int parameter) {
    bool *ranked = sc_allocate(space->count, sizeof *ranked);
    for (int rank = 0;; rank++) {
        const int64_t *least = NULL;
        for (size_t i = family; i < space->count; i++) {
            const int64_t *value = &space->points[i].variant.values[parameter];
            if (space->points[i].family == family && !ranked[i] && (!least || *value < *least))
                least = value;
        }
        if (!least)
            break;
        for (size_t i = family; i < space->count; i++)
            if (space->points[i].family == family && space->points[i].variant.values[parameter] == *least) {
                space->points[i].ranks[parameter] = rank;
                ranked[i] = true;
            }
    }
    free(ranked);
}

shapecut_status sc_space_make(const sc_strings *variants, sc_space *space) {
    *space = (sc_space){sc_allocate(variants->count, sizeof(sc_point)), variants->count};
    for (size_t i = 0; i < space->count; i++) {
        sc_point *point = &space->points[i];
        point->text = variants->items[i];
        SC_TRY(sc_variant_parse(point->text, &point->variant));
        while (!same_family(&space->points[point->family].variant, &point->variant))
            point->family++;
    }
    for (size_t i = 0; i < space->count; i++)
        for (int j = 0; space->points[i].family == i && j < space->points[i].variant.count; j++)
            rank_parameter(space, i, j);
    return SHAPECUT_OK;
}

int sc_space_distance(const sc_space *space, size_t a, size_t b) {
    const sc_point *first = &space->points[a], *second = &space->points[b];
    if (first->family != second->family)
        return SC_FAR;
    int distance = 0;
    for (int i = 0; i < first->variant.count; i++)
        distance += abs(first->ranks[i] - second->ranks[i]);
    return distance;
}

size_t sc_space_find(const sc_space *space, const char *text) {
    for (size_t i = 0; i < space->count; i++)
        if (strcmp(space->points[i].text, text) == 0)
            return i;
    return SC_NOWHERE;
}

/* The values of another space have no rank in this one, so they are compared by their ratios. */
size_t sc_space_nearest(const sc_space *space, const char *text) {
    sc_variant wanted = {0};
    size_t nearest = SC_NOWHERE;
    double least = INFINITY;
    if (sc_variant_parse(text, &wanted) != SHAPECUT_OK)
        return nearest;
    for (size_t i = 0; i < space->count; i++) {
        const sc_variant *variant = &space->points[i].variant;
        if (!same_family(variant, &wanted))
            continue;
        double gap = 0;
        for (int j = 0; j < wanted.count; j++)
            gap += fabs(asinh((double)variant->values[j]) - asinh((double)wanted.values[j]));
        if (gap < least) {
            least = gap;
            nearest = i;
        }
    }
    return nearest;
}
