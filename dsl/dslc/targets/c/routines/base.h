/* The types and routines that this model's kernels are written in. */

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLLED _Pragma("GCC unroll 16")
#define UNROLLED_4 _Pragma("GCC unroll 4")
#define IS_CONSTANT __builtin_constant_p
#define convert __builtin_convertvector
#pragma GCC diagnostic ignored "-Wpsabi" /* no vector is passed out of this file */
#pragma GCC diagnostic ignored "-Wtautological-compare" /* a model may ask whether x <= x */
#else
#define INLINE static inline
#define UNROLLED
#define UNROLLED_4
#define IS_CONSTANT(x) 0
#endif

#ifdef __has_builtin
#define HAS_BUILTIN __has_builtin
#else
#define HAS_BUILTIN(name) 0
#endif

#if defined __GNUC__ && !defined __clang__
#define GCC_ONLY 1
#define SHUFFLE(Indices, a, b, ...) __builtin_shuffle(a, b, (Indices){__VA_ARGS__})
#else
#define GCC_ONLY 0
#define SHUFFLE(Indices, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#pragma STDC FP_CONTRACT OFF
#endif

/* Which part of a kernel's work a call does, of how many, and memory of the thread's own. */
typedef struct { ptrdiff_t part, parts; void *scratch; } Team;

/* Runs `i` through this part's share of 0 .. count - 1. */
#define SHARED_FOR(i, count, team) \
    for (ptrdiff_t i = share_start(team, count), i##_End = share_stop(team, count); i < i##_End; i++)

/* The lanes of a vector that are in use: all, or at the end of an axis only `count`. */
typedef struct { bool whole; int count; } Lanes;
#define WHOLE ((Lanes){true, 0})

INLINE Lanes span(ptrdiff_t start, ptrdiff_t size, int width)
{
    return (Lanes){start + width <= size, (int)((size_t)size % width)};
}

/* The same bytes, to be read as another type: whatever has written them must come first. */
INLINE const void *bitcast(const void *buffer)
{
#ifdef __GNUC__
    __asm__ volatile("" ::: "memory");
#endif
    return buffer;
}

INLINE ptrdiff_t min(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
INLINE ptrdiff_t max(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
INLINE ptrdiff_t floor_div(ptrdiff_t a, ptrdiff_t b) { return a / b - (a % b < 0); }

INLINE ptrdiff_t share_start(Team team, ptrdiff_t count) { return count * team.part / team.parts; }
INLINE ptrdiff_t share_stop(Team team, ptrdiff_t count)
{
    return count * min(team.part + 1, team.parts) / team.parts;
}

/* Starts to bring some rows into the cache. The distances are in bytes. */
INLINE void prefetch(const void *first, int rows, ptrdiff_t stride, int length)
{
#ifdef __GNUC__
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int byte = 0; byte < length; byte += 64)
            __builtin_prefetch((const char *)first + row * stride + byte);
#else
    (void)first, (void)rows, (void)stride, (void)length;
#endif
}
