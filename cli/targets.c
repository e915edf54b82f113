#include "cli/selection_commands.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void print_heading(void) {
    printf("%-8s %-6s %-7s %4s %4s %7s %9s %9s %8s %9s %5s  %s\n", "name", "vendor", "arch", "SMs", "warp",
           "threads", "shared_KB", "block_KB", "cache_MB", "memory_GB", "GB/s", "device");
}

static void print_target(const char *name, const sc_target *target) {
    printf("%-8s %-6s %-7s %4" PRIu32 " %4" PRIu32 " %7" PRIu32 " %9" PRIu32 " %9" PRIu32 " %8" PRIu64
           " %9" PRIu64 " %5" PRIu32 "  %s\n",
           name, target->vendor, target->arch, target->sm_count, target->warp_width, target->threads_per_sm,
           target->shared_bytes_per_sm >> 10, target->shared_bytes_per_block >> 10, target->cache_bytes >> 20,
           (target->memory_bytes + (1U << 29)) >> 30, target->bandwidth_gbs, target->device);
}

static shapecut_status print_described(sc_generator *generator) {
    sc_targets targets = {0};
    const shapecut_status status = sc_generator_targets(generator, &targets);
    if (status == SHAPECUT_OK) {
        print_heading();
        for (size_t i = 0; i < targets.count; i++)
            print_target(targets.items[i].name, &targets.items[i]);
        printf("\n%-8s features\n", "name");
        for (size_t i = 0; i < targets.count; i++)
            printf("%-8s %s\n", targets.items[i].name, targets.items[i].features);
    }
    free(targets.items);
    return status;
}

/* One GPU that is busy or too old must not hide the others. */
static void print_device(sc_generator *generator, const sc_driver *driver, int index) {
    char *name = sc_sprintf("%s:%d", driver->name, index);
    sc_device device = {0};
    sc_target target;
    if (sc_device_open(name, &device) == SHAPECUT_OK &&
        sc_generator_target_of(generator, &device, &target) == SHAPECUT_OK)
        print_target(name, &target);
    else
        printf("%-8s %s%s%s\n", name, device.name, *device.name ? ": " : "", shapecut_last_error());
    if (device.handle)
        driver->close(&device);
    free(name);
}

static shapecut_status print_peers(const sc_driver *driver, int from, int count) {
    int found = 0;
    printf("%s:%d has peer links to", driver->name, from);
    for (int to = 0; to < count; to++) {
        bool reaches = false;
        if (to != from)
            SC_TRY(driver->reaches(from, to, &reaches));
        if (reaches)
            printf("%s %s:%d", found++ ? "," : "", driver->name, to);
    }
    puts(found ? "" : " no other");
    return SHAPECUT_OK;
}

static shapecut_status print_present(sc_generator *generator, const sc_driver *driver) {
    int count = 0;
    if (driver->count(&count) != SHAPECUT_OK) {
        printf("\n%s: 0 present; %s\n", driver->name, shapecut_last_error());
        return SHAPECUT_OK;
    }
    printf("\n%s: %d present\n", driver->name, count);
    if (count)
        print_heading();
    for (int i = 0; i < count; i++)
        print_device(generator, driver, i);
    for (int i = 0; count > 1 && i < count; i++)
        SC_TRY(print_peers(driver, i, count));
    return SHAPECUT_OK;
}

static shapecut_status list_targets(const sc_command *command) {
    if (command->positional.count)
        return sc_invalid("targets takes no '%s'; see 'shapecut targets --help'",
                          command->positional.items[0]);
    SC_TRY(print_described(command->generator));
    for (const sc_driver *const *driver = sc_gpu_drivers; *driver; driver++)
        SC_TRY(print_present(command->generator, *driver));
    return SHAPECUT_OK;
}

shapecut_status sc_targets_command(int argc, char **argv) {
    const sc_command_spec spec = {
        "targets [options]",
        "Lists the GPUs that --arch and --target can name, then those of this machine\n"
        "with their own figures. Threads and shared_KB are those of one SM.",
        SC_WITH_TEMPLATES, NULL, 0};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = list_targets(&command);
    sc_command_end(&command);
    return status;
}
