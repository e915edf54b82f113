/* What a caller passes to an op, in the order of its schema. */
#ifndef SC_CALL_H
#define SC_CALL_H

#include "runtime/schema/signature.h"
#include "runtime/schema/view.h"

/* A tensor's view, or else rows of the shape that the schema gives. With neither, the operand is left out. */
typedef struct {
    const void *data;
    int64_t stride; /* in elements; 0 for dense */
    size_t bytes;   /* of the buffer; 0 is not checked */
    const sc_view *view;
} sc_argument;

/* The sets have a bit for each index. */
typedef struct {
    const sc_argument *operands; /* one for each of the op's */
    int64_t sizes[SC_MAX_SIZES];
    double scalars[SC_MAX_SCALARS];
    unsigned sizes_given, scalars_given;
    /* By name only: the dimensions that tensors spread the batch over, the last first; or SC_NONE of them. */
    int batch_dims;
    int64_t batch_extents[SC_VIEW_DIMS];
    bool by_name; /* it came as an array of shapecut_argument */
} sc_call;

/* A call that was read from such an array, and what it points to. It cannot be copied. */
typedef struct {
    sc_call call;
    sc_argument operands[SC_MAX_OPERANDS];
    sc_view views[SC_MAX_OPERANDS];
} sc_named_call;

/* Sets those keys of an unfinished problem that are not given, and that the operands' types and shapes show.
 */
shapecut_status sc_call_infer_keys(const shapecut_argument *arguments, size_t count, sc_problem *problem);

/* Checks the names and the types, and takes the sizes from the shapes. The signature must outlive the call.
 */
shapecut_status sc_call_read(const sc_signature *signature, const shapecut_argument *arguments, size_t count,
                             sc_named_call *named);

/* The shape that an operand must have, with its dimensions numbered from the last. Returns how many it has.
 */
int sc_call_shape(const sc_op *op, const sc_call *call, const sc_operand *operand, const sc_values *values,
                  int64_t extents[2 * SC_VIEW_DIMS]);

#endif
