// The library that is preloaded into a task's processes, and records which files they use.
//
// Each hook calls the function that it stands before, and returns its outcome and its errno. Nothing
// here allocates, locks, prints or keeps a descriptor, so it is safe in a signal handler, after
// fork and in a child of vfork. It is linked against nothing, and so asks for no version of glibc.

#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "text.h"
#include "next.h"
#include "ring.h"
#include "notes.h"
#include "exec.h"

int fileno(void *stream);

static int is_ready;
static long first_process;

// Another library's constructor may call a hook before ours has run.
static void get_ready(void) {
    if (__atomic_load_n(&is_ready, __ATOMIC_ACQUIRE)) return;
    find_next_functions();
    __atomic_store_n(&is_ready, 1, __ATOMIC_RELEASE);
}

// The loader opens libraries by calls of its own, which no hook sees.
static int note_library(struct dl_phdr_info *object, size_t size, void *kind) {
    (void)size;
    const char *path = object->dlpi_name;
    if (!path || file_name(path) == path) return 0;
    if (!equals(file_name(path), LIBRARY_NAME))
        note_path(*(enum kind *)kind, AT_FDCWD, path);
    else if (!library_path[0] && length(path) < PATH_MAX)
        copy(library_path, path);
    return 0;
}

__attribute__((constructor)) static void begin(void) {
    int error = errno;
    get_ready();
    const char *path = value_in(environ, RING_VARIABLE), *program = (const char *)getauxval(AT_EXECFN);
    // What Scavenge's own commands read, such as the script of a task that they add, is not this task's.
    if (path && length(path) < PATH_MAX && program && !equals(file_name(program), "scavenge")) {
        copy(ring_path, path);
        note_path(PROGRAM, AT_FDCWD, program);
        first_process = syscall(SYS_getpid);
    }
    dl_iterate_phdr(note_library, &(enum kind){PROGRAM});
    errno = error;
}

// In a fork, a thread that is gone may have left the list of libraries locked.
__attribute__((destructor)) static void end(void) {
    if (first_process == syscall(SYS_getpid)) dl_iterate_phdr(note_library, &(enum kind){LOADED_LATE});
}

#define EXPORTED __attribute__((visibility("default")))

// Defines `name`, in whose body `real` is the function that it stands before. The label keeps the
// headers' own declarations and renamings out of it.
#define HOOK(type, name, parameters, failure, ...) \
    EXPORTED type hook_##name parameters __asm__(#name); \
    type hook_##name parameters { \
        get_ready(); \
        type(*real) parameters = (type(*) parameters)next[NEXT_##name]; \
        if (!real) return errno = ENOSYS, failure; \
        __VA_ARGS__ \
    }

#define TAKE_MODE \
    va_list rest; \
    va_start(rest, flags); \
    unsigned mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, unsigned) : 0; \
    va_end(rest);

#ifdef SAVING
#include "changes.h"
#include "saving.h"
#else
#define announce_open(folder, path, flags) (void)0
#define announce(change, folder, path) (void)0
#endif

static int flags_of(const char *mode) {
    int flags = mode[0] == 'r' ? O_RDONLY : O_WRONLY | (mode[0] == 'a' ? O_APPEND : O_TRUNC);
    for (; *mode && *mode != ','; mode++)
        if (*mode == '+') flags = (flags & ~O_ACCMODE) | O_RDWR;
    return flags;
}

static void *note_stream(void *stream, const char *path, const char *mode) {
    int error = errno;
    if (path) note_open(stream ? fileno(stream) : -1, AT_FDCWD, path, flags_of(mode));
    errno = error;
    return stream;
}

#define OPEN(call, folder, flags) announce_open(folder, path, flags); return note_open(call, folder, path, flags);
#define OPEN_STREAM(call) announce_open(AT_FDCWD, path, flags_of(mode)); return note_stream(call, path, mode);
#define OPENS(ending) \
    HOOK(int, open##ending, (const char *path, int flags, ...), -1, \
         TAKE_MODE OPEN(real(path, flags, mode), AT_FDCWD, flags)) \
    HOOK(int, openat##ending, (int folder, const char *path, int flags, ...), -1, \
         TAKE_MODE OPEN(real(folder, path, flags, mode), folder, flags)) \
    HOOK(int, __open##ending##_2, (const char *path, int flags), -1, \
         OPEN(real(path, flags), AT_FDCWD, flags)) \
    HOOK(int, __openat##ending##_2, (int folder, const char *path, int flags), -1, \
         OPEN(real(folder, path, flags), folder, flags)) \
    HOOK(int, creat##ending, (const char *path, unsigned mode), -1, \
         OPEN(real(path, mode), AT_FDCWD, O_WRONLY | O_TRUNC)) \
    HOOK(void *, fopen##ending, (const char *path, const char *mode), NULL, \
         OPEN_STREAM(real(path, mode))) \
    HOOK(void *, freopen##ending, (const char *path, const char *mode, void *stream), NULL, \
         OPEN_STREAM(real(path, mode, stream))) \
    HOOK(int, scandir##ending, (const char *path, void *list, void *filter, void *order), -1, \
         int found = real(path, list, filter, order); \
         if (found >= 0) note_path(LISTED, AT_FDCWD, path); \
         return found;)
