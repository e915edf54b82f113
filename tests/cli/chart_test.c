/* `bench --svg` and `bench --from`. */
#include "tests/support/tuning.h"

#define HEADER "device,op,n,k,batch,dtype,weights,launch,us,floor_us,cublas_us,peer_us,status,name\n"
#define ROW "GPU,linear,64,32,1,bf16,bf16,plain,"

static const char *draw(const char *csv) {
    TOOL_OK("bench", "--from", test_write("in.csv", csv), "--svg", "out.svg", "--peer-name", "a<b");
    return test_read(test_scratch("out.svg"), NULL);
}

Test(chart, saved_results_give_the_same_tables_and_picture) {
    test_pretend_gpu("6"); /* no ratio lies on a tie, which the CSV's rounding could tip */
    test_plant("");
    test_write("shapes.csv", "name,n,k,dtype\n=first,384,256,bf16\n");
    const char *measured = TOOL_OK("bench", PLANTED, "--no-shipped", "--shapes", "shapes.csv", "--csv",
                                   "b.csv", "--svg", "a.svg")
                               .out;
    const char *saved = TOOL_OK("bench", "--from", "b.csv", "--svg", "b.svg").out;
    cr_expect_str_eq(strchr(saved, '\n'), strchr(measured, '\n'));
    const char *picture = test_read(test_scratch("a.svg"), NULL);
    cr_expect_str_eq(test_read(test_scratch("b.svg"), NULL), picture);
    ASSERT_CONTAINS(picture, "on Pretend GPU<");
    ASSERT_CONTAINS(picture, ">384 &#215; 256  =first<");
    cr_expect_eq(test_count(picture, ">2.00<"), 2);
}

Test(chart, times_stand_at_their_heights_in_the_order_of_the_batches) {
    const char *picture = draw(HEADER "GPU,linear,64,32,8,bf16,bf16,plain,10,1,5,,ok,\n" ROW "5,1,10,,ok,\n"
                                      "GPU,linear,64,32,4,bf16,bf16,plain,,1,,,wrong,\n");
    /* The plot runs from 0 at y=162 to 10 at y=42, and the failed batch breaks two of the lines. */
    ASSERT_CONTAINS(picture, "y=\"46.0\" text-anchor=\"end\">10<");
    ASSERT_CONTAINS(picture, "\"plain line\" d=\"M87.0 102.0M243.0 42.0\"");
    ASSERT_CONTAINS(picture, "\"cublas line\" d=\"M87.0 42.0M243.0 102.0\"");
    ASSERT_CONTAINS(picture, "\"floor line\" d=\"M87.0 150.0L165.0 150.0L243.0 150.0\"");
    ASSERT_CONTAINS(strstr(picture, ">2.00<"), ">failed<");
    ASSERT_CONTAINS(strstr(picture, ">failed<"), ">0.50<");
    cr_expect_null(strstr(picture, "shapecut chained"));
}

Test(chart, names_stay_text) {
    const char *picture =
        draw(HEADER "</text><script>,linear,8,8,1,f32,f32,plain,1,,,2,ok,\"&\"\"é\x1b\xef\xbf\xbf]]>\"\n");
    ASSERT_CONTAINS(picture, "&#60;/text&#62;&#60;script&#62;<");
    ASSERT_CONTAINS(picture, "&#38;&#34;&#233; &#65533;]]&#62;<");
    ASSERT_CONTAINS(picture, ">a&#60;b<");
}

Test(chart, bad_results_are_named_by_line) {
    static const char *const faults[][2] = {
        {"n,k,dtype\n1,1,f32\n", "in.csv:1: this is not a table from"},
        {HEADER, "in.csv: there are no results"},
        {HEADER ROW "nan\n", "in.csv:2: us is 'nan', not a number"},
        {HEADER ROW "1,-2\n", "in.csv:2: floor_us=-2 is not a time"},
        {HEADER ROW "1,,,,fine\n", "in.csv:2: status=fine"},
        {HEADER ROW "1,5,1,5,,,ok,\n", "in.csv:2: the row has 16 cells"},
        {HEADER ROW "1\n" HEADER ROW "2\n", "in.csv:4: 'linear n=64 k=32 batch=1 dtype=bf16' comes twice"},
        {HEADER ROW "1\nother " ROW "2\n", "in.csv:3: this row is of other GPU"},
    };
    for (size_t i = 0; i < SC_COUNT(faults); i++)
        ASSERT_EXIT(RUN_TOOL("bench", "--from", test_write("in.csv", faults[i][0])), 2, faults[i][1]);
    ASSERT_EXIT(RUN_TOOL("bench", "--from", "in.csv", "--quick"), 2, "--from measures nothing");
    ASSERT_EXIT(RUN_TOOL("bench", "--svg", "out.svg"), 2, "bench needs a problem");
}
