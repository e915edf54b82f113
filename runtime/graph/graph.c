/* A plain launch starts only when all before it have ended, but any of the chained ones since may still be
 * running. So an op is chained unless its weights are written by one of those, or by the plain one that leads
 * them. */
#include "runtime/base/sized.h"
#include "runtime/graph/node.h"

#include <stdio.h>
#include <stdlib.h>

struct shapecut_graph {
    shapecut_context *context;
    sc_node *nodes;
    size_t count, last_plain;
    char *description;
    bool finished;
    void *recorded;        /* the driver's graph, if it has graphs */
    pthread_mutex_t *lock; /* which the driver does not let two threads launch at once */
    pthread_mutex_t own_lock;
};

shapecut_status shapecut_graph_create(shapecut_context *context, shapecut_graph **graph) {
    if (graph)
        *graph = NULL;
    if (!context || !graph)
        return sc_invalid("a graph needs a context and somewhere to be put");
    *graph = calloc(1, sizeof **graph);
    if (!*graph)
        return sc_no_memory();
    (*graph)->context = context;
    (*graph)->lock = &(*graph)->own_lock;
    pthread_mutex_init((*graph)->lock, NULL);
    return SHAPECUT_OK;
}

void shapecut_graph_destroy(shapecut_graph *graph) {
    if (!graph)
        return;
    const sc_device *device = &graph->context->device;
    if (graph->recorded)
        device->driver->graph_destroy(device, graph->recorded);
    for (size_t i = 0; i < graph->count; i++)
        shapecut_plan_destroy(graph->nodes[i].plan);
    pthread_mutex_destroy(graph->lock);
    free(graph->nodes);
    free(graph->description);
    free(graph);
}

static shapecut_status check_open(const shapecut_graph *graph) {
    if (!graph || graph->finished)
        return sc_invalid("the graph is %s", graph ? "finished, and takes no more ops" : "NULL");
    return SHAPECUT_OK;
}

/* The first op follows a kernel that we know nothing of. */
static shapecut_launch safe_launch(const shapecut_graph *graph, const sc_operand *early_reads, size_t count) {
    for (size_t i = graph->last_plain; i < graph->count; i++)
        for (size_t j = 0; j < count; j++)
            if (sc_operand_overlaps(&graph->nodes[i].written, &early_reads[j]))
                return SHAPECUT_PLAIN;
    return graph->count ? SHAPECUT_CHAINED : SHAPECUT_PLAIN;
}

static shapecut_status make_room(shapecut_graph *graph, const sc_node *node) {
    sc_node *nodes = reallocarray(graph->nodes, graph->count + 1, sizeof *nodes);
    if (!nodes)
        return sc_no_memory();
    graph->nodes = nodes;
    sc_problem problem = node->plan->problem;
    problem.batch = node->batch;
    char *longer = NULL;
    if (asprintf(&longer, "%s%s\n", shapecut_graph_describe(graph), sc_problem_spell(&problem).text) < 0)
        return sc_no_memory();
    free(graph->description);
    graph->description = longer;
    return SHAPECUT_OK;
}

/* Takes over the node's plan. An op that writes nothing launches nothing, so it must not count as a plain
 * launch. */
static shapecut_status append(shapecut_graph *graph, shapecut_status status, const sc_node *node) {
    if (status == SHAPECUT_OK && node->written.span)
        status = make_room(graph, node);
    if (status != SHAPECUT_OK || !node->written.span) {
        shapecut_plan_destroy(node->plan);
        return status;
    }
    if (!node->plan->chained)
        graph->last_plain = graph->count;
    graph->nodes[graph->count++] = *node;
    return SHAPECUT_OK;
}

shapecut_status shapecut_graph_linear(shapecut_graph *graph, const shapecut_linear_node *node) {
    shapecut_linear_node given;
    sc_operand reads[SC_EARLY_READS];
    SC_TRY(check_open(graph));
    SC_TRY(SC_READ_SIZED(shapecut_linear_node, epsilon, node, &given));
    SC_TRY(sc_node_early_reads(graph->context, &given, reads));
    sc_node made = {0};
    const shapecut_status status =
        sc_node_linear(graph->context, &given, safe_launch(graph, reads, SC_COUNT(reads)), &made);
    return append(graph, status, &made);
}

