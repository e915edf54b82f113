#include "autotune/db/overlay.h"

#include "autotune/db/export.h"
#include "autotune/db/kin.h"
#include "gen/support/files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static shapecut_status open_shipped(sc_database **database) {
    char *folder = sc_data_path("tunings");
    sc_strings names = {0};
    shapecut_status status = sc_database_open(NULL, true, database);
    if (status == SHAPECUT_OK && access(folder, F_OK) == 0)
        status = sc_folder_list(folder, &names);
    for (size_t i = 0; status == SHAPECUT_OK && i < names.count; i++) {
        const char *suffix = strrchr(names.items[i], '.');
        char *path = sc_sprintf("%s/%s", folder, names.items[i]);
        if (suffix && strcmp(suffix, ".tsv") == 0)
            status = sc_import(*database, path);
        free(path);
    }
    sc_strings_free(&names);
    free(folder);
    return status;
}

static shapecut_status create_default(sc_database **database) {
    char *path = NULL;
    SC_TRY(sc_database_default_path(&path));
    char *folder = sc_sprintf("%.*s", (int)(strrchr(path, '/') - path), path);
    shapecut_status status = sc_folder_make(folder);
    if (status == SHAPECUT_OK)
        status = sc_database_open(path, true, database);
    free(folder);
    free(path);
    return status;
}

static shapecut_status read_default(sc_database **database) {
    char *path = NULL;
    shapecut_status status = SHAPECUT_OK;
    if (sc_database_default_path(&path) == SHAPECUT_OK && access(path, F_OK) == 0)
        status = sc_database_open(path, false, database);
    free(path);
    return status;
}

shapecut_status sc_overlay_open(const char *path, sc_overlay_access access, bool shipped,
                                sc_overlay *overlay) {
    if (shipped)
        SC_TRY(open_shipped(&overlay->shipped));
    if (access == SC_WRITE_OR_DEFAULT)
        return path ? sc_database_open(path, true, &overlay->own) : create_default(&overlay->own);
    if (path)
        return sc_database_open_any(path, &overlay->own);
    return access == SC_READ_DEFAULT ? read_default(&overlay->own) : SHAPECUT_OK;
}

void sc_overlay_close(sc_overlay *overlay) {
    sc_database_close(overlay->own);
    sc_database_close(overlay->shipped);
    free(overlay->preferred.items);
    free(overlay->winners.items);
    *overlay = (sc_overlay){0};
}

static int by_key(const void *first, const void *second) {
    const sc_row *a = first, *b = second;
    int order = strcmp(a->problem, b->problem);
    if (!order)
        order = strcmp(a->arch, b->arch);
    if (!order)
        order = strcmp(a->device, b->device);
    return order ? order : strcmp(a->context.text, b->context.text);
}

shapecut_status sc_overlay_winners(const sc_overlay *overlay, sc_filter filter, sc_rows *winners) {
    if (overlay->own)
        SC_TRY(sc_database_read(overlay->own, SC_WINNERS, filter, winners));
    const size_t own = winners->count;
    if (overlay->shipped)
        SC_TRY(sc_database_read(overlay->shipped, SC_WINNERS, filter, winners));
    if (!own || own == winners->count)
        return SHAPECUT_OK;
    size_t kept = own;
    for (size_t i = own; i < winners->count; i++)
        if (!bsearch(&winners->items[i], winners->items, own, sizeof(sc_row), by_key))
            winners->items[kept++] = winners->items[i];
    winners->count = kept;
    qsort(winners->items, kept, sizeof(sc_row), by_key);
    return SHAPECUT_OK;
}

static const sc_row *first_from(const sc_rows *winners, const char *problem) {
    size_t low = 0, high = winners->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(winners->items[middle].problem, problem) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return winners->items + low;
}

static sc_tuning tuning_of(const sc_row *winner) {
    sc_tuning tuning = {
        .sm_count = (uint32_t)winner->sm_count,
        .bandwidth_gbs = (uint32_t)winner->bandwidth_gbs,
        .hash = winner->source,
        /* A sequence's winners hold the time of the whole cycle. */
        .microseconds = sc_tuning_context_has_sequence(&winner->context) ? 0 : winner->result.microseconds,
    };
    SC_SET_TEXT(tuning.device, winner->device);
    SC_SET_TEXT(tuning.variant, winner->variant);
    return tuning;
}

static void add_winners(const sc_rows *winners, sc_filter wanted, const sc_tuning_context *context,
                        sc_tunings *tunings) {
    for (const sc_row *winner = first_from(winners, wanted.problem);
         winner < winners->items + winners->count && strcmp(winner->problem, wanted.problem) == 0; winner++)
        if (strcmp(winner->arch, wanted.arch) == 0 && strcmp(winner->context.text, context->text) == 0)
            *SC_PUSH(tunings) = tuning_of(winner);
}

static void add_kin(const sc_rows *winners, sc_filter wanted, const sc_preference *step,
                    sc_tunings *tunings) {
    sc_kin kin = {0};
    sc_kin_find(winners, &step->context, step->length, wanted, &kin);
    for (size_t i = 0; i < kin.count; i++)
        *SC_PUSH(tunings) = tuning_of(kin.items[i]);
    free((void *)kin.items);
}

void sc_overlay_prefer(sc_overlay *overlay, sc_tuning_context context, int64_t length) {
    if (*context.text)
        *SC_PUSH(&overlay->preferred) = (sc_preference){context, length};
}

static shapecut_status find(void *state, const sc_problem *problem, const char *arch, sc_tunings *tunings) {
    sc_overlay *overlay = state;
    sc_rows *winners = &overlay->winners;
    if (!overlay->loaded) {
        winners->count = 0;
        SC_TRY(sc_overlay_winners(overlay, (sc_filter){0}, winners));
        overlay->loaded = true;
    }
    if (!winners->count)
        return SHAPECUT_OK;
    const sc_spelling spelling = sc_problem_spell(problem);
    const sc_filter wanted = {spelling.text, .arch = arch};
    const sc_preference *preferred = overlay->preferred.items;
    size_t sequences = 0;
    while (sequences < overlay->preferred.count &&
           sc_tuning_context_has_sequence(&preferred[sequences].context))
        add_winners(winners, wanted, &preferred[sequences++].context, tunings);
    for (size_t i = 0; i < overlay->preferred.count; i++)
        if (i >= sequences)
            add_winners(winners, wanted, &preferred[i].context, tunings);
        else if (preferred[i].length)
            add_kin(winners, wanted, &preferred[i], tunings);
    add_winners(winners, wanted, &(sc_tuning_context){""}, tunings);
    return SHAPECUT_OK;
}

sc_tuning_source sc_overlay_source(sc_overlay *overlay) {
    return (sc_tuning_source){find, overlay};
}
