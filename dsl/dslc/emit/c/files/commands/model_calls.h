/* Calling the functions of model.h without knowing the model, on a team of threads. */
#ifndef DSLC_MODEL_CALLS_H
#define DSLC_MODEL_CALLS_H

#include "tensor.h"

typedef struct {
    int index, size;
    void (*barrier)(void *context);
} Thread;

typedef struct {
    void *weights, *training, *gradients;
    void **inputs;
    Tensor *outputs;
    int64_t *sizes; /* the rows, and then the open sizes */
    int64_t first_row;
    Buffer memory;
} Arguments;

typedef struct {
    int (*call)(const Arguments *arguments, Thread thread);
    /* Gives the outputs their types and shapes, and returns the bytes of memory that it needs. */
    size_t (*describe)(const int64_t *sizes, int threads, Tensor *outputs);
    int size_count, output_count;
    const char *sizes_taken, *indices_taken; /* in words, for errors */
} Function;

/* A model's status codes. */
enum { CALL_OK, CALL_BAD_SIZE, CALL_SHORT_OF_MEMORY, CALL_BAD_INDEX };

typedef int LoadWeights(void *weights, const void *file, size_t bytes, const char **culprit);

/* How the network's output relates to the target. */
typedef struct {
    enum { NO_TARGET, VALUES, CLASSES, BINARY } kind;
    const char *const *names; /* of the classes, unless the data numbered them */
    int name_count;
    const char *const *columns;
    int column_count;
    bool holds_probabilities, is_log1p;
    const double *mean, *deviation; /* of each column, if the values were transformed */
    int scale_count;
} Target;

/* Undoes the scaling of the value at this flat index, but not log1p. */
static inline double unscaled(const Target *target, double value, int64_t index) {
    if (!target->scale_count) return value;
    index %= target->scale_count;
    return value * target->deviation[index] + target->mean[index];
}

/* For the expressions of sizes. */
static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

/* With `asked` 0, there is a thread for each processor. There are never more than `useful`. */
void start_threads(int64_t asked, int useful);
void stop_threads(void);

/* The outputs lie in memory that the next call takes back. */
void call_model(const Function *function, Arguments *arguments);

void read_weights(LoadWeights *load, void *weights, const char *path);

#endif
