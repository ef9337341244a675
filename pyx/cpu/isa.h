// The instruction sets of this build, and the parts of a thread's state that differ between processors.
#pragma once
#include "arithmetic.h"

const Arithmetic* arithmetic_for(RkIsa isa, int element_size);
const Product* tile_product_for(RkIsa isa);  // NULL if it has none

#if defined(__x86_64__)
#include <xmmintrin.h>
enum { FLUSH_DENORMALS = 0x8040 };  // in results and in operands
static inline uint64_t float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
static inline void relax(void) { _mm_pause(); }
#elif defined(__aarch64__)
enum { FLUSH_DENORMALS = 1 << 24 };
static inline uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" ::"r"(mode)); }
static inline void relax(void) { __asm__ volatile("yield"); }
#else
#error "rnnkit runs on x86-64 and AArch64"
#endif
