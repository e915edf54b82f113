/* The GGUF formats and the quantiser whose general kernels are built on request. */
#include "tests/support/kernels.h"

#include <math.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define ALL_FORMATS "q4_1,q2_k,q3_k,iq4_nl,iq4_xs,nvfp4,iq3_xxs,iq3_s,iq2_xxs,iq2_xs,iq2_s"

enum { LENGTH = 2048 };

static void *upload(const test_device *device, const void *data, size_t bytes) {
    void *memory = test_device_allocate(device, bytes);
    test_device_copy(device, memory, data, bytes);
    return memory;
}

/* Frees the memory. */
static void *download(const test_device *device, void *memory, size_t bytes) {
    void *data = test_allocate(bytes, 1);
    test_device_copy(device, data, memory, bytes);
    test_device_free(device, memory);
    return data;
}

static size_t bytes_of(const test_device *device, const char *format, int64_t length) {
    size_t bytes = 0;
    ASSERT_OK(shapecut_format_bytes(device->context, format, length, &bytes));
    return bytes;
}

/* One row, from the host's memory and back to it. */
static void *convert(const test_device *device, const void *row, const char *from, const char *to,
                     const char *fit) {
    shapecut_plan *plan = NULL;
    const shapecut_convert_problem problem = {sizeof problem, LENGTH, from, to, fit};
    ASSERT_OK(shapecut_plan_convert(device->context, &problem, &plan));
    void *x = upload(device, row, bytes_of(device, from, LENGTH));
    const shapecut_convert_args args = {sizeof args, 1, x,
                                        .y = test_device_allocate(device, bytes_of(device, to, LENGTH))};
    ASSERT_OK(shapecut_convert(plan, &args, NULL));
    void *converted = download(device, args.y, bytes_of(device, to, LENGTH));
    test_device_free(device, x);
    shapecut_plan_destroy(plan);
    return converted;
}

Test(requested_formats, a_plan_without_a_pack_gives_the_command_that_makes_it) {
    static const char problem[] = "linear n=16 k=256 batch=1 dtype=f32 weights=q3_k";
    test_device *device = test_device_open("cpu");
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_plan_text(device->context, problem, &plan), SHAPECUT_ERROR_UNSUPPORTED,
                 test_text("'shapecut build --arch cpu -o FILE \"%s\"'", problem));
    SPECIALISE(device, problem, "--supplement");
    ASSERT_OK(shapecut_plan_text(device->context, "linear n=5 k=512 dtype=f32 weights=q3_k glu=silu", &plan));
    shapecut_plan_destroy(plan);
    ASSERT_EXIT(
        RUN_TOOL("build", problem, "--set", "weights=q4_k", "--supplement", "--arch", "cpu", "-o", "p"), 0,
        "no pack was written");
    cr_expect_neq(access(test_scratch("p"), F_OK), 0);
    ASSERT_EXIT(RUN_TOOL("build", "--supplement", "--arch", "cpu", "-o", "p"), 2,
                "--supplement needs problems");
}

DEVICE_TEST(requested_formats, unpacking_agrees_exactly_with_the_gguf_package) {
    SPECIALISE(device, "convert n=0 dtype=q4_1 out=f32", "--set", test_text("dtype=%s", ALL_FORMATS));
    char *names = test_text(ALL_FORMATS);
    for (const char *name; (name = strsep(&names, ","));) {
        const char *file = test_read(test_path(test_text("share/tests/gguf/%s.bin", name)), NULL);
        const float *got = convert(device, file, name, "f32", NULL);
        float wanted[LENGTH];
        memcpy(wanted, file + bytes_of(device, name, LENGTH), sizeof wanted);
        for (size_t i = 0; i < LENGTH; i++)
            cr_assert(got[i] == wanted[i], "%s[%zu] is %g, not %g", name, i, got[i], wanted[i]);
    }
}

typedef struct {
    const char *keys, *variant;
    const char *sample; /* the formats for the emulator, unless it is thorough */
} product_case;

static void check_products(const test_device *device, const product_case *cases, size_t count) {
    for (const product_case *own = cases; own < cases + count; own++) {
        /* The sizes leave a block's rows, and its stages of k, partly idle. */
        const char *problem = test_text("linear n=48 k=768 weights=q4_1 %s", own->keys);
        TOOL_OK("check", problem, "--device", device->name, "--variant", own->variant, "--set",
                test_text("weights=%s", test_is_thorough(device) ? ALL_FORMATS : own->sample));
    }
}

DEVICE_TEST(requested_formats, the_families_that_keep_the_codes_exact) {
    static const char dot[] = "dot aligned=0 depth=1 early=0 rows=2 warps=2";
    static const char mma[] = "mma depth=1 early=0 fill=0 rows=16 warps=2";
    static const char staged[] =
        "staged chunks=1 early=0 fill=0 k_blocks=1 k_warps=2 row_warps=1 stages=2 warp_tiles=2";
    static const product_case cases[] = {
        {"batch=2 dtype=f32", dot, "nvfp4,iq2_xs"},
        {"batch=1 dtype=bf16 layout=repacked norm=rms", mma, "nvfp4,iq4_xs,iq3_s,q2_k"},
        {"batch=3 dtype=f16 glu=silu", staged, "q3_k,iq4_nl,iq2_xxs"},
        {"batch=8 dtype=bf16 layout=repacked norm=rms residual=1 rounding=stepwise", staged, "nvfp4,iq2_s"},
    };
    check_products(device, cases, SC_COUNT(cases));
}

