#include "cli/sequence_commands.h"

#include "autotune/measure/timing.h"
#include "autotune/search/sequence_search.h"
#include "gen/support/table_printer.h"

#include <stdio.h>
#include <stdlib.h>

static void show_progress(const sc_sequence *sequence, size_t trials) {
    sc_status_show("%s in sequence, %zu trials", sequence->name, trials);
}

static void note_rejection(const sc_sequence *sequence, const sc_result *result) {
    sc_status_clear();
    sc_note("%s: %s: %s", sequence->name, sc_verdict_name(result->verdict), result->reason);
}

static void print_result(const sc_sequence_search *search, double floor) {
    static const char *const header[] = {"sequence", "untuned_us", "alone_us", "tuned_us",
                                         "floor_us", "gain",       "trials",   "status"};
    const sc_sequence *sequence = search->sequence;
    sc_table_printer printer = {0};
    sc_table_printer_header(&printer, header, SC_COUNT(header));
    sc_table_printer_cell(&printer, "%s", sequence->name);
    sc_table_printer_number(&printer, search->untuned);
    sc_table_printer_number(&printer, search->alone);
    sc_table_printer_number(&printer, search->tuned);
    sc_table_printer_number(&printer, floor);
    sc_table_printer_ratio(&printer, search->untuned, search->tuned);
    sc_table_printer_cell(&printer, "%zu", search->trials);
    sc_table_printer_cell(&printer, "%s", sc_standing_name(search->standing));
    putchar('\n');
    sc_table_printer_print(&printer);
    for (size_t i = 0; i < search->winners.count; i++)
        printf("  %s: %s\n", sc_problem_spell(&sequence->shapes.items[i].problem).text,
               *search->winners.items[i] ? search->winners.items[i] : "a general kernel");
    fflush(stdout);
}

/* False if one of the problems has no kernel that is right, so that the sequence cannot be run. */
static bool find_searches(const sc_sequence *sequence, const sc_shapes *all,
                          const sc_problem_search *searches, const sc_problem_search **found) {
    for (size_t i = 0; i < sequence->shapes.count; i++) {
        found[i] = &searches[sc_shapes_find(all, &sequence->shapes.items[i].problem) - all->items];
        if (found[i]->standing == SC_LOST)
            return false;
    }
    return true;
}

shapecut_status sc_tune_sequences(const sc_command *command, const sc_tuner *tuner,
                                  const sc_problem_search *searches, double bandwidth) {
    const sc_sequences *sequences = &command->sequences;
    size_t failed = 0, unfinished = 0;
    for (size_t i = 0; i < sequences->count && !atomic_load(tuner->interrupted); i++) {
        const sc_problem_search *alone[SC_MOST_SEQUENCE_PROBLEMS];
        const double now = sc_now(), left = (double)(sequences->count - i);
        sc_sequence_search search = {
            .sequence = &sequences->items[i],
            .searches = alone,
            .deadline = tuner->deadline > 0 ? now + (tuner->deadline - now) / left : 0,
            .time_limit = tuner->time_limit,
            .interrupted = tuner->interrupted,
            .report = show_progress,
            .rejected = note_rejection,
            .standing = SC_LOST,
        };
        shapecut_status status = SHAPECUT_OK;
        if (find_searches(search.sequence, &command->shapes, searches, alone))
            status = sc_sequence_search_run(&search, &tuner->options);
        sc_status_clear();
        if (status == SHAPECUT_OK)
            print_result(&search,
                         sc_testbed_sequence_floor(tuner->options.testbed, search.sequence, bandwidth));
        if (search.failure)
            sc_note("%s: %s", search.sequence->name, search.failure);
        failed += search.failure != NULL;
        unfinished += search.standing == SC_CUT_SHORT;
        sc_sequence_search_free(&search);
        SC_TRY(status);
    }
    if (unfinished)
        sc_note("%zu sequences are unfinished; the same command goes on from their best kernels so far",
                unfinished);
    return failed ? sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "%zu of %zu sequences could not be tuned", failed,
                            sequences->count)
                  : SHAPECUT_OK;
}
