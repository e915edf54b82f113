/* shapecut: GPU kernels for language-model decoding, generated and tuned for each exact shape.
 *
 * Open a context on a device, make a plan for each layer shape, then launch plans as often as you like.
 * Planning loads kernels. A launch never allocates, loads or synchronises, so it may be captured in a graph.
 *
 * Every function is thread-safe, except that an object must not be in use while it is being destroyed, and
 * that a step, or a graph that is being recorded, serves one thread at a time.
 * Every struct starts with its own size, which lets later versions add fields: set `size` to sizeof the
 * struct and leave the fields that you do not need zero. Types are named by strings ("bf16", "q4_k"),
 * because packs may bring formats of their own. */
#ifndef SHAPECUT_H
#define SHAPECUT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define SHAPECUT_API __attribute__((visibility("default")))
#else
#define SHAPECUT_API
#endif

/* Grows when functions or fields are added. Nothing is ever removed. */
#define SHAPECUT_API_VERSION 2

/* Later versions may add statuses, so take any other than SHAPECUT_OK for a failure. */
typedef enum shapecut_status {
    SHAPECUT_OK = 0,
    SHAPECUT_ERROR_INVALID = 1,     /* an argument is wrong */
    SHAPECUT_ERROR_UNSUPPORTED = 2, /* the request is valid, but no loaded pack serves it on this device */
    SHAPECUT_ERROR_NO_DEVICE = 3,   /* the driver or the device is absent */
    SHAPECUT_ERROR_DRIVER = 4,      /* the driver refused a call */
    SHAPECUT_ERROR_PACK = 5,        /* a pack is damaged, or has a later format version */
    SHAPECUT_ERROR_IO = 6,
    SHAPECUT_ERROR_NO_MEMORY = 7,
    SHAPECUT_ERROR_DEVICE_LOST = 8,    /* unlike after the others, no later call on the context can succeed */
    SHAPECUT_STATUS_RANGE = 0x7fffffff /* never returned; it lets the type hold statuses yet to come */
} shapecut_status;

/* What went wrong in this thread's latest failed call. Valid until the thread's next call. */
SHAPECUT_API const char *shapecut_last_error(void);

/* For a library on top of this one, so that its failures are told in the same way. The text is copied. */
SHAPECUT_API void shapecut_set_last_error(const char *text);

/* The library's release, such as "0.1.0", and the SHAPECUT_API_VERSION that it was built with. */
SHAPECUT_API const char *shapecut_version(void);
SHAPECUT_API int shapecut_api_version(void);

/* ---- Contexts ---- */

/* One device, and the packs of kernels that serve it. */
typedef struct shapecut_context shapecut_context;

/* What kernels are chosen for. */
typedef enum shapecut_objective {
    /* In a plan, that of its context. In a context, the fastest. */
    SHAPECUT_DEFAULT_OBJECTIVE = 0,
    SHAPECUT_FASTEST = 1,
    /* A row's bits depend neither on the batch nor on tuning. A plan of linear then holds one kernel, and
     * refuses operands that are less aligned than that kernel needs. */
    SHAPECUT_BATCH_INVARIANT = 2,
    /* Only kernels that need no special unit of any GPU. */
    SHAPECUT_PORTABLE = 3
} shapecut_objective;

typedef struct shapecut_options {
    size_t size;
    /* "cuda" for the calling thread's current GPU context (that of GPU 0 if it has none), "cuda:1" for a
     * given GPU, "hip" and "hip:1" likewise, "cpu" or "cpu64" for the emulator with warps of 32 or 64. NULL,
     * "gpu" and "gpu:1" take a GPU of either vendor, and never the emulator. */
    const char *device;
    /* Nonzero leaves out the pack that is built into the library. */
    int64_t no_builtin_pack;
    int64_t objective; /* a shapecut_objective */
} shapecut_options;

/* `options` may be NULL. */
SHAPECUT_API shapecut_status shapecut_open(const shapecut_options *options, shapecut_context **context);

/* Unloads the kernels, and does not wait for them. First destroy the context's plans, let their launches end,
 * and finish with any graph that captured them. NULL is allowed. */
