#include "tests/support/kernels.h"
#include "tests/support/tuning.h"

#include "autotune/db/export.h"
#include "autotune/db/overlay.h"
#include "autotune/measure/floats.h"
#include "autotune/measure/timing.h"

#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static sc_row make_row(size_t problem, const char *device, size_t variant, double microseconds,
                       int64_t measured) {
    sc_row row = {.arch = "sm_90",
                  .sm_count = 132,
                  .bandwidth_gbs = 3352,
                  .driver = "cuda 13.0",
                  .compiler = "nvrtc 13.0",
                  .source = {"0123456789abcdef0123456789abcdef"},
                  .result = {SC_SETTLED, "", microseconds, 0.0125, 1.66e-3},
                  .measured = measured};
    snprintf(row.problem, sizeof row.problem, "linear n=%zu k=4096 batch=1 dtype=bf16", 16 * (problem + 1));
    snprintf(row.variant, sizeof row.variant, "mma depth=%zu", variant);
    SC_SET_TEXT(row.device, device);
    return row;
}

static sc_database *begin(const char *name) {
    sc_database *database = NULL;
    ASSERT_OK(sc_database_open(name ? test_scratch(name) : NULL, true, &database));
    ASSERT_OK(sc_database_begin(database));
    return database;
}

static void finish(sc_database *database) {
    ASSERT_OK(sc_database_end(database, SHAPECUT_OK));
    sc_database_close(database);
}

/* Few keys and few dates, so that rows collide and dates tie. */
static void fill_at_random(const char *name, uint64_t random) {
    sc_database *database = begin(name);
    for (int i = 0; i < 60; i++) {
        const uint32_t bits = sc_random_bits(&random);
        const sc_row row = make_row(bits % 8, bits & 8 ? "A" : "B", bits >> 4 & 3,
                                    1 + (bits >> 8 & 255) / 8.0, 1900000000123 + (bits >> 16 & 1));
        ASSERT_OK(sc_database_merge(database, SC_TRIALS, &row));
        ASSERT_OK(sc_database_merge(database, SC_WINNERS, &row));
    }
    finish(database);
}

static const char *dump(const char *name) {
    sc_buffer text = {0};
    for (sc_table table = 0; table < SC_TABLE_COUNT; table++) {
        const sc_rows rows = test_rows(name, table);
        for (size_t i = 0; i < rows.count * SC_COLUMN_COUNT; i++)
            sc_row_print(&rows.items[i / SC_COLUMN_COUNT], &sc_columns[i % SC_COLUMN_COUNT], &text);
    }
    return text.data ? test_keep(text.data) : "";
}

Test(db, merging_gives_the_same_in_any_order_and_when_repeated) {
    fill_at_random("a", 1);
    fill_at_random("b", 2);
    fill_at_random("c", 3);
    TOOL_OK("db", "merge", "a", "b", "c", "--db", "abc");
    TOOL_OK("db", "merge", "c", "b", "a", "b", "-o", "cba");
    TOOL_OK("db", "merge", "a", "--db", "c");
    TOOL_OK("db", "merge", "c", "b", "--db", "b");
    cr_assert_str_neq(dump("abc"), dump("a"));
    cr_assert_str_eq(dump("abc"), dump("cba"));
    cr_assert_str_eq(dump("abc"), dump("b"));
}

Test(db, the_later_row_stays_and_a_new_one_is_later_whatever_the_clock_says) {
    const sc_row future = make_row(0, "A", 1, 5, 9000), present = make_row(0, "A", 2, 7, 1000);
    sc_database *database = begin("t.db");
    ASSERT_OK(sc_database_put(database, SC_WINNERS, &future));
    ASSERT_OK(sc_database_put(database, SC_WINNERS, &present));
    ASSERT_OK(sc_database_merge(database, SC_WINNERS, &future));
    finish(database);
    cr_assert_eq(test_row(test_rows("t.db", SC_WINNERS), "mma depth=2")->measured, 9001);
}

