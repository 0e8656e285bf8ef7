// Finding the function that a hook stands before.
//
// dlsym would do, but it ties this library to one glibc or to libdl, clears dlerror, and calls
// allocators that open files as they start. So the loaded objects' own tables are searched.

#include <elf.h>
#include <link.h>

#ifdef SAVING
#define HOOKED_FOR_SAVING(X) X(mkdir) X(mkdirat) X(sem_open) X(sem_close) X(fork) X(getenv)
#else
#define HOOKED_FOR_SAVING(X)
#endif

#define HOOKED(X) \
    X(open) X(open64) X(openat) X(openat64) X(__open_2) X(__open64_2) X(__openat_2) \
    X(__openat64_2) X(creat) X(creat64) X(fopen) X(fopen64) X(freopen) X(freopen64) X(opendir) \
    X(fdopendir) X(scandir) X(scandir64) X(rename) X(renameat) X(renameat2) X(close) X(fclose) \
    X(dup) X(dup2) X(dup3) X(chdir) X(fchdir) X(stat) X(stat64) X(lstat) X(lstat64) X(fstatat) \
    X(fstatat64) X(statx) X(__xstat) X(__xstat64) X(__lxstat) X(__lxstat64) X(__fxstatat) \
    X(__fxstatat64) X(access) X(eaccess) X(faccessat) X(execve) X(execvpe) X(posix_spawn) \
    X(posix_spawnp) HOOKED_FOR_SAVING(X)

#define AS_NUMBER(name) NEXT_##name,
#define AS_TEXT(name) #name "\0"
enum { HOOKED(AS_NUMBER) HOOK_COUNT };
static const char hook_names[] = HOOKED(AS_TEXT);
static void *next[HOOK_COUNT];

// A version of a symbol that only old programs ask for.
#define OLD_VERSION 0x8000

struct tables {
    uintptr_t base;
    const uint32_t *hashes;
    const ElfW(Sym) *symbols;
    const char *names;
    const uint16_t *versions;
};

static void *function_in(const struct tables *object, const char *name) {
    uint32_t hash = 5381, buckets = object->hashes[0], first = object->hashes[1];
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    const uint32_t *starts = (const uint32_t *)((const uintptr_t *)(object->hashes + 4) + object->hashes[2]);
    void *found = 0;
    for (uint32_t at = buckets ? starts[hash % buckets] : 0; at && at >= first; at++) {
        uint32_t link = starts[buckets + at - first];
        const ElfW(Sym) *symbol = &object->symbols[at];
        if ((link | 1) == (hash | 1) && symbol->st_shndx != SHN_UNDEF &&
            ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && equals(name, object->names + symbol->st_name)) {
            found = (void *)(object->base + symbol->st_value);
            if (!object->versions || !(object->versions[at] & OLD_VERSION)) break;
        }
        if (link & 1) break;
    }
    return found;
}

// Takes the functions of each object that comes after this one, up to the C library.
static int search(struct dl_phdr_info *object, size_t size, void *is_past) {
    (void)size;
    const ElfW(Dyn) *entry = 0;
    for (int at = 0; at < object->dlpi_phnum; at++)
        if (object->dlpi_phdr[at].p_type == PT_DYNAMIC)
            entry = (const void *)(object->dlpi_addr + object->dlpi_phdr[at].p_vaddr);
    if (!*(int *)is_past) {
        *(int *)is_past = entry == _DYNAMIC;
        return 0;
    }
    struct tables tables = {.base = object->dlpi_addr};
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        // Some loaders have added the base already.
        void *table = (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < tables.base ? tables.base : 0));
        if (entry->d_tag == DT_GNU_HASH) tables.hashes = table;
        if (entry->d_tag == DT_SYMTAB) tables.symbols = table;
        if (entry->d_tag == DT_STRTAB) tables.names = table;
        if (entry->d_tag == DT_VERSYM) tables.versions = table;
    }
    if (!tables.hashes || !tables.symbols || !tables.names) return 0;
    const char *name = hook_names;
    for (int at = 0; at < HOOK_COUNT; at++, name += length(name) + 1)
        if (!next[at]) next[at] = function_in(&tables, name);
    return function_in(&tables, "__libc_start_main") && next[NEXT_execve] && next[NEXT_fdopendir];
}

static void find_next_functions(void) {
    int is_past = 0;
    dl_iterate_phdr(search, &is_past);
}
