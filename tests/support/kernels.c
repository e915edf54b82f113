#include "tests/support/kernels.h"

#include "gen/pack/build.h"
#include "runtime/plan/context.h"

#include <stdlib.h>

static sc_generator *generator;

bool test_is_thorough(const test_device *device) {
    return device->is_gpu || getenv("TEST_THOROUGH");
}

void test_use_templates(const char *folder) {
    if (generator)
        sc_generator_close(generator);
    char *folders[] = {(char *)folder};
    ASSERT_OK(sc_generator_open(&(sc_strings){.items = folders, .count = folder != NULL}, &generator));
}

sc_generator *test_generator(void) {
    if (!generator)
        test_use_templates(NULL);
    return generator;
}

sc_target test_target(const test_device *device) {
    sc_target target;
    ASSERT_OK(sc_generator_target_of(test_generator(), &device->context->device, &target));
    return target;
}

sc_problem test_shape_problem(test_shape shape) {
    sc_problem problem;
    ASSERT_OK(sc_problem_parse(test_shape_spell(shape), &problem));
    return problem;
}

/* Those that serve the problem, or with NULL any. */
static sc_families serving(const test_device *device, const sc_problem *problem) {
    const sc_target target = test_target(device);
    sc_families families = {0};
    ASSERT_OK(sc_generator_families(test_generator(), problem, &target, &families));
    sc_families kept = {.items = test_keep(families.items)};
    for (size_t i = 0; i < families.count; i++)
        if (strcmp(families.items[i].op, "linear") == 0 && !*families.items[i].refusal)
            kept.items[kept.count++] = families.items[i];
    return kept;
}

sc_families test_families(const test_device *device) {
    return serving(device, NULL);
}

const char *test_family_default(const test_device *device, test_shape shape, const char *family) {
    const sc_problem problem = test_shape_problem(shape);
    const sc_families families = serving(device, &problem);
    for (size_t i = 0; i < families.count; i++)
        if (strcmp(families.items[i].name, family) == 0)
            return families.items[i].default_variant;
    return NULL;
}

static int64_t round_up(int64_t size, int64_t multiple) {
    return (size + multiple - 1) / multiple * multiple;
}

static void add_format(test_shapes *shapes, test_shape shape, const sc_format *format) {
    static const char *const scalings[] = {"tensor", "row", "block"};
    const bool dense = test_is_float(format->name), any_dtype = !shape.dtype;
    shape.weights = format->name;
    shape.k = round_up(shape.k, format->block_elements);
    for (size_t i = 0; i < (format->scaled ? SC_COUNT(scalings) : format->tile_rows ? 2 : 1); i++) {
        if (any_dtype) /* so that both layouts meet both types */
            shape.dtype = dense ? format->name : (shapes->count + shapes->count / 4) % 2 ? "f16" : "bf16";
        shape.scales = format->scaled ? scalings[i] : NULL;
        shape.repacked = !format->scaled && i;
        shape.n = round_up(shape.n, shape.repacked ? format->tile_rows : 1);
        shape.k = round_up(shape.k, shape.repacked ? format->tile_length : 1);
        const sc_problem problem = test_shape_problem(shape);
        sc_facts facts;
        if (sc_generator_facts(test_generator(), &problem, &facts) == SHAPECUT_OK)
            *SC_PUSH(shapes) = shape;
    }
}

bool test_is_built_in(const sc_format *format) {
    static sc_generals generals;
    if (!generals.count) {
        const sc_target target = test_target(test_device_open("cpu"));
        ASSERT_OK(sc_generator_generals(test_generator(), &target, &generals));
    }
    for (const sc_general *general = generals.items; general < generals.items + generals.count; general++)
        if (general->built_in && strcmp(general->pattern.op->name, "linear") == 0 &&
            sc_problem_is(&general->pattern, "weights", format->name))
            return true;
    return false;
}

test_shapes test_every_format(test_shape shape) {
    static sc_formats formats;
    if (!formats.count)
        ASSERT_OK(sc_generator_formats(test_generator(), &formats));
    test_shapes shapes = {0};
    for (size_t i = 0; i < formats.count; i++)
        if (shape.weights ? strcmp(shape.weights, formats.items[i].name) == 0
                          : test_is_built_in(&formats.items[i]))
            add_format(&shapes, shape, &formats.items[i]);
    cr_assert(shapes.count, "no format suits %s", test_shape_spell(shape));
    test_keep(shapes.items);
    return shapes;
}

