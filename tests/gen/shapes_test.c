/* Shape lists, as people save them. */
#include "tests/support/harness.h"

#include "gen/shapes/shapes.h"

#include <inttypes.h>

static const char clean[] = "linear n=6144 k=4096 batch=1 dtype=bf16 | q k v | 32\n"
                            "linear n=4096 k=256 batch=8 dtype=f16 weights=q4_k | café | 1\n";

static const char *listing(const char *bytes, size_t size) {
    sc_shapes shapes = {0};
    ASSERT_OK(sc_shapes_parse("list.csv", bytes, size, &shapes));
    const char *text = "";
    for (const sc_shape *shape = shapes.items; shape < shapes.items + shapes.count; shape++)
        text = test_text("%s%s | %s | %" PRId64 "\n", text, sc_problem_spell(&shape->problem).text,
                         shape->name, shape->count);
    sc_shapes_free(&shapes);
    return text;
}

#define HEADER "name,n,k,batch,dtype,weights,count"
#define FIRST "q k v,6144,4096,1,bf16,,32"
#define SECOND "café,4096,256,8,f16,q4_k,1"

Test(shapes, untidy_files_read_as_the_clean_one) {
    static const char *const files[] = {
        HEADER "\n" FIRST "\n" SECOND "\n",
        HEADER "\n" FIRST "\n" SECOND,
        HEADER "\r\n" FIRST "\r\n" SECOND "\r\n",
        HEADER "\r" FIRST "\r" SECOND "\r",
        "\xef\xbb\xbf" HEADER "\n" FIRST "\n" SECOND "\n",
        HEADER "\n" FIRST "\ncaf\xe9,4096,256,8,f16,q4_k,1\n",
        "\n\n" HEADER "\n\n,,,,,,\n" FIRST "\n  \n" SECOND "\n\n",
        "# n,k,dtype\n" HEADER "\n # it's \"odd\n#old,1,1,1,f32,,1\n" FIRST "\n\"# a, b\",,\n" SECOND,
        "Shapes by n, k, \"batch\nExported on Monday,,,\n\n" HEADER "\n" FIRST "\n" SECOND,
        HEADER "\n" FIRST "\n\xef\xbb\xbf"
               "dtype,weights,name,n,k,batch\nf16,q4_k,café,4096,256,8\n",
        "sep=;\nname;n;k;batch;dtype;weights;count\nq k "
        "v;6144,0;4096;1;bf16;;32,00\ncafé;4096;256;8;f16;q4_k;",
        "name\tn\tk\tbatch\tdtype\tweights\tcount\nq k "
        "v\t6144\t4096\t\tbf16\t\t32\ncafé\t4096\t256\t8\tf16\tq4_k",
        "\"name\",\"n\",k,batch,dtype,weights,count\n\"q k\nv\", \"6144\" ,4096,1,bf16,\"\",32\n" SECOND,
        " Name , N , K , M , DType , WEIGHTS , Count \n q k v ,\t6144.0 , 4096\xc2\xa0, 1 , torch.bfloat16 , "
        ", "
        "32.0\ncafé,4096,256,8,Half,Q4_K,1",
        "#,count,note,weights,dtype,Batch_Size,in_features,out_features,op,name,\n"
        "1,32,\"a \"\"b\"\", c\",,bfloat16,1,4096,6144,Linear,q k v,\n2,,,q4_k,fp16,8,256,4096,,café,,,\n",
        "Name,Out Features,in-features,BatchSize,dtype,weights,count\n"
        "q\xc2\xa0k v,6.144E+03,4.096000000000000000e+03,1.00E+00,bf16,,\"3,2e+01\"\n" SECOND,
        "```csv\n" HEADER "\nq k v,6 144,4\xc2\xa0"
        "096,1,bf16,,32\n" SECOND "\n```\n",
        HEADER "\nq k v,6144,4096,1,bf16,,30\n" SECOND "\nagain,6144,4096,1,bf16,bf16,2\n",
    };
    for (size_t i = 0; i < SC_COUNT(files); i++) {
        const char *got = listing(files[i], strlen(files[i]));
        cr_expect_str_eq(got, clean, "file %zu gave:\n%s", i, got);
    }
}

