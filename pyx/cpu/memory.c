#include "memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "arithmetic.h"

enum { HUGE_PAGE = 2 << 20, KEPT_SCRATCH_LIMIT = 64 << 20, ALIGNMENT = 2 * CACHE_LINE };

void* allocate(size_t size) {
  const bool large = size >= HUGE_PAGE / 4;
  const size_t alignment = large ? HUGE_PAGE : ALIGNMENT;
  size = round_up(size + !size, alignment);
  void* block = aligned_alloc(alignment, size);
  if (block && large) madvise(block, size, MADV_HUGEPAGE);
  return block;
}

typedef struct {
  size_t size;
  _Alignas(ALIGNMENT) char bytes[];
} Scratch;

static _Atomic(Scratch*) kept_scratch, kept_tape;

static void* borrow(_Atomic(Scratch*)* kept, size_t size) {
  Scratch* scratch = atomic_exchange(kept, NULL);
  if (!scratch || scratch->size < size) {
    free(scratch);
    if (!(scratch = allocate(sizeof(Scratch) + size))) return NULL;
    scratch->size = size;
  }
  return scratch->bytes;
}

static void give_back(_Atomic(Scratch*)* kept, void* bytes) {
  Scratch* scratch = (Scratch*)((char*)bytes - offsetof(Scratch, bytes));
  free(scratch->size <= KEPT_SCRATCH_LIMIT ? atomic_exchange(kept, scratch) : scratch);
}

void* borrow_scratch(size_t size) { return borrow(&kept_scratch, size); }
void return_scratch(void* scratch) { give_back(&kept_scratch, scratch); }
void* borrow_tape(size_t size) { return borrow(&kept_tape, size); }
void return_tape(void* tape) { give_back(&kept_tape, tape); }
