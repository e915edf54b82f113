/* One launch of `linear`: its operands, its plan, and its float64 reference. */
#ifndef TEST_PRODUCT_H
#define TEST_PRODUCT_H

#include "tests/support/matrix.h"

#define TEST_EPSILON 0.01

typedef struct {
    int64_t n, k, batch;
    const char *dtype;         /* NULL for bf16 */
    const char *weights, *out; /* NULL for dtype */
    const char *scales, *norm, *glu;
    bool has_bias, chained, repacked, has_residual;
    bool stepwise;   /* rounding=stepwise */
    bool in_place;   /* the residual is y */
    bool stacked;    /* both matrices of a gate are in w */
    bool blank;      /* the test fills x and w itself */
    bool by_element; /* the L2 error is not judged, as when outputs repeat */
    /* The kernel that the plan tries first, if not NULL, and whether it is a general one. */
    bool general;
    const char *variant;
    double tolerance; /* of the relative L2 error; 0 for that of the output's type */
    double sum_error; /* what the sums in f32 may add to an output's rounding; 0 to have it worked out */
    test_layout x, w, bias, y, residual, gains;
    size_t w_up_shift;
} test_shape;

/* Those that the shape does not ask for have no rows, or no memory at all. */
typedef struct {
    test_device *device;
    test_shape shape;
    test_matrix x, y, residual, gains;
    test_matrix w, bias, scales, repacked;
    test_matrix w_up, bias_up, scales_up, repacked_up;
    shapecut_linear_problem problem;
    shapecut_linear_args args;
    shapecut_plan *plan;
    const char *made_by; /* the kernel that gave y, if it is not the plan's */
} test_product;

/* With random operands whose product is of the order of 1, and no plan yet. */
test_product test_product_make(test_device *device, test_shape shape);
void test_product_free(test_product *product);

/* After a change to the weights. It does nothing to a product in the native layout. */
void test_product_repack(test_product *product);

/* How many of W's rows, or of its columns, share a scale; INT32_MAX for all. */
int64_t test_sharing_a_scale(const test_shape *shape, bool rows);

/* As the tool spells it. */
const char *test_shape_spell(test_shape shape);
const char *test_product_spell(const test_product *product);

/* Has the context's plans from now on try the shape's kernel first, or with NULL none. */
void test_prefer(const test_device *device, const test_shape *shape);

/* Makes a new plan from the packs that the context has now. */
void test_product_plan(test_product *product);
const char *test_product_kernel(const test_product *product);

/* Whether a launch takes the kernel that the shape names. */
bool test_product_has_its_kernel(const test_product *product);

/* Makes and plans a product, which must get that kernel. */
test_product test_product_on_its_kernel(test_device *device, test_shape shape);

/* Plans if need be, fills y with NaN or the residual, launches on the default stream, and downloads y. */
void test_product_run(test_product *product);

/* Compares the host's copy of y with float64: each element, and from 256 of them on, unless a gate lets a
 * few dominate, the relative L2 error. The first says what is wrong, or gives NULL; the second fails the test
 * with that. */
const char *test_product_fault(const test_product *product);
void test_product_verify(const test_product *product);

/* Relative L2 errors against float64: of y, and of a model that rounds each op's result, and the weights, to
 * dtype. */
typedef struct {
    double fused, unfused;
} test_errors;
test_errors test_product_errors(const test_product *product);

/* Makes, runs, verifies and frees a product. Returns the name of the kernel that ran. */
const char *test_product_check(test_device *device, test_shape shape);

#endif
