/* The formats and kernels of `linear`, as the generator and the library list them. A test that goes through
 * these covers a new family with no change. */
#ifndef TEST_KERNELS_H
#define TEST_KERNELS_H

#include "tests/support/product.h"

#include "gen/lua/generator.h"

typedef SC_LIST(test_shape) test_shapes;

/* A loop in which `shape` points at each of a list in turn. */
#define FOR_EACH_SHAPE(shapes) \
    for (const test_shape *end_ = NULL, *shape = test_shapes_bounds(shapes, &end_); shape != end_; shape++)

static inline const test_shape *test_shapes_bounds(test_shapes shapes, const test_shape **end) {
    *end = shapes.items + shapes.count;
    return shapes.items;
}

/* True on a GPU, and wherever TEST_THOROUGH is set. Otherwise tests take a sample of what is slow to compile
 * or to emulate. */
bool test_is_thorough(const test_device *device);

/* Lays a folder over the shipped templates, for all that is generated from now on. */
void test_use_templates(const char *folder);

sc_generator *test_generator(void);
sc_target test_target(const test_device *device);
sc_problem test_shape_problem(test_shape shape);

/* The families of `linear` that run on the device. */
sc_families test_families(const test_device *device);

/* The family's default variant for the shape, or NULL if it cannot serve that. */
const char *test_family_default(const test_device *device, test_shape shape, const char *family);

/* Whether the library has general kernels of `linear` for it. The other formats have tests of their own. */
bool test_is_built_in(const sc_format *format);

/* The shape in each built-in format, layout and kind of scale, less those that its `dtype` or `weights` rules
 * out. Its sizes grow to what each needs. Without a dtype, the quantised formats take bf16 and f16 in turns.
 */
test_shapes test_every_format(test_shape shape);

/* Compiles each shape's variant, or without one its default, and adds them to the context as one pack. */
void test_specialise(const test_device *device, test_shapes shapes);

/* Each shape with each general kernel that takes it, and with each family's own default, which is added to
 * the context. For a family that cannot serve the very shape, the batch changes, the sizes are rounded up or
 * the fusions go. Unless thorough, a family is specialised for one of the shapes only. */
test_shapes test_kernels_of(const test_device *device, test_shapes formats);

/* Those of test_every_format. */
test_shapes test_every_kernel(const test_device *device, test_shape shape);

#endif
