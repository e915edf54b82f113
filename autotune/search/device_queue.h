/* A thread for each device, which runs the steps that it is given in their order. */
#ifndef SC_DEVICE_QUEUE_H
#define SC_DEVICE_QUEUE_H

#include "autotune/search/trial_batch.h"

typedef struct sc_stations sc_stations;

/* The meters are open, and belong to the threads until sc_stations_close. */
shapecut_status sc_stations_open(const sc_rig *rig, sc_meter *const *meters, size_t count,
                                 sc_stations **stations);

/* Call it when every step has been taken back. */
void sc_stations_close(sc_stations *stations);

void sc_stations_give(sc_stations *stations, size_t index, sc_step *step);

/* A step that has been run, or NULL if none ends within the time. */
sc_step *sc_stations_take(sc_stations *stations, double seconds);

/* From now on steps come back as soon as the trial under way has ended. */
void sc_stations_halt(sc_stations *stations);

/* How many trials a station has been given and has not got through, and how many all of them have. */
size_t sc_stations_backlog(const sc_stations *stations, size_t index);
size_t sc_stations_finished(const sc_stations *stations);

#endif