SHAPECUT_API void shapecut_close(shapecut_context *context);

/* The device's name, such as "NVIDIA H100 80GB HBM3". */
SHAPECUT_API const char *shapecut_device_name(const shapecut_context *context);

/* Adds a pack for the plans made from now on; among equal kernels, the later pack wins. The bytes are copied.
 * A pack is executable code: trust it as you would a library. */
SHAPECUT_API shapecut_status shapecut_add_pack(shapecut_context *context, const void *data, size_t bytes);
SHAPECUT_API shapecut_status shapecut_add_pack_file(shapecut_context *context, const char *path);

/* ---- Plans ---- */

/* The loaded kernels for one problem at every batch size. Immutable. */
typedef struct shapecut_plan shapecut_plan;

typedef enum shapecut_launch {
    /* Safe after any kernel. */
    SHAPECUT_PLAIN = 0,
    /* A programmatic dependent launch. It reads the weights and their scales (in general, the operands that
     * the op marks as early) while earlier kernels on the stream may still be running. The caller promises
     * that nothing in flight writes them. All other operands are ordered as usual. */
    SHAPECUT_CHAINED = 1
} shapecut_launch;

/* Plans a problem spelt as on the command line: "linear n=4096 k=4096 dtype=bf16". `batch` is ignored, since
 * a plan serves every batch. */
SHAPECUT_API shapecut_status shapecut_plan_text(shapecut_context *context, const char *problem,
                                                shapecut_plan **plan);

/* Its kernels stay loaded until the context closes, so captured graphs keep working. NULL is allowed. */
SHAPECUT_API void shapecut_plan_destroy(shapecut_plan *plan);

/* ---- Selection. Changes hold for the plans made after them. ---- */

/* How one planning call chooses its kernels. */
typedef struct shapecut_selection {
    size_t size;
    int64_t objective; /* a shapecut_objective */
    /* Nonzero makes a plan fail without a kernel that was tuned on this device, and a launch if none of those
     * takes it. */
    int64_t require_tuned;
    /* NULL, or an override: a family ("mma"), with any or all of its parameters ("mma rows=16 warps=4"). */
    const char *kernel;
} shapecut_selection;

/* `selection` may be NULL. */
SHAPECUT_API shapecut_status shapecut_plan_text_with(shapecut_context *context, const char *problem,
                                                     const shapecut_selection *selection,
                                                     shapecut_plan **plan);

/* Overrides read "linear: dot; linear n=4096 k=4096 batch=8: mma rows=16". Strongest first, they come from
 * the environment's SHAPECUT_OVERRIDE, from the calling thread's pushes (the latest first, and for every
 * context), from shapecut_selection.kernel and from the context's file. A forced kernel that cannot serve is
 * an error. */
SHAPECUT_API shapecut_status shapecut_push_overrides(const char *overrides);
SHAPECUT_API shapecut_status shapecut_pop_overrides(void);

/* Replaces the context's file, which starts as the one that SHAPECUT_OVERRIDE_FILE names, if any. */
SHAPECUT_API shapecut_status shapecut_load_overrides(shapecut_context *context, const char *path);

/* A kernel that could serve a problem. It and its strings live until the oracle returns. */
typedef struct shapecut_candidate {
    size_t size;
    const char *variant; /* "mma depth=4 rows=16 warps=8" */
    const char *tier;    /* "tuned", "general" and so on */
    const char *tags;    /* "deterministic portable" */
    const char *device;  /* the GPU that it was tuned on, or "" */
    int64_t batch;       /* the batch that it was made for; 0 for a general kernel */
    double microseconds; /* its time on that GPU; 0 if unknown */
} shapecut_candidate;

/* Scores a candidate. Launches try higher scores first, and equal ones in the library's order. It runs on the
 * thread that plans, with no lock held. */
typedef int (*shapecut_oracle)(void *state, const char *problem, const shapecut_candidate *candidate);

/* NULL removes the oracle. */
SHAPECUT_API shapecut_status shapecut_set_oracle(shapecut_context *context, shapecut_oracle oracle,
                                                 void *state);

