/* The int4 formats, the ops that import checkpoints, and the scales that nvfp4 takes on top of its own.
 * tests/python/test_torch_checkpoints.py compares the imports with the quantisers' own packages. */
#include "tests/support/gpu.h"

/* Between them: each group, each type of scale with each dtype, both layouts, every fusion, and each number
 * of column sets. */
static const char *const products[] = {
    "n=48 k=512 batch=1 dtype=bf16 weights=int4 layout=repacked",
    "n=48 k=512 batch=2 dtype=f16 weights=int4z_64 layout=repacked bias=1",
    "n=32 k=768 batch=4 dtype=bf16 weights=int4bz layout=repacked residual=1 rounding=stepwise",
    "n=37 k=384 batch=1 dtype=f16 weights=int4b norm=rms glu=silu",
    "n=21 k=96 batch=7 dtype=bf16 weights=int4z_32 out=f32",
    "n=32 k=256 batch=3 dtype=bf16 weights=nvfp4 scales=row layout=repacked norm=rms glu=silu bias=1",
    "n=19 k=192 batch=1 dtype=f16 weights=nvfp4 scales=tensor residual=1",
};

/* Each takes another way of rounding the weights. */
static const char *const rounded_products[] = {
    "dtype=bf16 weights=int4 layout=repacked",
    "dtype=bf16 weights=int4b_32 layout=repacked rounding=stepwise norm=rms glu=silu",
    "dtype=bf16 weights=int4bz_64 layout=repacked rounding=stepwise residual=1",
    "dtype=f16 weights=int4_64 rounding=stepwise",
    "dtype=f16 weights=int4z layout=repacked rounding=stepwise glu=gelu",
    "dtype=bf16 weights=int4z_32 layout=repacked rounding=stepwise",
    "dtype=bf16 weights=int4 rounding=stepwise",
    "dtype=bf16 weights=nvfp4 scales=row layout=repacked glu=silu bias=1",
};

static void check_default_of(const char *family, const char *problem) {
    const char *variants = TOOL_OK("gen", problem, "--arch", "cpu", "--all", "--list").out;
    const char *first = strstr(test_text("\n%s", variants), test_text("\n%s ", family));
    cr_assert(first, "%s does not serve %s", family, problem);
    const char *variant = test_text("%.*s", (int)strcspn(first + 1, "\n"), first + 1);
    ASSERT_CONTAINS(TOOL_OK("check", problem, "--device", "cpu", "--variant", variant).err,
                    "1 of 1 kernels are right");
}

static void check_family(const char *family) {
    for (size_t i = 0; i < SC_COUNT(products); i++)
        check_default_of(family, test_text("linear %s", products[i]));
}

Test(int4, dot_is_right) {
    check_family("dot");
}

Test(int4, mma_is_right) {
    check_family("mma");
}

Test(int4, staged_is_right) {
    check_family("staged");
}

Test(int4, wgmma_is_right) {
    for (size_t i = 0; i < SC_COUNT(rounded_products); i++)
        check_default_of("wgmma", test_text("linear n=64 k=512 batch=12 %s", rounded_products[i]));
}

static void check_other_ops(const char *device) {
    ASSERT_CONTAINS(TOOL_OK("check", "--device", device, "--general",
                            "convert n=256 batch=3 dtype=int4bz out=f32",
                            "convert n=128 batch=3 dtype=f32 out=int4z_32",
                            "convert n=256 batch=3 dtype=bf16 out=int4b", "repack n=32 k=512 weights=int4",
                            "embedding n=512 batch=3 dtype=bf16 weights=int4z_64 layout=repacked",
                            "linear n=19 k=192 batch=2 dtype=f32 weights=int4_64",
                            "linear n=19 k=192 batch=2 dtype=f32 weights=nvfp4 glu=silu",
                            "linear n=19 k=192 batch=2 dtype=f32 weights=nvfp4 glu=silu scales=tensor")
                        .err,
                    "8 of 8 kernels are right");
}

Test(int4, general_kernels_are_right) {
    check_other_ops("cpu");
}

static void check_imports(const char *device) {
    ASSERT_CONTAINS(
        TOOL_OK("check", "--device", device, "--general",
                "import_int4 n=16 k=256 group=128 packing=gptq dtype=f16 weights=int4",
                "import_int4 n=24 k=384 group=64 packing=gptq dtype=f16 weights=int4z_64",
                "import_int4 n=24 k=256 group=256 packing=gptq_v2 dtype=bf16 weights=int4bz",
                "import_int4 n=16 k=160 group=128 packing=awq dtype=f16 weights=int4z_32",
                "import_int4 n=13 k=256 group=64 packing=compressed_tensors dtype=bf16 weights=int4bz_64",
                "import_fp4 n=3 k=128 dtype=fp8 weights=nvfp4", "import_fp4 n=3 k=96 dtype=u8 weights=mxfp4",
                "import_scales n=12 count=3 dtype=bf16 reciprocal=1", "import_scales n=5 count=5 dtype=f16",
                "import_scales n=300 count=1 dtype=f32",
                "import_fp4 n=12 k=96 dtype=u8 weights=mxfp4 interleaved=6",
                "import_experts n=6 k=5 experts=3 dtype=f32 weights=f16 transposed=1 interleaved=1",
                "import_experts n=5 k=7 experts=2 dtype=f16 weights=bf16 transposed=1",
                "import_experts n=6 k=1 experts=3 dtype=bf16 interleaved=1")
            .err,
        "14 of 14 kernels are right");
}

Test(int4, imports_are_right) {
    check_imports("cpu");
}

Test(int4, what_would_lose_something_is_refused) {
    static const char *const cases[][2] = {
        {"import_int4 n=16 k=256 group=128 packing=awq dtype=bf16 weights=int4z", "holds scales in bf16"},
        {"import_int4 n=16 k=256 group=64 packing=awq dtype=f16 weights=int4z", "nor a multiple of 128"},
        {"import_int4 n=12 k=256 group=128 packing=awq dtype=f16 weights=int4z", "not a multiple of 8"},
        {"import_fp4 n=3 k=96 dtype=fp8 weights=mxfp4", "must be u8"},
        {"import_scales n=12 count=5 dtype=f32", "not a multiple of count=5"},
        {"linear n=16 k=256 batch=1 dtype=bf16 weights=nvfp4 scales=block", "and not block"},
        {"linear n=16 k=256 batch=1 dtype=bf16 weights=int4 scales=row", "takes no separate scales"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_EXIT(RUN_TOOL("gen", cases[i][0], "--arch", "cpu"), 2, cases[i][1]);
}

Test(gpu_int4, products_are_right) {
    test_need_gpu();
    test_need_nvrtc();
    for (size_t i = 0; i < SC_COUNT(products); i++)
        TOOL_OK("check", test_text("linear %s", products[i]));
    for (size_t i = 0; i < SC_COUNT(rounded_products); i++)
        TOOL_OK("check", test_text("linear n=1040 k=1280 batch=24 %s", rounded_products[i]));
}

Test(gpu_int4, the_other_ops_and_the_imports_are_right) {
    test_need_gpu();
    test_need_nvrtc();
    check_other_ops("cuda");
    check_imports("cuda");
}
