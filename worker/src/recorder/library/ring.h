// The file that an attempt's processes share with their keeper. `ring.rs` is its other end.
//
// It is mapped, so a record takes no system call and no descriptor, and outlasts a kill.

#define RING_BYTES (2u << 20)
#define SLOTS 32768u

enum kind { READ = 1, LISTED, FOLDER, CREATED, APPENDED, UPDATED, RENAMED, CLOSED, HANDED_ON,
            MISSED, LOOKED_AT, PROGRAM, LOADED_LATE, ARGUMENT, UNWATCHED };

struct record {
    uint32_t kind, size;
    int32_t process;
    uint32_t detail;
    uint64_t inode, bytes;
    int64_t modified, changed;
    char path[];
};

struct ring {
    uint64_t written, drained;
    uint32_t is_full, files, folders, misses;
    // This differs for each attempt, so that `seen` need not be emptied.
    uint64_t salt;
    uint32_t has_doubts, slots_taken;
    // A bit for each file name that the keeper wants to hear of when it is only looked at.
    uint8_t doubted[464];
    char journal[3584];
    // The folders whose files are of no interest, as `starts_with_any` takes them.
    char ignored[6144];
    // The folders of which only reads are.
    char temporary[6144];
    uint64_t seen[SLOTS];
    // A record that starts near the end runs on into the room after it.
    char records[RING_BYTES + 8192];
};

static char ring_path[PATH_MAX];
static struct ring *mapped;

// Most short commands have nothing to record, so the file is mapped only when needed.
static struct ring *ring(void) {
    struct ring *known = __atomic_load_n(&mapped, __ATOMIC_ACQUIRE);
    if (known || !ring_path[0]) return known;
    long file = syscall(SYS_openat, AT_FDCWD, ring_path, O_RDWR | O_CLOEXEC);
    if (file < 0) return 0;
    long map = syscall(SYS_mmap, 0L, sizeof *known, (long)(PROT_READ | PROT_WRITE), (long)MAP_SHARED, file, 0L);
    syscall(SYS_close, file);
    if (map == -1) return 0;
    __atomic_store_n(&mapped, (struct ring *)map, __ATOMIC_RELEASE);
    return (struct ring *)map;
}

static uint32_t count(uint32_t *counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }

// Whether no process of the attempt has asked about this key yet.
static int is_new(struct ring *shared, uint64_t key) {
    key = mix(key ^ key >> 29, shared->salt) | 1;
    for (unsigned step = 0; step < 32; step++) {
        uint64_t *slot = &shared->seen[((key >> 32) + step) % SLOTS], held = 0;
        if (__atomic_compare_exchange_n(slot, &held, key, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
            count(&shared->slots_taken);
            return 1;
        }
        if (held == key) return 0;
    }
    return 1;
}

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec);
}

static void put(struct ring *shared, enum kind kind, uint32_t detail, const struct stat *about, const char *path) {
    uint32_t size = (uint32_t)(sizeof(struct record) + length(path) + 8) & ~7u;
    uint64_t start = __atomic_load_n(&shared->written, __ATOMIC_RELAXED);
    do {
        if (start + size - __atomic_load_n(&shared->drained, __ATOMIC_ACQUIRE) > RING_BYTES) {
            shared->is_full = 1;
            return;
        }
    } while (!__atomic_compare_exchange_n(&shared->written, &start, start + size, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    struct record *record = (void *)&shared->records[start % RING_BYTES];
    record->size = size;
    record->process = (int32_t)syscall(SYS_getpid);
    record->detail = detail;
    if (about) {
        record->inode = about->st_ino;
        record->bytes = (uint64_t)about->st_size;
        record->modified = nanoseconds(about->st_mtim);
        record->changed = nanoseconds(about->st_ctim);
    }
    copy(record->path, path);
    __atomic_store_n(&record->kind, kind, __ATOMIC_RELEASE);
}

// Adds a line to the journal in the pool, which outlasts this node. `journal.rs` reads it.
static void journal(struct ring *shared, char letter, uint64_t inode, const char *path) {
    uint64_t limits[2];
    // Writing past a limit on the size of files would kill the program.
    if (!shared->journal[0] || syscall(SYS_prlimit64, 0L, (long)RLIMIT_FSIZE, 0L, limits) || limits[0] < 1u << 30) return;
    long file = syscall(SYS_openat, AT_FDCWD, shared->journal, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return;
    struct iovec parts[] = {{&letter, 1}, {&inode, sizeof inode}, {(void *)path, length(path) + 1}};
    syscall(SYS_writev, file, parts, 3L);
    syscall(SYS_close, file);
}