/* Forgets the context's added packs, override file and oracle, and the calling thread's pushed overrides.
 * Plans and graphs that exist keep working. */
SHAPECUT_API shapecut_status shapecut_reset_selection(shapecut_context *context);

/* Says which kernel a plan would launch for dense, aligned operands at the problem's batch, and why each
 * other kernel lost. That none serves is an answer, not a failure. Release the text with free(). */
SHAPECUT_API shapecut_status shapecut_explain(shapecut_context *context, const char *problem,
                                              const shapecut_selection *selection, char **text);

/* Writes what SHAPECUT_RECORD has gathered so far. Planning, closing a context and exiting do so too. */
SHAPECUT_API shapecut_status shapecut_flush_record(void);

/* ---- linear: y = x W^T + bias, summed in f32 and rounded once ---- */

typedef struct shapecut_linear_problem {
    size_t size;
    int64_t n;           /* outputs of a row: the rows of W */
    int64_t k;           /* inputs of a row */
    const char *dtype;   /* of x and the bias: "bf16", "f16" or "f32" */
    const char *weights; /* the format of W; NULL for dtype */
    const char *out;     /* the type of y: NULL for dtype, or "f32" */
    int64_t bias;        /* nonzero if the launches pass a bias */
    int64_t launch;      /* a shapecut_launch */
    const char *scales;  /* for fp8 weights: "tensor", "row" or "block" */
    const char *layout;  /* NULL, or "repacked" for weights that shapecut_repack wrote */
    const char *norm; /* NULL; "rms" for x / sqrt(mean(x^2) + epsilon) * weight; "rms1p" for * (1 + weight) */
    const char *glu;  /* NULL, or "gelu", "gelu_tanh" or "silu" for y = act(x W^T) * (x W_up^T) */
    int64_t residual; /* nonzero if the launches pass a residual */
    const shapecut_selection *selection; /* may be NULL */
    const char *rounding; /* NULL or "once"; "stepwise" may round intermediates to dtype, and fuses faster */
} shapecut_linear_problem;

/* Strides count elements from one row to the next, and 0 means dense. Rows themselves are contiguous. */
typedef struct shapecut_linear_args {
    size_t size;
    int64_t batch;
    const void *x;    /* [batch][k] */
    const void *w;    /* [n][k] */
    const void *bias; /* [n] */
    void *y;          /* [batch][n]; must not overlap an input */
    int64_t x_stride;
    int64_t w_stride; /* a whole number of the format's blocks */
    int64_t y_stride;
    size_t w_bytes;          /* if not 0, the size of the buffer at w, which is then checked */
    const float *scales;     /* [1], [n] or [ceil(n / 128)][ceil(k / 128)], as planned */
    const void *norm_weight; /* [k], in dtype */
    double epsilon;
    /* With glu, w, bias and scales are the gate's, and these the same for the other product. If w_up is NULL
     * the two are stacked: w, bias and scales are those of one matrix of 2n rows, the gate's first. */
    const void *w_up, *bias_up;
    const float *scales_up;
    const void *residual; /* [batch][n], in y's type; added last, before the rounding. It may be y itself. */
    int64_t residual_stride;
} shapecut_linear_args;

SHAPECUT_API shapecut_status shapecut_plan_linear(shapecut_context *context,
                                                  const shapecut_linear_problem *problem,
                                                  shapecut_plan **plan);

/* `stream` is a cudaStream_t or a hipStream_t. NULL is the legacy default stream, however the caller was
 * compiled. The emulator ignores it, and has finished on return. */
SHAPECUT_API shapecut_status shapecut_linear(const shapecut_plan *plan, const shapecut_linear_args *args,
                                             void *stream);

/* The kernel that shapecut_linear would launch for these arguments, such as "mma depth=4 rows=16
 * warps=8 (tuned)". The text lives as long as the context. */
SHAPECUT_API shapecut_status shapecut_linear_kernel(const shapecut_plan *plan,
                                                    const shapecut_linear_args *args, const char **kernel);

/* ---- glu: y = value * act(gate), in f32 and rounded once ---- */

