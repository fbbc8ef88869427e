#define _GNU_SOURCE
#include "model_calls.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

enum { MOST_THREADS = 256 };

static int team_size = 1;
static const Function *current_function; /* none tells the other threads to end */
static const Arguments *current_arguments;

/* Arithmetic that underflows is a hundred times slower, so tiny results become zero. */
static int call_without_denormals(Thread thread) {
#if defined __SSE__
    unsigned before = _mm_getcsr();
    _mm_setcsr(before | _MM_FLUSH_ZERO_ON);
#elif defined __aarch64__ && defined __GNUC__
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr" : "=r"(before));
    __asm__ volatile("msr fpcr, %0" : : "r"(before | 1 << 24));
#endif
    int status = current_function->call(current_arguments, thread);
#if defined __SSE__
    _mm_setcsr(before);
#elif defined __aarch64__ && defined __GNUC__
    __asm__ volatile("msr fpcr, %0" : : "r"(before));
#endif
    return status;
}

#ifdef WITH_THREADS
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

enum { SPINS_BEFORE_YIELDING = 4096 };

static pthread_t helpers[MOST_THREADS];

static void barrier(void *context) {
    static _Alignas(128) atomic_int arrived;
    static _Alignas(128) atomic_uint passed;
    (void)context;
    if (team_size == 1) return;
    unsigned before = atomic_load(&passed);
    if (atomic_fetch_add(&arrived, 1) == team_size - 1) {
        atomic_store_explicit(&arrived, 0, memory_order_relaxed);
        atomic_fetch_add(&passed, 1);
    }
    for (int spins = 0; atomic_load(&passed) == before;) {
        if (spins == SPINS_BEFORE_YIELDING) sched_yield();
        else spins++;
    }
}

static void *help(void *index) {
    Thread thread = {(int)(intptr_t)index, team_size, barrier};
    for (barrier(NULL); current_function; barrier(NULL)) {
        call_without_denormals(thread);
        barrier(NULL);
    }
    return NULL;
}

static int processors(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed)) return CPU_COUNT(&allowed);
#endif
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void start_threads(int64_t asked, int useful) {
    if (!asked) asked = processors();
    if (useful > MOST_THREADS) useful = MOST_THREADS;
    team_size = asked < 1 ? 1 : asked < useful ? (int)asked : useful;
    for (int index = 1; index < team_size; index++)
        if (pthread_create(&helpers[index], NULL, help, (void *)(intptr_t)index))
            fail("cannot start %d threads; ask for fewer with --threads", team_size);
}

void stop_threads(void) {
    current_function = NULL;
    barrier(NULL);
    for (int index = 1; index < team_size; index++) pthread_join(helpers[index], NULL);
    team_size = 1;
}
#else
static void barrier(void *context) { (void)context; }

void start_threads(int64_t asked, int useful) {
    if (asked > 1 && useful > 1) warning("this program has one thread; build it with THREADS=1");
}

void stop_threads(void) {}
#endif

static _Noreturn void refuse_sizes(const Function *function, const int64_t *sizes) {
    const char *given = text_of("%lld rows", (long long)sizes[0]);
    for (int each = 1; each < function->size_count; each++)
        given = text_of("%s by %lld", given, (long long)sizes[each]);
    fail("this model was compiled for %s, and not for %s; emit it again for these sizes",
         function->sizes_taken, given);
}

static size_t in_whole_lines(size_t bytes) { return (bytes + 63) / 64 * 64; }

void call_model(const Function *function, Arguments *arguments) {
    static Buffer memory, results;
    Tensor *outputs = arguments->outputs;
    size_t needed = function->describe(arguments->sizes, team_size, outputs), used = 0;
    if (!needed) refuse_sizes(function, arguments->sizes);
    reserve(&memory, needed);
    arguments->memory = memory;
    for (int each = 0; each < function->output_count; each++)
        used += in_whole_lines(bytes_of(&outputs[each]));
    char *next = reserve(&results, used);
    for (int each = 0; each < function->output_count; each++) {
        outputs[each].data = next;
        next += in_whole_lines(bytes_of(&outputs[each]));
    }

    current_function = function;
    current_arguments = arguments;
    barrier(NULL);
    int status = call_without_denormals((Thread){0, team_size, barrier});
    barrier(NULL);
    if (status == CALL_BAD_INDEX) fail("an index is out of range: %s", function->indices_taken);
    if (status != CALL_OK) refuse_sizes(function, arguments->sizes);
}

void read_weights(LoadWeights *load, void *weights, const char *path) {
    enum { DAMAGED = CALL_BAD_INDEX + 1, MISSING };
    const char *culprit = "";
    Buffer file = read_file(path);
    int status = load(weights, file.data, file.bytes, &culprit);
    if (status == DAMAGED) fail("%s is cut short, damaged or not a safetensors file", path);
    if (status != CALL_OK)
        fail("%s does not fit the model: '%s' %s", path, culprit,
             status == MISSING ? "is missing"
                               : "has another shape or type, or differs under its several names");
}
