#include "autotune/db/export.h"
#include "cli/autotune_commands.h"
#include "gen/support/files.h"
#include "gen/support/overwrite.h"
#include "gen/support/table_printer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Starts as {0}. */
typedef struct {
    const char *path, *output;
    sc_filter filter;
    bool trials;
    sc_command command;
    char *default_path;
    sc_database *database;
} db_run;

static shapecut_status name_database(db_run *run) {
    if (run->path)
        return SHAPECUT_OK;
    SC_TRY(sc_database_default_path(&run->default_path));
    run->path = run->default_path;
    return SHAPECUT_OK;
}

/* Reading takes the file as --db or as the one argument. */
static shapecut_status open_to_read(db_run *run) {
    const sc_strings *arguments = &run->command.positional;
    if (arguments->count > (run->path ? 1U : 2U))
        return sc_invalid("db %s takes one database", arguments->items[0]);
    if (arguments->count == 2)
        run->path = arguments->items[1];
    SC_TRY(name_database(run));
    return sc_database_open_any(run->path, &run->database);
}

typedef enum { FRESH, CHANGED, GONE } source_state;

/* What the templates make of a row today. Only `tune`, on the device, can judge its driver and compiler. A
 * mistake in a template is an error: taking it to mean GONE would let `prune` delete all of the family's
 * rows. So is an op that is unknown, since it is a plug-in's whose templates were left out. */
static shapecut_status judge_source(sc_generator *generator, const sc_row *row, source_state *state) {
    sc_problem problem;
    sc_target target;
    sc_facts facts;
    sc_left_out left_out = sc_tuning_context_left_out(&row->context);
    *state = GONE;
    char op[SC_WORD_BYTES];
    snprintf(op, sizeof op, "%.*s", (int)strcspn(row->problem, " "), row->problem);
    SC_TRY(sc_problem_begin(&problem, op));
    if (sc_generator_leave_out(generator, left_out.names, &left_out) != SHAPECUT_OK ||
        sc_problem_parse(row->problem, &problem) != SHAPECUT_OK ||
        sc_generator_target(generator, row->arch, &target) != SHAPECUT_OK ||
        sc_generator_facts(generator, &problem, &facts) != SHAPECUT_OK)
        return SHAPECUT_OK;
    if (strcmp(target.language, "cpu") != 0)
        target.sm_count = (uint32_t)row->sm_count;
    sc_source source;
    const shapecut_status status = sc_generator_emit(generator, &problem, &target, row->variant, &source);
    if (status != SHAPECUT_OK)
        return status == SHAPECUT_ERROR_UNSUPPORTED ? SHAPECUT_OK : status;
    *state = strcmp(sc_source_hash(&source, &target).hex, row->source.hex) == 0 ? FRESH : CHANGED;
    sc_source_free(&source);
    return SHAPECUT_OK;
}

static void add_row(const db_run *run, const sc_row *row, sc_table_printer *printer) {
    static const char *const states[] = {[FRESH] = "same", [CHANGED] = "changed", [GONE] = "gone"};
    const sc_result *result = &row->result;
    source_state source = GONE;
    const bool judged = judge_source(run->command.generator, row, &source) == SHAPECUT_OK;
    sc_table_printer_cell(printer, "%s", row->device);
    sc_table_printer_cell(printer, *row->context.text ? "%s (%s)" : "%s%s", row->problem, row->context.text);
    sc_table_printer_number(printer, result->microseconds);
    sc_table_printer_cell(printer, "%.1f%%", 100 * result->spread);
    sc_table_printer_cell(printer, "%.1e", result->error);
    sc_table_printer_cell(printer, "%s", sc_verdict_name(result->verdict));
    sc_table_printer_cell(printer, "%s", judged ? states[source] : "broken");
    sc_table_printer_cell(printer, "%s%s%s", row->variant, *result->reason ? ": " : "", result->reason);
    sc_table_printer_end_row(printer);
}

static shapecut_status show(db_run *run) {
    static const char *const header[] = {"device", "problem", "us",     "spread",
                                         "error",  "status",  "source", "variant"};
    SC_TRY(open_to_read(run));
    sc_rows rows = {0};
    const shapecut_status status =
        sc_database_read(run->database, run->trials ? SC_TRIALS : SC_WINNERS, run->filter, &rows);
    sc_table_printer printer = {0};
    if (status == SHAPECUT_OK)
        sc_table_printer_header(&printer, header, SC_COUNT(header));
    for (size_t i = 0; status == SHAPECUT_OK && i < rows.count; i++)
        add_row(run, &rows.items[i], &printer);
    sc_table_printer_print(&printer);
    free(rows.items);
    return status;
}

static shapecut_status export(db_run *run) {
    SC_TRY(open_to_read(run));
    sc_buffer text = {0};
    shapecut_status status = sc_export(run->database, run->filter, &text);
    if (status == SHAPECUT_OK && run->output)
        status = sc_output_write(run->output, &text);
    else if (status == SHAPECUT_OK)
        fwrite(text.data, 1, text.size, stdout);
    sc_buffer_free(&text);
    return status;
}

typedef struct {
    sc_database *database;
    sc_table table;
} destination;

static shapecut_status merge_row(void *state, const sc_row *row) {
    const destination *into = state;
    return sc_database_merge(into->database, into->table, row);
}

