/* The rows that a run trains on and is scored on. */
#ifndef DSLC_DATASET_H
#define DSLC_DATASET_H

#include "model_calls.h"

typedef struct Entry Entry;
typedef struct Rows Rows;

/* Changes what an entry holds, at the start of an epoch. */
typedef void Variation(const Entry *entry, Rows *rows, uint64_t seed, int64_t epoch);
Variation resample, augment; /* variations.c */

/* An input, a target or a mask. */
struct Entry {
    const char *name;
    Form form; /* as the model's functions take it */
    bool is_target;
    const char *stored; /* its name in the prepared data */
    /* The prepared rows may be shorter than the model's: windows that overlap, and codes. */
    const char *starts;
    int64_t window;
    const int32_t *columns, *codes; /* of each feature; a code of -1 takes the column as it is */
    int64_t features;

    bool is_resampled, is_augmented;
    uint32_t resampling_stream, augmenting_stream;
    double low, high; /* of what is drawn */
    bool flips;
    int padding, height_axis;
    double fill;
};

typedef struct {
    const char *name;
    const Entry *entries;
    int entry_count;
    const char *rows;                        /* which of the stored ones it has */
    const char *series_mean, *series_scale;  /* the target's, by row, if each series has its own */
    Function evaluate;
    bool has_prediction, has_mask; /* among its outputs, after each term's total and count */
} Split;

struct Rows {
    Tensor values;
    Tensor original, spare; /* where epochs vary */
    const int64_t *starts;
    bool is_coded;
    Buffer batch;
};

typedef struct {
    const Split *split;
    Rows *entries;
    void **batch; /* of each entry, as the model takes it */
    const int64_t *rows;
    int64_t count;
    Tensor series_mean, series_scale;
} Dataset;

/* `words` are NAME=FILE for .npy files. If there are none, the rows are the prepared ones. */
Dataset open_dataset(const Split *split, const Target *target, const char *prepared,
                     const char *const *words, int word_count);

/* Fills the batch with the rows at these places, or with no `order`, from `start` on. */
void gather(Dataset *dataset, const int64_t *order, int64_t start, int64_t count);

#endif
