// Keeping a process in a state that CRIU can save without root, and that is right on another node.

#include <linux/memfd.h>

// This has the task's first list of GPUs and its present one, each closed with a NUL.
#define DEVICES_FILE "/dev/shm/.scavenge/node/devices"
#define LONGEST_LISTS 4096

// The C library maps a new semaphore under a name that it then deletes, and CRIU cannot read such a
// mapping. Opened again, it is mapped under its lasting name.
HOOK(void *, sem_open, (const char *name, int flags, ...), NULL,
     if (!(flags & O_CREAT)) return real(name, flags);
     va_list rest;
     va_start(rest, flags);
     unsigned mode = va_arg(rest, unsigned), value = va_arg(rest, unsigned);
     va_end(rest);
     void *made = real(name, flags, mode, value);
     if (!made || !next[NEXT_sem_close]) return made;
     ((int (*)(void *))next[NEXT_sem_close])(made);
     return real(name, 0);)

// For the same reason, a semaphore's file is only moved out of sight. It goes with the task's /dev/shm.
EXPORTED int hook_sem_unlink(const char *name) __asm__("sem_unlink");
int hook_sem_unlink(const char *name) {
    char from[NAME_MAX + 32], to[96];
    struct stat about;
    while (*name == '/') name++;
    if (length(name) > NAME_MAX) return errno = ENAMETOOLONG, -1;
    copy(copy(from, "/dev/shm/sem."), name);
    if (syscall(SYS_newfstatat, AT_FDCWD, from, &about, 0L)) return -1;
    // Inode numbers start again after a restore, and the clock does not.
    *spell(copy(spell(copy(to, "/dev/shm/.scavenge/semaphore."), about.st_ino), "."), (uint64_t)now()) = 0;
    return (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0L);
}

// CRIU would restore a memfd's mapping and its descriptor as two things. A file with no name is
// saved whole, but cannot be sealed.
EXPORTED int hook_memfd_create(const char *name, unsigned flags) __asm__("memfd_create");
int hook_memfd_create(const char *name, unsigned flags) {
    (void)name;
    return (int)syscall(SYS_openat, AT_FDCWD, "/dev/shm", O_TMPFILE | O_RDWR | (flags & MFD_CLOEXEC ? O_CLOEXEC : 0), 0700);
}

static int is_of_a_gpu(int descriptors, const char *number) {
    char target[PATH_MAX];
    long size = syscall(SYS_readlinkat, descriptors, number, target, sizeof target - 1);
    target[size < 0 ? 0 : size] = 0;
    for (const char *rest = target; *rest; rest++)
        if (after(rest, "/dev/nvidia")) return 1;
    return 0;
}

// A fork cannot use its parent's CUDA, and the descriptors that it inherits would block every save.
static void leave_the_gpus(void) {
    int error = errno, folder = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY);
    long nothing = syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR), size;
    struct entry { uint64_t inode, offset; unsigned short size; char kind, name[]; } *entry;
    uint64_t listing[256];
    while (folder >= 0 && (size = syscall(SYS_getdents64, folder, listing, sizeof listing)) > 0)
        for (long at = 0; at < size; at += entry->size) {
            entry = (void *)((char *)listing + at);
            long file = 0;
            for (const char *digit = entry->name; *digit; digit++) file = file * 10 + *digit - '0';
            if (is_of_a_gpu(folder, entry->name)) syscall(SYS_dup3, nothing, file, (long)O_CLOEXEC);
        }
    syscall(SYS_close, nothing);
    syscall(SYS_close, folder);
    errno = error;
}

HOOK(int, fork, (void), -1, int child = real(); if (!child) leave_the_gpus(); return child;)

static const char *next_token(const char *list) {
    while (*list && *list++ != ',') {}
    return list;
}

static int is_same_token(const char *one, const char *other) {
    for (; *one && *one != ',' && *one == *other; one++) other++;
    return (!*one || *one == ',') && (!*other || *other == ',');
}

// A restored task has the variables of its first node. What starts CUDA now must get today's GPUs.
static char *present_devices(char *wanted) {
    static char answer[LONGEST_LISTS];
    char lists[LONGEST_LISTS] = {0}, *end = answer;
    int error = errno;
    long file = syscall(SYS_openat, AT_FDCWD, DEVICES_FILE, O_RDONLY | O_CLOEXEC);
    syscall(SYS_read, file, lists, sizeof lists - 2);
    syscall(SYS_close, file);
    errno = error;
    const char *first = lists, *present = lists + length(lists) + 1;
    if (equals(first, present)) return wanted;
    for (const char *token = wanted; *token; token = next_token(token)) {
        const char *old = first, *new = present;
        for (; *old && !is_same_token(old, token); old = next_token(old)) new = next_token(new);
        if (end > answer) *end++ = ',';
        for (new = *old ? new : token; *new && *new != ','; new++) {
            if (end > answer + sizeof answer - 4) return wanted;
            *end++ = *new;
        }
        if (end > answer + sizeof answer - 4) return wanted;
    }
    *end = 0;
    return answer;
}

HOOK(char *, getenv, (const char *name), NULL,
     char *value = real(name);
     return value && equals(name, "CUDA_VISIBLE_DEVICES") ? present_devices(value) : value;)
