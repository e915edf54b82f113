#include "runtime/graph/graph.h"

#include "runtime/base/room.h"
#include "runtime/graph/hazards.h"
#include "runtime/graph/node.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct shapecut_graph {
    shapecut_context *context;
    sc_node *nodes;
    size_t count, node_room;
    sc_hazards hazards;
    char *description;
    size_t length, description_room;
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
        sc_node_free(device, &graph->nodes[i]);
    sc_hazards_clear(&graph->hazards);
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

static shapecut_status append(shapecut_graph *graph, const sc_node *node) {
    const sc_problem problem = sc_node_problem(&node->plan->signature.problem, &node->binding);
    const sc_spelling line = sc_problem_spell(&problem);
    const size_t length = graph->length + strlen(line.text) + 1;
    SC_TRY(sc_make_room((void **)&graph->nodes, &graph->node_room, graph->count + 1, sizeof *node));
    SC_TRY(sc_make_room((void **)&graph->description, &graph->description_room, length + 1, 1));
    SC_TRY(sc_hazards_add(&graph->hazards, &problem, &node->binding));
    snprintf(graph->description + graph->length, length + 1 - graph->length, "%s\n", line.text);
    graph->length = length;
    sc_node *own = &graph->nodes[graph->count++];
    *own = *node;
    own->beside_last = graph->count > 1 && !own[-1].beside_last && sc_nodes_are_siblings(own - 1, own);
    return SHAPECUT_OK;
}

/* An op that writes nothing launches nothing, so it must not count as a plain launch. */
static shapecut_status add(shapecut_graph *graph, sc_problem *problem, const shapecut_argument *arguments,
                           size_t count, sc_sharing *sharing) {
    SC_TRY(check_open(graph));
    sc_node node = {0};
    /* The first op follows a kernel that we know nothing of. */
    const sc_hazards *hazards = graph->count ? &graph->hazards : NULL;
    shapecut_status status = sc_node_make(graph->context, problem, arguments, count, hazards, sharing, &node);
    if (status == SHAPECUT_OK && !node.binding.idle)
        status = append(graph, &node);
    if (status == SHAPECUT_OK && !node.binding.idle)
        return sharing ? sc_sharing_offer(sharing, &node.plan->signature.problem, node.plan, node.workspaces)
                       : SHAPECUT_OK;
    sc_node_free(&graph->context->device, &node);
    return status;
}

shapecut_status sc_graph_add_problem(shapecut_graph *graph, sc_problem *problem,
                                     const shapecut_argument *arguments, size_t count) {
    return add(graph, problem, arguments, count, NULL);
}

shapecut_status sc_graph_add_shared(shapecut_graph *graph, const char *problem,
                                    const shapecut_argument *arguments, size_t count, sc_sharing *sharing) {
    sc_problem given;
    SC_TRY(check_open(graph));
    SC_TRY(sc_context_read_problem(graph->context, problem, &given));
    return add(graph, &given, arguments, count, sharing);
}

const shapecut_context *sc_graph_context(const shapecut_graph *graph) {
    return graph->context;
}

shapecut_status shapecut_graph_op(shapecut_graph *graph, const char *problem,
                                  const shapecut_argument *arguments, size_t count) {
    return sc_graph_add_shared(graph, problem, arguments, count, NULL);
}

size_t sc_graph_count(const shapecut_graph *graph) {
    return graph->count;
}

shapecut_status sc_graph_kernel(const shapecut_graph *graph, size_t index, const char **label) {
    sc_binding binding = graph->nodes[index].binding;
    return sc_plan_label(graph->nodes[index].plan, &binding, label);
}

static shapecut_status launch_node(const sc_node *node, void *stream) {
    sc_binding binding = node->binding;
    return sc_plan_launch(node->plan, &binding, stream);
}

/* In a capture, both follow the launch before them and the next follows both, which saves a hand-over. */
static shapecut_status launch_siblings(const sc_device *device, const sc_node *pair, void *stream) {
    void *before = NULL, *ends[2] = {0};
    SC_TRY(device->driver->capture_last(device, stream, &before));
    SC_TRY(launch_node(&pair[0], stream));
    if (!before)
        return launch_node(&pair[1], stream);
    SC_TRY(device->driver->capture_last(device, stream, &ends[0]));
    SC_TRY(device->driver->capture_after(device, stream, &before, 1));
    SC_TRY(launch_node(&pair[1], stream));
    SC_TRY(device->driver->capture_last(device, stream, &ends[1]));
    return device->driver->capture_after(device, stream, ends, SC_COUNT(ends));
}

shapecut_status sc_graph_launch_each(const shapecut_graph *graph, const bool *skipped, void *stream) {
    const sc_device *device = &graph->context->device;
    for (size_t i = 0; i < graph->count; i++) {
        if (skipped && skipped[i])
            continue;
        const sc_node *node = &graph->nodes[i];
        const bool forks = device->driver->capture_last && i + 1 < graph->count && node[1].beside_last &&
                           !(skipped && skipped[i + 1]);
        SC_TRY(forks ? launch_siblings(device, node, stream) : launch_node(node, stream));
        i += forks;
    }
    return SHAPECUT_OK;
}

/* The capture has to end even if a launch fails, and the launch's message is the one to keep. */
static shapecut_status record(shapecut_graph *graph, void *stream) {
    const sc_device *device = &graph->context->device;
    SC_TRY(device->driver->capture_begin(device, stream));
    const shapecut_status launched = sc_graph_launch_each(graph, NULL, stream);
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
        return sc_graph_launch_each(graph, NULL, stream);
    pthread_mutex_lock(graph->lock);
    const shapecut_status status = device->driver->graph_launch(device, graph->recorded, stream);
    pthread_mutex_unlock(graph->lock);
    return status;
}

const char *shapecut_graph_describe(const shapecut_graph *graph) {
    return graph && graph->length ? graph->description : "";
}
