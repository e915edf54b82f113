#include "gen/support/overwrite.h"

#include "gen/support/buffer.h"

#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sc_strings inputs;

static bool same_inode(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool sc_same_file(const char *a, const char *b) {
    if (same_inode(a, b))
        return true;
    if (strcmp(last_part(a), last_part(b)) != 0)
        return false;
    char *first = sc_sprintf("%s", a), *second = sc_sprintf("%s", b);
    const bool same_folder = same_inode(dirname(first), dirname(second));
    free(first);
    free(second);
    return same_folder;
}

void sc_protect_input(const char *path) {
    pthread_mutex_lock(&lock);
    sc_strings_add(&inputs, path);
    pthread_mutex_unlock(&lock);
}

shapecut_status sc_refuse_overwrite(const char *path) {
    struct stat about;
    if (!path || (stat(path, &about) == 0 && !S_ISREG(about.st_mode)))
        return SHAPECUT_OK;
    shapecut_status status = SHAPECUT_OK;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; status == SHAPECUT_OK && i < inputs.count; i++)
        if (sc_same_file(path, inputs.items[i]))
            status = sc_invalid("%s: the output would replace %s, which this command uses; name another file",
                                path, inputs.items[i]);
    pthread_mutex_unlock(&lock);
    return status;
}
