#include "team.h"

#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "isa.h"

enum { SPINS_BEFORE_YIELDING = 400 };  // some 20 us: longer than a step's usual skew
static const double POLL_SECONDS = 0.2;

void member_enter(Member* member) {
  member->callers_mode = float_mode();
  set_float_mode(member->callers_mode | FLUSH_DENORMALS);  // a decaying state would otherwise run 100 times slower
  if (member->product) member->product->use_on_thread(true);
}

void member_leave(Member* member) {
  if (member->product) member->product->use_on_thread(false);
  set_float_mode(member->callers_mode);
}

static void poll_for_interrupt(Member* member) {
  struct timespec clock;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);
  const double now = clock.tv_sec + clock.tv_nsec * 1e-9;
  if (now < member->next_poll) return;
  const bool due = member->next_poll > 0;
  member->next_poll = now + POLL_SECONDS;
  if (!due || syscall(SYS_gettid) != getpid()) return;  // only the main thread handles signals
  member_leave(member);                                 // a handler is the user's code
  if (member->interrupted()) atomic_store(member->cancelled, true), member->interrupted = NULL;
  member_enter(member);
}

bool member_continues(Member* member) {
  if (member->interrupted) poll_for_interrupt(member);
  return !atomic_load_explicit(member->cancelled, memory_order_relaxed);
}

void spin_until(Member* member, const _Atomic int64_t* counter, int64_t least) {
  for (int spins = 0; atomic_load_explicit(counter, memory_order_acquire) < least;) {
    if (spins < SPINS_BEFORE_YIELDING) spins++, relax();
    else if (member_continues(member)) sched_yield();  // the awaited thread may need this core
    else return;
  }
}
