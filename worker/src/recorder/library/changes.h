// The log of what a saved task changes in place, by which a restore takes later changes back.
//
// A path is logged before its first change of each kind. `workspace/images/changes.rs` reads the log.

// The file is in the task's own /dev/shm, so it goes back in time with the task. `saver/mounts.rs` makes it.
#define ANNOUNCED_FILE "/dev/shm/.scavenge/announced"
#define ANNOUNCED_SLOTS 65536u

enum change { OVERWRITE = 'W', APPEND = 'A', UPDATE = 'U', MOVE = 'R', MAKE_FOLDER = 'D' };

struct announced {
    // The log's path, and the start of the paths that are left out of it.
    char log[PATH_MAX], ignored[PATH_MAX];
    uint64_t keys[ANNOUNCED_SLOTS];
};

static struct announced *announced(void) {
    static struct announced *known;
    struct announced *table = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
    long file = table ? -1 : syscall(SYS_openat, AT_FDCWD, ANNOUNCED_FILE, O_RDWR | O_CLOEXEC);
    if (file < 0) return table;
    long map = syscall(SYS_mmap, 0L, sizeof *table, (long)(PROT_READ | PROT_WRITE), (long)MAP_SHARED, file, 0L);
    syscall(SYS_close, file);
    if (map == -1) return 0;
    __atomic_store_n(&known, (struct announced *)map, __ATOMIC_RELEASE);
    return (struct announced *)map;
}

static char *spell(char *to, uint64_t number) {
    if (number > 9) to = spell(to, number / 10);
    *to++ = (char)('0' + number % 10);
    return to;
}

// A line is the change's letter, the file's size and time if it is there, and its path.
static void log_change(const struct announced *table, enum change change, const char *path) {
    struct stat about;
    char head[48] = {(char)change}, *end = head + 1;
    if (!syscall(SYS_newfstatat, AT_FDCWD, path, &about, 0L)) {
        if (!S_ISREG(about.st_mode) && change != MOVE && change != MAKE_FOLDER) return;
        end = spell(copy(spell(end, (uint64_t)about.st_size), " "), (uint64_t)nanoseconds(about.st_mtim));
    }
    long file = syscall(SYS_openat, AT_FDCWD, table->log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return;
    struct iovec parts[] = {{head, (size_t)(end - head)}, {(void *)path, length(path) + 1}};
    syscall(SYS_writev, file, parts, 2L);
    syscall(SYS_close, file);
}

__attribute__((noinline)) static void announce(enum change change, int folder, const char *path) {
    int error = errno;
    char whole[PATH_MAX];
    struct announced *table = path && make_absolute(whole, folder, path) ? announced() : 0;
    if (table && !after(whole, table->ignored)) {
        uint64_t key = mix(hash_text(HASH_START, whole, length(whole)), change) | 1;
        uint64_t *slot = &table->keys[(key >> 32) % ANNOUNCED_SLOTS];
        // A key that has lost its slot is logged twice, which does no harm.
        if (__atomic_load_n(slot, __ATOMIC_RELAXED) != key) log_change(table, change, whole);
        __atomic_store_n(slot, key, __ATOMIC_RELAXED);
    }
    errno = error;
}

static void announce_open(int folder, const char *path, int flags) {
    if ((flags & O_ACCMODE) == O_RDONLY || flags & (O_PATH | O_DIRECTORY)) return;
    announce(flags & (O_TRUNC | O_EXCL) ? OVERWRITE : flags & O_APPEND ? APPEND : UPDATE, folder, path);
}

HOOK(int, mkdir, (const char *path, unsigned mode), -1, announce(MAKE_FOLDER, AT_FDCWD, path); return real(path, mode);)
HOOK(int, mkdirat, (int folder, const char *path, unsigned mode), -1,
     announce(MAKE_FOLDER, folder, path); return real(folder, path, mode);)
