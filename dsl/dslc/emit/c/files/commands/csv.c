#include "csv.h"

#include <string.h>

#define DIGITS "0123456789"

/* Or 0, if these bytes are no character. */
static int character_length(const unsigned char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*text < 0x80) return *text != 0;
    int length = *text < 0xC0 ? 0 : *text < 0xE0 ? 2 : *text < 0xF0 ? 3 : *text < 0xF8 ? 4 : 0;
    uint32_t code = *text & 0x7Fu >> length;
    for (int place = 1; place < length; place++) {
        if (text[place] >> 6 != 2) return 0;
        code = code << 6 | (text[place] & 0x3Fu);
    }
    return code >= least[length] && code <= 0x10FFFF && code >> 11 != 0xD800 >> 11 ? length : 0;
}

char *utf8_text(Buffer file, const char *path) {
    char *next = file.data, *end = next + file.bytes, *out = file.data;
    long long line = 1;
    if (!strncmp(next, "\xEF\xBB\xBF", 3)) next += 3;
    while (next < end) {
        int length = character_length((unsigned char *)next);
        if (!length)
            fail("%s, line %lld: this is not UTF-8 text; this program reads UTF-8 and .npy files",
                 path, line);
        if (*next == '\r' && next[1] == '\n') next++;
        if (*next == '\r') *next = '\n';
        line += *next == '\n';
        while (length--) *out++ = *next++;
    }
    *out = '\0';
    return file.data;
}

static char *trimmed(char *text) {
    static const char *const spaces[] = {
        " ", "\t", "\n", "\x1A", "\xC2\xA0", "\xE2\x80\xAF", "\xE3\x80\x80", "\xE2\x80\x8B",
    };
    size_t length = strlen(text), before;
    do {
        before = length;
        if (!length || ((signed char)text[0] > ' ' && (signed char)text[length - 1] > ' ')) break;
        for (size_t each = 0; each < sizeof spaces / sizeof *spaces; each++) {
            size_t size = strlen(spaces[each]);
            if (length >= size && !memcmp(text, spaces[each], size)) text += size, length -= size;
            if (length >= size && !memcmp(text + length - size, spaces[each], size)) length -= size;
        }
    } while (length < before);
    text[length] = '\0';
    return text;
}

typedef struct {
    const char *path;
    char *next;
    long long line;
} Reader;

/* Cuts the next cell out of the text, and says whether its row goes on. */
static bool read_cell(Reader *reader, char **cell) {
    char *start = reader->next + strspn(reader->next, " "), *next = start, *end = start;
    if (*next == '"') {
        long long first_line = reader->line;
        for (next++; *next && (*next != '"' || next[1] == '"'); *end++ = *next++) {
            reader->line += *next == '\n';
            next += *next == '"';
        }
        bool is_closed = *next == '"';
        next += is_closed + strspn(next + is_closed, " \t");
        if (!is_closed || (*next && *next != ',' && *next != '\n'))
            fail("%s, line %lld: a quote is left open, or no comma follows it; write a \" inside "
                 "quotes as \"\"", reader->path, first_line);
    } else {
        end = next += strcspn(next, ",\n");
    }
    char ending = *next;
    *end = '\0';
    *cell = trimmed(start);
    reader->next = next + (ending != '\0');
    reader->line += ending == '\n';
    return ending == ',';
}

/* Returns how many cells the row has. `filled` counts up to the last that is not empty. */
static int64_t read_row(Reader *reader, char **cells, int64_t *filled) {
    int64_t count = 0;
    *filled = 0;
    for (bool goes_on = true; goes_on;) {
        goes_on = read_cell(reader, &cells[count++]);
        if (*cells[count - 1]) *filled = count;
    }
    return count;
}

