/* Packs that are damaged, and what a new pack does to those that are loaded. */
#include "tests/support/fake.h"
#include "tests/support/product.h"

#include "runtime/schema/known_ops.h"

enum { VERSION_AT = 8, SIZE_AT = 16, CHECKSUM_AT = 24 };

static sc_buffer small_pack(void) {
    return test_fake_pack((const test_rule[]){
        {"one", "linear n=64 k=64 dtype=bf16", "sm_90", SC_TUNED, .device = "H100"},
        {"two", "linear n=* k=* batch=* dtype=f32", "sm_90", SC_GENERAL, .guard = {"x", 0, UINT64_MAX, 16}},
        {0},
    });
}

static void put(sc_buffer *pack, size_t at, uint64_t value) {
    memcpy(pack->data + at, &value, sizeof value);
}

/* So that the reader has to look past the header. */
static void reseal(sc_buffer *pack) {
    put(pack, SIZE_AT, pack->size);
    put(pack, CHECKSUM_AT, sc_pack_checksum(pack->data, pack->size));
}

static void assert_still_serves(test_device *device) {
    test_product_check(device, (test_shape){.n = 40, .k = 64, .batch = 7});
}

Test(pack, one_cut_short_anywhere_is_refused) {
    test_device *device = test_device_open("cpu");
    const sc_buffer pack = small_pack();
    for (size_t size = 0; size < pack.size; size++)
        ASSERT_FAILS(shapecut_add_pack(device->context, pack.data, size), SHAPECUT_ERROR_PACK,
                     size < VERSION_AT ? "not a shapecut pack" : "cut short");
    ASSERT_FAILS(shapecut_add_pack(device->context, pack.data, pack.size + 1), SHAPECUT_ERROR_PACK,
                 "damaged");
    assert_still_serves(device);
}

Test(pack, a_flipped_bit_anywhere_is_refused) {
    test_device *device = test_device_open("cpu");
    const sc_buffer pack = small_pack();
    unsigned char *bytes = (unsigned char *)pack.data;
    for (size_t at = 0; at < pack.size; at++) {
        const char *message = at < VERSION_AT    ? "not a shapecut pack"
                              : at < SIZE_AT     ? "format version"
                              : at < CHECKSUM_AT ? "bytes, and should have"
                                                 : "checksum does not match";
        bytes[at] ^= (unsigned char)(1U << at % 8);
        ASSERT_FAILS(shapecut_add_pack(device->context, bytes, pack.size), SHAPECUT_ERROR_PACK, message);
        bytes[at] ^= (unsigned char)(1U << at % 8);
    }
    ASSERT_OK(shapecut_add_pack(device->context, bytes, pack.size));
    assert_still_serves(device);
}

Test(pack, a_later_version_says_what_to_do) {
    test_device *device = test_device_open("cpu");
    sc_buffer pack = small_pack();
    put(&pack, VERSION_AT, SC_PACK_VERSION + 1);
    const char *path = test_write_bytes("later.pack", pack.data, pack.size);
    ASSERT_FAILS(shapecut_add_pack_file(device->context, path), SHAPECUT_ERROR_PACK,
                 test_text("later.pack: the pack has format version %d", SC_PACK_VERSION + 1));
    ASSERT_CONTAINS(shapecut_last_error(), "upgrade the library");
    assert_still_serves(device);
}

Test(pack, a_path_that_is_no_file_is_named) {
    shapecut_context *context = test_device_open("cpu")->context;
    ASSERT_FAILS(shapecut_add_pack_file(context, test_scratch("no.pack")), SHAPECUT_ERROR_IO,
                 "no.pack: No such");
    ASSERT_FAILS(shapecut_add_pack_file(context, test_scratch("")), SHAPECUT_ERROR_IO, "this is not a file");
    ASSERT_FAILS(shapecut_add_pack_file(context, test_write("empty", "")), SHAPECUT_ERROR_PACK,
                 "not a shapecut");
}

Test(pack, tables_that_end_early_are_refused_though_the_checksum_is_right) {
    shapecut_context *context = test_fake_device("H100", "sm_90");
    sc_buffer pack = small_pack();
    while (--pack.size >= SC_PACK_HEADER_BYTES) {
        reseal(&pack);
        ASSERT_FAILS(shapecut_add_pack(context, pack.data, pack.size), SHAPECUT_ERROR_PACK, "cannot be read");
    }
}