DEVICE_TEST(requested_formats, the_family_that_rounds_the_weights) {
    if (device->is_gpu && strcmp(device->arch, "sm_90") != 0)
        cr_skip_test("needs sm_90");
    static const char variant[] = "wgmma batch_blocks=1 early=0 k_blocks=1 k_groups=1 prefetch=0 resident=2 "
                                  "row_blocks=1 rows=32 slices=4";
    const product_case cases[] = {
        {"batch=9 dtype=bf16 layout=repacked", variant, "q4_1,iq4_nl,nvfp4,iq3_xxs"},
        {"batch=9 dtype=bf16 residual=1 rounding=stepwise", variant, "iq4_xs,iq2_xs"},
        {"batch=5 dtype=f16 layout=repacked rounding=stepwise", variant, "q2_k"},
    };
    check_products(device, cases, SC_COUNT(cases));
}

/* Users store repacked weights, so these hashes must never change. Each format deals its bytes in another
 * way. */
DEVICE_TEST(requested_formats, the_repacked_layouts_are_fixed) {
    static const struct {
        const char *name;
        uint64_t hash;
    } layouts[] = {{"q3_k", 0xc86427c9073ec80d},
                   {"nvfp4", 0xe2fd3a7e6ae238dd},
                   {"iq3_s", 0x465789f245255218},
                   {"iq2_xs", 0xe3385fd2b55ef9b6}};
    SPECIALISE(device, "repack n=0 k=0 weights=q3_k", "--set", "weights=q3_k,nvfp4,iq3_s,iq2_xs");
    for (size_t f = 0; f < SC_COUNT(layouts); f++) {
        const size_t bytes = 32 * bytes_of(device, layouts[f].name, 512);
        unsigned char *native = test_allocate(bytes, 1);
        for (size_t i = 0; i < bytes; i++)
            native[i] = (unsigned char)(i * 7 + i / 251);
        shapecut_plan *plan = NULL;
        const shapecut_repack_problem problem = {sizeof problem, 32, 512, layouts[f].name};
        ASSERT_OK(shapecut_plan_repack(device->context, &problem, &plan));
        void *from = upload(device, native, bytes), *to = test_device_allocate(device, bytes);
        ASSERT_OK(shapecut_repack(
            test_keep(plan), &(shapecut_repack_args){sizeof(shapecut_repack_args), from, .to = to}, NULL));
        const uint64_t hash = XXH64(download(device, to, bytes), bytes, 0);
        cr_expect_eq(hash, layouts[f].hash, "%s: 0x%016llx", layouts[f].name, (unsigned long long)hash);
        test_device_free(device, from);
    }
}

Test(requested_formats, an_untuned_one_borrows_from_a_format_that_is_like_it) {
    static const char *const cases[][2] = {{"weights=q3_k", "(tuned"}, {"weights=q4_1", "(specialised"}};
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *problem = "linear n=4096 k=4096 batch=8 dtype=bf16 launch=chained";
        const char *out = TOOL_OK("explain", problem, "--set", cases[i][0], "--target", "h100").out;
        const char *chosen = strstr(out, "chosen ");
        ASSERT_CONTAINS(test_text("%.*s", (int)strcspn(chosen, "\n"), chosen), cases[i][1]);
    }
}

static double error_of(const test_device *device, const float *values, const char *format, const char *fit) {
    const float *back = convert(device, convert(device, values, "f32", format, fit), format, "f32", NULL);
    double errors = 0, squares = 0;
    for (size_t i = 0; i < LENGTH; i++) {
        errors += pow(back[i] - values[i], 2);
        squares += pow(values[i], 2);
    }
    return sqrt(errors / squares);
}

DEVICE_TEST(requested_formats, searching_beats_the_plain_fit_and_keeps_a_nan) {
    SPECIALISE(device, "convert n=0 dtype=f32 out=q4_k fit=search",
               "convert n=0 dtype=f32 out=q6_k fit=search");
    float values[LENGTH];
    for (size_t i = 0; i < LENGTH; i++)
        values[i] = (float)(test_random() % 1001 + test_random() % 1001 + test_random() % 1001) / 500 - 3;
    cr_expect_lt(error_of(device, values, "q4_k", "search"),
                 0.95 * error_of(device, values, "q4_k", "plain"));
    cr_expect_lt(error_of(device, values, "q6_k", "search"), 0.95 * error_of(device, values, "q6_k", NULL));
    values[70] = NAN;
    cr_expect(isnan(error_of(device, values, "q4_k", "search")));
    ASSERT_EXIT(RUN_TOOL("gen", "convert n=32 dtype=f32 out=q4_0 fit=search", "--arch", "cpu"), 2,
                "q4_0 has no search for its scales; fit=search is for iq4_nl,");
}
