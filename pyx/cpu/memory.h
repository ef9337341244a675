// Memory for packed weights and scratch, aligned to cache lines. Functions that allocate return NULL on failure.
#pragma once
#include <stddef.h>
#include <stdint.h>

// Large blocks lie on huge pages, whose contiguity lets a slice of weights use all of the L2 cache. Release with free.
void* allocate(size_t size);

// Scratch for one call. The last block is kept for the next, up to a bound: fresh pages cost more than a short call.
void* borrow_scratch(size_t size);
void return_scratch(void* scratch);

// Likewise for a tape, which outlives its call.
void* borrow_tape(size_t size);
void return_tape(void* tape);

// Cuts the next part off a block. Cutting from NULL measures the block.
static inline void* take(char** next, size_t size) {
  char* part = *next;
  *next = (char*)((uintptr_t)part + size);
  return part;
}
