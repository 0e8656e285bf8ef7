/* Preloaded, this logs each call that a shared file system would take to its server, if it is on a
 * file in $SCAVENGE_POOL, and delays it by $SLOW_MICROSECONDS. Reads and writes count as cached. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

long syscall(long number, ...);
int usleep(unsigned microseconds);

static void on_path(const char *call, const char *path) {
    const char *pool = getenv("SCAVENGE_POOL");
    if (!path || !pool || strncmp(path, pool, strlen(pool))) return;
    /* O_WRONLY | O_CREAT | O_APPEND, in the current folder or by an absolute path. */
    long log = syscall(SYS_openat, -100, getenv("SLOW_LOG"), 02101, 0600);
    syscall(SYS_write, log, call, strlen(call));
    syscall(SYS_close, log);
    int delay = atoi(getenv("SLOW_MICROSECONDS"));
    if (delay) usleep(delay);
}

static void on_descriptor(const char *call, long descriptor) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", (int)descriptor);
    syscall(SYS_readlinkat, -100, link, path, sizeof path - 1);
    on_path(call, path);
}

/* None of these takes more than six arguments, each an integer or a pointer. */
#define WRAP(name, note) \
    long wrap_##name(long a, long b, long c, long d, long e, long f) __asm__(#name); \
    long wrap_##name(long a, long b, long c, long d, long e, long f) { \
        static long (*real)(long, long, long, long, long, long); \
        if (!real) real = dlsym(RTLD_NEXT, #name); \
        note; \
        return real(a, b, c, d, e, f); \
    }
#define BY_PATH(name, path) WRAP(name, on_path(#name " ", (const char *)path))
#define BY_DESCRIPTOR(name) WRAP(name, on_descriptor(#name " ", a))

BY_PATH(mkdir, a) BY_PATH(rmdir, a) BY_PATH(rename, a) BY_PATH(unlink, a) BY_PATH(open64, a)
BY_PATH(opendir, a) BY_PATH(stat64, a) BY_PATH(lstat64, a) BY_PATH(statvfs, a) BY_PATH(access, a)
BY_PATH(openat64, b) BY_PATH(unlinkat, b) BY_PATH(statx, b)
BY_DESCRIPTOR(fsync) BY_DESCRIPTOR(fdatasync) BY_DESCRIPTOR(sync_file_range)

/* The pool passes for NFS, as a worker makes its calls to a local disk one after the other. */
int statfs64(const char *path, long *about) {
    const char *pool = getenv("SCAVENGE_POOL");
    long result = syscall(SYS_statfs, path, about);
    if (!result && pool && !strncmp(path, pool, strlen(pool))) about[0] = 0x6969;
    return (int)result;
}
