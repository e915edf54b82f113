/* What a back end must do. CUDA, HIP and the emulator each fill in one table. */
#ifndef SC_DRIVER_H
#define SC_DRIVER_H

#include "runtime/pack/pack.h"

typedef struct sc_driver sc_driver;

typedef struct {
    const sc_driver *driver;
    void *handle; /* the driver's own */
    int index;
    char name[128];
    char arch[SC_WORD_BYTES];
    char driver_version[64];
    uint32_t sm_count, warp_width, shared_bytes_per_block, bandwidth_gbs;
    uint32_t threads_per_sm, shared_bytes_per_sm; /* 0 if the driver does not say */
    uint64_t cache_bytes, memory_bytes;
    char unsupported[80]; /* empty, or which GPUs of its vendor are supported, since this one is not */
} sc_device;

/* A kernel that is ready to launch. */
typedef struct {
    void *module, *function;
    int refusal; /* after a load that failed: the driver's error, if other code of the same kernel might load
                  */
} sc_function;

typedef struct {
    const sc_function *function;
    const sc_launch *launch;
    const sc_values *values;
    uint32_t grid[3];
    bool early; /* may start before the previous kernel has ended */
    void *stream;
} sc_dispatch;

typedef enum { SC_UPLOAD, SC_DOWNLOAD, SC_ON_DEVICE } sc_direction;

/* Every call leaves the thread's current device as it found it, and no call disturbs the capture of a stream
 * other than the one that it is given. Work on one stream runs in order. */
struct sc_driver {
    const char *name;
    bool emulated;

    shapecut_status (*count)(int *count);
    /* Whether one GPU can address another's memory. NULL in the emulator. */
    shapecut_status (*reaches)(int from, int to, bool *reaches);
    /* An index of -1 means the calling thread's current device. */
    shapecut_status (*open)(int index, sc_device *device);
    void (*close)(sc_device *device);

    shapecut_status (*load)(const sc_device *device, const sc_binary *binary, const sc_rule *rule,
                            sc_function *function);
    void (*unload)(const sc_device *device, sc_function *function);
    shapecut_status (*launch)(const sc_device *device, const sc_dispatch *dispatch);

    shapecut_status (*allocate)(const sc_device *device, size_t bytes, void **memory);
    void (*release)(const sc_device *device, void *memory);
    /* Host memory is free for other use once `copy` has returned. */
    shapecut_status (*copy)(const sc_device *device, void *to, const void *from, size_t bytes,
                            sc_direction direction, void *stream);
    shapecut_status (*fill)(const sc_device *device, void *to, unsigned char byte, size_t bytes,
                            void *stream);

    shapecut_status (*stream_create)(const sc_device *device, void **stream);
    void (*stream_destroy)(const sc_device *device, void *stream);
    shapecut_status (*synchronise)(const sc_device *device, void *stream);

    /* Graphs. The emulator has none, and leaves these NULL. */
    shapecut_status (*is_capturing)(const sc_device *device, void *stream, bool *capturing);
    shapecut_status (*capture_begin)(const sc_device *device, void *stream);
    shapecut_status (*capture_end)(const sc_device *device, void *stream, void **graph);
    /* The node that the next captured launch would follow; NULL outside a capture, or if it would follow
     * several. Only CUDA has this and the next. */
    shapecut_status (*capture_last)(const sc_device *device, void *stream, void **node);
    /* Has the next captured launch follow these nodes instead. */
    shapecut_status (*capture_after)(const sc_device *device, void *stream, void **nodes, size_t count);
    shapecut_status (*graph_launch)(const sc_device *device, void *graph, void *stream);
    /* Replays the graph `count` times back to back, waits, and gives the time of each replay. */
    shapecut_status (*graph_time)(const sc_device *device, void *graph, void *stream, int count,
                                  double *microseconds);
    void (*graph_destroy)(const sc_device *device, void *graph);
};

enum { SC_MAX_TIMED_REPLAYS = 32 };

extern const sc_driver sc_cuda_driver, sc_hip_driver, sc_cpu_driver, sc_cpu64_driver;

/* Fills in an sc_cu_tensor_map for a launch with these values. A CUDA device must be open. */
shapecut_status sc_cuda_encode_map(const sc_map *map, const sc_values *values, void *encoded);

/* In the order in which they are tried. The list ends with NULL. */
extern const sc_driver *const sc_gpu_drivers[];

/* `name` is as in shapecut_options.device. */
shapecut_status sc_device_open(const char *name, sc_device *device);

/* Zeroes memory and waits, on a stream of its own, since the caller may be capturing any other. */
shapecut_status sc_device_clear(const sc_device *device, void *memory, size_t bytes);

/* Refuses a stream that is being captured. `what` names the call that would wait for it. */
shapecut_status sc_device_check_waitable(const sc_device *device, void *stream, const char *what);

/* For drivers: sets the message for a call that gave this error code. CUDA and HIP number theirs alike. */
shapecut_status sc_driver_failure(const char *vendor, const char *call, const char *text, int code);

/* For drivers: the error of loading a module, if it says that this code does not suit the driver or the GPU;
 * or else 0. */
int sc_driver_refusal(int code);

/* For drivers: fills a table of function pointers from a shared library, or names what is missing. */
typedef struct {
    const char *name;
    size_t offset;
} sc_symbol;

shapecut_status sc_bind_symbols(void *library, const sc_symbol *symbols, size_t count, void *table);

#endif
