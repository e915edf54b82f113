/* Compiles kernels on all cores, through a cache keyed by the code, the flags and the compiler. Thread-safe.
 */
#ifndef SC_COMPILE_H
#define SC_COMPILE_H

#include "gen/compile/cache.h"
#include "gen/lua/generator.h"

typedef struct sc_compiler sc_compiler;
typedef struct sc_job sc_job;

/* `cache_folder` may be NULL for the user's own, and `jobs` 0 for one on each core. */
shapecut_status sc_compiler_open(const char *cache_folder, int jobs, sc_compiler **compiler);

/* Abandons the jobs that have not finished. */
void sc_compiler_close(sc_compiler *compiler);

/* The name and version of the target's compiler, which live as long as `compiler`. Fails with
 * SHAPECUT_ERROR_UNSUPPORTED, and says what to install, if there is none. */
shapecut_status sc_compiler_identity(sc_compiler *compiler, const sc_target *target, const char **identity);

/* Covers the code, the launch description, the architecture and the flags, and needs no compiler. */
sc_hash sc_source_hash(const sc_source *source, const sc_target *target);

/* Copies what it needs. Jobs start in the order given, and those for the same code share one compilation. */
sc_job *sc_compiler_submit(sc_compiler *compiler, const sc_source *source, const sc_target *target);

/* Waits, appends the binary and frees the job. If the compiler refuses the code, the status is
 * SHAPECUT_ERROR_INVALID and the message has its first complaints. Any other failure says nothing about
 * the code, and SHAPECUT_ERROR_NO_MEMORY means that the machine has no room to compile anything. */
shapecut_status sc_job_finish(sc_job *job, sc_buffer *binary);

/* Waits for at most this long, and returns whether sc_job_finish would now return at once. */
bool sc_job_wait(sc_job *job, double seconds);

/* Frees a job whose result is no longer wanted, without waiting. */
void sc_job_cancel(sc_job *job);

/* Stops the compilations that were cancelled after they had begun, which would otherwise run to their end. */
void sc_compiler_stop_unwanted(sc_compiler *compiler);

/* The body of "shapecut worker compile". */
int sc_compile_worker_main(void);

#endif
