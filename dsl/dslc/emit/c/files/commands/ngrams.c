/* Texts as bags of hashed word and character n-grams, weighted by TF-IDF. */
#include <stdlib.h>

#include "features.h"

enum { LONGEST_WORD = 24 };

#define FNV_START 2166136261u
#define FNV_PRIME 16777619u
#define OF_CHARACTERS 0x80000000u

typedef struct {
    Buffer room;
    size_t count;
    uint32_t *items;
} List;

typedef struct {
    int index;
    double weight;
} Member;

static void append(List *list, uint32_t item) {
    if ((list->count + 1) * sizeof item > list->room.bytes)
        list->items = reserve(&list->room, 2 * (list->count + 1) * sizeof item);
    list->items[list->count++] = item;
}

/* It serves for letters too, which start with their code. */
static int compare_codes(const void *one, const void *other) {
    uint32_t a = *(const uint32_t *)one, b = *(const uint32_t *)other;
    return (a > b) - (a < b);
}

static int heaviest_first(const void *one, const void *other) {
    const Member *a = one, *b = other;
    return a->weight != b->weight ? (a->weight < b->weight ? 1 : -1) : a->index - b->index;
}

/* The text is valid UTF-8, and is left at its next character. */
static uint32_t next_code(const char **text) {
    uint32_t code = (unsigned char)*(*text)++;
    int more = code < 0x80 ? 0 : code < 0xE0 ? 1 : code < 0xF0 ? 2 : 3;
    if (more) code &= 0x3Fu >> more;
    while (more--) code = code << 6 | ((unsigned char)*(*text)++ & 0x3Fu);
    return code;
}

/* With a space at either end. */
static void spell(const char *text, const NGrams *ngrams, List *codes) {
    append(codes, ' ');
    while (*text) {
        uint32_t code = next_code(&text);
        const Letter *letter = bsearch(&code, ngrams->letters, (size_t)ngrams->letter_count,
                                       sizeof *letter, compare_codes);
        for (const char *spelling = letter ? letter->spelling : " "; *spelling;)
            append(codes, next_code(&spelling));
    }
    append(codes, ' ');
}

static uint32_t hash_of(const uint32_t *values, size_t count) {
    uint32_t hash = FNV_START;
    while (count--) hash = (hash ^ *values++) * FNV_PRIME;
    return hash;
}

static void hash_ngrams(const List *codes, const NGrams *ngrams, List *hashes) {
    static List words;
    size_t fewest = ngrams->fewest_characters, most = ngrams->most_characters;
    words.count = 0;
    for (size_t start = 1, end; start < codes->count; start = end + 1) {
        for (end = start; codes->items[end] != ' ';) end++;
        size_t length = end - start;
        if (!length) continue;
        const uint32_t *word = codes->items + start;
        append(&words, hash_of(word, length < LONGEST_WORD ? length : LONGEST_WORD));
        for (size_t size = 1; size <= ngrams->most_words && size <= words.count; size++)
            append(hashes, hash_of(words.items + words.count - size, size) >> 1);
        for (size_t size = fewest; size && size <= most; size++) /* no lone space is one */
            for (size_t first = size == 1; first + size + (size == 1) <= length + 2; first++)
                append(hashes, hash_of(word - 1 + first, size) >> 1 | OF_CHARACTERS);
    }
}

/* Returns how many n-grams it has that training saw. They last until the next call. */
static size_t fill_bag(const char *text, const NGrams *ngrams, Member **bag) {
    static List codes, hashes;
    static Buffer room;
    codes.count = hashes.count = 0;
    spell(text, ngrams, &codes);
    hash_ngrams(&codes, ngrams, &hashes);
    if (!hashes.count) return 0;
    qsort(hashes.items, hashes.count, sizeof *hashes.items, compare_codes);

    Member *members = *bag = reserve(&room, hashes.count * sizeof *members);
    size_t count = 0;
    double squares[2] = {0, 0}; /* of the words, and of the characters */
    for (size_t first = 0, end = 0; first < hashes.count; first = end) {
        while (end < hashes.count && hashes.items[end] == hashes.items[first]) end++;
        const uint32_t *known = bsearch(hashes.items + first, ngrams->hashes, (size_t)ngrams->count,
                                        sizeof *known, compare_codes);
        if (!known) continue;
        int index = (int)(known - ngrams->hashes);
        double rarity = 1 + log((1.0 + ngrams->texts) / (1.0 + ngrams->counts[index]));
        double weight = (1 + log((double)(end - first))) * rarity;
        squares[*known >= OF_CHARACTERS] += weight * weight;
        members[count++] = (Member){index, weight};
    }
    for (Member *each = members; each < members + count; each++)
        each->weight =
            (float)(each->weight / sqrt(squares[ngrams->hashes[each->index] >= OF_CHARACTERS]));
    qsort(members, count, sizeof *members, heaviest_first);
    return count;
}

static void encode_bags(const Table *table, const Conventions *conventions, const Column *column,
                        Tensor *matrix, int64_t first, bool wants_weights) {
    int64_t place = needed_column(table, column->name);
    for (int64_t row = 0; row < table->rows; row++) {
        const char *text = cell_at(table, row, place);
        Member *bag = NULL;
        if (is_gap(conventions, text)) continue;
        int64_t count = (int64_t)fill_bag(text, column->ngrams, &bag);
        for (int64_t each = 0; each < count && each < column->features; each++)
            set_value(matrix->dtype, matrix->data, row * matrix->shape[1] + first + each,
                      wants_weights ? bag[each].weight : bag[each].index + 1);
    }
}

void encode_ngrams(const Table *table, const Conventions *conventions, const Column *column,
                   Tensor *matrix, int64_t first) {
    encode_bags(table, conventions, column, matrix, first, false);
}

void encode_ngram_weights(const Table *table, const Conventions *conventions, const Column *column,
                          Tensor *matrix, int64_t first) {
    encode_bags(table, conventions, column, matrix, first, true);
}