static shapecut_status merge_file(const db_run *run, const char *path) {
    sc_database *source = NULL;
    SC_TRY(sc_database_open_any(path, &source));
    shapecut_status status = sc_database_verify(source);
    for (sc_table table = 0; status == SHAPECUT_OK && table < SC_TABLE_COUNT; table++)
        status =
            sc_database_visit(source, table, run->filter, merge_row, &(destination){run->database, table});
    sc_database_close(source);
    return status;
}

/* One transaction, so that a bad file leaves the database as it was. */
static shapecut_status merge(db_run *run) {
    const sc_strings *arguments = &run->command.positional;
    if (arguments->count < 2)
        return sc_invalid("db %s needs the files to take tunings from", arguments->items[0]);
    if (run->path && run->output)
        return sc_invalid("--db and -o both name the database to merge into; give one");
    run->path = run->output ? run->output : run->path;
    sc_overlay overlay = {0};
    SC_TRY(sc_overlay_open(run->path, SC_WRITE_OR_DEFAULT, false, &overlay));
    run->database = overlay.own;
    SC_TRY(name_database(run));
    SC_TRY(sc_database_begin(run->database));
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 1; status == SHAPECUT_OK && i < arguments->count; i++)
        if (!sc_same_file(arguments->items[i], run->path))
            status = merge_file(run, arguments->items[i]);
    return sc_database_end(run->database, status);
}

typedef struct {
    sc_generator *generator;
    sc_table table;
    sc_rows useless;
} pruning;

/* A stale winner stays, since it still selects its parameters. */
static shapecut_status list_if_useless(void *state, const sc_row *row) {
    pruning *found = state;
    source_state source = GONE;
    SC_TRY(judge_source(found->generator, row, &source));
    if (source == GONE ||
        (found->table == SC_TRIALS && (source == CHANGED || row->result.verdict == SC_STALE)))
        *SC_PUSH(&found->useless) = *row;
    return SHAPECUT_OK;
}

static shapecut_status prune_table(const db_run *run, sc_table table, size_t *count) {
    pruning found = {.generator = run->command.generator, .table = table};
    shapecut_status status = sc_database_visit(run->database, table, run->filter, list_if_useless, &found);
    for (size_t i = 0; status == SHAPECUT_OK && i < found.useless.count; i++)
        status = sc_database_remove(run->database, table, &found.useless.items[i]);
    *count = found.useless.count;
    free(found.useless.items);
    return status;
}

static shapecut_status prune(db_run *run) {
    SC_TRY(open_to_read(run));
    sc_database_close(run->database); /* it may be a copy in memory */
    SC_TRY(sc_database_open(run->path, true, &run->database));
    size_t counts[SC_TABLE_COUNT] = {0};
    SC_TRY(sc_database_begin(run->database));
    shapecut_status status = SHAPECUT_OK;
    for (sc_table table = 0; status == SHAPECUT_OK && table < SC_TABLE_COUNT; table++)
        status = prune_table(run, table, &counts[table]);
    SC_TRY(sc_database_end(run->database, status));
    sc_note("removed %zu trials and %zu winners", counts[SC_TRIALS], counts[SC_WINNERS]);
    return sc_database_compact(run->database);
}

static shapecut_status act(db_run *run) {
    static const struct {
        const char *name;
        shapecut_status (*run)(db_run *run);
        bool has_output;
    } actions[] = {{"show", show, false},
                   {"export", export, true},
                   {"merge", merge, true},
                   {"import", merge, true},
                   {"prune", prune, false}};
    const sc_strings *arguments = &run->command.positional;
    for (size_t i = 0; arguments->count && i < SC_COUNT(actions); i++) {
        if (strcmp(arguments->items[0], actions[i].name) != 0)
            continue;
        if (run->output && !actions[i].has_output)
            return sc_invalid("db %s takes no -o", actions[i].name);
        if (run->trials && actions[i].run != show)
            return sc_invalid("db %s takes no --trials", actions[i].name);
        return actions[i].run(run);
    }
    return sc_invalid("db needs one of show, export, merge, import and prune; see 'shapecut db --help'");
}

shapecut_status sc_db_command(int argc, char **argv) {
    db_run run = {0};
    const sc_option options[] = {
        {"db", 0, "FILE", "the database (default: ~/.local/share/shapecut/tunings.db)", .value = &run.path},
        {"output", 'o', "FILE", "export to this file, or merge into this database", .value = &run.output},
        {"trials", 0, NULL, "show every trial, with the reasons for failures", .flag = &run.trials},
        {"arch", 0, "NAME", "only the rows of this architecture: sm_90", .value = &run.filter.arch},
        {"device", 0, "NAME", "only the rows of this device, as 'show' names it",
         .value = &run.filter.device},
    };
    const sc_command_spec spec = {
        "db ACTION [FILE...] [options]",
        "  show            list the winners\n"
        "  export          write the winners as sorted text\n"
        "  merge FILE...   take in other databases or exports; the later of two rows stays\n"
        "  import FILE...  the same as merge\n"
        "  prune           remove stale trials, and winners that the templates no longer have",
        SC_WITH_TEMPLATES, options, SC_COUNT(options)};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &run.command);
    if (status == SHAPECUT_OK && !run.command.helped)
        status = act(&run);
    sc_database_close(run.database);
    free(run.default_path);
    sc_command_end(&run.command);
    return status;
}