Test(shapes, utf16_of_either_byte_order) {
    static const char latin1[] = HEADER "\r\n" FIRST "\r\ncaf\xe9,4096,256,8,f16,q4_k,1\r\n";
    for (size_t big = 0; big < 2; big++) {
        char wide[2 * sizeof latin1];
        test_to_utf16(latin1, big, wide);
        cr_expect_str_eq(listing(wide, sizeof wide), clean);
    }
}

Test(shapes, a_name_cannot_steer_a_terminal) {
    static const char file[] = "name,n,k,dtype\na\x1b[2Jb,1,1,f32\n";
    ASSERT_CONTAINS(listing(file, strlen(file)), "| a [2Jb |");
}

static void assert_refused(const char *bytes, size_t size, const char *message) {
    sc_shapes shapes = {0};
    ASSERT_FAILS(sc_shapes_parse("list.csv", bytes, size, &shapes), SHAPECUT_ERROR_INVALID, message);
    cr_assert_eq(shapes.count, 0, "part of a bad list was kept");
}

Test(shapes, a_fault_is_named_with_its_line) {
    static const char *const faults[][2] = {
        {"", "list.csv:1: this is not a shape list: there is no header with a column n"},
        {"4096,4096,1,bf16\n", "list.csv:1: this is not a shape list: there is no header"},
        {"title\nn,k,dtype\n\n", "list.csv:2: no shapes follow the header"},
        {"n,k,m,batch,dtype\n", "list.csv:1: the column 'batch' says the same as an earlier one"},
        {"n,k,dtype\r\n1,1,f32\r\n\r\n# c\r\n1,,f32\r\n", "list.csv:5: linear needs k"},
        {"n,k,dtype,name\n1,1,f32,\"a\nb\"\nx,1,f32\n", "list.csv:4: n=x is not a whole number"},
        {"n,k,dtype\n\"4,096\",1,f32\n", "list.csv:2: n=4,096 is not a whole number"},
        {"n;k;dtype\n4,000;1;f32\n", "list.csv:2: n=4,000 is not a whole number"},
        {"n;k;dtype\n4.096;1;f32\n", "list.csv:2: n=4.096 is not a whole number"},
        {"n,k,dtype\n1.28E+05,1,f32\n", "list.csv:2: n=1.28E+05 is not a whole number"},
        {"n,k,dtype\n1.285E+02,1,f32\n", "list.csv:2: n=1.285E+02 is not a whole number"},
        {"dtype,n,k\nf32,4,096,1\n", "list.csv:2: the row has 4 cells, but the header has 3"},
        {"n,k,dtype\n1,1,\"f32\n2,2,f32\n", "list.csv:2: a quote is opened and never closed"},
        {"n,k,dtype\n\"1\"2,1,f32\n", "list.csv:2: text follows a closing quote"},
        {"n,k,dtype,count\n1,1,f32,0\n", "list.csv:2: count=0 is not a whole number from 1"},
        {"op,n,k,dtype\nconv,1,1,f32\n", "list.csv:2: 'conv' is not an op"},
    };
    for (size_t i = 0; i < SC_COUNT(faults); i++)
        assert_refused(faults[i][0], strlen(faults[i][0]), faults[i][1]);
    static const char binary[] = "n,k,dtype\n1,1,f32\n2\0,2,f32\n", half_a_unit[] = "\xff\xfen\0\n\0k";
    assert_refused(binary, sizeof binary - 1, "list.csv:3: this is not text");
    assert_refused(half_a_unit, sizeof half_a_unit - 1, "list.csv:2: this is not text");
}

static const char *repeated(const char *text, size_t times) {
    sc_buffer all = {0};
    for (size_t i = 0; i < times; i++)
        sc_buffer_printf(&all, "%s", text);
    return test_keep(all.data);
}

