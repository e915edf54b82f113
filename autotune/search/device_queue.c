#include "autotune/search/device_queue.h"

#include "autotune/measure/timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef SC_LIST(sc_trial_batch *) batch_list;

typedef struct {
    sc_device_queues *all;
    sc_client *client;
    pthread_t thread;
    batch_list waiting;
    size_t given;
    atomic_size_t finished;
} queue;

struct sc_device_queues {
    const sc_testbed *testbed;
    pthread_mutex_t lock; /* over the queues and `closing` */
    pthread_cond_t changed;
    batch_list done;
    bool closing;
    atomic_bool halted;
    size_t count;
    queue each[];
};

static sc_trial_batch *pop(batch_list *batches) {
    if (!batches->count)
        return NULL;
    sc_trial_batch *first = batches->items[0];
    memmove((void *)batches->items, (void *)(batches->items + 1),
            --batches->count * sizeof(sc_trial_batch *));
    return first;
}

static void push(sc_device_queues *queues, batch_list *batches, sc_trial_batch *batch) {
    pthread_mutex_lock(&queues->lock);
    *SC_PUSH(batches) = batch;
    pthread_cond_broadcast(&queues->changed);
    pthread_mutex_unlock(&queues->lock);
}

static sc_trial_batch *await_batch(queue *own) {
    pthread_mutex_lock(&own->all->lock);
    while (!own->waiting.count && !own->all->closing)
        pthread_cond_wait(&own->all->changed, &own->all->lock);
    sc_trial_batch *batch = pop(&own->waiting);
    pthread_mutex_unlock(&own->all->lock);
    return batch;
}

static void *work(void *state) {
    queue *own = state;
    for (sc_trial_batch *batch = await_batch(own); batch; batch = await_batch(own)) {
        sc_trial_batch_run(own->all->testbed, own->client, batch, &own->all->halted, &own->finished);
        push(own->all, &own->all->done, batch);
    }
    return NULL;
}

shapecut_status sc_device_queues_open(const sc_testbed *testbed, sc_client *const *clients, size_t count,
                                      sc_device_queues **queues) {
    sc_device_queues *all = *queues = sc_allocate(1, sizeof *all + count * sizeof(queue));
    all->testbed = testbed;
    pthread_mutex_init(&all->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&all->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    for (; all->count < count; all->count++) {
        queue *next = &all->each[all->count];
        next->all = all;
        next->client = clients[all->count];
        const int error = pthread_create(&next->thread, NULL, work, next);
        if (error) {
            sc_device_queues_close(all);
            *queues = NULL;
            return sc_fail(SHAPECUT_ERROR_NO_MEMORY, "cannot start a thread: %s", strerror(error));
        }
    }
    return SHAPECUT_OK;
}

void sc_device_queues_close(sc_device_queues *queues) {
    pthread_mutex_lock(&queues->lock);
    queues->closing = true;
    pthread_cond_broadcast(&queues->changed);
    pthread_mutex_unlock(&queues->lock);
    for (size_t i = 0; i < queues->count; i++) {
        pthread_join(queues->each[i].thread, NULL);
        free((void *)queues->each[i].waiting.items);
    }
    free((void *)queues->done.items);
    pthread_cond_destroy(&queues->changed);
    pthread_mutex_destroy(&queues->lock);
    free(queues);
}

void sc_device_queues_give(sc_device_queues *queues, size_t index, sc_trial_batch *batch) {
    queues->each[index].given += batch->trials.count;
    push(queues, &queues->each[index].waiting, batch);
}

sc_trial_batch *sc_device_queues_take(sc_device_queues *queues, double seconds) {
    const double end = sc_now() + seconds;
    const struct timespec until = {(time_t)end, (long)(fmod(end, 1) * 1e9)};
    pthread_mutex_lock(&queues->lock);
    for (int late = 0; !queues->done.count && !late;)
        late = pthread_cond_timedwait(&queues->changed, &queues->lock, &until);
    sc_trial_batch *batch = pop(&queues->done);
    pthread_mutex_unlock(&queues->lock);
    return batch;
}

void sc_device_queues_halt(sc_device_queues *queues) {
    atomic_store(&queues->halted, true);
}

size_t sc_device_queues_backlog(const sc_device_queues *queues, size_t index) {
    return queues->each[index].given - atomic_load(&queues->each[index].finished);
}

size_t sc_device_queues_finished(const sc_device_queues *queues) {
    size_t sum = 0;
    for (size_t i = 0; i < queues->count; i++)
        sum += atomic_load(&queues->each[i].finished);
    return sum;
}
