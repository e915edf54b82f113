#include "tests/support/fake.h"

#include "gen/pack/pack_writer.h"
#include "runtime/plan/context.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

test_fake_driver test_fake;

static sc_rule complete(const test_rule *brief) {
    sc_rule rule = {
        .arch = brief->arch,
        .variant = brief->name,
        .entry = "entry",
        .tags = brief->tags,
        .nanoseconds = brief->nanoseconds,
        .origin = brief->origin,
        .device = brief->device,
        .sm_count = brief->sm_count,
        .bandwidth_gbs = brief->bandwidth_gbs,
        .launch = {.threads = 32, .shared_bytes = brief->shared_bytes, .cluster = 1, .waits = brief->waits},
    };
    ASSERT_OK(sc_pattern_parse(brief->problem, &rule.problem));
    sc_launch *launch = &rule.launch;
    const sc_op *op = launch->op = rule.problem.op;
    for (int i = 0; i < 3; i++)
        launch->grid[i] = (sc_axis){SC_SLOT_ONE, 1, 1};
    launch->arguments[launch->argument_count++] = (sc_slot)sc_op_slot(op, "y");
    if (brief->guard.multiple)
        launch->guards[launch->guard_count++] =
            (sc_guard){(sc_slot)sc_op_slot(op, brief->guard.value), brief->guard.least, brief->guard.most,
                       brief->guard.multiple};
    if (brief->origin != SC_GENERAL)
        launch->guards[launch->guard_count++] = (sc_guard){
            (sc_slot)sc_op_slot(op, "batch"), 0, (uint64_t)sc_problem_number(&rule.problem, "batch"), 1};
    return rule;
}

sc_buffer test_fake_pack(const test_rule *rules) {
    sc_format known[] = {{.name = "bf16", 1, 2, 2}, {.name = "f32", 1, 4, 4}};
    sc_pack_writer writer = {0};
    for (; rules->name; rules++) {
        const sc_rule rule = complete(rules);
        sc_pack_writer_add(&writer, &rule, &(sc_buffer){.data = (char *)rules->name, strlen(rules->name)});
    }
    sc_buffer pack = {0};
    sc_pack_writer_finish(&writer, &(sc_formats){.items = known, SC_COUNT(known)}, &pack);
    sc_pack_writer_free(&writer);
    test_keep(pack.data);
    return pack;
}

void test_add_fake_pack(shapecut_context *context, const test_rule *rules) {
    const sc_buffer pack = test_fake_pack(rules);
    ASSERT_OK(shapecut_add_pack(context, pack.data, pack.size));
}

static shapecut_status fake_load(const sc_device *, const sc_binary *, const sc_rule *, sc_function *) {
    if (test_fake.refuses_loads)
        return sc_fail(SHAPECUT_ERROR_DRIVER, "the driver says no");
    test_fake.loads++;
    return SHAPECUT_OK;
}

static shapecut_status fake_launch(const sc_device *, const sc_dispatch *dispatch) {
    test_fake.launches++;
    test_fake.early = dispatch->early;
    return SHAPECUT_OK;
}

shapecut_context *test_fake_device(const char *name, const char *arch) {
    static const sc_driver driver = {.name = "fake", .load = fake_load, .launch = fake_launch};
    const shapecut_options options = {.size = sizeof options, .device = "cpu", .no_builtin_pack = 1};
    shapecut_context *context = NULL;
    ASSERT_OK(shapecut_open(&options, &context));
    sc_device *device = &context->device;
    device->driver = &driver;
    snprintf(device->name, sizeof device->name, "%s", name);
    snprintf(device->arch, sizeof device->arch, "%s", arch);
    device->sm_count = 132;
    device->bandwidth_gbs = 3000;
    device->shared_bytes_per_block = 99 << 10;
    return test_keep(context);
}

static void *fake_library;

fake_driver_state *test_use_fake_driver(const char *vendor) {
    const char *folder = test_path(test_text("lib/fake-%s", vendor));
    const char *name = strcmp(vendor, "cuda") == 0 ? "libcuda.so.1" : "libamdhip64.so.7";
    setenv("LD_LIBRARY_PATH", folder, 1);
    fake_library = dlopen(test_text("%s/%s", folder, name), RTLD_NOW);
    cr_assert(fake_library, "%s", dlerror());
    return test_fake_function("fake_driver");
}

void *test_fake_function(const char *name) {
    void *found = dlsym(fake_library, name);
    if (!found)
        cr_assert_fail("the fake driver has no %s", name);
    return found;
}

const char *test_fake_cuda_pack(void) {
    const test_rule rules[] = {{"\n.target sm_80\nentry", "linear n=* k=* batch=* dtype=f32 launch=*",
                                "compute_80", .origin = SC_GENERAL},
                               {0}};
    const sc_buffer pack = test_fake_pack(rules);
    return test_write_bytes("fake.pack", pack.data, pack.size);
}
