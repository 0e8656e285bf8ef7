// A stand-in for libcuda's checkpoint calls, written from NVIDIA's reference for the driver API.
//
// $CUDA_STAND_IN is a folder with dev/nvidiactl, and a file `cards` with a letter for each card. A card's
// memory is a file there, which no dump holds. A process that uses a card has a thread that takes the
// calls of other processes. While a file `fail.CALL` exists, that call fails.

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, ILLEGAL_STATE = 401, NOT_SUPPORTED = 801 };
enum state { RUNNING, LOCKED, CHECKPOINTED };
struct pair { char old[16], new[16]; };
struct restore_arguments { struct pair *pairs; unsigned count; char reserved[52]; };

static char folder[900], all[16], visible[16];
static int is_started, control = -1, memory = -1;
static char card, cards_then[16];
static unsigned long long in_host;
static enum state state;
static pthread_mutex_t calls = PTHREAD_MUTEX_INITIALIZER;

static void read_text(const char *path, char *text, size_t size) {
    int file = open(path, O_RDONLY);
    memset(text, 0, size);
    if (read(file, text, size - 1) < 0) text[0] = 0;
    close(file);
}

static void write_text(const char *path, const char *text) {
    char draft[1100];
    snprintf(draft, sizeof draft, "%s.draft", path);
    FILE *file = fopen(draft, "w");
    fputs(text, file), fclose(file), rename(draft, path);
}

static void read_cards(void) {
    char path[1000];
    snprintf(path, sizeof path, "%s/cards", folder);
    read_text(path, all, sizeof all);
}

static void attach(void) {
    char path[1000];
    snprintf(path, sizeof path, "%s/dev/nvidiactl", folder);
    control = open(path, O_RDONLY);
    memory = open(folder, O_TMPFILE | O_RDWR, 0600);
    snprintf(path, sizeof path, "%s/.cache/cards", getenv("HOME"));
    FILE *record = fopen(path, "a");
    if (record) fprintf(record, "%c\n", card), fclose(record);
}

// A move names every card that the process saw, and each goes to one that is here.
static int move(const char *pairs) {
    read_cards();
    if (!pairs[0]) return strcmp(all, cards_then) ? INVALID_VALUE : 0;
    if (strlen(pairs) != 2 * strlen(cards_then)) return INVALID_VALUE;
    char target = 0;
    for (const char *pair = pairs; *pair; pair += 2) {
        if (!strchr(cards_then, pair[0]) || !strchr(all, pair[1])) return INVALID_VALUE;
        if (pair[0] == card) target = pair[1];
    }
    card = target;
    return 0;
}

static int answer(const char *request) {
    const enum state needed[] = {['L'] = RUNNING, ['C'] = LOCKED, ['R'] = CHECKPOINTED, ['U'] = LOCKED};
    if (state != needed[(int)request[0]]) return ILLEGAL_STATE;
    if (request[0] == 'L') pthread_mutex_lock(&calls), state = LOCKED;
    if (request[0] == 'U') state = RUNNING, pthread_mutex_unlock(&calls);
    if (request[0] == 'C') {
        if (pread(memory, &in_host, 8, 0) < 0) return INVALID_VALUE;
        close(memory), close(control), strcpy(cards_then, all), state = CHECKPOINTED;
    }
    if (request[0] == 'R') {
        if (move(request + 1)) return INVALID_VALUE;
        attach(), state = LOCKED;
        if (pwrite(memory, &in_host, 8, 0) < 0) return INVALID_VALUE;
    }
    return 0;
}

static void mailbox(char path[64], int pid, const char *kind) { snprintf(path, 64, "/dev/shm/.cuda.%d.%s", pid, kind); }

static void *serve(void *nothing) {
    char requests[64], answers[64], text[64];
    mailbox(requests, getpid(), "request"), mailbox(answers, getpid(), "answer");
    for (;; usleep(2000)) {
        if (access(requests, F_OK)) continue;
        read_text(requests, text, sizeof text), unlink(requests);
        snprintf(text, sizeof text, "%d", answer(text));
        write_text(answers, text);
    }
    return nothing;
}

int cuCheckpointProcessGetRestoreThreadId(int pid, int *thread) {
    char path[64];
    mailbox(path, pid, "thread");
    *thread = pid;
    return !is_started || access(path, F_OK) ? NOT_INITIALIZED : 0;
}

static int ask(int pid, const char *name, const char *request, const char *reserved, size_t size) {
    char path[1000], text[16];
    if (cuCheckpointProcessGetRestoreThreadId(pid, &(int){0})) return NOT_INITIALIZED;
    while (size--)
        if (reserved[size]) return INVALID_VALUE;
    snprintf(path, sizeof path, "%s/fail.%s", folder, name);
    if (!access(path, F_OK)) return NOT_SUPPORTED;
    mailbox(path, pid, "request"), write_text(path, request), mailbox(path, pid, "answer");
    while (access(path, F_OK)) usleep(1000);
    read_text(path, text, sizeof text), unlink(path);
    return atoi(text);
}

int cuCheckpointProcessLock(int pid, char *arguments) { return ask(pid, "Lock", "L", arguments + 4, 60); }
int cuCheckpointProcessCheckpoint(int pid, char *arguments) { return ask(pid, "Checkpoint", "C", arguments, 64); }
int cuCheckpointProcessUnlock(int pid, char *arguments) { return ask(pid, "Unlock", "U", arguments, 64); }
int cuCheckpointProcessRestore(int pid, struct restore_arguments *arguments) {
    char request[40] = "R";
    for (unsigned at = 0; at < arguments->count; at++)
        request[1 + 2 * at] = arguments->pairs[at].old[0], request[2 + 2 * at] = arguments->pairs[at].new[0];
    return ask(pid, "Restore", request, arguments->reserved, sizeof arguments->reserved);
}

int cuInit(unsigned flags) {
    snprintf(folder, sizeof folder, "%s", getenv("CUDA_STAND_IN"));
    read_cards();
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list) strcpy(visible, all);
    for (int count = 0; list && *list; list++)
        if (*list != ',') visible[count++] = all[*list - '0'];
    is_started = 1;
    return 0;
}

int cuDeviceGet(int *device, int at) { return *device = at, (size_t)at < strlen(visible) ? 0 : INVALID_DEVICE; }
int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, visible[device], 16), 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemAlloc_v2(unsigned long long *address, size_t size) { return *address = 0, 0; }

int cuDevicePrimaryCtxRetain(void **context, int device) {
    char path[64];
    card = visible[device], attach();
    mailbox(path, getpid(), "thread"), write_text(path, "");
    return pthread_create(&(pthread_t){0}, 0, serve, 0);
}

int cuMemcpyHtoD_v2(unsigned long long address, const void *from, size_t size) {
    pthread_mutex_lock(&calls);
    int failed = pwrite(memory, from, size, (off_t)address) < 0;
    return pthread_mutex_unlock(&calls), failed;
}

int cuMemcpyDtoH_v2(void *to, unsigned long long address, size_t size) {
    pthread_mutex_lock(&calls);
    int failed = pread(memory, to, size, (off_t)address) < 0;
    return pthread_mutex_unlock(&calls), failed;
}
