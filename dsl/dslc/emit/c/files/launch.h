/* How a function of model.c divides the caller's memory, and shares its kernels among threads.
   `Threads` is model.h's type for a team. */

enum { CACHE_LINE = 64 };

/* One thread's part in one call. */
typedef struct {
    const Threads *threads;
    void *scratch;
    bool was_shared; /* the last kernel */
} Crew;

/* A buffer starts at the cache line that holds this byte. The offsets leave room for that. */
static inline void *at(void *memory, ptrdiff_t offset) {
    unsigned char *place = (unsigned char *)memory + offset;
    return place - (uintptr_t)place % CACHE_LINE;
}

static inline int thread_count(const Threads *threads) { return threads ? threads->size : 1; }

/* After the buffers, each thread has `each` bytes to itself. */
static inline Crew crew_of(const Threads *threads, void *memory, ptrdiff_t start, ptrdiff_t each) {
    ptrdiff_t offset = start + each * (threads ? threads->index : 0);
    return (Crew){threads, each ? at(memory, offset + CACHE_LINE) : NULL, false};
}

static inline void wait_for_all(const Crew *crew) {
    if (thread_count(crew->threads) > 1) crew->threads->barrier(crew->threads->context);
}

/* Every thread does a part of the next kernel. */
static inline Team shared(Crew *crew) {
    wait_for_all(crew);
    crew->was_shared = true;
    return (Team){crew->threads ? crew->threads->index : 0, thread_count(crew->threads),
                  crew->scratch};
}

/* The next kernel is too small to share, so the first thread does it all. */
static inline Team solo(Crew *crew) {
    if (crew->was_shared) wait_for_all(crew);
    crew->was_shared = false;
    return (Team){crew->threads ? crew->threads->index : 0, 1, crew->scratch};
}

static inline bool within(double index, double low, double end) {
    return index >= low && index < end;
}