typedef struct shapecut_glu_problem {
    size_t size;
    int64_t n;         /* outputs of a row */
    const char *dtype; /* "bf16", "f16" or "f32" */
    const char *act;   /* "gelu" (the exact one), "gelu_tanh" or "silu" */
    int64_t launch;    /* a shapecut_launch; with no weights, SHAPECUT_CHAINED needs no promise */
} shapecut_glu_problem;

/* Each operand is [batch][n], with strides as for linear. For the halves of one row, point into it and give a
 * stride of 2n. An output may be the very same rows as an input, but must not overlap one otherwise. */
typedef struct shapecut_glu_args {
    size_t size;
    int64_t batch;
    const void *value, *gate;
    void *y;
    int64_t value_stride, gate_stride, y_stride;
} shapecut_glu_args;

typedef struct shapecut_glu_backward_args {
    size_t size;
    int64_t batch;
    const void *value, *gate, *y_grad;
    void *value_grad, *gate_grad;
    int64_t value_stride, gate_stride, y_grad_stride, value_grad_stride, gate_grad_stride;
} shapecut_glu_backward_args;

SHAPECUT_API shapecut_status shapecut_plan_glu(shapecut_context *context, const shapecut_glu_problem *problem,
                                               shapecut_plan **plan);
SHAPECUT_API shapecut_status shapecut_glu(const shapecut_plan *plan, const shapecut_glu_args *args,
                                          void *stream);

SHAPECUT_API shapecut_status shapecut_plan_glu_backward(shapecut_context *context,
                                                        const shapecut_glu_problem *problem,
                                                        shapecut_plan **plan);
SHAPECUT_API shapecut_status shapecut_glu_backward(const shapecut_plan *plan,
                                                   const shapecut_glu_backward_args *args, void *stream);

/* ---- convert: between any two of f32, f16, bf16 and the GGUF formats ---- */

typedef struct shapecut_convert_problem {
    size_t size;
    int64_t n;         /* values in a row: a whole number of each format's blocks */
    const char *dtype; /* of x */
    const char *out;   /* of y */
    const char
        *fit; /* NULL or "plain", or "search" for the scales with the least error, which needs a pack */
} shapecut_convert_problem;

/* Strides are as for linear. y must not overlap x, unless they are the very same rows in the same format. */
typedef struct shapecut_convert_args {
    size_t size;
    int64_t batch; /* rows */
    const void *x;
    void *y;
    int64_t x_stride, y_stride;
    size_t x_bytes, y_bytes; /* if not 0, the sizes of the buffers, which are then checked */
} shapecut_convert_args;

SHAPECUT_API shapecut_status shapecut_plan_convert(shapecut_context *context,
                                                   const shapecut_convert_problem *problem,
                                                   shapecut_plan **plan);
SHAPECUT_API shapecut_status shapecut_convert(const shapecut_plan *plan, const shapecut_convert_args *args,
                                              void *stream);

/* The bytes that `count` values of a format take. Fails unless they are a whole number of its blocks. */
SHAPECUT_API shapecut_status shapecut_format_bytes(shapecut_context *context, const char *format,
                                                   int64_t count, size_t *bytes);

/* ---- repack: the same bytes of GGUF weights, in an order that linear reads faster ---- */

typedef struct shapecut_repack_problem {
    size_t size;
    int64_t n; /* a multiple of 16 */
    int64_t k; /* a multiple of 256 */
    const char *weights;
} shapecut_repack_problem;

/* Two dense matrices of the same size, which must not overlap. linear needs repacked weights at a multiple of
 * 16 bytes. */
typedef struct shapecut_repack_args {
    size_t size;
    const void *from;
    void *to;
    size_t from_bytes, to_bytes; /* if not 0, the sizes of the buffers, which are then checked */
} shapecut_repack_args;

SHAPECUT_API shapecut_status shapecut_plan_repack(shapecut_context *context,
                                                  const shapecut_repack_problem *problem,
                                                  shapecut_plan **plan);

/* From the native layout to the repacked one, and back. One plan serves both. */
SHAPECUT_API shapecut_status shapecut_repack(const shapecut_plan *plan, const shapecut_repack_args *args,
                                             void *stream);
