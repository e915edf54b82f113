/* How problems are spelt. */
#include "tests/support/harness.h"

#include "runtime/schema/problem.h"

static const char *respelt(const char *text) {
    sc_problem problem;
    ASSERT_OK(sc_problem_parse(text, &problem));
    return test_text("%s", sc_problem_spell(&problem).text);
}

Test(problem, every_spelling_becomes_the_one) {
    static const char *const spellings[] = {
        "linear n=4096 k=64 dtype=bf16",
        "  LINEAR\tdtype=torch.bfloat16 K=64 N=4096.0 m=1\n",
        "linear n=4096 k=64 batch=1 dtype=BFloat16 weights=bf16 out=bf16 bias=false launch=plain",
        "linear n=04096 k=64.00 dtype=bf16 bias=no scales=none layout=native",
    };
    for (size_t i = 0; i < SC_COUNT(spellings); i++)
        cr_expect_str_eq(respelt(spellings[i]), "linear n=4096 k=64 batch=1 dtype=bf16");
}

Test(problem, keys_off_their_default_are_kept_in_order) {
    const char *wanted = "linear n=1 k=256 batch=8 dtype=f16 weights=q4_k bias=1 launch=chained out=f32";
    cr_expect_str_eq(
        respelt("linear out=float launch=CHAINED bias=yes weights=Q4_K dtype=half m=8 k=256 n=1"), wanted);
    cr_expect_str_eq(respelt(wanted), wanted);
}

Test(problem, a_fault_is_named) {
    static const char *const faults[][2] = {
        {"", "'' is not an op"},
        {"conv n=1", "'conv' is not an op"},
        {"linear n=1 dtype=bf16", "linear needs k"},
        {"linear n=1 k=1", "linear needs dtype"},
        {"linear n=1 n=2", "n is given twice"},
        {"linear batch=1 m=2", "batch is given twice"},
        {"linear n", "'n' is not of the form key=value"},
        {"linear rows=4", "'rows' is not a key of linear"},
        {"linear n=", "n= is not a whole number"},
        {"linear n=*", "n=* is not a whole number"},
        {"linear n=4.5", "n=4.5 is not a whole number"},
        {"linear n=4.000", "n=4.000 is not a whole number"},
        {"linear n=1e3", "n=1e3 is not a whole number"},
        {"linear n=-1", "n=-1 is not between 0 and 1073741824"},
        {"linear n=1073741825", "is not between 0 and 1073741824"},
        {"linear n=18446744073709551617", "is not a whole number"},
        {"linear bias=2", "bias=2 is not between 0 and 1"},
        {"linear bias=maybe", "bias=maybe is not 0 or 1"},
        {"linear launch=fast", "launch=fast is not one of plain, chained"},
        {"linear dtype=../x", "is not the name of a type"},
        {"linear dtype=aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "is longer than 23 characters"},
        {"read n=1 k=1", "'k' is not a key of read, which takes n"},
    };
    sc_problem problem;
    for (size_t i = 0; i < SC_COUNT(faults); i++)
        ASSERT_FAILS(sc_problem_parse(faults[i][0], &problem), SHAPECUT_ERROR_INVALID, faults[i][1]);
    ASSERT_FAILS(sc_problem_parse(test_text("linear %2000s", "n=1"), &problem), SHAPECUT_ERROR_INVALID,
                 "a problem has at most");
}
