/* NVIDIA's compute-sanitizer on every family of every op. The sizes leave blocks and stages partly idle. */
#include "tests/support/kernels.h"

#define HEADS "heads=4 kv_heads=2 head_size=64 batch=3 dtype=bf16 pages=1"
#define EXPERTS "n=80 experts=5 top_k=3 batch=7 dtype=bf16 launch=chained"

static const char *const problems[] = {
    "add n=300 batch=3 dtype=bf16",
    "advance batch=130",
    "argmax n=100003 batch=3 dtype=bf16 launch=chained",
    "attention " HEADS " context=3000",
    "convert n=512 batch=3 dtype=bf16 out=q4_k",
    "convert n=192 batch=3 dtype=bf16_packed out=bf16",
    "embedding n=512 batch=3 dtype=bf16 weights=q6_k layout=repacked",
    "experts_down k=448 residual=1 " EXPERTS,
    "experts_down k=576 weights=mxfp4 layout=repacked bias=1 " EXPERTS,
    "experts_up k=320 bias=1 " EXPERTS,
    "experts_up k=768 weights=q4_k layout=repacked " EXPERTS,
    "gated_delta heads=2 key_heads=1 key_size=128 value_size=128 batch=3 dtype=f16 launch=chained",
    "glu n=1283 batch=4 dtype=f16 act=gelu",
    "glu_backward n=1283 batch=4 dtype=f16 act=gelu",
    "import_bf16 n=41 k=192",
    "import_experts n=6 k=5 experts=3 dtype=f32 weights=f16 transposed=1 interleaved=1",
    "import_fp4 n=12 k=96 dtype=u8 weights=mxfp4 interleaved=6",
    "import_int4 n=24 k=384 group=64 packing=gptq dtype=f16 weights=int4z_64",
    "import_scales n=12 count=3 dtype=bf16 reciprocal=1",
    "linear n=203 k=1088 batch=5 dtype=bf16 bias=1 residual=1 launch=chained",
    "linear n=208 k=1280 batch=12 dtype=bf16 weights=bf16_packed layout=repacked norm=rms rounding=stepwise",
    "linear n=204 k=576 batch=9 dtype=bf16 weights=q8_0",
    "norm n=1152 batch=2 dtype=bf16 residual=1",
    "repack n=32 k=608 weights=q5_1 tails=1",
    "rope " HEADS " rotary=64 norm=rms",
    "rope_attention " HEADS " rotary=64 context=300 launch=chained",
    "route experts=60 top_k=6 batch=5 dtype=f32 groups=6 top_groups=2",
    "sample n=100003 batch=2",
    "softcap n=2049 batch=2 dtype=bf16",
};

typedef struct {
    const char *problem, *variant, *without;
} kernel;

typedef SC_LIST(kernel) kernel_list;

/* Each problem with the default of each family that serves it, or only of that one. */
static void add_kernels(const sc_target *target, const char *only, const char *without,
                        kernel_list *kernels) {
    for (size_t i = 0; i < SC_COUNT(problems); i++) {
        sc_problem problem;
        sc_families families = {0};
        ASSERT_OK(sc_problem_parse(problems[i], &problem));
        ASSERT_OK(sc_generator_families(test_generator(), &problem, target, &families));
        for (const sc_family *own = families.items; own < families.items + families.count; own++)
            if (!*own->refusal && (!only || strcmp(own->name, only) == 0))
                *SC_PUSH(kernels) = (kernel){problems[i], test_text("%s", own->default_variant), without};
        test_keep(families.items);
    }
}

/* Hopper runs `tma` only in the place of `wgmma`. */
static kernel_list list_kernels(const sc_target *target) {
    kernel_list kernels = {0};
    sc_left_out left_out;
    add_kernels(target, NULL, NULL, &kernels);
    ASSERT_OK(sc_generator_leave_out(test_generator(), "wgmma", &left_out));
    add_kernels(target, "tma", "--without=wgmma", &kernels);
    test_keep(kernels.items);
    return kernels;
}

static bool has_family(kernel_list kernels, const char *name) {
    for (size_t i = 0; i < kernels.count; i++)
        if (strncmp(kernels.items[i].variant, test_text("%s ", name), strlen(name) + 1) == 0)
            return true;
    return false;
}

/* `read` has no reference to be checked against. */
Test(sanitizer, the_list_reaches_every_family_on_hopper) {
    sc_target target;
    sc_families families = {0};
    ASSERT_OK(sc_generator_target(test_generator(), "h100", &target));
    ASSERT_OK(sc_generator_families(test_generator(), NULL, NULL, &families));
    const kernel_list kernels = list_kernels(&target);
    for (const sc_family *own = test_keep(families.items); own < families.items + families.count; own++)
        if (strcmp(own->name, "read") != 0)
            cr_expect(has_family(kernels, own->name), "no problem of the list reaches %s", own->name);
}

static void sanitize(const char *tool) {
    enum { AT_ONCE = 8 };
    const test_device *device = test_device_open("cuda");
    test_need_program("compute-sanitizer");
    const sc_target target = test_target(device);
    const kernel_list kernels = list_kernels(&target);
    test_process running[AT_ONCE];
    for (size_t i = 0; i < kernels.count + AT_ONCE; i++) {
        if (i >= AT_ONCE) {
            const test_result result = test_wait(running[i % AT_ONCE]);
            cr_expect(result.exit_code == 0 && strstr(result.out, "ERROR SUMMARY: 0 errors"),
                      "%s\n%.3000s%.3000s", result.command, result.out, result.err);
        }
        if (i < kernels.count)
            running[i % AT_ONCE] = test_start((const char *const[]){
                "compute-sanitizer", "--tool", tool, "--target-processes", "all", test_path("bin/shapecut"),
                "check", kernels.items[i].problem, "--variant", kernels.items[i].variant, "--exact-buffers",
                kernels.items[i].without, NULL});
    }
}

Test(gpu_sanitizer, no_access_is_out_of_bounds_or_misaligned) {
    sanitize("memcheck");
}

Test(gpu_sanitizer, no_barrier_is_misused) {
    sanitize("synccheck");
}