OPENS()
OPENS(64)

HOOK(void *, opendir, (const char *path), NULL,
     void *listing = real(path);
     if (listing) note_path(LISTED, AT_FDCWD, path);
     return listing;)
HOOK(void *, fdopendir, (int folder), NULL,
     void *listing = real(folder);
     if (listing) note_path(LISTED, folder, "");
     return listing;)

#define LOOK(name, parameters, arguments, folder) \
    HOOK(int, name, parameters, -1, int failed = real arguments; note_look(!failed, folder, path); return failed;)
#define LOOKS(ending) \
    LOOK(stat##ending, (const char *path, void *about), (path, about), AT_FDCWD) \
    LOOK(lstat##ending, (const char *path, void *about), (path, about), AT_FDCWD) \
    LOOK(fstatat##ending, (int folder, const char *path, void *about, int flags), (folder, path, about, flags), folder) \
    LOOK(__xstat##ending, (int form, const char *path, void *about), (form, path, about), AT_FDCWD) \
    LOOK(__lxstat##ending, (int form, const char *path, void *about), (form, path, about), AT_FDCWD) \
    LOOK(__fxstatat##ending, (int form, int folder, const char *path, void *about, int flags), \
         (form, folder, path, about, flags), folder)
LOOKS()
LOOKS(64)
LOOK(statx, (int folder, const char *path, int flags, unsigned mask, void *about), (folder, path, flags, mask, about), folder)
LOOK(access, (const char *path, int mode), (path, mode), AT_FDCWD)
LOOK(eaccess, (const char *path, int mode), (path, mode), AT_FDCWD)
LOOK(faccessat, (int folder, const char *path, int mode, int flags), (folder, path, mode, flags), folder)

#define RENAME(name, parameters, arguments, source, folder) \
    HOOK(int, name, parameters, -1, announce(MOVE, source, from); announce(MOVE, folder, to); \
         int failed = real arguments; if (!failed) note_path(RENAMED, folder, to); return failed;)
RENAME(rename, (const char *from, const char *to), (from, to), AT_FDCWD, AT_FDCWD)
RENAME(renameat, (int old, const char *from, int new, const char *to), (old, from, new, to), old, new)
RENAME(renameat2, (int old, const char *from, int new, const char *to, unsigned flags), (old, from, new, to, flags), old, new)

// The note comes first, as another thread may get the same descriptor at once.
HOOK(int, close, (int file), -1, note_release(file, CLOSED); return real(file);)
HOOK(int, dup, (int file), -1, note_release(file, HANDED_ON); return real(file);)
HOOK(int, dup2, (int file, int to), -1, note_release(file, HANDED_ON); return real(file, to);)
HOOK(int, dup3, (int file, int to, int flags), -1, note_release(file, HANDED_ON); return real(file, to, flags);)
HOOK(int, fclose, (void *stream), -1,
     int error = errno, file = mapped && stream ? fileno(stream) : -1;
     errno = error;
     note_release(file, CLOSED);
     return real(stream);)

HOOK(int, chdir, (const char *path), -1, folder_changes++; return real(path);)
HOOK(int, fchdir, (int folder), -1, folder_changes++; return real(folder);)

typedef char *const *words;
typedef int executes(const char *, words, words);
typedef int spawns(void *, const char *, const void *, const void *, words, words);
struct execution { executes *real; const char *path; words arguments; };
struct spawning { spawns *real; void *child; const char *path; const void *actions, *settings; words arguments; };

static int execute(void *call, words variables) {
    struct execution *it = call;
    return it->real(it->path, it->arguments, variables);
}

static int spawn(void *call, words variables) {
    struct spawning *it = call;
    return it->real(it->child, it->path, it->actions, it->settings, it->arguments, variables);
}

#define STARTS(executor, spawner, short_form, is_searched) \
    HOOK(int, executor, (const char *path, words arguments, words variables), -1, \
         return start_program(path, is_searched, arguments, variables, execute, &(struct execution){real, path, arguments});) \
    HOOK(int, spawner, (void *child, const char *path, const void *actions, const void *settings, words arguments, words variables), ENOSYS, \
         struct spawning call = {real, child, path, actions, settings, arguments}; \
         return start_program(path, is_searched, arguments, variables, spawn, &call);) \
    EXPORTED int hook_##short_form(const char *path, words arguments) __asm__(#short_form); \
    int hook_##short_form(const char *path, words arguments) { return hook_##executor(path, arguments, environ); }
STARTS(execve, posix_spawn, execv, 0)
STARTS(execvpe, posix_spawnp, execvp, 1)

// AddressSanitizer ends a program in which another library comes before its own.
EXPORTED const char *__asan_default_options(void);
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