SHAPECUT_API shapecut_status shapecut_restore(const shapecut_plan *plan, const shapecut_repack_args *args,
                                              void *stream);

/* ---- Tensors ---- */

/* The length of a shapecut_tensor's arrays. This version serves tensors of up to 4 dimensions. */
#define SHAPECUT_MAX_DIMS 8

/* A view of device memory that it does not own. Dimensions are in NumPy's order, and strides count elements
 * and are never negative. A quantised format's blocks lie along the last dimension, whose stride is then 1.
 */
typedef struct shapecut_tensor {
    size_t size;
    void *data;
    const char *type; /* "i32", "f32", "f16", "bf16" or a quantised format */
    int64_t dims;
    int64_t shape[SHAPECUT_MAX_DIMS], strides[SHAPECUT_MAX_DIMS];
} shapecut_tensor;

/* Both fill in a dense tensor, whose `size` the caller has set. The string `type` is not copied, and must
 * outlive the tensor. */
SHAPECUT_API shapecut_status shapecut_tensor_wrap(shapecut_tensor *tensor, void *data, const char *type,
                                                  int64_t dims, const int64_t *shape);
SHAPECUT_API shapecut_status shapecut_tensor_allocate(shapecut_context *context, shapecut_tensor *tensor,
                                                      const char *type, int64_t dims, const int64_t *shape);

/* Only for what shapecut_tensor_allocate gave. It clears `data`. */
SHAPECUT_API void shapecut_tensor_free(shapecut_context *context, shapecut_tensor *tensor);

/* Between a dense tensor and `bytes` of the host's memory. Both wait for the stream, and so refuse one that
 * is being captured. */
SHAPECUT_API shapecut_status shapecut_tensor_upload(shapecut_context *context, const shapecut_tensor *to,
                                                    const void *from, size_t bytes, void *stream);
SHAPECUT_API shapecut_status shapecut_tensor_download(shapecut_context *context, const shapecut_tensor *from,
                                                      void *to, size_t bytes, void *stream);

/* Each plans and launches in one call. The shapes must be equal, and integers do not mix with other types.
 * `to` may be the very same view as an input, but must not overlap one otherwise. Messages use the ops' names
 * for the operands: x, addend and y. */
SHAPECUT_API shapecut_status shapecut_copy(shapecut_context *context, const shapecut_tensor *from,
                                           const shapecut_tensor *to, void *stream);
/* to = a + b, in f32 unless they are integers. `to` has the type of `a`. */
SHAPECUT_API shapecut_status shapecut_add(shapecut_context *context, const shapecut_tensor *a,
                                          const shapecut_tensor *b, const shapecut_tensor *to, void *stream);

/* ---- Any op, a plug-in's too. `shapecut ops` prints the keys, operands and scalars of each. ---- */

/* An operand, or a scalar if `tensor` is NULL. Operands that a call does not take are left out of its array.
 */
typedef struct shapecut_argument {
    size_t size;
    const char *name;
    const shapecut_tensor *tensor;
    double number;
} shapecut_argument;

/* shapecut_argument arguments[] = {SHAPECUT_OPERAND("x", &x), SHAPECUT_SCALAR("epsilon", 1e-6)}; */
#define SHAPECUT_OPERAND(name, tensor) {sizeof(shapecut_argument), name, tensor, 0}
#define SHAPECUT_SCALAR(name, number) {sizeof(shapecut_argument), name, NULL, number}

/* As shapecut_plan_text_with, but keys that the text leaves out are taken from the types and shapes of the
 * operands, so "argmax" is enough. No operand's memory is touched. `selection` may be NULL. */
SHAPECUT_API shapecut_status shapecut_plan_op(shapecut_context *context, const char *problem,
                                              const shapecut_argument *arguments, size_t count,
                                              const shapecut_selection *selection, shapecut_plan **plan);

/* Checks the arguments against the op's schema, and launches. It takes a plan from any planning call. */
SHAPECUT_API shapecut_status shapecut_run(const shapecut_plan *plan, const shapecut_argument *arguments,
                                          size_t count, void *stream);

