// Memory for packed weights and scratch, aligned to cache lines. Functions that allocate return NULL on failure.
#pragma once
#include <stddef.h>
#include <stdint.h>

// Large blocks lie on huge pages, whose contiguity lets a slice of weights use all of the L2 cache. Release with free.
void* allocate(size_t size);

// A call's scratch or tape. A few blocks are kept for later calls: fresh pages cost more than a short call, and a
// sixth of a long one in training.
void* borrow(size_t size);
void give_back(void* bytes);

// Cuts the next part off a block. Cutting from NULL measures the block.
static inline void* take(char** next, size_t size) {
  char* part = *next;
  *next = (char*)((uintptr_t)part + size);
  return part;
}