/* Many such packs are valid, only different. Those must plan and launch without a crash. */
Test(pack, any_wrong_byte_with_a_right_checksum_is_survived) {
    static const char wrong[] = {0, 1, '\x7f', '\xff'};
    const shapecut_linear_args args = {sizeof args, 1, (void *)0x10000, (void *)0x20000,
                                       .y = (void *)0x30000};
    sc_buffer pack = small_pack();
    shapecut_context *context = test_fake_device("H100", "sm_90");
    size_t refused = 0;
    const char *schema = memmem(pack.data, pack.size, "op linear", strlen("op linear"));
    const size_t schema_at = (size_t)(schema - pack.data),
                 unread = strlen(schema) - 16; /* the library has its own */
    for (size_t at = SC_PACK_HEADER_BYTES; at < pack.size; at += at == schema_at + 12 ? unread : 1) {
        ASSERT_OK(shapecut_reset_selection(context)); /* or each plan meets every pack */
        const char right = pack.data[at];
        for (size_t i = 0; i < sizeof wrong; i++) {
            pack.data[at] = wrong[i];
            reseal(&pack);
            const shapecut_status status = shapecut_add_pack(context, pack.data, pack.size);
            refused += status == SHAPECUT_ERROR_PACK;
            if (status != SHAPECUT_ERROR_PACK)
                ASSERT_OK(status);
            shapecut_plan *plan = NULL;
            if (status == SHAPECUT_OK &&
                shapecut_plan_text(context, "linear n=64 k=64 dtype=bf16", &plan) == SHAPECUT_OK)
                shapecut_linear(plan, &args, NULL);
            shapecut_plan_destroy(plan);
        }
        pack.data[at] = right;
    }
    cr_expect_gt(refused, pack.size - unread);
    cr_expect_gt(test_fake.launches, 0);
}

/* Overwrites the first `from` in the pack with text of the same length. */
static size_t respell(sc_buffer *pack, const char *from, const char *to) {
    char *at = memmem(pack->data, pack->size, from, strlen(from));
    cr_assert(at && strlen(from) == strlen(to));
    memcpy(at, to, strlen(to)); /* NOLINT(bugprone-not-null-terminated-result): it lies inside a string */
    return (size_t)(at - pack->data);
}

static void expect_only_the_first_rule(sc_buffer *pack, const char *unknown) {
    shapecut_context *context = test_fake_device("H100", "sm_90");
    shapecut_plan *plan = NULL;
    char *text = NULL;
    reseal(pack);
    ASSERT_OK(shapecut_add_pack(context, pack->data, pack->size));
    ASSERT_FAILS(shapecut_plan_text(context, "linear n=8 k=8 dtype=f32", &plan), SHAPECUT_ERROR_UNSUPPORTED,
                 unknown);
    ASSERT_OK(shapecut_explain(context, "linear n=64 k=64 dtype=bf16", NULL, &text));
    ASSERT_CONTAINS(test_keep(text), "chosen     one (tuned");
    ASSERT_CONTAINS(text, "1 rules of a pack need a newer library");
}

Test(pack, a_rule_of_a_later_version_is_passed_over_and_named) {
    static const char *const changes[][3] = {
        {"linear n=*", "lineal n=*", "'lineal' is not an op"},
        {"n=* k=*", "n=* q=*", "'q' is not a key of linear"},
        {"batch=* dtype=f32", "glu=new dtype=f32", "glu=new is not one of"},
    };
    for (size_t i = 0; i < SC_COUNT(changes); i++) {
        sc_buffer pack = small_pack();
        respell(&pack, changes[i][0], changes[i][1]);
        expect_only_the_first_rule(&pack, changes[i][2]);
    }
    enum { U32 = 4, GUARD_BOUNDS = 3 * 8 };
    sc_buffer pack = small_pack();
    pack.data[pack.size - 2 * (size_t)U32 - GUARD_BOUNDS - sizeof "x"] =
        'z'; /* the counts of maps and attributes follow */
    expect_only_the_first_rule(&pack, "the unknown argument 'z'");

    pack = small_pack();
    const size_t problem_at = respell(&pack, "linear n=*", "linear n=*");
    pack.data[problem_at - 3 * (size_t)U32] = 7;
    expect_only_the_first_rule(&pack, "the unknown kind 7");

    static const char attribute[] = "\3\0\0\0new\0"
                                    "12345678";
    const sc_buffer plain = small_pack();
    uint32_t rule_bytes = (uint32_t)(plain.size - problem_at + U32 + sizeof attribute - 1);
    pack = (sc_buffer){0};
    sc_buffer_append(&pack, plain.data, plain.size);
    pack.data[pack.size - U32] = 1;
    sc_buffer_append(&pack, attribute, sizeof attribute - 1);
    memcpy((char *)test_keep(pack.data) + problem_at - 2 * (size_t)U32, &rule_bytes, sizeof rule_bytes);
    expect_only_the_first_rule(&pack, "the unknown attribute 'new'");
}