/* The variant also leaves out batch_blocks, as it may any parameter that has a value for when it is absent.
 */
Test(db, a_problem_borrows_from_a_twin_and_from_no_other) {
    static const struct {
        const char *keys;
        bool borrows;
    } cases[] = {
        {"n=16 batch=4", false},
        {"n=16 batch=5", true},
        {"n=16 batch=8", true},
        {"n=16 batch=9", false},
        {"n=16 batch=8 residual=1", true},
        {"n=8 batch=7 glu=silu", true},
        {"n=16 batch=8 glu=silu", false},
        {"n=16 batch=8 norm=rms", false},
    };
    sc_row row = make_row(0, "A", 0, 1, 1);
    SC_SET_TEXT(row.problem, "linear n=16 k=4096 batch=8 dtype=bf16");
    SC_SET_TEXT(row.variant, "mma depth=3 early=0 fill=0 rows=6 warps=5");
    sc_database *database = begin("a");
    ASSERT_OK(sc_database_put(database, SC_WINNERS, &row));
    finish(database);
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *problem = test_text("linear k=4096 dtype=bf16 %s", cases[i].keys);
        const char *chosen = TOOL_OK("gen", problem, "--arch", "sm_90", "--db", "a", "--list").out;
        cr_expect_eq(test_count(chosen, "rows=6 warps=5"), cases[i].borrows, "%s", problem);
    }
}

Test(db, an_export_comes_back_the_same) {
    fill_at_random("a", 1);
    const char *text = TOOL_OK("db", "export", "a").out, *before = dump("a");
    ASSERT_CONTAINS(text, "# shapecut tunings, version 1\nproblem\tvariant\tus\t");
    ASSERT_CONTAINS(text, "\t0.0125\t1.66e-03\tsettled\tsm_90\tA\t132\t3352\tcuda 13.0\tnvrtc 13.0\t");
    ASSERT_CONTAINS(text, "\t2030-03-17T17:46:40.124Z\n");
    TOOL_OK("db", "export", "--db", "a", "-o", "a.tsv");
    TOOL_OK("db", "import", "a.tsv", "--db", "b");
    TOOL_OK("db", "import", "a.tsv", "--db", "a");
    cr_assert_str_eq(TOOL_OK("db", "export", "b").out, text);
    cr_assert_str_eq(dump("a"), before);
    cr_assert_eq(test_count(TOOL_OK("db", "export", "a.tsv", "--device", "B").out, "\tA\t"), 0);
}

Test(db, a_context_is_part_of_the_key_and_survives_an_export) {
    sc_row rows[] = {make_row(0, "A", 1, 5, 1), make_row(0, "A", 2, 6, 2), make_row(0, "A", 3, 40, 3)};
    rows[1].context = sc_tuning_context_make("clusters,wgmma", "");
    rows[2].context = sc_tuning_context_make("clusters,wgmma", "0123456789abcdef");
    sc_database *database = begin("a");
    for (size_t i = 0; i < SC_COUNT(rows); i++)
        ASSERT_OK(sc_database_put(database, SC_WINNERS, &rows[i]));
    finish(database);
    const char *text = TOOL_OK("db", "export", "a").out;
    ASSERT_CONTAINS(text, "# shapecut tunings, version 2\n");
    TOOL_OK("db", "import", test_write("a.tsv", text), "--db", "b");
    cr_assert_str_eq(dump("b"), dump("a"));

    sc_overlay overlay = {0};
    sc_problem problem;
    sc_tunings found = {0};
    ASSERT_OK(sc_overlay_open(test_scratch("b"), SC_NAMED_ONLY, false, &overlay));
    ASSERT_OK(sc_problem_parse(rows[0].problem, &problem));
    const sc_tuning_source source = sc_overlay_source(&overlay);
    ASSERT_OK(source.find(source.state, &problem, "sm_90", &found));
    sc_overlay_prefer(&overlay, rows[2].context, 0);
    sc_overlay_prefer(&overlay, rows[1].context, 0);
    ASSERT_OK(source.find(source.state, &problem, "sm_90", &found));
    static const size_t expected[] = {0, 2, 1, 0};
    cr_assert_eq(found.count, SC_COUNT(expected));
    for (size_t i = 0; i < found.count; i++)
        cr_expect_str_eq(found.items[i].variant, rows[expected[i]].variant);
    cr_expect_eq(found.items[1].microseconds, 0, "a cycle's time was taken for a launch's");
    free(found.items);
    sc_overlay_close(&overlay);
}