/* The kernel that shapecut_run would launch, or "none". The text lives as long as the context. */
SHAPECUT_API shapecut_status shapecut_run_kernel(const shapecut_plan *plan,
                                                 const shapecut_argument *arguments, size_t count,
                                                 const char **kernel);

typedef enum shapecut_access {
    SHAPECUT_READ = 0,
    SHAPECUT_WRITE = 1,
    SHAPECUT_UPDATE = 2, /* read, and written in place */
    /* The two kinds of workspace. Either may be larger than asked, and serves one launch at a time. */
    SHAPECUT_SCRATCH = 3, /* its contents do not matter */
    SHAPECUT_ZEROED = 4   /* all zeros before a launch, which leaves it so */
} shapecut_access;

/* What a call needs of one operand. The strings live as long as the plan. */
typedef struct shapecut_operand {
    size_t size;
    const char *name;
    int64_t access;   /* a shapecut_access */
    int64_t required; /* 0 if the call may, or must, leave it out */
    const char *type;
    int64_t dims;
    int64_t shape[SHAPECUT_MAX_DIMS];
} shapecut_operand;

SHAPECUT_API size_t shapecut_operand_count(const shapecut_plan *plan);

/* Describes the operand with this index, so that the caller can allocate an output or a workspace. The
 * arguments need only be those that give the batch and the other sizes. The caller sets `operand->size`. */
SHAPECUT_API shapecut_status shapecut_describe_operand(const shapecut_plan *plan,
                                                       const shapecut_argument *arguments, size_t count,
                                                       size_t index, shapecut_operand *operand);

/* ---- Graphs ---- */

/* A sequence of ops over tensors, recorded once and then run with one call. It sees which memory each op
 * writes, and so chains its launches wherever that is safe. One thread records; a finished graph is
 * immutable. */
typedef struct shapecut_graph shapecut_graph;

/* The operands of linear, as tensors; NULL leaves one out. x is [k] or [batch][k], and y likewise. */
typedef struct shapecut_linear_node {
    size_t size;
    const shapecut_tensor *x, *w, *y;
    const shapecut_tensor *bias, *scales, *norm_weight, *residual;
    const shapecut_tensor *w_up, *bias_up, *scales_up;
    /* These four are as scales, layout, norm and glu in shapecut_linear_problem. */
    const char *scaling, *layout, *norm, *glu;
    double epsilon;
    const char *rounding; /* as in shapecut_linear_problem */
} shapecut_linear_node;

SHAPECUT_API shapecut_status shapecut_graph_create(shapecut_context *context, shapecut_graph **graph);

/* Destroy a graph before its context, once its launches have ended. NULL is allowed. */
SHAPECUT_API void shapecut_graph_destroy(shapecut_graph *graph);

/* Each checks and plans an op, and appends it. The tensors' descriptors are copied, but their memory must
 * outlive the graph's launches. shapecut_graph_op takes any op, as shapecut_plan_op and shapecut_run do, and
 * allocates any workspace that the arguments leave out. */
SHAPECUT_API shapecut_status shapecut_graph_op(shapecut_graph *graph, const char *problem,
                                               const shapecut_argument *arguments, size_t count);
SHAPECUT_API shapecut_status shapecut_graph_linear(shapecut_graph *graph, const shapecut_linear_node *node);
SHAPECUT_API shapecut_status shapecut_graph_glu(shapecut_graph *graph, const char *act,
                                                const shapecut_tensor *value, const shapecut_tensor *gate,
                                                const shapecut_tensor *y);
SHAPECUT_API shapecut_status shapecut_graph_copy(shapecut_graph *graph, const shapecut_tensor *from,
                                                 const shapecut_tensor *to);
SHAPECUT_API shapecut_status shapecut_graph_add(shapecut_graph *graph, const shapecut_tensor *a,
                                                const shapecut_tensor *b, const shapecut_tensor *to);

/* Ends the recording, and makes the driver's graph. */
SHAPECUT_API shapecut_status shapecut_graph_finish(shapecut_graph *graph);

