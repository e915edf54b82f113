/* A thread for each device, which runs the batches that it is given in their order. */
#ifndef SC_DEVICE_QUEUE_H
#define SC_DEVICE_QUEUE_H

#include "autotune/search/trial_batch.h"

typedef struct sc_device_queues sc_device_queues;

/* The clients are open, and belong to the threads until sc_device_queues_close. */
shapecut_status sc_device_queues_open(const sc_testbed *testbed, sc_client *const *clients, size_t count,
                                      sc_device_queues **queues);

/* Call it when every batch has been taken back. */
void sc_device_queues_close(sc_device_queues *queues);

void sc_device_queues_give(sc_device_queues *queues, size_t index, sc_trial_batch *batch);

/* A batch that has been run, or NULL if none ends within the time. */
sc_trial_batch *sc_device_queues_take(sc_device_queues *queues, double seconds);

/* From now on batches come back as soon as the trial under way has ended. */
void sc_device_queues_halt(sc_device_queues *queues);

/* The trials that one queue has yet to finish, and those that all queues have finished. */
size_t sc_device_queues_backlog(const sc_device_queues *queues, size_t index);
size_t sc_device_queues_finished(const sc_device_queues *queues);

#endif
