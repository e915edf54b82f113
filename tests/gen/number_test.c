/* The one parser of the numbers in tables and options. */
#include "tests/support/harness.h"

#include "gen/support/number.h"

Test(number, a_whole_one_is_read_only_where_it_is_certain) {
    static const struct {
        const char *text;
        int64_t value;
    } certain[] = {
        {"4096", 4096},      {"-7", -7},           {"4096.0", 4096},       {"4096,00", 4096},
        {"4.096E+03", 4096}, {"4,0960e+03", 4096}, {"4 096", 4096},        {"1,048,576", 1048576},
        {"4,096.00", 4096},  {"4.096,0", 4096},    {"1.048.576", 1048576}, {"1 048 576,0", 1048576}};
    for (size_t i = 0; i < SC_COUNT(certain); i++) {
        int64_t value = 0;
        cr_expect(sc_number_whole(certain[i].text, &value) && value == certain[i].value, "%s",
                  certain[i].text);
    }
    static const char *const doubtful[] = {
        "",     "4.096",    "4,096",     "4.000", "4096.",    "4096.5", "1.28E+05", "1.285E+02",
        "4 96", "4096 000", "1,048.576", "0 128", "1,04,576", "4k",     "0x10",     "99999999999999999999"};
    for (size_t i = 0; i < SC_COUNT(doubtful); i++)
        cr_expect_not(sc_number_whole(doubtful[i], &(int64_t){0}), "%s", doubtful[i]);
}

Test(number, a_decimal_one_has_either_mark) {
    static const char *const forms[] = {"1216.25",  "1216,25",  "1,216.25",
                                        "1.216,25", "1 216,25", "1,21625E+03"};
    for (size_t i = 0; i < SC_COUNT(forms); i++) {
        double value = 0;
        cr_expect(sc_number_decimal(forms[i], &value) && value == 1216.25, "%s", forms[i]);
        cr_expect_not(sc_number_is_ambiguous(forms[i]), "%s", forms[i]);
    }
    static const char *const others[] = {"", "nan", "inf", "1.2.3", "1,2,3", "12 us", "1,216,25"};
    for (size_t i = 0; i < SC_COUNT(others); i++)
        cr_expect_not(sc_number_decimal(others[i], &(double){0}), "%s", others[i]);
    cr_expect(sc_number_is_ambiguous("1,250"));
    cr_expect_not(sc_number_is_ambiguous("0,250"));
}