Test(db, a_steps_winner_at_another_context_comes_after_its_own_and_before_the_one_alone) {
    static const char *const ids[] = {"", "aa.1", "aa.2", "ab.1", "aa"};
    sc_overlay overlay = {.own = begin(NULL)};
    sc_row row;
    for (size_t i = 0; i < SC_COUNT(ids); i++) {
        row = make_row(0, "A", i, 1, 1);
        row.context = sc_tuning_context_make("", ids[i]);
        ASSERT_OK(sc_database_put(overlay.own, SC_WINNERS, &row));
    }
    sc_problem problem;
    sc_tunings found = {0};
    ASSERT_OK(sc_problem_parse(row.problem, &problem));
    sc_overlay_prefer(&overlay, sc_tuning_context_make("", "aa.2"), 100);
    const sc_tuning_source source = sc_overlay_source(&overlay);
    ASSERT_OK(source.find(source.state, &problem, "sm_90", &found));
    static const char *const expected[] = {"mma depth=2", "mma depth=1", "mma depth=0"};
    cr_assert_eq(found.count, SC_COUNT(expected));
    for (size_t i = 0; i < found.count; i++)
        cr_expect_str_eq(found.items[i].variant, expected[i]);
    free(found.items);
    sc_overlay_close(&overlay);
}

static const char *replaced(const char *text, const char *old, const char *new) {
    const char *at = strstr(text, old);
    cr_assert_not_null(at, "no %s", old);
    return test_text("%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
}

Test(db, bad_text_is_refused_by_line_and_changes_nothing) {
    static const char *const cases[][3] = {
        {"version 1", "version 3", "bad.tsv:1: the tunings have version 3"},
        {"problem", "other", "bad.tsv:1: this is not an export"},
        {"\t0.0125", "\t1,250", "bad.tsv:3: spread is '1,250', whose comma"},
        {"\tsource", "\tsauce", "bad.tsv:2: the header has no column 'source'"},
        {"\t132", "\t13.2", "bad.tsv:3: sm_count is '13.2'"},
        {"\t0.0125", "\tnan", "bad.tsv:3: spread is 'nan'"},
        {"k=4096", "k=", "bad.tsv:3: k="},
        {"depth=", "depth", "bad.tsv:3: 'mma depth"},
        {"settled", "wrong", "bad.tsv:3: status is 'wrong'"},
        {"Z\nlinear n=96", " PM\nlinear n=96", "measured is '2030"},
    };
    fill_at_random("a", 1);
    const char *text = TOOL_OK("db", "export", "a").out;
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        test_write("bad.tsv", replaced(text, cases[i][0], cases[i][1]));
        ASSERT_EXIT(RUN_TOOL("db", "import", "a", "bad.tsv", "--db", "b"), 2, cases[i][2]);
    }
    cr_assert_str_eq(dump("b"), "");
}

#define TITLES "status\tarch\tdevice\tsm_count\tbandwidth_gbs\tdriver\tcompiler\tsource\tsearch\tmeasured\n"
#define EXPORT_START "# shapecut tunings, version 1\nproblem\tvariant\tus\tspread\terror\t" TITLES
#define EXPORT_ROW(device)                                                                           \
    "linear n=8 k=8 batch=1 dtype=f32\tdot rows=2\t1.250\t0.0100\t2.00e-04\tsettled\tsm_90\t" device \
    "\t132\t3352\td\tc\tab\tcd\t2030-01-31T23:59:00.120Z\n"

