/* The types of elements, and reading or writing one whatever its type. */
#ifndef DSLC_DTYPES_H
#define DSLC_DTYPES_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined __BYTE_ORDER__ && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "safetensors and .npy files are read as a little-endian processor stores numbers"
#endif

enum { MOST_AXES = 16 };

typedef enum {
    BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64,
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64, OTHER_DTYPE
} Dtype;

typedef struct {
    const char *name, *in_safetensors, *in_npy;
    size_t bytes;
} DtypeFacts;

static inline const DtypeFacts *facts_of(Dtype dtype) {
    static const DtypeFacts facts[] = {
        {"bool", "BOOL", "b1", 1},   {"int8", "I8", "i1", 1},     {"int16", "I16", "i2", 2},
        {"int32", "I32", "i4", 4},   {"int64", "I64", "i8", 8},   {"uint8", "U8", "u1", 1},
        {"uint16", "U16", "u2", 2},  {"uint32", "U32", "u4", 4},  {"uint64", "U64", "u8", 8},
        {"float16", "F16", "f2", 2}, {"bfloat16", "BF16", "", 2}, {"float32", "F32", "f4", 4},
        {"float64", "F64", "f8", 8},
    };
    return &facts[dtype];
}

static inline bool is_float(Dtype dtype) { return dtype >= FLOAT16; }

static inline int64_t product_of(const int64_t *sizes, int count) {
    int64_t product = 1;
    for (int axis = 0; axis < count; axis++) product *= sizes[axis];
    return product;
}

/* The bytes of a tensor that a file describes, or -1 if no file could hold them. */
static inline int64_t checked_bytes(Dtype dtype, const int64_t *shape, int rank) {
    int64_t bytes = (int64_t)facts_of(dtype)->bytes;
    bool is_empty = false;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] > INT64_MAX / 64 / bytes) return -1;
        if (shape[axis] == 0) is_empty = true;
        else bytes *= shape[axis];
    }
    return is_empty ? 0 : bytes;
}

static inline double from_half(unsigned bits, int fraction_bits) {
    int top = (1 << (15 - fraction_bits)) - 1, exponent = (int)(bits >> fraction_bits) & top;
    double fraction = ldexp(bits & ((1u << fraction_bits) - 1), -fraction_bits);
    double size = exponent == top ? (fraction != 0 ? NAN : INFINITY)
                  : exponent == 0 ? ldexp(fraction, 1 - top / 2)
                                  : ldexp(1 + fraction, exponent - top / 2);
    return bits & 0x8000 ? -size : size;
}

/* `data` need not be aligned. */
static inline double value_at(Dtype dtype, const void *data, int64_t index) {
    union {
        int8_t i8; int16_t i16; int32_t i32; int64_t i64;
        uint8_t u8; uint16_t u16; uint32_t u32; uint64_t u64;
        float f32; double f64;
    } x;
#define READ(member) \
    (memcpy(&x.member, (const char *)data + (size_t)index * sizeof x.member, sizeof x.member), \
     x.member)
    switch (dtype) {
    case BOOL: return READ(u8) != 0;
    case INT8: return READ(i8);
    case INT16: return READ(i16);
    case INT32: return READ(i32);
    case INT64: return (double)READ(i64);
    case UINT8: return READ(u8);
    case UINT16: return READ(u16);
    case UINT32: return READ(u32);
    case UINT64: return (double)READ(u64);
    case FLOAT16: return from_half(READ(u16), 10);
    case BFLOAT16: return from_half(READ(u16), 7);
    case FLOAT32: return READ(f32);
    default: return READ(f64);
    }
#undef READ
}

/* Whether `set_value` may store it: a float may be rounded, and an integer must be exact. */
static inline bool can_hold(Dtype dtype, double value) {
    if (dtype == FLOAT32) return !isfinite(value) || fabs(value) <= 0x1.fffffep127;
    if (is_float(dtype)) return dtype == FLOAT64;
    if (dtype == BOOL) return value == 0 || value == 1;
    double span = ldexp(1, 8 * (int)facts_of(dtype)->bytes), low = dtype < UINT8 ? -span / 2 : 0;
    return value == floor(value) && value >= low && value < low + span && fabs(value) < 0x1p53;
}

static inline void set_value(Dtype dtype, void *data, int64_t index, double value) {
    size_t bytes = facts_of(dtype)->bytes;
    if (dtype == FLOAT32) {
        ((float *)data)[index] = (float)value;
    } else if (dtype == FLOAT64) {
        ((double *)data)[index] = value;
    } else {
        int64_t whole = (int64_t)value;
        memcpy((char *)data + (size_t)index * bytes, &whole, bytes);
    }
}

#endif
