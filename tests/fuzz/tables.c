/* Exported tunings, and the two tables that `bench` reads. */
#include "tests/fuzz/fuzz.h"

#include "autotune/db/export.h"
#include "autotune/report/chart.h"
#include "autotune/report/peers.h"
#include "autotune/report/results.h"

#include <string.h>

static shapecut_status import_and_export(const char *data, size_t size, sc_buffer *text) {
    const char *path = fuzz_write("tunings.tsv", data, size);
    sc_database *database = NULL;
    fuzz_require(sc_database_open(NULL, true, &database) == SHAPECUT_OK, "a database opens");
    const shapecut_status status = fuzz_outcome(sc_import(database, path), path);
    fuzz_require(sc_export(database, (sc_filter){0}, text) == SHAPECUT_OK, "what was imported exports");
    sc_database_close(database);
    return status;
}

shapecut_status fuzz_tunings(const char *data, size_t size) {
    sc_buffer first = {0}, second = {0};
    const shapecut_status status = import_and_export(data, size, &first);
    if (status == SHAPECUT_OK)
        fuzz_require(import_and_export(first.data, first.size, &second) == SHAPECUT_OK &&
                         strcmp(first.data, second.data) == 0,
                     "an export reads back as itself");
    else
        fuzz_require(!strstr(first.data, "settled"), "nothing of a bad file is kept");
    sc_buffer_free(&first);
    sc_buffer_free(&second);
    return status;
}

/* The picture's own markup never has these. */
static void check_picture(const sc_report *report) {
    sc_buffer svg = {0};
    sc_chart_draw(report, &svg);
    fuzz_require(!strstr(svg.data, "<script") && !strstr(svg.data, "<!"), "names stay text in a picture");
    sc_buffer_free(&svg);
}

shapecut_status fuzz_results(const char *data, size_t size) {
    const char *path = fuzz_write("results.csv", data, size);
    sc_peer peer = {0};
    const shapecut_status as_peer = fuzz_outcome(sc_peer_read(path, NULL, &peer), path);
    sc_peer_free(&peer);
    sc_results results = {0};
    const shapecut_status status = fuzz_outcome(sc_results_read(path, &results), path);
    if (status == SHAPECUT_OK)
        check_picture(&results.report);
    sc_results_free(&results);
    return status == SHAPECUT_OK ? status : as_peer;
}