Table parse_csv(Buffer file, const char *path, bool has_header) {
    Reader reader = {path, utf8_text(file, path), 1};
    int64_t commas = 0, lines = 1, filled = 0, kept = 0, empty = 0;
    for (const char *each = reader.next; *each; each++) {
        commas += *each == ',';
        lines += *each == '\n';
    }
    Table table = {.path = path, .lines = allocate(lines, sizeof(int64_t))};
    table.names = allocate(commas + 1, sizeof(char *));
    while (*reader.next && !filled) {
        table.lines[0] = reader.line;
        table.width = read_row(&reader, table.names, &filled);
    }
    if (!filled) fail("%s is empty", path);
    table.cells = allocate(lines * table.width + commas + 1, sizeof(char *));
    for (int64_t column = 0; !has_header && column < table.width; column++) {
        table.cells[column] = table.names[column];
        table.names[column] = "";
        table.rows = kept = 1;
    }

    while (*reader.next) {
        char **cells = table.cells + table.rows * table.width;
        table.lines[table.rows] = reader.line;
        int64_t count = read_row(&reader, cells, &filled);
        if (!filled && count == 1 && table.width > 1) continue;
        for (; count < table.width && (!filled || (has_header && !*table.names[count])); count++)
            cells[count] = "";
        if (count < table.width || filled > table.width)
            fail("%s, line %lld: this row has %lld cells, and the first row has %lld; this program "
                 "reads plain CSV, with one header and commas between cells", path,
                 (long long)table.lines[table.rows], (long long)count, (long long)table.width);
        if (filled) empty += table.rows - kept, kept = table.rows + 1;
        table.rows++;
    }
    table.rows = kept;
    if (!kept) fail("%s has a header and no rows", path);
    if (empty) warning("%s: empty rows are taken as gaps (%lld of them)", path, (long long)empty);
    return table;
}

char *folded(const char *text) {
    static Buffer room;
    char *start = reserve(&room, strlen(text) + 1), *out = start;
    for (bool is_apart = false; *text; text++) {
        if (strchr(" \t\n\v\f\r", *text)) {
            is_apart = out > start;
            continue;
        }
        if (is_apart) *out++ = ' ';
        is_apart = false;
        *out++ = *text >= 'A' && *text <= 'Z' ? (char)(*text - 'A' + 'a') : *text;
    }
    *out = '\0';
    return start;
}

int64_t find_column(const Table *table, const char *name) {
    const char *loose = text_of("%s", folded(name));
    int64_t found = -1;
    for (int is_loose = 0; is_loose < 2 && found < 0; is_loose++) {
        for (int64_t column = 0; column < table->width; column++) {
            const char *own = table->names[column];
            if (!*own) own = text_of("column %lld", (long long)column + 1);
            if (is_loose ? strcmp(folded(own), loose) : strcmp(own, name)) continue;
            if (found >= 0) fail("%s has two columns '%s'; rename one", table->path, name);
            found = column;
        }
    }
    return found;
}

int64_t needed_column(const Table *table, const char *name) {
    int64_t column = find_column(table, name);
    if (column < 0)
        fail("%s has no column '%s'; this program reads plain CSV, whose first line has the "
             "columns' names with commas between them", table->path, name);
    return column;
}

const char *describe_cell(const Table *table, int64_t row, int64_t column) {
    const char *name = table->names[column], *cell = cell_at(table, row, column);
    int length = 0;
    while (cell[length] && (length < 60 || (cell[length] & 0xC0) == 0x80)) length++;
    return text_of("%s, line %lld, column %s: '%.*s'", table->path, (long long)table->lines[row],
                   *name ? text_of("'%s'", name) : text_of("%lld", (long long)column + 1), length,
                   cell);
}

size_t number_length(const char *text, const char *marks) {
    const char *next = text + (*text == '+' || *text == '-');
    size_t whole = strspn(next, DIGITS), fraction = 0;
    next += whole;
    if (*next && strchr(marks, *next)) {
        fraction = strspn(++next, DIGITS);
        next += fraction;
    }
    if (whole + fraction == 0) return 0;
    if (*next == 'e' || *next == 'E') {
        const char *power = next + 1 + (next[1] == '+' || next[1] == '-');
        if (strspn(power, DIGITS)) next = power + strspn(power, DIGITS);
    }
    return (size_t)(next - text);
}

void print_cell(FILE *out, const char *text) {
    bool is_quoted = strpbrk(text, ",\"\r\n") != NULL;
    bool is_formula = *text && strchr("=+-@\t\r", *text) && text[number_length(text, ".,")] &&
                      strcmp(text, "+") && strcmp(text, "-");
    if (is_quoted) fputc('"', out);
    if (is_formula) fputc('\'', out);
    for (; *text; fputc(*text++, out))
        if (*text == '"') fputc('"', out);
    if (is_quoted) fputc('"', out);
}
