#include "memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "arithmetic.h"

// Lets AddressSanitizer see the end of a block that is larger than was asked for, and one that was given back.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

enum { HUGE_PAGE = 2 << 20, ALIGNMENT = 2 * CACHE_LINE };
// The system may take back the pages of a kept block above FIRM_LIMIT whenever it is short of memory.
enum { KEPT_BLOCKS = 8, KEPT_LIMIT = 1 << 30, FIRM_LIMIT = 8 << 20, LOOSEST = 4 };

void* allocate(size_t size) {
  const bool large = size >= HUGE_PAGE / 4;
  const size_t alignment = large ? HUGE_PAGE : ALIGNMENT;
  const size_t whole = round_up(size + !size, alignment);
  char* block = aligned_alloc(alignment, whole);
  if (!block) return NULL;
  // A long block does not make up its last huge page, as that would be resident.
  if (large) madvise(block, size > 2 * HUGE_PAGE ? whole - HUGE_PAGE * (size < whole) : whole, MADV_HUGEPAGE);
  ASAN_POISON_MEMORY_REGION(block + size, whole - size);
  return block;
}

typedef struct {
  size_t size;  // with this header
  _Alignas(ALIGNMENT) char bytes[];
} Block;

// The sizes are here too, since the system may zero a kept block.
static struct {
  Block* block;
  size_t size;
} kept[KEPT_BLOCKS];  // oldest first
static int kept_count;
static size_t kept_bytes;
static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;  // only ever tried, so that a fork cannot hang on it

static Block* remove_kept(int index) {
  Block* block = kept[index].block;
  kept_bytes -= kept[index].size;
  memmove(kept + index, kept + index + 1, (--kept_count - index) * sizeof *kept);
  return block;
}

// The smallest kept block that fits, and not far too loosely. Without one, frees one that a new block will outdo.
static Block* reuse(size_t size) {
  int fitting = -1, outdone = -1;
  for (int i = 0; i < kept_count; i++)
    if (kept[i].size < size) outdone = kept[i].size > size / LOOSEST ? i : outdone;
    else if (kept[i].size <= LOOSEST * size + HUGE_PAGE && (fitting < 0 || kept[i].size <= kept[fitting].size))
      fitting = i;
  if (fitting < 0) {
    if (outdone >= 0) free(remove_kept(outdone));
    return NULL;
  }
  ASAN_UNPOISON_MEMORY_REGION(kept[fitting].block, size);
  kept[fitting].block->size = kept[fitting].size;
  return remove_kept(fitting);
}

void* borrow(size_t size) {
  size += sizeof(Block);
  const bool locked = !pthread_mutex_trylock(&kept_lock);
  Block* block = locked ? reuse(size) : NULL;
  while (!block) {
    if ((block = allocate(size))) block->size = size;
    else if (locked && kept_count) free(remove_kept(0));
    else break;
  }
  if (locked) pthread_mutex_unlock(&kept_lock);
  return block ? block->bytes : NULL;
}

void give_back(void* bytes) {
  Block* block = (Block*)((char*)bytes - offsetof(Block, bytes));
  const size_t size = block->size;
  if (size > KEPT_LIMIT || pthread_mutex_trylock(&kept_lock)) return free(block);
  if (size > FIRM_LIMIT) madvise(block, round_up(size, HUGE_PAGE), MADV_FREE);
  ASAN_POISON_MEMORY_REGION(block, size);
  while (kept_count == KEPT_BLOCKS || kept_bytes + size > KEPT_LIMIT) free(remove_kept(0));
  kept[kept_count].block = block, kept[kept_count++].size = size, kept_bytes += size;
  pthread_mutex_unlock(&kept_lock);
}
