/* How to launch a kernel, as data: its arguments, its grid and the conditions that it relies on. */
#ifndef SC_LAUNCH_H
#define SC_LAUNCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The values of one call. Each is 64 bits wide, and strides count bytes. Packs name them, never number them.
 */
#define SC_SLOTS(S)                                                                                       \
    S(ONE, one)                                                                                           \
    S(N, n)                                                                                               \
    S(K, k)                                                                                               \
    S(ROWS, rows)         /* of weights: n, or 2n with a gate */                                          \
    S(OUT_F32, out_f32)   /* 1 if y is f32 */                                                             \
    S(SCALING, scaling)   /* an sc_scaling */                                                             \
    S(NORM, norm)         /* 0 for none, 1 for rms, 2 for rms1p */                                        \
    S(ACT, act)           /* 0 for none, 1 for gelu, 2 for gelu_tanh, 3 for silu */                       \
    S(BATCH, batch)       /* from here on, known only at launch */                                        \
    S(COLUMNS, columns)   /* the batch, or twice that with a norm */                                      \
    S(ELEMENTS, elements) /* in all the rows */                                                           \
    S(X, x)                                                                                               \
    S(X_STRIDE, x_stride)                                                                                 \
    S(Y, y)                                                                                               \
    S(Y_STRIDE, y_stride)                                                                                 \
    S(W, w)                                                                                               \
    S(W_UP, w_up)                                                                                         \
    S(W_STRIDE, w_stride)                                                                                 \
    S(BIAS, bias)                                                                                         \
    S(BIAS_UP, bias_up)                                                                                   \
    S(SCALES, scales)                                                                                     \
    S(SCALES_UP, scales_up)                                                                               \
    S(NORM_WEIGHT, norm_weight)                                                                           \
    S(EPSILON, epsilon) /* the bits of a float */                                                         \
    S(RESIDUAL, residual)                                                                                 \
    S(RESIDUAL_STRIDE, residual_stride)                                                                   \
    S(VALUE, value)                                                                                       \
    S(VALUE_STRIDE, value_stride)                                                                         \
    S(GATE, gate)                                                                                         \
    S(GATE_STRIDE, gate_stride)                                                                           \
    S(Y_GRAD, y_grad)                                                                                     \
    S(Y_GRAD_STRIDE, y_grad_stride)                                                                       \
    S(VALUE_GRAD, value_grad)                                                                             \
    S(VALUE_GRAD_STRIDE, value_grad_stride)                                                               \
    S(GATE_GRAD, gate_grad)                                                                               \
    S(GATE_GRAD_STRIDE, gate_grad_stride)                                                                 \
    S(ADDEND, addend)                                                                                     \
    S(TYPE, type) /* the first eight bytes of the name of the format that a kernel is told at run time */ \
    S(INVERSE, inverse) /* 1 to undo a repack */                                                          \
    S(EXTENT1, extent1) /* a tensor's dimensions and strides, numbered from its last, which is 0 */       \
    S(EXTENT2, extent2)                                                                                   \
    S(X_STRIDE0, x_stride0)                                                                               \
    S(X_STRIDE1, x_stride1)                                                                               \
    S(X_STRIDE2, x_stride2)                                                                               \
    S(X_STRIDE3, x_stride3)                                                                               \
    S(Y_STRIDE0, y_stride0)                                                                               \
    S(Y_STRIDE1, y_stride1)                                                                               \
    S(Y_STRIDE2, y_stride2)                                                                               \
    S(Y_STRIDE3, y_stride3)                                                                               \
    S(ADDEND_STRIDE0, addend_stride0)                                                                     \
    S(ADDEND_STRIDE1, addend_stride1)                                                                     \
    S(ADDEND_STRIDE2, addend_stride2)                                                                     \
    S(ADDEND_STRIDE3, addend_stride3)

#define SC_SLOT_CONSTANT(UPPER, lower) SC_SLOT_##UPPER,

typedef enum { SC_SLOTS(SC_SLOT_CONSTANT) SC_SLOT_COUNT } sc_slot;

typedef enum { SC_SCALING_NONE, SC_SCALING_TENSOR, SC_SCALING_ROW, SC_SCALING_BLOCK } sc_scaling;

typedef struct {
    uint64_t slots[SC_SLOT_COUNT];
} sc_values;

enum { SC_MAX_ARGUMENTS = 32, SC_MAX_GUARDS = 16, SC_MAX_THREADS = 1024, SC_MAX_CLUSTER = 8 };
enum { SC_MAX_MAPS = 4, SC_MAX_MAP_RANK = 5, SC_MAX_BOX = 256 };

typedef struct {
    sc_slot slot;
    uint64_t least, most, multiple;
} sc_guard;

/* One block for each `per` of the slot's value, but no more than `most`. */
typedef struct {
    sc_slot slot;
    uint32_t per, most;
} sc_axis;

typedef struct {
    sc_axis extent;
    sc_slot stride; /* in bytes, once multiplied by `times`; the first dimension is dense, and ignores both */
    uint32_t times;
    uint32_t box; /* the elements that one copy takes */
} sc_dimension;

/* An operand as the GPU's copy engine sees it. The driver encodes one for each launch. */
typedef struct {
    sc_slot address;
    uint32_t element_bytes, swizzle_bytes, rank;
    sc_dimension dimensions[SC_MAX_MAP_RANK];
} sc_map;

typedef struct {
    uint32_t threads, shared_bytes;
    uint32_t cluster; /* blocks in a cluster; multiplies the first axis */
    bool waits;       /* holds a dependent-launch wait, so it may start early */
    sc_axis grid[3];
    uint32_t argument_count, guard_count, map_count;
    sc_slot arguments[SC_MAX_ARGUMENTS];
    sc_guard guards[SC_MAX_GUARDS];
    sc_map maps[SC_MAX_MAPS]; /* passed after the arguments */
} sc_launch;

const char *sc_slot_name(sc_slot slot);
bool sc_slot_find(const char *name, sc_slot *slot);

/* Whether the numbers are within the limits above, and no divisor is 0. */
bool sc_launch_is_sound(const sc_launch *launch);

/* The first guard that fails among those on slots below `known`, or NULL. */
const sc_guard *sc_launch_refusal(const sc_launch *launch, const sc_values *values, sc_slot known);

uint64_t sc_axis_length(const sc_axis *axis, const sc_values *values);

/* False if the grid is larger than any GPU allows. */
bool sc_launch_grid(const sc_launch *launch, const sc_values *values, uint32_t grid[3]);

#endif
