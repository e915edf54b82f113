#include "autotune/search/device_queue.h"

#include "autotune/measure/timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef SC_LIST(sc_step *) queue;

typedef struct {
    sc_stations *all;
    sc_meter *meter;
    pthread_t thread;
    queue waiting;
    size_t given;
    atomic_size_t finished;
} station;

struct sc_stations {
    const sc_rig *rig;
    pthread_mutex_t lock; /* over the queues and `closing` */
    pthread_cond_t changed;
    queue done;
    bool closing;
    atomic_bool halted;
    size_t count;
    station each[];
};

static sc_step *pop(queue *steps) {
    if (!steps->count)
        return NULL;
    sc_step *first = steps->items[0];
    memmove((void *)steps->items, (void *)(steps->items + 1), --steps->count * sizeof(sc_step *));
    return first;
}

static void push(sc_stations *stations, queue *steps, sc_step *step) {
    pthread_mutex_lock(&stations->lock);
    *SC_PUSH(steps) = step;
    pthread_cond_broadcast(&stations->changed);
    pthread_mutex_unlock(&stations->lock);
}

static sc_step *await_step(station *own) {
    pthread_mutex_lock(&own->all->lock);
    while (!own->waiting.count && !own->all->closing)
        pthread_cond_wait(&own->all->changed, &own->all->lock);
    sc_step *step = pop(&own->waiting);
    pthread_mutex_unlock(&own->all->lock);
    return step;
}

static void *work(void *state) {
    station *own = state;
    for (sc_step *step = await_step(own); step; step = await_step(own)) {
        sc_step_run(own->all->rig, own->meter, step, &own->all->halted, &own->finished);
        push(own->all, &own->all->done, step);
    }
    return NULL;
}

shapecut_status sc_stations_open(const sc_rig *rig, sc_meter *const *meters, size_t count,
                                 sc_stations **stations) {
    sc_stations *all = *stations = sc_allocate(1, sizeof *all + count * sizeof(station));
    all->rig = rig;
    pthread_mutex_init(&all->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&all->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    for (; all->count < count; all->count++) {
        station *next = &all->each[all->count];
        next->all = all;
        next->meter = meters[all->count];
        const int error = pthread_create(&next->thread, NULL, work, next);
        if (error) {
            sc_stations_close(all);
            *stations = NULL;
            return sc_fail(SHAPECUT_ERROR_NO_MEMORY, "cannot start a thread: %s", strerror(error));
        }
    }
    return SHAPECUT_OK;
}

void sc_stations_close(sc_stations *stations) {
    pthread_mutex_lock(&stations->lock);
    stations->closing = true;
    pthread_cond_broadcast(&stations->changed);
    pthread_mutex_unlock(&stations->lock);
    for (size_t i = 0; i < stations->count; i++) {
        pthread_join(stations->each[i].thread, NULL);
        free((void *)stations->each[i].waiting.items);
    }
    free((void *)stations->done.items);
    pthread_cond_destroy(&stations->changed);
    pthread_mutex_destroy(&stations->lock);
    free(stations);
}

void sc_stations_give(sc_stations *stations, size_t index, sc_step *step) {
    stations->each[index].given += step->trials.count;
    push(stations, &stations->each[index].waiting, step);
}

sc_step *sc_stations_take(sc_stations *stations, double seconds) {
    const double end = sc_now() + seconds;
    const struct timespec until = {(time_t)end, (long)(fmod(end, 1) * 1e9)};
    pthread_mutex_lock(&stations->lock);
    for (int late = 0; !stations->done.count && !late;)
        late = pthread_cond_timedwait(&stations->changed, &stations->lock, &until);
    sc_step *step = pop(&stations->done);
    pthread_mutex_unlock(&stations->lock);
    return step;
}

void sc_stations_halt(sc_stations *stations) {
    atomic_store(&stations->halted, true);
}

size_t sc_stations_backlog(const sc_stations *stations, size_t index) {
    return stations->each[index].given - atomic_load(&stations->each[index].finished);
}

size_t sc_stations_finished(const sc_stations *stations) {
    size_t sum = 0;
    for (size_t i = 0; i < stations->count; i++)
        sum += atomic_load(&stations->each[i].finished);
    return sum;
}
