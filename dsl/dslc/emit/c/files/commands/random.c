#include "random.h"

#include "system.h"

static uint32_t hashed(uint32_t word, uint32_t *key, uint32_t multiplier) {
    word ^= *key;
    *key *= multiplier;
    word *= *key;
    return word ^ word >> 16;
}

static void mix_into(uint32_t *pool, uint32_t word, uint32_t *key) {
    uint32_t mixed = 0xCA01F9DDu * *pool - 0x4973F715u * hashed(word, key, 0x931E8875u);
    *pool = mixed ^ mixed >> 16;
}

static Wide sum_of(Wide a, Wide b) {
    uint64_t low = a.low + b.low;
    return (Wide){a.high + b.high + (low < a.low), low};
}

static Wide product_of_wide(Wide a, Wide b) {
    uint64_t a0 = (uint32_t)a.low, a1 = a.low >> 32, b0 = (uint32_t)b.low, b1 = b.low >> 32;
    uint64_t middle = a1 * b0 + (a0 * b0 >> 32), other = a0 * b1 + (uint32_t)middle;
    uint64_t carry = a1 * b1 + (middle >> 32) + (other >> 32);
    return (Wide){carry + a.high * b.low + a.low * b.high, a.low * b.low};
}

static void advance(Stream *stream) {
    const Wide multiplier = {0x2360ED051FC65DA4u, 0x4385DF649FCCF645u};
    stream->state = sum_of(product_of_wide(stream->state, multiplier), stream->increment);
}

Stream seeded_stream(const uint64_t *seeds, int count) {
    uint32_t words[8] = {0}, pool[4], key = 0x43B0D7E5u;
    int length = 0;
    for (int each = 0; each < count; each++) {
        words[length++] = (uint32_t)seeds[each];
        if (seeds[each] >> 32) words[length++] = (uint32_t)(seeds[each] >> 32);
    }
    for (int to = 0; to < 4; to++) pool[to] = hashed(words[to], &key, 0x931E8875u);
    for (int from = 0; from < 4 || from < length; from++)
        for (int to = 0; to < 4; to++)
            if (from != to) mix_into(&pool[to], from < 4 ? pool[from] : words[from], &key);

    uint64_t start[4] = {0};
    key = 0x8B51F9DDu;
    for (int half = 0; half < 8; half++)
        start[half / 2] |= (uint64_t)hashed(pool[half % 4], &key, 0x58F38DEDu) << half % 2 * 32;
    Stream stream = {.increment = {start[2] << 1 | start[3] >> 63, start[3] << 1 | 1}};
    stream.state = sum_of(stream.increment, (Wide){start[0], start[1]});
    advance(&stream);
    return stream;
}

uint64_t next_bits(Stream *stream) {
    advance(stream);
    uint64_t bits = stream->state.high ^ stream->state.low, turn = stream->state.high >> 58;
    return bits >> turn | bits << (64 - turn) % 64;
}

static uint32_t next_half(Stream *stream) {
    if (!(stream->has_spare = !stream->has_spare)) return stream->spare;
    uint64_t bits = next_bits(stream);
    stream->spare = (uint32_t)(bits >> 32);
    return (uint32_t)bits;
}

double next_fraction(Stream *stream) { return (double)(next_bits(stream) >> 11) * 0x1p-53; }

/* Lemire's method. */
uint32_t next_below(Stream *stream, uint32_t end) {
    uint64_t scaled = 0;
    while (end > 1 && (uint32_t)(scaled = (uint64_t)next_half(stream) * end) < (0 - end) % end) {}
    return (uint32_t)(scaled >> 32);
}

/* The order that sorts random keys, each with its index in its low bits. The keys are spread
   evenly, so once they are dealt out by their high bits, few are out of place. */
void next_permutation(Stream *stream, int64_t *order, int64_t length) {
    static Buffer room;
    int bits = 1;
    while ((int64_t)1 << bits < length) bits++;
    uint64_t mask = ((uint64_t)1 << bits) - 1, *sorted = (uint64_t *)order;
    uint64_t *keys = reserve(&room, (size_t)((uint64_t)length + mask + 2) * sizeof *keys);
    uint64_t *starts = keys + length;
    for (uint64_t bucket = 0; bucket <= mask + 1; bucket++) starts[bucket] = 0;
    for (int64_t i = 0; i < length; i++) {
        uint64_t key = length <= 1024 ? (next_half(stream) & ~mask) << 32 : next_bits(stream) & ~mask;
        keys[i] = key | (uint64_t)i;
        starts[(key >> (64 - bits)) + 1]++;
    }
    stream->has_spare = false;
    for (uint64_t bucket = 0; bucket < mask; bucket++) starts[bucket + 1] += starts[bucket];
    for (int64_t i = 0; i < length; i++) sorted[starts[keys[i] >> (64 - bits)]++] = keys[i];
    for (int64_t i = 1; i < length; i++) {
        uint64_t key = sorted[i];
        int64_t to = i;
        for (; to > 0 && sorted[to - 1] > key; to--) sorted[to] = sorted[to - 1];
        sorted[to] = key;
    }
    for (int64_t i = 0; i < length; i++) sorted[i] &= mask;
}
