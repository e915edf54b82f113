/* What the measuring process keeps from one problem to the next: the device, its memory and random data. */
#ifndef SC_BUFFERS_H
#define SC_BUFFERS_H

#include "gen/lua/generator.h"
#include "runtime/plan/context.h"

/* The areas of a product's operands. Any other op's operands have the areas of their indices. */
typedef enum {
    SC_AREA_X,
    SC_AREA_W,
    SC_AREA_BIAS,
    SC_AREA_SCALES,
    SC_AREA_GAINS,
    SC_AREA_RESIDUAL,
    SC_AREA_Y,
} sc_area;

enum { SC_AREA_COUNT = SC_MAX_OPERANDS };

/* Random blocks of a format, and their exact values. */
typedef struct {
    sc_format format;
    size_t count;
    unsigned char *blocks;
    double *values;
    double rms;
} sc_sample;

/* Starts as {0}. */
typedef struct sc_buffers {
    struct sc_buffers *owner; /* of all but the memory, or NULL */
    sc_generator *generator;
    shapecut_context *context; /* holds no pack, but keeps the GPU's context alive between candidates */
    const sc_device *device;
    char device_option[32]; /* opens another context on the same device */
    void *stream;
    bool exact; /* each operand is an allocation of its own size, so that a sanitiser knows its bounds */
    struct {
        char *memory;
        size_t bytes;
    } areas[SC_AREA_COUNT];
    SC_LIST(sc_sample) samples;
    struct sc_draw_set *draws; /* that no fixture is using, the latest first */
} sc_buffers;

/* `device` is as in shapecut_options. Call sc_buffers_close whatever this returns. */
shapecut_status sc_buffers_open(const char *device, const sc_strings *template_folders, sc_buffers *buffers);

/* Makes buffers with memory of their own, on the owner's device and stream. Close them before the owner. */
void sc_buffers_share(sc_buffers *owner, sc_buffers *buffers);

/* Another context on the same device, with no pack. Closing it unloads a candidate's kernels. */
shapecut_status sc_buffers_open_context(const sc_buffers *buffers, shapecut_context **context);

void sc_buffers_close(sc_buffers *buffers);

/* Device memory that is valid until the area is next asked for. */
shapecut_status sc_buffers_reserve(sc_buffers *buffers, sc_area area, size_t bytes, char **memory);

/* An input of `bytes`, in one or more copies, each followed by NaNs. */
typedef struct {
    char *memory;
    size_t bytes, copies, stride;
} sc_input;

shapecut_status sc_buffers_input(sc_buffers *buffers, sc_area area, size_t bytes, size_t copies,
                                 sc_input *input);

/* Fills every copy with `pattern`, over and over. */
shapecut_status sc_buffers_upload(const sc_buffers *buffers, const sc_input *input, const void *pattern,
                                  size_t bytes);

/* The same with the input's own first `bytes`, of which there is at least one. */
shapecut_status sc_buffers_spread(const sc_buffers *buffers, const sc_input *input, size_t bytes);

/* The sample's arrays live as long as the buffers. */
shapecut_status sc_buffers_sample(sc_buffers *buffers, const sc_format *format, sc_sample *sample);

#endif
