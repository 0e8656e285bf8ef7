// Keeping this library with the programs that a task starts, and away from those that cannot load it.

#define PRELOAD "LD_PRELOAD="
#define RING_VARIABLE "SCAVENGE_TRACE="
#define LIBRARY_NAME "libscavenge-trace.so"
#define MOST_ARGUMENTS 64
// A longer environment is passed on as it is, as its copy has to fit on the stack.
#define MOST_VARIABLES 2048

// These hand their variables to another machine or another root folder, where the loader would
// complain that it cannot find this library. The first kind runs a part of the task there.
static const char containers[] = "apptainer\0singularity\0docker\0podman\0podman-hpc\0enroot\0ch-run\0shifter\0bwrap\0chroot\0";
static const char submitters[] = "sbatch\0salloc\0qsub\0bsub\0condor_submit\0";

static char library_path[PATH_MAX];

static int is_among(const char *name, const char *list) {
    for (; *list; list += length(list) + 1)
        if (equals(name, list)) return 1;
    return 0;
}

static const char *value_in(char *const *variables, const char *start) {
    for (; variables && *variables; variables++)
        if (after(*variables, start)) return after(*variables, start);
    return 0;
}

// Where the list of libraries names this one, if it does.
static const char *place_in(const char *list) {
    for (; list && *list; list++)
        if (after(list, library_path)) return list;
    return 0;
}

// Whether the file is a program for 32 bits, whose loader would refuse this library aloud.
static int is_narrow(const char *path) {
    unsigned char head[EI_CLASS + 1] = {0};
    long file = is_installed(path) ? -1 : syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return 0;
    syscall(SYS_pread64, file, head, sizeof head, 0L);
    syscall(SYS_close, file);
    return head[EI_MAG0] == ELFMAG0 && head[EI_MAG1] == ELFMAG1 && head[EI_CLASS] == ELFCLASS32;
}

// A program that cannot be watched leaves only its arguments to go by.
static void note_start(const char *path, int is_searched, char *const *arguments, int is_unwatched) {
    struct stat about;
    int is_bare = is_searched && file_name(path) == path;
    if (!is_bare && !look_up(path, &about)) return;
    if (!(is_unwatched || is_bare || !is_installed(path)) || !ring() || length(path) >= PATH_MAX) return;
    if (is_unwatched) put_once(mapped, UNWATCHED, 0, file_name(path));
    if (is_bare) put_once(mapped, PROGRAM, 0, path);
    else note_path(PROGRAM, AT_FDCWD, path);
    for (int at = 1; arguments && arguments[0] && at < MOST_ARGUMENTS && arguments[at]; at++)
        if (arguments[at][0] != '-' && mapped->files < MOST_FILES) note_path(ARGUMENT, AT_FDCWD, arguments[at]);
}

typedef int start(void *call, char *const *variables);

// Calls `proceed` with the variables that the program at `path` should get.
static int start_program(const char *path, int is_searched, char *const *arguments, char *const *variables,
                         start *proceed, void *call) {
    if (!path || !library_path[0]) return proceed(call, variables);
    int error = errno;
    const char *list = value_in(variables, PRELOAD), *own = place_in(list);
    int is_wanted = value_in(variables, RING_VARIABLE) != 0, submits = is_among(file_name(path), submitters);
    int leaves = submits || is_among(file_name(path), containers) || is_narrow(path);
    if (!submits) note_start(path, is_searched, arguments, leaves || !is_wanted);
    errno = error;
    size_t total = 0, kept = 0;
    while (variables && variables[total]) total++;
    if ((leaves ? !own : own || !is_wanted) || total > MOST_VARIABLES || (list && length(list) > PATH_MAX))
        return proceed(call, variables);

    // A script that sets a preload of its own has dropped this one, which goes back at the end.
    char *changed[total + 2], setting[sizeof PRELOAD + (list ? length(list) : 0) + length(library_path) + 1];
    char *value = copy(setting, PRELOAD), *end = copy(value, list ? list : "");
    if (leaves) {
        char *place = value + (own - list);
        end = copy(place - (place > value), own + length(library_path));
    } else {
        end = copy(copy(end, end > value ? ":" : ""), library_path);
    }
    for (size_t at = 0; at < total; at++)
        if (!after(variables[at], PRELOAD) && !(leaves && after(variables[at], RING_VARIABLE))) changed[kept++] = variables[at];
    if (end > value) changed[kept++] = setting;
    changed[kept] = 0;
    return proceed(call, changed);
}
