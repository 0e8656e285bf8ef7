// What is worth a record. The keeper decides what counts, and only the plain cases are left out here.

// Past this many files, only their folders are recorded. With each further `FOLDERS_A_LEVEL`
// folders, a record stands for one more level.
#define MOST_FILES 4096
#define FOLDERS_A_LEVEL 4096
#define MOST_MISSES 1024
#define TRACKED_DESCRIPTORS 1024

static const char systems_folders[] = "/proc/\0/sys/\0/dev/\0/etc/\0/lib/\0/lib64/\0/bin/\0/sbin/\0"
                                      "/usr/lib/\0/usr/lib64/\0/usr/share/\0/usr/bin/\0/usr/sbin/\0";
static const char package_folders[] = "/site-packages/\0/dist-packages/\0/lib/python3\0";

// The files that this process has created, by descriptor. A fork has the table, but not the `owner`.
static struct { long owner; uint64_t inode; int64_t since; } created[TRACKED_DESCRIPTORS];
static uint64_t folder_changes, recent_folders[4096];

static int is_installed(const char *path) {
    if (path[0] == '/' && starts_with_any(path, systems_folders)) return 1;
    for (; *path; path++)
        if (path[0] == '/' && (path[1] == 's' || path[1] == 'd' || path[1] == 'l') && starts_with_any(path, package_folders))
            return 1;
    return 0;
}

// Puts the absolute path into `whole`, and returns whether that may be the user's.
static int make_absolute(char whole[PATH_MAX], int folder, const char *path) {
    if (is_installed(path)) return 0;
    long used = 0;
    if (path[0] != '/' && folder == AT_FDCWD) {
        used = syscall(SYS_getcwd, whole, (long)PATH_MAX) - 1;
    } else if (path[0] != '/') {
        char link[32], *digit = copy(link, "/proc/self/fd/");
        for (int rest = folder; rest > 9; rest /= 10) digit++;
        digit[1] = 0;
        for (int rest = folder; digit[0] != '/'; rest /= 10) *digit-- = (char)('0' + rest % 10);
        used = syscall(SYS_readlinkat, AT_FDCWD, link, whole, (long)PATH_MAX);
    }
    if (used < 0 || (size_t)used + length(path) + 2 > PATH_MAX) return 0;
    if (used && path[0]) whole[used++] = '/';
    copy(whole + used, path);
    return whole[0] == '/' && !(used && is_installed(whole));
}

// Puts the absolute path into `whole`, and returns the ring unless the path is of no interest.
static struct ring *locate(char whole[PATH_MAX], int folder, const char *path) {
    struct ring *shared = ring_path[0] && make_absolute(whole, folder, path) ? ring() : 0;
    return shared && !starts_with_any(whole, shared->ignored) ? shared : 0;
}

static int look_up(const char *path, struct stat *about) {
    return !syscall(SYS_newfstatat, AT_FDCWD, path, about, 0L) && S_ISREG(about->st_mode);
}

static int put_once(struct ring *shared, enum kind kind, const struct stat *about, const char *path) {
    uint64_t key = mix(hash_text(HASH_START, path, length(path)), kind);
    if (about) key = mix(mix(key, (uint64_t)nanoseconds(about->st_mtim)), (uint64_t)about->st_size);
    if (!is_new(shared, key)) return 0;
    put(shared, kind, 0, about, path);
    return 1;
}

// A key for the files of this one's ending, in the folder `levels` above it.
static uint64_t folder_key(const char *path, uint32_t levels) {
    const char *end = file_name(path), *ending = "";
    for (const char *letter = end; *letter; letter++)
        if (*letter == '.') ending = letter;
    while (--levels && end > path + 1)
        for (end--; end > path && end[-1] != '/';) end--;
    return hash_text(hash_text(HASH_START, path, (size_t)(end - path)), ending, length(ending));
}

static void note_folder_of(struct ring *shared, int folder, const char *path) {
    uint32_t levels = 1 + shared->folders / FOLDERS_A_LEVEL;
    // This is the way of every file of a large dataset, so it makes no system call for most.
    uint64_t key = mix(mix(folder_key(path, 1), shared->salt), folder_changes);
    uint64_t *recent = &recent_folders[(key >> 32) % (sizeof recent_folders / sizeof key)];
    if (*recent == key && (folder == AT_FDCWD || path[0] == '/')) return;
    *recent = key;
    char whole[PATH_MAX];
    if (locate(whole, folder, path) && is_new(shared, folder_key(whole, levels))) {
        count(&shared->folders);
        put(shared, FOLDER, levels, 0, whole);
    }
}