Test(pack, a_schema_of_a_later_version_costs_only_its_own_rules) {
    const sc_op *op = NULL;
    ASSERT_OK(sc_op_learn("op novel\nkey n; dimension\noperand y; write; type f32; dim n; dense\n", &op));
    sc_buffer pack = test_fake_pack((const test_rule[]){
        {"one", "linear n=64 k=64 dtype=bf16", "sm_90", SC_TUNED, .device = "H100"},
        {"two", "novel n=*", "sm_90", .origin = SC_GENERAL},
        {0},
    });
    respell(&pack, "dim n; dense\n", "dim n; woven\n");
    expect_only_the_first_rule(&pack, "the schema of novel: operand y: 'woven' means nothing");
}

Test(pack, a_binary_that_does_not_load_fails_only_its_own_plans) {
    test_device *device = test_device_open("cpu");
    test_add_fake_pack(
        device->context,
        (const test_rule[]){{"junk", "linear n=9 k=9 dtype=bf16", "cpu", .origin = SC_SPECIALISED}, {0}});
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_plan_text(device->context, "linear n=9 k=9 dtype=bf16", &plan),
                 SHAPECUT_ERROR_DRIVER, "loading junk for cpu");
    assert_still_serves(device);
}

Test(pack, a_compressed_binary_that_is_damaged_or_too_large_is_refused) {
    TOOL_OK("build", "glu n=8 dtype=f32 act=silu", "--no-general", "--arch", "cpu", "-o", "glu.pack");
    sc_buffer pack = {0};
    pack.data = test_read(test_scratch("glu.pack"), &pack.size);
    char *binary = memmem(pack.data, pack.size, SC_COMPRESSED_MAGIC, strlen(SC_COMPRESSED_MAGIC));
    cr_assert(binary, "the binary is not compressed");
    static const struct {
        size_t at;
        const char *message;
    } faults[] = {{4, "is damaged"}, {5, "is damaged"}, {7, "at most 256 MiB"}, {100, "is damaged"}};
    shapecut_context *context = test_device_open("cpu")->context;
    for (size_t i = 0; i < SC_COUNT(faults); i++) {
        shapecut_plan *plan = NULL;
        binary[faults[i].at] ^= 0x40;
        reseal(&pack);
        ASSERT_OK(shapecut_add_pack(context, pack.data, pack.size));
        ASSERT_FAILS(shapecut_plan_text(context, "glu n=8 dtype=f32 act=silu", &plan), SHAPECUT_ERROR_PACK,
                     faults[i].message);
        ASSERT_OK(shapecut_reset_selection(context));
        binary[faults[i].at] ^= 0x40;
    }
}

/* Among equals the later pack wins, so one that held only the slowest general kernel would hide the others.
 */
Test(pack, one_made_for_an_odd_shape_does_not_slow_other_shapes) {
    test_device *device = test_device_open("cpu");
    const test_shape shape = {.n = 40, .k = 256, .batch = 8};
    const char *before = test_product_check(device, shape);
    SPECIALISE(device, "linear n=17 k=37 dtype=bf16");
    cr_expect_str_eq(test_product_check(device, shape), before);
}

Test(pack, one_from_the_tool_serves_by_itself) {
    test_device *device = test_device_find("cpu");
    const shapecut_options options = {.size = sizeof options, .device = "cpu", .no_builtin_pack = 1};
    ASSERT_OK(shapecut_open(&options, &device->context));
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_plan_text(device->context, "linear n=17 k=37 dtype=bf16", &plan),
                 SHAPECUT_ERROR_UNSUPPORTED, "the context has no pack");
    SPECIALISE(device, "linear n=17 k=37 dtype=bf16");
    ASSERT_CONTAINS(test_product_check(device, (test_shape){.n = 17, .k = 37, .batch = 1}), "(specialised)");
    test_product_check(device, (test_shape){.n = 17, .k = 37, .batch = 70, .w = {2, 3}});
    shapecut_close(device->context);
    device->context = NULL;
}