Test(shapes, a_title_or_a_header_beyond_its_limit_is_told_the_limit) {
    const char *file = test_text("%sn,k,dtype\n1,1,f32\n", repeated("title\n", 100));
    ASSERT_CONTAINS(listing(file, strlen(file)), "linear n=1 k=1");
    file = test_text("title\n%s", file);
    assert_refused(file, strlen(file), "list.csv:101: there is no header with a column n");
    assert_refused(file, strlen(file), "a title above it has at most 100 lines");

    file = test_text("%sn,k,dtype\n%s1,1,f32\n", repeated("x,", 16381), repeated(",", 16381));
    ASSERT_CONTAINS(listing(file, strlen(file)), "linear n=1 k=1");
    const char *const too_wide[] = {
        test_text("title\n%sn,k,dtype\n", repeated("x,", 16400)),
        test_text("title\nn,k,dtype%s\n1,1,f32\nn,k,dtype\n2,2,f32\n", repeated(",x", 16400)),
        test_text("n,k,dtype\n1,1,f32%s\n", repeated(",", 16400)),
    };
    for (size_t i = 0; i < SC_COUNT(too_wide); i++)
        assert_refused(too_wide[i], strlen(too_wide[i]), "list.csv:2: a row has at most 16384 cells");
}

Test(shapes, the_empty_rows_of_a_whole_sheet_do_not_count) {
    char *file = test_text("n,k,dtype\n1,1,f32%*s", 1 << 20, "");
    memset(strchr(file, ' '), '\n', 1 << 20);
    ASSERT_CONTAINS(listing(file, strlen(file)), "linear n=1 k=1");
}

Test(shapes, a_column_that_is_ignored_is_named) {
    test_write("list.csv", "\nn,k,dtype,batches,,\n8,8,f32,4\n");
    const test_result result = TOOL_OK("gen", "--shapes", "list.csv", "--arch", "cpu", "--list");
    cr_assert_str_eq(result.err, "shapecut: list.csv:2: the column 'batches' is ignored\n");
}

Test(shapes, a_name_does_not_reach_the_source) {
    test_write("list.csv", "name,n,k,dtype\n\"*/\n#error $(reboot) ../\",8,8,f32\n");
    cr_assert_str_eq(TOOL_OK("gen", "--shapes", "list.csv", "--arch", "cpu").out,
                     TOOL_OK("gen", "linear n=8 k=8 dtype=f32", "--arch", "cpu").out);
    cr_assert_str_eq(TOOL_OK("gen", "--shapes", "list.csv", "--arch", "cpu", "-o", "out").out,
                     TOOL_OK("gen", "linear n=8 k=8 dtype=f32", "--arch", "cpu", "-o", "out").out);
}

/* The most entries of the index that lie side by side, and so the most comparisons that one look-up can take.
 */
static size_t longest_probe(const sc_shapes *shapes) {
    size_t longest = 0;
    for (size_t i = 0, run = 0; i < shapes->index_size; i++) {
        run = shapes->index[i] ? run + 1 : 0;
        longest = run > longest ? run : longest;
    }
    return longest;
}

Test(shapes, a_hundred_thousand_rows_are_merged_without_comparing_all_pairs) {
    enum { DISTINCT = 50000 };
    sc_buffer file = {0};
    sc_buffer_printf(&file, "n,k,dtype\n");
    for (int i = 0; i < 2 * DISTINCT; i++)
        sc_buffer_printf(&file, "%d,64,f16\n", i % DISTINCT);
    sc_shapes shapes = {0};
    ASSERT_OK(sc_shapes_parse("list.csv", file.data, file.size, &shapes));
    cr_expect_lt(longest_probe(&shapes), 100);
    cr_assert_eq(shapes.count, DISTINCT);
    size_t right = 0;
    for (size_t i = 0; i < shapes.count; i++)
        right += sc_problem_number(&shapes.items[i].problem, "n") == (int64_t)i && shapes.items[i].count == 2;
    cr_expect_eq(right, DISTINCT);
    sc_shapes_free(&shapes);
    sc_buffer_free(&file);
}

Test(shapes, the_shipped_lists_read) {
    static const struct {
        const char *name;
        size_t count;
    } lists[] = {
        {"small-model", 35}, {"dense", 77}, {"quantised", 49}, {"llama-3.1-8b", 25}, {"qwen2.5-1.5b", 5}};
    for (size_t i = 0; i < SC_COUNT(lists); i++) {
        sc_shapes shapes = {0};
        ASSERT_OK(
            sc_shapes_read(test_path(test_text("share/shapecut/shapes/%s.csv", lists[i].name)), &shapes));
        cr_expect_eq(shapes.count, lists[i].count, "%s has %zu", lists[i].name, shapes.count);
        sc_shapes_free(&shapes);
    }
}
