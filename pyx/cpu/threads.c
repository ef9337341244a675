#include "threads.h"

#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

#include "arithmetic.h"

// Beside another pool of spinning threads, such as NumPy's after a matrix product, a worker waits a whole time slice
// for a core: milliseconds, on a call of microseconds. So an account is kept of the time that threads saved less the
// time lost starting and joining them. Once it is overdrawn, short calls run alone for a while.
static const double MOST_CREDIT = 10e-3, FRESH_CREDIT = 1e-3, PAUSE_PER_LOSS = 100, LONGEST_PAUSE = 1;
static _Atomic double credit = 10e-3, last_loss, paused_until;  // seconds; a lost update does no harm

static atomic_int threads_in_use;

static double saving(int threads, double seconds) { return (threads - 1) * seconds; }

static void settle(double saved, double lost, double now) {
  double left = fmin(atomic_load_explicit(&credit, memory_order_relaxed) + saved - lost, MOST_CREDIT);
  if (left < 0) {
    left = FRESH_CREDIT;
    last_loss = lost;
    paused_until = now + fmin(PAUSE_PER_LOSS * lost, LONGEST_PAUSE);
  }
  atomic_store_explicit(&credit, left, memory_order_relaxed);
}

int reserve_threads(int wanted, int limit, double seconds) {
  if (wanted > 1 && saving(wanted, seconds) < last_loss && omp_get_wtime() < paused_until) wanted = 1;
  int in_use = atomic_load(&threads_in_use), granted;
  do granted = larger(1, smaller(wanted, limit - in_use));
  while (!atomic_compare_exchange_weak(&threads_in_use, &in_use, in_use + granted));
  return granted;
}

void release_threads(int count) { atomic_fetch_sub(&threads_in_use, count); }

void run_on_threads(void (*work)(void*, int, int), void* context, int threads, double seconds) {
  if (threads == 1) {
    work(context, 0, 1);
    return;
  }
  struct {
    double start, end;
    char spacing[CACHE_LINE - 2 * sizeof(double)];
  } times[threads];
  int granted;
  const double start = omp_get_wtime();
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    const double own_start = omp_get_wtime();
    work(context, thread, omp_get_num_threads());
    times[thread].start = own_start, times[thread].end = omp_get_wtime();
    if (!thread) granted = omp_get_num_threads();
  }
  const double end = omp_get_wtime();
  double last_start = start, last_end = start;
  for (int thread = 0; thread < granted; thread++)
    last_start = fmax(last_start, times[thread].start), last_end = fmax(last_end, times[thread].end);
  settle(saving(granted, seconds), (last_start - start) + (end - last_end), end);
}

// A child has none of OpenMP's workers, and would wait for them for ever unless the pool is ended first.
static void before_fork(void) { omp_pause_resource_all(omp_pause_soft); }
static void in_child(void) { atomic_store(&threads_in_use, 0); }
__attribute__((constructor)) static void handle_forks(void) { pthread_atfork(before_fork, NULL, in_child); }
