/* Matching the texts of a column to the values that training saw. */
#include <stdlib.h>

#include "features.h"

static int compare(const void *text, const void *spelling) {
    return strcmp(text, ((const Spelling *)spelling)->text);
}

static const Spelling *look_up(const char *text, const Spelling *spellings, int count) {
    return count ? bsearch(text, spellings, (size_t)count, sizeof *spellings, compare) : NULL;
}

/* One spelling for each number. Of a category, also one whatever its case and spacing. */
static const char *loose_spelling(const char *text, bool is_category) {
    static char number[64];
    if (is_category) {
        char *plain = folded(text);
        if (has_suffix(plain, ".")) plain[strlen(plain) - 1] = '\0';
        text = plain;
    }
    size_t length = number_length(text, ".,");
    if (!length || text[length] || length >= sizeof number) return text;
    strcpy(number, text);
    number[strcspn(text, ",")] = strchr(text, ',') ? '.' : '\0';
    double value = strtod(number, NULL);
    if (fabs(value) >= 0x1p53) return text;
    snprintf(number, sizeof number, "%.17g", value == 0 ? 0 : value);
    return number;
}

static bool is_ascii(char byte) { return (unsigned char)byte < 0x80; }

/* Whether Unicode's rules might make these one. They leave ASCII as it is, unless an accent
   follows, so that much of the text must be in the known spelling. */
static bool may_be_spelling_of(const char *text, const char *known) {
    for (; *text && known; text++)
        if (is_ascii(text[0]) && is_ascii(text[1]) && *text != ' ' && *text != '.')
            if ((known = strchr(known, *text))) known++;
    return known != NULL;
}

static bool is_all_ascii(const char *text) {
    while (*text && is_ascii(*text)) text++;
    return !*text;
}

/* The value's place in the vocabulary, or -1 if training never saw it. */
static int code_of(const Table *table, int64_t row, int64_t place, const Vocabulary *vocabulary,
                   bool is_category) {
    const char *text = cell_at(table, row, place);
    const Spelling *found = look_up(text, vocabulary->exact, vocabulary->exact_count);
    if (found) return found->code;
    text = loose_spelling(text, is_category);
    if ((found = look_up(text, vocabulary->loose, vocabulary->loose_count))) return found->code;
    const Spelling *known = is_category ? vocabulary->loose : vocabulary->exact;
    int count = is_category ? vocabulary->loose_count : vocabulary->exact_count;
    for (int each = is_all_ascii(text) ? count : 0; each < count; each++)
        if ((is_category || !is_all_ascii(known[each].text)) &&
            may_be_spelling_of(text, known[each].text))
            fail("%s is not spelled as any value in training was, and this program cannot tell "
                 "whether it is one; spell it as it was, or leave it empty for a gap",
                 describe_cell(table, row, place));
    return -1;
}

void encode_one_hot(const Table *table, const Conventions *conventions, const Column *column,
                    Tensor *matrix, int64_t first) {
    int64_t place = needed_column(table, column->name), unseen = -1;
    for (int64_t row = 0; row < table->rows; row++) {
        if (is_gap(conventions, cell_at(table, row, place))) continue;
        int code = code_of(table, row, place, column->vocabulary, true);
        if (code >= 0)
            set_value(matrix->dtype, matrix->data, row * matrix->shape[1] + first + code, 1);
        else if (unseen < 0)
            unseen = row;
    }
    if (unseen >= 0)
        warning("%s was not in the training rows; it and any other such value count as gaps",
                describe_cell(table, unseen, place));
}

/* 0 stands for a gap, and for whatever training never saw. */
void encode_code(const Table *table, const Conventions *conventions, const Column *column,
                 Tensor *matrix, int64_t first) {
    int64_t place = needed_column(table, column->name);
    for (int64_t row = 0; row < table->rows; row++)
        if (!is_gap(conventions, cell_at(table, row, place)))
            set_value(matrix->dtype, matrix->data, row * matrix->shape[1] + first,
                      1 + code_of(table, row, place, column->vocabulary, false));
}