/* On a stream that is being captured, the ops join that capture. */
SHAPECUT_API shapecut_status shapecut_graph_launch(const shapecut_graph *graph, void *stream);

/* A line for each op: its problem, which shows the launch mode. The text lives until the graph changes. */
SHAPECUT_API const char *shapecut_graph_describe(const shapecut_graph *graph);

/* ---- Steps: a whole model, from token ids to the next token ids ---- */

/* A step program, which a pack carries, with sizes and memory for its tensors. Create it, bind any memory of
 * your own, allocate the rest, load the weights, and then generate or record graphs. The strings and arrays
 * that describe it live as long as it does. */
typedef struct shapecut_step shapecut_step;

typedef struct shapecut_step_options {
    size_t size;
    const char *name;    /* of the program; NULL for the last one of the latest pack that has any */
    const char *program; /* NULL, or the text of a program to use in place of the packs' */
    int64_t sequences;   /* that the caches hold; 0 for 1 */
    int64_t context;     /* the most tokens in a sequence; 0 for 4096, or for the model's limit if lower */
    int64_t rows;        /* the most tokens in one launch; 0 for 64, or for `sequences` if higher */
    int64_t page_size;   /* positions in a page of the caches; 0 for `context` */
    int64_t pages;       /* in each cache; 0 for enough to give each sequence its whole context */
} shapecut_step_options;

/* `options` may be NULL. It takes no memory on the device. */
SHAPECUT_API shapecut_status shapecut_step_create(shapecut_context *context,
                                                  const shapecut_step_options *options, shapecut_step **step);

/* Destroy a step before its context, once its launches have ended. NULL is allowed. */
SHAPECUT_API void shapecut_step_destroy(shapecut_step *step);

typedef struct shapecut_step_info {
    size_t size;
    const char *name, *program;
    int64_t sequences, context, rows, page_size, pages; /* the options, with their defaults filled in */
    int64_t vocabulary;
    int64_t positions;   /* the longest context that the model allows */
    const int32_t *stop; /* the tokens that end a sequence */
    size_t stop_count, tensor_count, source_count, setting_count;
    size_t unbound_bytes; /* what shapecut_step_allocate would take now */
} shapecut_step_info;

/* Later versions may add roles. */
typedef enum shapecut_role {
    SHAPECUT_WEIGHT = 0,
    SHAPECUT_CONSTANT = 1, /* the program has its values */
    SHAPECUT_CACHE = 2,
    SHAPECUT_STATE = 3, /* the host sets or reads it: "tokens", "lengths", "pages", "logits" and so on */
    SHAPECUT_ACTIVATION = 4,
    SHAPECUT_VIEW = 5 /* some columns of an activation */
} shapecut_role;

/* shapecut_step_tensor gives its type, shape and memory. */
typedef struct shapecut_tensor_info {
    size_t size;
    const char *name;
    int64_t role;                      /* a shapecut_role */
    const char *layout;                /* "native" or "repacked" */
    size_t first_source, source_count; /* of a weight */
} shapecut_tensor_info;

/* A tensor of the model's file. A weight is its sources, stacked along the first dimension. Several may
 * make the same rows, as the codes and scales of a quantised checkpoint do. */
typedef struct shapecut_source_info {
    size_t size;
    const char *name, *type; /* as in the file */
    int64_t dims;
    int64_t shape[SHAPECUT_MAX_DIMS];
    const char *weight;
    int64_t first_row;       /* in the weight */
    double addend;           /* that loading adds to each value */
    size_t bytes;            /* in the file */
    const char *imported_by; /* the problem of the op that rearranges it as it is loaded, or NULL */
} shapecut_source_info;

/* A value of the model's config on which the program depends. */
typedef struct shapecut_setting_info {
    size_t size;
    const char *name;
    const char *value; /* NULL if the config must not have it */
} shapecut_setting_info;

/* The caller sets `info->size`. The indices run up to the counts of shapecut_step_info. */
SHAPECUT_API shapecut_status shapecut_step_describe(const shapecut_step *step, shapecut_step_info *info);
SHAPECUT_API shapecut_status shapecut_step_describe_tensor(const shapecut_step *step, size_t index,
                                                           shapecut_tensor_info *info);
