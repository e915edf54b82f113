#include "gen/support/files.h"

#include "gen/support/overwrite.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static shapecut_status failed(const char *path) {
    return sc_fail(SHAPECUT_ERROR_IO, "%s: %s", path, strerror(errno));
}

shapecut_status sc_file_read(const char *path, size_t most, sc_buffer *contents) {
    sc_protect_input(path);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return failed(path);
    char piece[1 << 16];
    struct stat about;
    const bool too_large = fstat(file, &about) == 0 && S_ISREG(about.st_mode) && (size_t)about.st_size > most;
    size_t total = too_large ? (size_t)about.st_size : 0;
    ssize_t got = 1;
    while (total <= most && (got > 0 || (got < 0 && errno == EINTR))) {
        got = read(file, piece, sizeof piece);
        if (got >= 0) {
            sc_buffer_append(contents, piece, (size_t)got);
            total += (size_t)got;
        }
    }
    shapecut_status status = got < 0 ? failed(path) : SHAPECUT_OK;
    if (total > most)
        status = sc_invalid("%s: the file is larger than the limit of %zu bytes", path, most);
    close(file);
    return status;
}

/* Closes the file in any case. */
static bool write_and_close(int file, const char *data, size_t size) {
    while (size) {
        const ssize_t wrote = write(file, data, size);
        if (wrote < 0 && errno == EINTR)
            continue;
        if (wrote <= 0)
            break;
        data += wrote;
        size -= (size_t)wrote;
    }
    const int cause = errno;
    const bool closed = close(file) == 0;
    if (size)
        errno = cause;
    return closed && !size;
}

/* Renaming would replace a device, a pipe or a link itself, so those are written through. */
static shapecut_status write_in_place(const char *path, const void *data, size_t size) {
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return file >= 0 && write_and_close(file, data, size) ? SHAPECUT_OK : failed(path);
}

shapecut_status sc_file_write(const char *path, const void *data, size_t size) {
    struct stat about;
    if (lstat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return write_in_place(path, data, size);
    unsigned long long unique = 0; /* machines that share a folder also share process ids */
    if (getentropy(&unique, sizeof unique) != 0)
        return failed(path);
    char *partial = sc_sprintf("%s.%016llx.part", path, unique);
    const int file = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    shapecut_status status = SHAPECUT_OK;
    if (file < 0 || !write_and_close(file, data, size) || rename(partial, path) != 0) {
        status = failed(path);
        unlink(partial);
    }
    free(partial);
    return status;
}

shapecut_status sc_output_write(const char *path, const sc_buffer *contents) {
    SC_TRY(sc_refuse_overwrite(path));
    return sc_file_write(path, contents->data, contents->size);
}

shapecut_status sc_folder_make(const char *path) {
    shapecut_status status = SHAPECUT_OK;
    for (size_t end = 1; status == SHAPECUT_OK && end <= strlen(path); end++) {
        if (path[end] && path[end] != '/')
            continue;
        char *part = sc_sprintf("%.*s", (int)end, path);
        if (mkdir(part, 0777) != 0 && errno != EEXIST)
            status = failed(part);
        free(part);
    }
    return status;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    remove(path);
    return 0;
}

void sc_folder_remove(const char *path) {
    enum { OPEN_FOLDERS = 8 };
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

shapecut_status sc_folder_list(const char *path, sc_strings *names) {
    struct dirent **entries = NULL;
    const int count = scandir(path, &entries, is_visible, by_bytes);
    if (count < 0)
        return failed(path);
    for (int i = 0; i < count; i++) {
        sc_strings_add(names, entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    return SHAPECUT_OK;
}

char *sc_data_path(const char *name) {
    char *prefix = realpath("/proc/self/exe", NULL);
    for (int up = 0; prefix && up < 2 && strrchr(prefix, '/'); up++)
        *strrchr(prefix, '/') = '\0';
    char *path = sc_sprintf("%s/share/shapecut/%s", prefix ? prefix : ".", name);
    free(prefix);
    return path;
}
