// Strings, without the C library's functions, which a sanitizer may have replaced and not yet set up.

static size_t length(const char *text) {
    const char *end = text;
    while (*end) end++;
    return (size_t)(end - text);
}

// What follows `start` in `text`, or null if it starts otherwise.
static const char *after(const char *text, const char *start) {
    for (; *start; start++, text++)
        if (*text != *start) return 0;
    return text;
}

static int equals(const char *one, const char *other) {
    const char *rest = after(one, other);
    return rest && !*rest;
}

// Whether `text` starts with a word of `list`, in which a NUL closes each and another the last.
static int starts_with_any(const char *text, const char *list) {
    for (; *list; list += length(list) + 1)
        if (after(text, list)) return 1;
    return 0;
}

// Copies `text` with its NUL, and returns where that is.
static char *copy(char *to, const char *text) {
    while ((*to = *text++)) to++;
    return to;
}

static const char *file_name(const char *path) {
    const char *name = path;
    for (; *path; path++)
        if (*path == '/') name = path + 1;
    return name;
}

// FNV-1a.
#define HASH_START 0xcbf29ce484222325u
static uint64_t mix(uint64_t hash, uint64_t more) { return (hash ^ more) * 0x100000001b3u; }

static uint64_t hash_text(uint64_t hash, const char *text, size_t count) {
    while (count--) hash = mix(hash, (unsigned char)*text++);
    return hash;
}
