// The threads of one call: teams, their barrier, and waiting that can be cancelled.
#pragma once
#include <stdatomic.h>

#include "arithmetic.h"

typedef struct {  // alone on a pair of cache lines, since the processor fetches them in pairs
  _Alignas(2 * CACHE_LINE) _Atomic int64_t value;
} Counter;

typedef struct {  // one thread's view
  int rank, size;
  Counter* arrivals;  // [size]: how often each member has reached the barrier
  int64_t arrived;
  atomic_bool* cancelled;
  const Product* product;    // one that needs its thread set up, or NULL
  uint64_t callers_mode;     // of the floating-point unit
  int (*interrupted)(void);  // on the calling thread only
  double next_poll;
} Member;

// Sets the thread up for arithmetic, and puts it back as it was.
void member_enter(Member* member);
void member_leave(Member* member);

// False once the call is cancelled, after which any waiting returns at once. Also polls for an interrupt.
bool member_continues(Member* member);

void spin_until(Member* member, const _Atomic int64_t* counter, int64_t least);

static inline void wait_until(Member* member, const _Atomic int64_t* counter, int64_t least) {
  if (atomic_load_explicit(counter, memory_order_acquire) < least) spin_until(member, counter, least);
}

// The barrier has two halves, so that work which depends on nobody can go between them. Each member writes only its
// own counter: a shared one would pass from core to core, one member at a time.
static inline void arrive(Member* member) {
  atomic_store_explicit(&member->arrivals[member->rank].value, ++member->arrived, memory_order_release);
}

static inline void wait_for_team(Member* member) {
  for (int rank = 0; rank < member->size; rank++) __builtin_prefetch(&member->arrivals[rank]);
  for (int rank = 0; rank < member->size; rank++) wait_until(member, &member->arrivals[rank].value, member->arrived);
}