// With a valid cache Python opens only `__pycache__/NAME.TAG.pyc`, which stands for `NAME.py`.
static int lead_to_source(char *path) {
    char *name = (char *)file_name(path), *cache = name - length("__pycache__/");
    if (cache <= path || !after(cache - 1, "/__pycache__/")) return 0;
    while (*name && *name != '.') *cache++ = *name++;
    copy(cache, ".py");
    return 1;
}

static int64_t now(void) {
    struct timespec time = {0};
    syscall(SYS_clock_gettime, (long)CLOCK_MONOTONIC, &time);
    return nanoseconds(time);
}

__attribute__((noinline)) static void note_file(int file, int folder, const char *path, int flags) {
    char whole[PATH_MAX];
    struct stat about;
    struct ring *shared = locate(whole, folder, path);
    int reads = (flags & O_ACCMODE) == O_RDONLY;
    if (!shared || (!reads && starts_with_any(whole, shared->temporary))) return;
    if (lead_to_source(whole) ? !reads || !look_up(whole, &about) : syscall(SYS_fstat, file, &about) || !S_ISREG(about.st_mode)) return;
    if (reads) {
        if (put_once(shared, READ, &about, whole)) count(&shared->files);
    } else if (flags & O_APPEND) {
        put_once(shared, APPENDED, 0, whole);
    } else if (!(flags & (O_TRUNC | O_EXCL))) {
        put_once(shared, UPDATED, &about, whole);
    } else {
        journal(shared, 'C', about.st_ino, whole);
        put(shared, CREATED, (uint32_t)file, &about, whole);
        if (file >= TRACKED_DESCRIPTORS) {
            put(shared, HANDED_ON, 0, &about, "");
            return;
        }
        created[file].inode = about.st_ino;
        created[file].since = now();
        created[file].owner = syscall(SYS_getpid);
    }
}

static int is_doubted(const struct ring *shared, const char *path) {
    if (!shared->has_doubts) return 0;
    uint64_t bit = hash_text(HASH_START, file_name(path), length(file_name(path))) % (sizeof shared->doubted * 8);
    return shared->doubted[bit / 8] >> bit % 8 & 1;
}

// Notes a look at a file, which was there or else has left `errno`.
static void note_look(int is_there, int folder, const char *path) {
    int error = errno;
    struct ring *shared = (is_there || error == ENOENT) && path && path[0] && !is_installed(path) ? ring() : 0;
    if (shared && (is_there ? is_doubted(shared, path) : shared->misses < MOST_MISSES)) {
        char whole[PATH_MAX];
        if (locate(whole, folder, path) && put_once(shared, is_there ? LOOKED_AT : MISSED, 0, whole) && !is_there)
            count(&shared->misses);
    }
    errno = error;
}

static int note_open(int file, int folder, const char *path, int flags) {
    int error = errno;
    if (file < 0) note_look(0, folder, path);
    if (file < 0 || flags & (O_PATH | O_DIRECTORY)) return file;
    int is_summed = mapped && mapped->files >= MOST_FILES && (flags & O_ACCMODE) == O_RDONLY;
    if (is_summed) note_folder_of(mapped, folder, path);
    if (is_summed ? is_doubted(mapped, path) : !is_installed(path)) note_file(file, folder, path, flags);
    errno = error;
    return file;
}

// Notes that this descriptor is closed, or has a copy whose closing will not be seen.
static void note_release(int file, enum kind how) {
    if (file < 0 || file >= TRACKED_DESCRIPTORS || !created[file].owner) return;
    int error = errno;
    if (created[file].owner == syscall(SYS_getpid)) {
        struct stat about = {.st_ino = created[file].inode};
        created[file].owner = 0;
        put(mapped, how, 0, &about, "");
        // The keeper may have told the journal that it is open.
        if (how == CLOSED && now() - created[file].since > 50000000) journal(mapped, 'F', about.st_ino, "");
    }
    errno = error;
}

// Notes a file or folder by its path alone.
static void note_path(enum kind kind, int folder, const char *path) {
    int error = errno;
    char whole[PATH_MAX];
    struct stat about;
    struct ring *shared = locate(whole, folder, path);
    if (shared && !syscall(SYS_newfstatat, AT_FDCWD, whole, &about, 0L)) {
        if (kind == RENAMED)
            put(shared, kind, 0, &about, whole);
        else if (kind == LISTED ? shared->files < MOST_FILES : S_ISREG(about.st_mode))
            if (put_once(shared, kind, &about, whole) && kind == LISTED) count(&shared->files);
    }
    errno = error;
}
