#define _XOPEN_SOURCE 700
#include "system.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { CACHE_LINE = 64 };

static void report(const char *kind, const char *format, va_list values) {
    fflush(stdout);
    fprintf(stderr, "%s: ", kind);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
}

void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    report("error", format, values);
    va_end(values);
    exit(1);
}

void warning(const char *format, ...) {
    va_list values;
    va_start(values, format);
    report("warning", format, values);
    va_end(values);
}

char *text_of(const char *format, ...) {
    va_list values;
    va_start(values, format);
    int length = vsnprintf(NULL, 0, format, values);
    va_end(values);
    char *text = allocate(length + 1, 1);
    va_start(values, format);
    vsnprintf(text, (size_t)length + 1, format, values);
    va_end(values);
    return text;
}

void *allocate(int64_t count, size_t size) {
    static void *volatile latest; /* each block points to the one before, so none is lost */
    bool is_possible = count >= 0 && (size == 0 || (uint64_t)count < SIZE_MAX / 2 / size);
    void **block = is_possible ? calloc((size_t)count * size + 2 * CACHE_LINE, 1) : NULL;
    if (!block) fail("out of memory: %.0f more bytes are needed", (double)count * (double)size);
    *block = latest;
    latest = block;
    return (char *)block + CACHE_LINE - (uintptr_t)block % CACHE_LINE;
}

void *reserve(Buffer *buffer, size_t bytes) {
    if (!buffer->data || bytes > buffer->bytes) {
        if (bytes < 2 * buffer->bytes) bytes = 2 * buffer->bytes;
        void *larger = allocate(1, bytes);
        if (buffer->data) memcpy(larger, buffer->data, buffer->bytes);
        *buffer = (Buffer){larger, bytes};
    }
    return buffer->data;
}

Buffer read_file(const char *path) {
    struct stat facts;
    FILE *file = fopen(path, "rb");
    if (!file || stat(path, &facts)) fail("cannot read %s: %s", path, strerror(errno));
    if (S_ISDIR(facts.st_mode)) fail("%s is a folder; name a file", path);
    Buffer room = {allocate((int64_t)facts.st_size + 2, 1), (size_t)facts.st_size + 2};
    size_t length = 0;
    while (!feof(file)) { /* a pipe has no size beforehand */
        char *data = reserve(&room, length + 2);
        length += fread(data + length, 1, room.bytes - length - 1, file);
        if (ferror(file)) fail("cannot read %s: %s", path, strerror(errno));
    }
    fclose(file);
    return (Buffer){room.data, length};
}

bool file_exists(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0;
}

bool is_same_file(const char *one, const char *other) {
    struct stat a, b;
    return !stat(one, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool has_suffix(const char *path, const char *suffix) {
    if (strlen(path) < strlen(suffix)) return false;
    for (path += strlen(path) - strlen(suffix); *path; path++, suffix++)
        if (tolower((unsigned char)*path) != *suffix) return false;
    return true;
}

void make_folder(const char *path) {
    struct stat facts;
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(text_of("%.*s", (int)(slash - path), path), 0777);
    if (mkdir(path, 0777) && errno != EEXIST) fail("cannot make %s: %s", path, strerror(errno));
    if (stat(path, &facts) || !S_ISDIR(facts.st_mode)) fail("%s is a file; name a folder", path);
}

const char *beside_program(const char *program, const char *name) {
#ifdef __linux__ /* where the program is found even if it was started from PATH or by a link */
    static char own[4096];
    if (realpath("/proc/self/exe", own)) program = own;
#endif
    const char *slash = strrchr(program, '/');
    return text_of("%.*s%s", slash ? (int)(slash + 1 - program) : 0, program, name);
}

FILE *start_writing(const char *path) {
    FILE *file = fopen(text_of("%s.partial", path), "wb");
    if (!file) fail("cannot write %s: %s", path, strerror(errno));
    return file;
}

void finish_writing(FILE *file, const char *path) {
    const char *partial = text_of("%s.partial", path);
    bool has_failed = ferror(file);
    if (fclose(file) || has_failed || rename(partial, path)) {
        const char *why = strerror(errno);
        remove(partial);
        fail("cannot write %s: %s", path, why);
    }
}

const char *option_value(char ***argument, const char *name) {
    size_t length = strlen(name);
    const char *word = **argument;
    if (strncmp(word, name, length)) return NULL;
    if (word[length]) return word[length] == '=' ? word + length + 1 : NULL;
    if (!*++*argument) fail("%s needs a value", name);
    return **argument;
}

int64_t whole_number(const char *text, int64_t least, const char *option) {
    char *end;
    errno = 0;
    long long number = strtoll(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || number < least)
        fail("%s takes a whole number from %d, and not '%s'", option, (int)least, text);
    return number;
}