SHAPECUT_API shapecut_status shapecut_step_describe_source(const shapecut_step *step, size_t index,
                                                           shapecut_source_info *info);
SHAPECUT_API shapecut_status shapecut_step_describe_setting(const shapecut_step *step, size_t index,
                                                            shapecut_setting_info *info);

/* Fills in a tensor, whose `size` the caller has set. Its `data` is NULL until it is bound or allocated. */
SHAPECUT_API shapecut_status shapecut_step_tensor(const shapecut_step *step, const char *name,
                                                  shapecut_tensor *tensor);

/* Uses the caller's device memory for a tensor, with no copy. The type and shape must be the step's. A weight
 * must already be in its layout, unless it is then loaded. Weights and caches may have any strides that their
 * ops take; the others are dense. Constants and views cannot be bound. */
SHAPECUT_API shapecut_status shapecut_step_bind(shapecut_step *step, const char *name,
                                                const shapecut_tensor *tensor);

/* Gives memory to every tensor that has none, in one allocation. All of it but the weights is zeroed. */
SHAPECUT_API shapecut_status shapecut_step_allocate(shapecut_step *step);

typedef enum shapecut_memory { SHAPECUT_HOST_MEMORY = 0, SHAPECUT_DEVICE_MEMORY = 1 } shapecut_memory;

/* Puts the source with this index in its weight, converting and repacking it as the program says. `from` is
 * dense, has the source's type and shape, and lies in `memory`, a shapecut_memory. It waits for the stream.
 */
SHAPECUT_API shapecut_status shapecut_step_load(shapecut_step *step, size_t index,
                                                const shapecut_tensor *from, int64_t memory, void *stream);

/* Appends the ops of some parts, such as "body head greedy advance", to an unfinished graph. They work on the
 * first `rows` rows of the state. Kernels are chosen for sequences of about `context` tokens, and serve any
 * length. After a failure the graph may hold some of the ops. */
SHAPECUT_API shapecut_status shapecut_step_record(const shapecut_step *step, const char *parts, int64_t rows,
                                                  int64_t context, shapecut_graph *graph);

typedef struct shapecut_sequence {
    size_t size;
    const int32_t *prompt;
    int64_t prompt_length;
    int32_t *tokens;    /* gets the new ones, the stop token too */
    int64_t max_tokens; /* the room there; with the prompt, it must fit the step's context */
    int64_t count;      /* gets their number */
    double temperature; /* 0 is greedy */
    int64_t top_k;      /* 0 for all */
    double top_p;       /* 0 or 1 for all */
    uint64_t seed;
    /* How many of the prompt's first tokens this sequence's cache still holds. A call leaves there the
     * prompt, and all the new tokens but the last. */
    int64_t cached;
} shapecut_sequence;

/* Gets each new token, in order. Nonzero ends that sequence. It must not use the step. */
typedef int (*shapecut_token_callback)(void *state, size_t sequence, int32_t token);

typedef struct shapecut_generate_options {
    size_t size;
    const int32_t *stop; /* NULL for the model's; any other address, with a count of 0, for none */
    size_t stop_count;
    shapecut_token_callback callback; /* may be NULL */
    void *state;
    int64_t interval; /* tokens between the host's looks for stop tokens, up to 256; 0 for the default */
} shapecut_generate_options;

/* Continues each prompt, and waits for the stream. Element i of the array uses sequence i of the caches.
 * `options` may be NULL. */
SHAPECUT_API shapecut_status shapecut_step_generate(shapecut_step *step, shapecut_sequence *sequences,
                                                    size_t count, const shapecut_generate_options *options,
                                                    void *stream);

/* Puts the logits of every position of a prompt, [length][vocabulary], in host memory. It uses sequence 0 of
 * the caches, from its start, and waits for the stream. */
SHAPECUT_API shapecut_status shapecut_step_logits(shapecut_step *step, const int32_t *prompt, int64_t length,
                                                  float *logits, void *stream);

#ifdef __cplusplus
}
#endif

#endif
