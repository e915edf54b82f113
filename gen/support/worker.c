/* Parent and child talk over a socket. A message is two 64-bit sizes, then that much JSON and payload. */
#include "gen/support/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { CHILD_SOCKET = 3, SECONDS_TO_END = 5 };

struct sc_worker {
    pid_t process; /* which leads a group of its own; 0 once it has been reaped */
    int socket;
};

/* A socket, and the time by which the whole exchange must be over. */
typedef struct {
    int socket;
    double deadline;
} channel;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool await(channel line, short events) {
    for (;;) {
        const double left = fmax(line.deadline - now(), 0);
        struct pollfd wanted = {.fd = line.socket, .events = events};
        if (poll(&wanted, 1, (int)ceil(fmin(left, 60) * 1e3)) > 0)
            return true;
        if (left == 0)
            return false;
    }
}

static bool send_bytes(channel line, const char *data, size_t size) {
    while (size && await(line, POLLOUT)) {
        const ssize_t sent = send(line.socket, data, size, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0 && errno != EINTR && errno != EAGAIN)
            break;
        if (sent > 0) {
            data += sent;
            size -= (size_t)sent;
        }
    }
    return !size;
}

static bool receive_bytes(channel line, uint64_t size, sc_buffer *bytes) {
    char piece[1 << 16];
    while (size && await(line, POLLIN)) {
        const ssize_t got = recv(line.socket, piece, size < sizeof piece ? size : sizeof piece, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN))
            break;
        if (got > 0) {
            sc_buffer_append(bytes, piece, (size_t)got);
            size -= (uint64_t)got;
        }
    }
    return !size;
}

static bool send_message(channel line, const sc_message *message) {
    char *text = message->fields ? json_dumps(message->fields, JSON_COMPACT) : strdup("{}");
    const uint64_t sizes[] = {text ? strlen(text) : 0, message->payload.size};
    const bool sent = text && send_bytes(line, (const char *)sizes, sizeof sizes) &&
                      send_bytes(line, text, sizes[0]) && send_bytes(line, message->payload.data, sizes[1]);
    free(text);
    return sent;
}

static bool receive_message(channel line, sc_message *message) {
    *message = (sc_message){0};
    uint64_t sizes[2];
    sc_buffer head = {0}, text = {0};
    if (receive_bytes(line, sizeof sizes, &head)) {
        memcpy(sizes, head.data, sizeof sizes);
        if (receive_bytes(line, sizes[0], &text) && receive_bytes(line, sizes[1], &message->payload))
            message->fields = json_loadb(text.data, text.size, 0, NULL);
    }
    sc_buffer_free(&head);
    sc_buffer_free(&text);
    if (!message->fields)
        sc_message_free(message);
    return message->fields != NULL;
}

void sc_message_free(sc_message *message) {
    json_decref(message->fields);
    sc_buffer_free(&message->payload);
    *message = (sc_message){0};
}

/* In a group of its own the child misses the terminal's Ctrl-C, and can be killed with all that it started.
 * Whatever it prints goes to standard error, since standard output is for data. */
static int spawn(const char *role, int socket, pid_t *process) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, socket, CHILD_SOCKET);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const char *const arguments[] = {"shapecut", "worker", role, NULL};
    const int error =
        posix_spawn(process, "/proc/self/exe", &files, &attributes, (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

shapecut_status sc_worker_start(const char *role, sc_worker **worker) {
    *worker = NULL;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return sc_fail(SHAPECUT_ERROR_IO, "cannot start a worker process: %s", strerror(errno));
    pid_t process = 0;
    const int error = spawn(role, ends[1], &process);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        return sc_fail(SHAPECUT_ERROR_IO, "cannot start a worker process: %s", strerror(error));
    }
    *worker = sc_allocate(1, sizeof **worker);
    **worker = (sc_worker){process, ends[0]};
    return SHAPECUT_OK;
}

/* Returns the wait status, which is the child's own if it was already on its way out. */
static int reap(sc_worker *worker) {
    int status = 0;
    kill(-worker->process, SIGKILL);
    while (waitpid(worker->process, &status, 0) < 0 && errno == EINTR)
        continue;
    worker->process = 0;
    return status;
}

void sc_worker_stop(sc_worker *worker) {
    if (!worker)
        return;
    if (worker->process) {
        /* An idle child gets to clean up after itself. Its end of the socket closes when it exits. */
        shutdown(worker->socket, SHUT_WR);
        await((channel){worker->socket, now() + SECONDS_TO_END}, POLLIN);
        reap(worker);
    }
    close(worker->socket);
    free(worker);
}

void sc_worker_interrupt(sc_worker *worker) {
    shutdown(worker->socket, SHUT_RDWR);
}

sc_worker_outcome sc_worker_ask(sc_worker *worker, const sc_message *request, double seconds,
                                sc_message *reply) {
    *reply = (sc_message){0};
    if (!worker->process) {
        sc_set_error("the worker process has ended");
        return SC_WORKER_CRASHED;
    }
    const channel line = {worker->socket, now() + seconds};
    if (send_message(line, request) && receive_message(line, reply))
        return SC_WORKER_ANSWERED;
    const bool late = now() >= line.deadline;
    const int status = reap(worker);
    if (late)
        sc_set_error("the worker process gave no answer in %g s", seconds);
    else if (WIFSIGNALED(status))
        sc_set_error("the worker process died of signal %d (%s)", WTERMSIG(status),
                     strsignal(WTERMSIG(status)));
    else
        sc_set_error("the worker process ended with exit code %d", WEXITSTATUS(status));
    return late ? SC_WORKER_TIMED_OUT : SC_WORKER_CRASHED;
}

/* Ends a child that is stuck in its work when the parent goes. PR_SET_PDEATHSIG will not do: it follows the
 * parent's thread, not its process. The short delay lets short work remove its temporary files. */
static void *watch_parent(void *) {
    const struct timespec grace = {.tv_nsec = 500000000};
    await((channel){CHILD_SOCKET, INFINITY}, 0);
    nanosleep(&grace, NULL);
    kill(-getpid(), SIGKILL);
    _Exit(1);
}

int sc_worker_serve(void (*answer)(void *state, const sc_message *request, sc_message *reply), void *state) {
    struct stat about;
    if (fstat(CHILD_SOCKET, &about) != 0 || !S_ISSOCK(about.st_mode)) {
        fputs("shapecut: workers are started by shapecut itself; see 'shapecut --help'\n", stderr);
        return 2;
    }
    fcntl(CHILD_SOCKET, F_SETFD, FD_CLOEXEC);
    signal(SIGINT, SIG_IGN);
    signal(SIGTTOU, SIG_IGN);
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, watch_parent, NULL) != 0)
        return 1;
    pthread_detach(watcher);
    const channel line = {CHILD_SOCKET, INFINITY};
    sc_message request;
    for (bool heard = true; heard && receive_message(line, &request);) {
        sc_message reply = {.fields = json_object()};
        answer(state, &request, &reply);
        heard = send_message(line, &reply);
        sc_message_free(&reply);
        sc_message_free(&request);
    }
    return 0;
}