void test_specialise(const test_device *device, test_shapes shapes) {
    const sc_target target = test_target(device);
    sc_compiler *compiler = NULL;
    const char *identity = NULL;
    unsetenv("BXFI_MAP"); /* or Criterion would take a worker for one of its own processes */
    ASSERT_OK(sc_compiler_open(NULL, 0, &compiler));
    if (device->is_gpu && sc_compiler_identity(compiler, &target, &identity) == SHAPECUT_ERROR_UNSUPPORTED)
        cr_skip_test("NVRTC is not installed");
    sc_build *build = sc_build_begin(test_generator(), compiler, NULL);
    FOR_EACH_SHAPE(shapes) {
        const sc_problem problem = test_shape_problem(*shape);
        if (!shape->general)
            ASSERT_OK(shape->variant ? sc_build_add_variant(build, &problem, &target, shape->variant)
                                     : sc_build_add_problem(build, &problem, &target));
    }
    sc_buffer pack = {0};
    ASSERT_OK(sc_build_finish(build, NULL, &pack));
    ASSERT_OK(shapecut_add_pack(device->context, pack.data, pack.size));
    sc_buffer_free(&pack);
    sc_build_free(build);
    sc_compiler_close(compiler);
}

static int note_general(void *variants, const char *, const shapecut_candidate *candidate) {
    sc_strings *noted = variants;
    bool known = candidate->batch != 0;
    for (size_t i = 0; i < noted->count; i++)
        known |= strcmp(noted->items[i], candidate->variant) == 0;
    if (!known)
        sc_strings_add(noted, candidate->variant);
    return 0;
}

/* Unlike planning, this loads nothing. */
static const char *explain(const test_device *device, test_shape shape) {
    char *text = NULL;
    ASSERT_OK(shapecut_explain(device->context, test_shape_spell(shape), NULL, &text));
    return test_keep(text);
}

/* One that takes a single row only is tried at that batch. */
static void add_generals(const test_device *device, test_shape shape, test_shapes *kernels) {
    const size_t before = kernels->count;
    const int64_t batches[] = {shape.batch, 1};
    sc_strings variants = {0};
    ASSERT_OK(shapecut_set_oracle(device->context, note_general, &variants));
    explain(device, shape);
    shape.general = true;
    for (size_t i = 0; i < variants.count; i++) {
        shape.variant = test_text("%s", variants.items[i]);
        test_prefer(device, &shape);
        for (size_t b = 0; b < SC_COUNT(batches); b++) {
            shape.batch = batches[b];
            if (strstr(explain(device, shape), test_text("chosen     %s (general", shape.variant))) {
                *SC_PUSH(kernels) = shape;
                break;
            }
        }
    }
    test_prefer(device, NULL);
    sc_strings_free(&variants);
    cr_assert(kernels->count > before, "no general kernel takes %s", test_shape_spell(shape));
}

/* Step 0 is the shape itself, and later ones are ever less like it. False after the last. */
static bool loosen(test_shape *shape, size_t step) {
    static const int64_t multiples[][2] = {{1, 1}, {1, 64}, {16, 256}, {256, 1024}};
    const int64_t batches[] = {shape->batch, 8, 32, 64};
    const size_t size = step / SC_COUNT(batches) % SC_COUNT(multiples);
    const size_t unfused = step / SC_COUNT(batches) / SC_COUNT(multiples);
    const bool fused = shape->norm || shape->glu || shape->has_residual;
    shape->batch = batches[step % SC_COUNT(batches)];
    shape->n = round_up(shape->n, multiples[size][0]);
    shape->k = round_up(shape->k, multiples[size][1]);
    if (unfused) {
        shape->norm = shape->glu = NULL;
        shape->has_residual = shape->in_place = false;
    }
    return unfused <= fused;
}

static bool add_specialised(const test_device *device, test_shape shape, const char *family,
                            test_shapes *kernels) {
    size_t step = 0;
    for (test_shape near = shape; loosen(&near, step++); near = shape) {
        near.variant = test_family_default(device, near, family);
        if (near.variant) {
            *SC_PUSH(kernels) = near;
            return true;
        }
    }
    return false;
}

test_shapes test_kernels_of(const test_device *device, test_shapes formats) {
    const sc_families families = test_families(device);
    test_shapes kernels = {0};
    for (size_t i = 0; i < formats.count; i++)
        add_generals(device, formats.items[i], &kernels);
    for (size_t f = 0; f < families.count; f++) {
        const size_t first = (size_t)formats.items->n + 7 * f; /* so that samples differ */
        size_t served = 0;
        for (size_t i = first; i < first + formats.count && (!served || test_is_thorough(device)); i++)
            served +=
                add_specialised(device, formats.items[i % formats.count], families.items[f].name, &kernels);
        cr_assert(served || formats.count == 1, "%s serves nothing like %s", families.items[f].name,
                  test_shape_spell(*formats.items));
    }
    test_keep(kernels.items);
    test_specialise(device, kernels);
    return kernels;
}

test_shapes test_every_kernel(const test_device *device, test_shape shape) {
    return test_kernels_of(device, test_every_format(shape));
}
