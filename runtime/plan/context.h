/* A device, its packs, and the kernels that have been loaded from them. */
#ifndef SC_CONTEXT_H
#define SC_CONTEXT_H

#include "runtime/drivers/driver.h"
#include "runtime/plan/override.h"

#include "runtime/schema/signature.h"

#include <pthread.h>
#include <stdatomic.h>

/* A rule of a pack, and its kernel once a plan has asked for it. */
typedef struct {
    const sc_rule *rule;
    const sc_binary *binary;
    void *expanded; /* the code, if the binary is compressed; HIP may read it after loading it */
    sc_function function;
    char *label;        /* for shapecut_run_kernel; set when the kernel is loaded */
    atomic_int refusal; /* the driver's error, once it has said that the code does not suit it or the GPU */
} sc_kernel;

typedef struct sc_shelf {
    sc_pack pack;
    void *owned_bytes;
    sc_kernel *kernels; /* one for each rule */
    bool retired;       /* it serves no new plan, but earlier ones may still use its kernels */
    struct sc_shelf *older;
} sc_shelf;

struct shapecut_context {
    sc_device device;
    shapecut_objective objective;
    pthread_mutex_t lock; /* over all that follows, and the shelves' kernels; launches never take it */
    sc_shelf *newest;
    sc_overrides overrides; /* of its file */
    shapecut_oracle oracle;
    void *oracle_state;
};

/* A context with no pack, for a device that is only described. It can explain, but not plan. */
shapecut_status sc_context_imagine(const sc_device *device, shapecut_context **context);

/* Begins a problem of one of the context's ops: the library's own, and those of its packs, the newest first.
 */
shapecut_status sc_context_read_problem(shapecut_context *context, const char *text, sc_problem *problem);

/* `type` is as a caller spelt it, and `key` names its role for the message. */
shapecut_status sc_context_type(shapecut_context *context, const char *key, const char *type,
                                sc_format *format);
shapecut_status sc_context_signature(shapecut_context *context, const sc_problem *problem,
                                     sc_signature *signature);

/* Whether any of its packs has code that runs on its device. */
bool sc_context_has_kernels(shapecut_context *context);

/* Needs the lock. */
shapecut_status sc_context_load(const shapecut_context *context, sc_kernel *kernel);

#endif