shapecut_status shapecut_graph_glu(shapecut_graph *graph, const char *act, const shapecut_tensor *value,
                                   const shapecut_tensor *gate, const shapecut_tensor *y) {
    SC_TRY(check_open(graph));
    const shapecut_tensor *const tensors[] = {value, gate, y};
    sc_node made = {0};
    const shapecut_status status =
        sc_node_glu(graph->context, act, tensors, safe_launch(graph, NULL, 0), &made);
    return append(graph, status, &made);
}

static shapecut_status append_sum(shapecut_graph *graph, const shapecut_tensor *a, const shapecut_tensor *b,
                                  const shapecut_tensor *to) {
    SC_TRY(check_open(graph));
    sc_node made = {0};
    const shapecut_status status = sc_node_sum(graph->context, a, b, to, safe_launch(graph, NULL, 0), &made);
    return append(graph, status, &made);
}

shapecut_status shapecut_graph_copy(shapecut_graph *graph, const shapecut_tensor *from,
                                    const shapecut_tensor *to) {
    return append_sum(graph, from, NULL, to);
}

shapecut_status shapecut_graph_add(shapecut_graph *graph, const shapecut_tensor *a, const shapecut_tensor *b,
                                   const shapecut_tensor *to) {
    return b ? append_sum(graph, a, b, to) : sc_invalid("b is NULL");
}

static shapecut_status launch_each(const shapecut_graph *graph, void *stream) {
    for (size_t i = 0; i < graph->count; i++)
        SC_TRY(sc_node_launch(&graph->nodes[i], stream));
    return SHAPECUT_OK;
}

/* The capture has to end even if a launch fails, and the launch's message is the one to keep. */
static shapecut_status record(shapecut_graph *graph, void *stream) {
    const sc_device *device = &graph->context->device;
    SC_TRY(device->driver->capture_begin(device, stream));
    const shapecut_status launched = launch_each(graph, stream);
    char cause[512];
    snprintf(cause, sizeof cause, "%s", shapecut_last_error());
    void *recorded = NULL;
    const shapecut_status ended = device->driver->capture_end(device, stream, &recorded);
    if (launched == SHAPECUT_OK) {
        graph->recorded = ended == SHAPECUT_OK ? recorded : NULL;
        return ended;
    }
    if (ended == SHAPECUT_OK)
        device->driver->graph_destroy(device, recorded);
    return sc_fail(launched, "%s", cause);
}

shapecut_status shapecut_graph_finish(shapecut_graph *graph) {
    SC_TRY(check_open(graph));
    const sc_device *device = &graph->context->device;
    shapecut_status status = SHAPECUT_OK;
    if (device->driver->capture_begin && graph->count) {
        void *stream = NULL;
        SC_TRY(device->driver->stream_create(device, &stream));
        status = record(graph, stream);
        device->driver->stream_destroy(device, stream);
    }
    graph->finished = status == SHAPECUT_OK;
    return status;
}

shapecut_status shapecut_graph_launch(const shapecut_graph *graph, void *stream) {
    if (!graph || !graph->finished)
        return sc_invalid("a graph is launched after shapecut_graph_finish");
    const sc_device *device = &graph->context->device;
    bool capturing = false;
    if (graph->recorded)
        SC_TRY(device->driver->is_capturing(device, stream, &capturing));
    if (capturing || !graph->recorded)
        return launch_each(graph, stream);
    pthread_mutex_lock(graph->lock);
    const shapecut_status status = device->driver->graph_launch(device, graph->recorded, stream);
    pthread_mutex_unlock(graph->lock);
    return status;
}

const char *shapecut_graph_describe(const shapecut_graph *graph) {
    return graph && graph->description ? graph->description : "";
}
