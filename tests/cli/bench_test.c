#include "tests/support/tuning.h"

#include "autotune/report/peers.h"

#define PROBLEM "linear n=64 k=64 batch=2 dtype=bf16"
#define BENCH "bench", PLANTED, "--no-shipped"

Test(bench, both_modes_stand_beside_cublas_the_floor_and_a_peer) {
    test_pretend_gpu("8");
    test_plant("");
    test_write("peer.tsv", "format\tn\tk\tbatch\tfloor_us\tother_us\nbf16\t384\t256\t1\t1\t20\n");
    const test_result result = TOOL_OK(BENCH, PRETEND_PROBLEM, "--csv", "b.csv", "--peer", "peer.tsv");
    ASSERT_CONTAINS(result.out, "reads 3000.0 GB/s");
    ASSERT_CONTAINS(result.out, "cuBLAS time over ours");
    cr_assert_eq(test_count(result.out, "1.50 (384x256)"), 2);
    cr_assert_eq(test_count(result.out, "2.50 (384x256)"), 2);
    const char *csv = test_read(test_scratch("b.csv"), NULL);
    ASSERT_CONTAINS(
        csv, "device,op,n,k,batch,dtype,weights,launch,us,floor_us,cublas_us,cublaslt_us,peer_us,kernel,");
    ASSERT_CONTAINS(csv,
                    "Pretend GPU,linear,384,256,1,bf16,bf16,plain,8.000,0.066,12.000,11.000,20.000,planted");
    ASSERT_CONTAINS(
        csv, "Pretend GPU,linear,384,256,1,bf16,bf16,chained,8.000,0.066,12.000,11.000,20.000,planted");
    /* The bandwidth, ours twice, and only once cublasGemmEx and cuBLASLt's two algorithms. */
    cr_assert_eq(test_count(test_read(test_scratch("graphs"), NULL), "\n"), 6);
    TOOL_OK(BENCH, PRETEND_PROBLEM, "--csv", "b.csv", "--quick", "--set", "launch=plain");
    csv = test_read(test_scratch("b.csv"), NULL);
    ASSERT_CONTAINS(csv, "plain,8.000,0.066,12.000,,,planted");
    cr_assert_eq(test_count(csv, "\n"), 2);
}

Test(bench, without_cublas_its_columns_are_empty_and_names_stay_text) {
    test_plant("");
    test_write("shapes.csv",
               "name,n,k,batch,dtype\n\"=SUM(A1,\"\"x\"\")\",64,64,2,bf16\n-1+1,64,64,3,bf16\n");
    test_write("peer.tsv", "format\tn\tk\tbatch\tother_us\n");
    const test_result result =
        TOOL_OK(BENCH, "--device", "cpu", "--shapes", "shapes.csv", "--csv", "b.csv", "--peer", "peer.tsv");
    ASSERT_CONTAINS(result.err, "the table of other has no time for 4 of the 4 problems");
    cr_assert_eq(test_count(result.err, "no times for cuBLAS"), 1);
    ASSERT_CONTAINS(result.out, "1-8");
    const char *csv = test_read(test_scratch("b.csv"), NULL);
    cr_assert_eq(test_count(csv, ",,,,planted"), 4);
    cr_assert_eq(test_count(csv, ",ok,\"'=SUM(A1,\"\"x\"\")\"\n"), 2);
    cr_assert_eq(test_count(csv, ",ok,'-1+1\n"), 2);
}

Test(bench, a_wrong_kernel_gets_no_time) {
    test_plant("fault = { 2 }");
    ASSERT_EXIT(RUN_TOOL(BENCH, "--device", "cpu", PROBLEM, "--csv", "b.csv"), 1, "2 of 2 kernels failed");
    ASSERT_CONTAINS(test_read(test_scratch("b.csv"), NULL), ",plain,,");
}

Test(bench, bad_inputs_are_refused_before_any_measuring) {
    test_plant("");
    test_write("bad.pack", "not a pack");
    ASSERT_EXIT(RUN_TOOL(BENCH, "--device", "cpu", PROBLEM, "--pack", "bad.pack"), 2, "bad.pack: ");
    ASSERT_EXIT(RUN_TOOL(BENCH, "--device", "cpu", PROBLEM, "--csv", "absent/b.csv"), 2, "absent/b.csv: ");
    ASSERT_EXIT(RUN_TOOL(BENCH, "--device", "cpu", PROBLEM, "--peer", "absent.tsv"), 2, "absent.tsv: ");
}

Test(bench, the_means_of_other_ops_are_labelled_with_their_op_and_dimensions) {
    test_write("r.csv",
               "device,op,n,k,batch,dtype,us,floor_us\nA,argmax,1000,,1,f32,4,1\nA,linear,64,32,1,f32,2,1\n");
    const char *out = TOOL_OK("bench", "--from", "r.csv").out;
    ASSERT_CONTAINS(strstr(out, "\nargmax  f32"), "0.25 (1000)");
    ASSERT_CONTAINS(strstr(out, "\nlinear  f32"), "0.50 (64x32)");
}

Test(bench, a_peer_table_may_come_from_a_spreadsheet) {
    const char *path =
        test_write("p.tsv", "\xEF\xBB\xBF# times\r\nN\tK\tBatch\t\"Format\"\ta_us\tb_us\t\r\n\t\t\r\n"
                            "64.0\t256\t1\t Q4_K \t-\t2.5\r\n");
    sc_problem problem;
    ASSERT_OK(sc_problem_parse("linear n=64 k=256 dtype=f16 weights=q4_k", &problem));
    sc_peer first = {0}, second = {0};
    ASSERT_OK(sc_peer_read(path, NULL, &first));
    ASSERT_OK(sc_peer_read(path, "b_us", &second));
    cr_assert_str_eq(first.name, "a");
    cr_assert_eq(sc_peer_find(&first, &problem), 0);
    cr_assert_eq(sc_peer_find(&second, &problem), 2.5);
    sc_peer_free(&first);
    sc_peer_free(&second);
}

Test(bench, a_bad_peer_table_is_refused_by_line) {
#define HEADER "format\tn\tk\tbatch\ta_us\n"
    static const char *const cases[][2] = {
        {"format,n,k,a_us\n", "p.tsv:1: the header has no column 'batch'"},
        {"format\tn\tk\tbatch\tfloor_us\n", "p.tsv:1: no column's name ends in _us"},
        {HEADER "q4_k\t1\t1\t1\t2,500\n", "p.tsv:2: a_us is '2,500', whose comma could mark"},
        {HEADER "q4_k\t1\t1\t1\t0\n", "p.tsv:2: the time '0' is neither"},
        {HEADER "q4_k\tmany\t1\t1\t2\n", "p.tsv:2: n=many is not"},
        {HEADER "q4_k\t1\t1\t1\t2\n\nq4_k\t1\t1\t1\t3\n", "p.tsv:4: an earlier row"},
        {HEADER "q4_k\t1\t1\t1\t2\t3\n", "p.tsv:2: the row has 6 cells"},
        {"", "no header"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        sc_peer peer = {0};
        ASSERT_FAILS(sc_peer_read(test_write("p.tsv", cases[i][0]), NULL, &peer), SHAPECUT_ERROR_INVALID,
                     cases[i][1]);
        sc_peer_free(&peer);
    }
}