Test(db, an_export_may_have_been_through_a_spreadsheet_or_a_script) {
    static const char *const files[] = {
        "problem\tvariant\tus\tspread\terror\t" TITLES
        "linear n=8 k=8 dtype=f32\tdot rows=2\t1,250\t0,01\t2,00E-04\t"
        "settled\tsm_90\tCafé\t132\t3352\td\tc\tab\tcd\t2030-01-31T23:59:00.12",
        EXPORT_START EXPORT_ROW("Café") "\xef\xbb\xbf" EXPORT_START EXPORT_ROW("Café"),
        "\"# shapecut tunings, version 1\";;\r\nMy tunings;;\r\n;;\r\n"
        "Note;Variant;Problem;US;spread;error;status;arch;device;SM "
        "Count;bandwidth_gbs;driver;compiler;source;"
        "search;measured;\r\n\"a;b\";DOT rows=2;Linear k=8 n=8 "
        "dtype=float32;1,250;0,01;2,00E-04;Settled;SM_90;"
        " Caf\xe9 ;132,0;3352;d;c;ab;cd;2030-01-31T23:59:00.120Z;\r\n;;\r\n",
        ",problem,variant,us,spread,error,status,arch,device,sm_count,bandwidth_gbs,driver,compiler,source,"
        "search,"
        "measured\n0,linear n=8 k=8 dtype=f32,dot "
        "rows=2,1.25,0.01,0.0002,settled,sm_90,Café,132.0,3352,d,c,ab,cd,"
        "2030-02-01 00:59:00.120000+01:00",
    };
    for (size_t i = 0; i < SC_COUNT(files); i++)
        cr_expect_str_eq(TOOL_OK("db", "export", test_write("in", files[i])).out,
                         EXPORT_START EXPORT_ROW("Café"), "file %zu", i);
}

Test(db, a_name_is_neither_sql_nor_a_formula) {
    const char *name = "=1+\"x\"'); DROP TABLE winners; --";
    const char *guarded = EXPORT_START EXPORT_ROW("\"'=1+\"\"x\"\"'); DROP TABLE winners; --\"");
    TOOL_OK("db", "import", test_write("in.tsv", guarded), "--db", "file:a?mode=memory");
    cr_assert_str_eq(test_rows("file:a?mode=memory", SC_WINNERS).items[0].device, name);
    cr_assert_str_eq(TOOL_OK("db", "export", "file:a?mode=memory", "--device", name).out, guarded);
    cr_assert_str_eq(TOOL_OK("db", "export", "file:a?mode=memory", "--device", "' OR ''='").out,
                     EXPORT_START);
}

