#include "runtime/schema/launch.h"

static bool is_one_of(uint32_t value, uint32_t powers_of_two) {
    return (value & powers_of_two) && !(value & (value - 1));
}

static bool map_is_sound(const sc_map *map) {
    bool sound = is_one_of(map->element_bytes, 1 | 2 | 4) && map->rank >= 1 && map->rank <= SC_MAX_MAP_RANK &&
                 (!map->swizzle_bytes || is_one_of(map->swizzle_bytes, 32 | 64 | 128));
    for (uint32_t i = 0; sound && i < map->rank; i++) {
        const sc_dimension *dimension = &map->dimensions[i];
        sound = dimension->extent.per && dimension->extent.most && dimension->box >= 1 &&
                dimension->box <= SC_MAX_BOX;
    }
    return sound;
}

bool sc_launch_is_sound(const sc_launch *launch) {
    bool sound = launch->threads >= 1 && launch->threads <= SC_MAX_THREADS && launch->cluster >= 1 &&
                 launch->cluster <= SC_MAX_CLUSTER && launch->argument_count <= SC_MAX_ARGUMENTS &&
                 launch->guard_count <= SC_MAX_GUARDS && launch->map_count <= SC_MAX_MAPS &&
                 launch->carveout <= SC_MAX_CARVEOUT;
    for (int i = 0; sound && i < 3; i++)
        sound = launch->grid[i].per && launch->grid[i].most;
    for (uint32_t i = 0; sound && i < launch->guard_count; i++)
        sound = launch->guards[i].multiple != 0;
    for (uint32_t i = 0; sound && i < launch->map_count; i++)
        sound = map_is_sound(&launch->maps[i]);
    return sound;
}

const sc_guard *sc_launch_refusal(const sc_launch *launch, const sc_values *values, sc_stage known) {
    for (uint32_t i = 0; i < launch->guard_count; i++) {
        const sc_guard *guard = &launch->guards[i];
        if (launch->op->slots[guard->slot].stage <= known && !sc_guard_holds(guard, values))
            return guard;
    }
    return NULL;
}

sc_open_guards sc_launch_open_guards(const sc_launch *launch) {
    sc_open_guards open = {0};
    for (sc_stage stage = SC_AT_SIZES; stage < SC_STAGE_COUNT; stage++)
        for (uint32_t i = 0; i < launch->guard_count; i++)
            if (launch->op->slots[launch->guards[i].slot].stage == stage)
                open.items[open.count++] = launch->guards[i];
    return open;
}

uint64_t sc_axis_length(const sc_axis *axis, const sc_values *values) {
    const uint64_t value = values->slots[axis->slot];
    const uint64_t length = axis->per == 1 ? value : value / axis->per + (value % axis->per != 0);
    return length < axis->most ? length : axis->most;
}

bool sc_launch_grid(const sc_launch *launch, const sc_values *values, uint32_t grid[3]) {
    for (int i = 0; i < 3; i++) {
        const uint64_t blocks = sc_axis_length(&launch->grid[i], values) * (i == 0 ? launch->cluster : 1);
        if (blocks > (i == 0 ? INT32_MAX : UINT16_MAX))
            return false;
        grid[i] = (uint32_t)blocks;
    }
    return true;
}
