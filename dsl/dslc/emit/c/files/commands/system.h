/* What the commands need of the system: messages, memory, files and options. */
#ifndef DSLC_SYSTEM_H
#define DSLC_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __GNUC__
#define PRINTS __attribute__((format(printf, 1, 2)))
#else
#define PRINTS
#endif

PRINTS _Noreturn void fail(const char *format, ...);
PRINTS void warning(const char *format, ...);
PRINTS char *text_of(const char *format, ...);

/* Zeros that start at a cache line, and last until the program ends. */
void *allocate(int64_t count, size_t size);

typedef struct {
    void *data;
    size_t bytes;
} Buffer;

/* Makes room for so many bytes, and keeps what is there. */
void *reserve(Buffer *buffer, size_t bytes);

/* A zero byte follows the contents. */
Buffer read_file(const char *path);
bool file_exists(const char *path);
bool is_same_file(const char *one, const char *other);
bool has_suffix(const char *path, const char *suffix);
void make_folder(const char *path);

/* The path of a file in the folder that holds this program. */
const char *beside_program(const char *program, const char *name);

/* The file appears under its name only once it is whole. */
FILE *start_writing(const char *path);
void finish_writing(FILE *file, const char *path);

/* The value, if `*argument` is `NAME VALUE` or `NAME=VALUE`. It is left at the last word used. */
const char *option_value(char ***argument, const char *name);
int64_t whole_number(const char *text, int64_t least, const char *option);

#endif