static void run_sql(const char *name, const char *statements) {
    sqlite3 *sql = NULL;
    cr_assert_eq(sqlite3_open(test_scratch(name), &sql), SQLITE_OK);
    cr_assert_eq(sqlite3_exec(sql, statements, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(sql);
}

Test(db, other_files_are_refused_and_left_alone) {
    fill_at_random("later", 1);
    fill_at_random("cut", 1);
    run_sql("later", "PRAGMA user_version = 3");
    run_sql("foreign", "CREATE TABLE photos (name)");
    cr_assert_eq(truncate(test_scratch("cut"), 6000), 0);
    test_write("notes", "my notes, which are long enough to fill the header of a database\n");
    test_write("empty", "");
    ASSERT_EXIT(RUN_TOOL("db", "show", "later"), 2, "later: the database has version 3");
    ASSERT_EXIT(RUN_TOOL("db", "show", "cut"), 2, "cut: the database is damaged");
    ASSERT_EXIT(RUN_TOOL("db", "merge", "empty", "--db", "foreign"), 2, "belongs to another program");
    ASSERT_EXIT(RUN_TOOL("db", "merge", "empty", "--db", "notes"), 2, "notes: this is not a tuning database");
    ASSERT_EXIT(RUN_TOOL("db", "show", "absent"), 2, "absent: No such file");
    ASSERT_EXIT(RUN_TOOL("db", "polish"), 2, "db needs one of");
    ASSERT_CONTAINS(test_read(test_scratch("notes"), NULL), "my notes");
    cr_assert_eq(test_count(TOOL_OK("db", "export", "empty").out, "\n"), 2);
}

Test(db, one_that_has_lost_its_end_is_refused_and_nothing_is_merged) {
    fill_at_random("whole", 1);
    size_t size = 0;
    char *bytes = test_read(test_scratch("whole"), &size);
    const size_t lengths[] = {size - 1, size - 7, size - 4095, size - 4096, size - 4097, 101, 16, 1};
    for (size_t i = 0; i < SC_COUNT(lengths); i++) {
        test_write_bytes("cut", bytes, lengths[i]);
        ASSERT_EXIT(RUN_TOOL("db", "merge", "whole", "cut", "--db", "all"), 2, "cut: ");
        ASSERT_EXIT(RUN_TOOL("db", "export", "cut"), 2, "cut: ");
    }
    char *key = memmem(bytes + size - 256, 256, "bf16", 4);
    cr_assert(key);
    key[3] = '\0'; /* the last page's first row now disagrees with the index */
    test_write_bytes("cut", bytes, size);
    ASSERT_EXIT(RUN_TOOL("db", "merge", "cut", "--db", "all"), 2,
                "cut: the database is damaged or cut short");
    cr_assert_str_empty(dump("all"));
}

Test(db, an_altered_database_runs_no_sql_of_its_own) {
    static const char *const cases[][2] = {
        {"ALTER TABLE winners RENAME TO old; CREATE VIEW winners AS WITH RECURSIVE endless AS "
         "(SELECT * FROM old UNION ALL SELECT * FROM endless) SELECT * FROM endless",
         "has been altered"},
        {"UPDATE winners SET us = 'fast'", "a row is damaged: us is not a number"},
        {"UPDATE winners SET sm_count = -1", "a row is damaged: sm_count is not a number"},
        {"UPDATE winners SET driver = x'00'", "a row is damaged: driver is not text"},
        {"UPDATE winners SET driver = hex(zeroblob(1 << 20))", "the database is damaged"},
    };
    test_write("in.tsv", EXPORT_START EXPORT_ROW("A"));
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *name = test_text("%zu.db", i);
        TOOL_OK("db", "import", "in.tsv", "--db", name);
        run_sql(name, cases[i][0]);
        ASSERT_EXIT(RUN_TOOL("db", "export", name), 2, cases[i][1]);
    }
    TOOL_OK("db", "import", "in.tsv", "--db", "trap");
    run_sql("trap", "CREATE TRIGGER wipe AFTER INSERT ON winners BEGIN DELETE FROM winners; END");
    TOOL_OK("db", "import", test_write("in.tsv", EXPORT_START EXPORT_ROW("B")), "--db", "trap");
    cr_assert_eq(test_rows("trap", SC_WINNERS).count, 2);
}

enum { ROWS_PER_BATCH = 50 };

static void write_forever(const char *path, size_t first) {
    sc_database *database = NULL;
    shapecut_status status = sc_database_open(path, true, &database);
    for (size_t problem = first; status == SHAPECUT_OK; problem++) {
        status = sc_database_begin(database);
        for (size_t i = 0; status == SHAPECUT_OK && i < ROWS_PER_BATCH; i++) {
            const sc_row row = make_row(problem, "A", i, 1, 1);
            status = sc_database_put(database, SC_TRIALS, &row);
        }
        status = sc_database_end(database, status);
    }
    _Exit(1);
}

Test(db, a_writer_may_be_killed_at_any_moment) {
    const char *path = test_write("t.db", "");
    size_t rows = 0;
    for (unsigned delay = 0; delay < 40 || !rows; delay++) {
        const pid_t writer = fork();
        if (!writer)
            write_forever(path, rows / ROWS_PER_BATCH);
        cr_assert_gt(writer, 0);
        usleep(delay * 300);
        kill(writer, SIGKILL);
        int status = 0;
        waitpid(writer, &status, 0);
        cr_assert(WIFSIGNALED(status));
        const size_t before = rows;
        rows = test_rows("t.db", SC_TRIALS).count;
        cr_assert(rows >= before && rows % ROWS_PER_BATCH == 0, "%zu rows after %zu", rows, before);
    }
}

Test(db, the_users_winners_hide_the_shipped_ones_of_the_same_device) {
    const sc_row shipped[] = {make_row(0, "A", 1, 1, 9000), make_row(0, "B", 2, 1, 9000)};
    const sc_row own = make_row(0, "B", 3, 1, 1000);
    sc_overlay overlay = {.own = begin(NULL), .shipped = begin(NULL)};
    for (size_t i = 0; i < SC_COUNT(shipped); i++)
        ASSERT_OK(sc_database_put(overlay.shipped, SC_WINNERS, &shipped[i]));
    ASSERT_OK(sc_database_put(overlay.own, SC_WINNERS, &own));
    sc_problem problem;
    ASSERT_OK(sc_problem_parse(own.problem, &problem));
    sc_tunings found = {0};
    const sc_tuning_source source = sc_overlay_source(&overlay);
    ASSERT_OK(source.find(source.state, &problem, "sm_80", &found));
    ASSERT_OK(source.find(source.state, &problem, "sm_90", &found));
    cr_assert_eq(found.count, 2);
    cr_assert_str_eq(found.items[0].variant, "mma depth=1");
    cr_assert_str_eq(found.items[1].variant, "mma depth=3");
    free(found.items);
    sc_overlay_close(&overlay);
}

static shapecut_status fill_large(sc_database *database, size_t problems) {
    for (size_t i = 0; i < problems * ROWS_PER_BATCH; i++) {
        const sc_row row = make_row(i / ROWS_PER_BATCH, "A", i % ROWS_PER_BATCH, 1, 1);
        SC_TRY(sc_database_put(database, SC_TRIALS, &row));
        if (i % ROWS_PER_BATCH == 0)
            SC_TRY(sc_database_put(database, SC_WINNERS, &row));
    }
    return SHAPECUT_OK;
}

/* A build asks about each problem and about many similar ones, so its questions may not reach SQLite: the
 * winners are read once, and the trials never. TEST_DB_ROWS tries another size, and --verbose prints the
 * time. */
Test(db, with_100000_trials_a_build_reads_only_the_winners_and_only_once) {
    const char *asked = getenv("TEST_DB_ROWS");
    const size_t rows = asked ? strtoul(asked, NULL, 10) : 100000;
    sc_database *database = begin("t.db");
    ASSERT_OK(fill_large(database, rows / ROWS_PER_BATCH));
    finish(database);
    run_sql("t.db", "UPDATE trials SET us = 'unreadable'");
    test_generator(); /* which knows the ops of the shipped tunings */
    const double start = sc_now();
    sc_overlay overlay = {0};
    sc_tunings found = {0};
    sc_problem problem;
    ASSERT_OK(sc_problem_parse("linear n=1 k=4096 dtype=bf16", &problem));
    ASSERT_OK(sc_overlay_open(test_scratch("t.db"), SC_NAMED_ONLY, true, &overlay));
    const sc_tuning_source source = sc_overlay_source(&overlay);
    ASSERT_OK(source.find(source.state, &problem, "sm_90", &found));
    sc_database_close(overlay.own);
    overlay.own = NULL;
    for (int64_t n = 1; n <= (int64_t)(16 * rows / ROWS_PER_BATCH); n++) {
        sc_problem_put_number(&problem, "n", n);
        source.find(source.state, &problem, "sm_90", &found);
    }
    const double seconds = sc_now() - start;
    cr_log_info("%zu rows: %.3f s", rows, seconds);
    cr_assert_geq(found.count, rows / ROWS_PER_BATCH);
    free(found.items);
    sc_overlay_close(&overlay);
}
