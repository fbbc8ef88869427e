/* Plain CSV: UTF-8, with commas between cells and double quotes round any that need them. */
#ifndef DSLC_CSV_H
#define DSLC_CSV_H

#include "system.h"

typedef struct {
    const char *path;
    int64_t rows, width;
    char **names, **cells; /* without spaces at either end */
    int64_t *lines;        /* where each row starts */
} Table;

static inline const char *cell_at(const Table *table, int64_t row, int64_t column) {
    return table->cells[row * table->width + column];
}

/* The file's text, less any byte order mark, and with every line ending in a line feed alone. */
char *utf8_text(Buffer file, const char *path);

/* It takes over the file's memory. Without a header, the columns have no names. */
Table parse_csv(Buffer file, const char *path, bool has_header);

/* Lower case, with single spaces. Only ASCII is changed. The result lasts until the next call. */
char *folded(const char *text);

/* The column of this name, or -1. Case and spacing may differ. */
int64_t find_column(const Table *table, const char *name);
int64_t needed_column(const Table *table, const char *name);

/* Such as "rows.csv, line 3, column 'age': 'old'". */
const char *describe_cell(const Table *table, int64_t row, int64_t column);

/* The length of the number that starts the text, or 0. `marks` are its decimal marks. */
size_t number_length(const char *text, const char *marks);

/* Quoted if need be, and so that no spreadsheet runs it as a formula. */
void print_cell(FILE *out, const char *text);

#endif
