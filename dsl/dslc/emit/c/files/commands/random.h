/* NumPy's random streams (SeedSequence and PCG64), so that a run draws what dslc's does. */
#ifndef DSLC_RANDOM_H
#define DSLC_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t high, low;
} Wide;

typedef struct {
    Wide state, increment;
    uint32_t spare; /* the other half of the last draw of 32 bits */
    bool has_spare;
} Stream;

/* From at most four numbers. */
Stream seeded_stream(const uint64_t *seeds, int count);
uint64_t next_bits(Stream *stream);
double next_fraction(Stream *stream);
uint32_t next_below(Stream *stream, uint32_t end);

/* The next permutation of 0 to `length` - 1. */
void next_permutation(Stream *stream, int64_t *order, int64_t length);

#endif
