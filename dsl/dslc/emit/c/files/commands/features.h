/* Turning the cells of a table into a model's features, as its training rows were. */
#ifndef DSLC_FEATURES_H
#define DSLC_FEATURES_H

#include "csv.h"
#include "tensor.h"

enum { MOST_FEATURES_OF_A_VALUE = 7 };

/* What the training table taught about all cells. */
typedef struct {
    const char *const *gaps; /* their spellings */
    int gap_count;
    const double *gap_numbers; /* such as -999 */
    int gap_number_count;
    char decimal_mark; /* 0 if the spec names none */
    double far;        /* how many widths of a training range outside it draw a warning */
    /* If that table had no header: how many columns it had, and whether each was a target. */
    int width;
    const bool *is_target;
} Conventions;

typedef struct {
    const char *text;
    int code; /* -1 if several values share this loose spelling */
} Spelling;

/* Both lists are sorted by their bytes. */
typedef struct {
    const Spelling *exact, *loose;
    int exact_count, loose_count;
} Vocabulary;

typedef struct {
    uint32_t code;
    const char *spelling;
} Letter;

/* What a text is cut into, and what the training texts held. */
typedef struct {
    size_t most_words, fewest_characters, most_characters;
    const Letter *letters; /* by their codes; any other counts as a space */
    int letter_count;
    const uint32_t *hashes, *counts; /* in rising order, each with the texts that held it */
    int count;
    int64_t texts;
} NGrams;

typedef struct Column Column;

/* Writes the features of a column into a matrix, from the place `first` of each row on. */
typedef void Encoder(const Table *, const Conventions *, const Column *, Tensor *, int64_t first);

struct Column {
    const char *name;
    Encoder *encode;
    int features;
    Dtype dtype;        /* in which a number must fit */
    const double *fill; /* the features of a gap */
    unsigned fixed;     /* a bit for each feature that never varied in training, and stays so */
    double low, high;   /* in training */
    const char *unit;
    const Vocabulary *vocabulary;
    const NGrams *ngrams;
};

Encoder encode_constant, encode_numbers;     /* features.c */
Encoder encode_one_hot, encode_code;         /* categories.c */
Encoder encode_dates;                        /* dates.c */
Encoder encode_ngrams, encode_ngram_weights; /* ngrams.c */

Table read_table(Buffer file, const char *path, const Conventions *conventions);
Tensor encode_columns(const Table *, const Conventions *, const Column *, int count, Dtype dtype);

/* NaN for a gap. */
double *read_numbers(const Table *, const Conventions *, int64_t column, const char *unit);
bool is_gap(const Conventions *conventions, const char *text);

/* Stores what `expand` makes of each row's value, or else the column's fill. */
void store_features(const Table *, const Conventions *, const Column *, const double *values,
                    void (*expand)(double value, double *features), Tensor *, int64_t first);

#endif
