#include "cli/autotune_commands.h"

#include "autotune/measure/fixture.h"
#include "autotune/measure/timing.h"
#include "gen/support/number.h"
#include "gen/support/overwrite.h"

#include <errno.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const double TERMINAL_SECONDS = 0.1, LOG_SECONDS = 5;

static bool status_is_shown;

shapecut_status sc_command_testbed(const sc_command *command, const char *device, sc_testbed *testbed) {
    for (size_t i = 0; i < command->shapes.count; i++)
        if (sc_fixture_can_verify(command->generator, &command->shapes.items[i].problem) != SHAPECUT_OK)
            return sc_fail_at(SHAPECUT_ERROR_INVALID, "%s", command->shapes.items[i].origin);
    testbed->generator = command->generator;
    testbed->compiler = command->compiler;
    testbed->client.device_option = device;
    testbed->client.template_folders = &command->template_folders;
    const shapecut_status status = sc_testbed_open(testbed);
    if (status == SHAPECUT_ERROR_NO_DEVICE && !device)
        sc_set_error("%s: use --device cpu", shapecut_last_error());
    return status;
}

shapecut_status sc_parse_seconds(const char *option, const char *text, double *seconds) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
    *seconds = 0;
    if (!text)
        return SHAPECUT_OK;
    const size_t length = strcspn(text, "smh");
    char *digits = sc_sprintf("%.*s", (int)length, text);
    for (char *end = digits + length; end > digits && end[-1] == ' ';)
        *--end = '\0';
    double number = 0;
    const bool is_number = sc_number_decimal(digits, &number) && !sc_number_is_ambiguous(digits);
    free(digits);
    for (size_t i = 0; is_number && i < SC_COUNT(units); i++)
        if (strcmp(text + length, units[i].name) == 0 && number > 0 && number < 1e9) {
            *seconds = number * units[i].seconds;
            return SHAPECUT_OK;
        }
    return sc_invalid("%s takes a time such as 90s, 10m or 1.5h, not '%s'", option, text);
}

shapecut_status sc_check_writable(const char *path) {
    if (!path)
        return SHAPECUT_OK;
    struct stat about;
    const bool exists = stat(path, &about) == 0;
    if (exists && S_ISDIR(about.st_mode))
        return sc_invalid("%s: %s", path, strerror(EISDIR));
    char *copy = sc_sprintf("%s", path);
    const int cause = access(exists ? path : dirname(copy), W_OK) == 0 ? 0 : errno;
    free(copy);
    return cause ? sc_invalid("%s: %s", path, strerror(cause)) : sc_refuse_overwrite(path);
}

void sc_status_show(const char *format, ...) {
    static double last;
    const bool terminal = isatty(STDERR_FILENO);
    if (last == 0)
        last = sc_now();
    if (sc_now() - last < (terminal ? TERMINAL_SECONDS : LOG_SECONDS))
        return;
    last = sc_now();
    char text[256];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (terminal)
        fprintf(stderr, "\rshapecut: %s\033[K", text);
    else
        sc_note("%s", text);
    status_is_shown = terminal;
}

void sc_status_clear(void) {
    if (status_is_shown)
        fputs("\r\033[K", stderr);
    status_is_shown = false;
}

void sc_note_rejection(const sc_problem *problem, const char *kernel, const sc_result *result) {
    sc_status_clear();
    sc_note("%s: %s%s%s: %s", sc_problem_spell(problem).text, kernel, *kernel ? ": " : "",
            sc_verdict_name(result->verdict), result->reason);
}
