/* Tensors of any type, .npy files, and fitting them to what a model takes. */
#ifndef DSLC_TENSOR_H
#define DSLC_TENSOR_H

#include "../dtypes.h"
#include "system.h"

typedef struct {
    Dtype dtype;
    int rank;
    int64_t shape[MOST_AXES];
    void *data;
} Tensor;

/* What a model takes. A size of -n stands for `sizes[n]`, which the data decides. */
typedef struct {
    Dtype dtype;
    bool batched;
    int rank; /* of a row, if it is batched */
    const int64_t *shape;
    bool any_values;    /* whether NaN, infinities and empty axes may pass */
    int64_t end;        /* if it is not 0, the values are indices below it */
    const char *reader; /* of those indices, such as "layer 'embed'" */
} Form;

static inline int64_t count_of(const Tensor *tensor) {
    return product_of(tensor->shape, tensor->rank);
}

static inline size_t bytes_of(const Tensor *tensor) {
    return (size_t)count_of(tensor) * facts_of(tensor->dtype)->bytes;
}

static inline size_t row_bytes_of(const Tensor *tensor) {
    return (size_t)product_of(tensor->shape + 1, tensor->rank - 1) * facts_of(tensor->dtype)->bytes;
}

static inline double element(const Tensor *tensor, int64_t index) {
    return value_at(tensor->dtype, tensor->data, index);
}

Tensor new_matrix(Dtype dtype, int64_t rows, int64_t columns);
Tensor converted(Tensor tensor, Dtype dtype, const char *what);

/* Checks and converts the values, and reshapes where only axes of size 1 differ.
   It sets those of `sizes` that are still -1. */
Tensor fitted(Tensor tensor, const Form *form, int64_t *sizes, const char *what);

bool is_npy(Buffer file);
Tensor parse_npy(Buffer file, const char *path);
void write_npy(const Tensor *tensor, const char *path);

/* The shortest text that reads back as the same value, as NumPy spells it. */
void print_number(FILE *out, Dtype dtype, double value);

#endif
