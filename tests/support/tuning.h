/* For tests of the autotuner: a family with planted faults, a pretend GPU, and a look into databases. */
#ifndef TEST_TUNING_H
#define TEST_TUNING_H

#include "tests/support/harness.h"

#include "autotune/db/database.h"

/* The values of the planted family's parameter `fault`. */
enum {
    FAULT_NONE,
    FAULT_WRITES_NOTHING,
    FAULT_SKIPS_LAST_ROW,
    FAULT_DROPS_BIAS,
    FAULT_WRITES_AFTER_Y,
    FAULT_GIVES_NAN,
    FAULT_CRASHES,
    FAULT_NEVER_ENDS,
    FAULT_DOES_NOT_COMPILE,
    FAULT_READS_PAST_INPUTS,
    FAULT_CLIPS_OUTLIERS,
    FAULT_VARIES,
    FAULT_ONE_OUTPUT,
    FAULT_IMPRECISE,
    FAULT_SPOILS_WEIGHTS,
    FAULT_WRITES_BEFORE_Y,
};

/* Gives the planted family a space, such as "fault = { 0, 3 }, spin = { 0, 10 }". The first values are the
 * default. */
void test_plant(const char *space);
const char *test_planted(int fault, int spin, int warps); /* the variant's spelling */

#define PLANTED "--templates", test_source_path("tests/fixtures/planted"), "--templates", "mine"
#define TUNE_PLANTED "tune", PLANTED, "--family", "planted", "--no-shipped"
#define TUNE_ON_CPU TUNE_PLANTED, "--device", "cpu"

/* From now on the tool sees the GPU of tests/fixtures/planted/gpu/pretend.c, with these times. It serves only
 * this problem. */
void test_pretend_gpu(const char *times);
#define PRETEND_PROBLEM "linear n=384 k=256 batch=1 dtype=bf16"

/* Until the file "mended" exists, the compiler meets a kernel with spin=4321 by adding a line to the file
 * "runs" and running this shell command. */
void test_break_compiler(const char *fault);

/* From now on the tool's time is that of tests/fixtures/planted/clock.c: 0.1 s for each launch that the
 * emulator times, and `compile_seconds` for each compilation. The second function reads that clock. */
void test_plant_clock(int compile_seconds);
double test_planted_seconds(void);

/* The rows of a database or an export in the scratch folder. */
sc_rows test_rows(const char *name, sc_table table);
const sc_row *test_row(sc_rows rows, const char *variant);
size_t test_count_rows(sc_rows rows, sc_verdict verdict);

/* Waits until a running tool has settled this many problems. */
void test_await_settled(const char *name, size_t count);

#endif
