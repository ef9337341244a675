// The CPU's value type: a vector as wide as the instruction set that this file is compiled for, of RK_BITS-bit floats.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define RK_INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); i++)
#define JOIN_(a, b, c) a##b##c
#define JOIN(a, b, c) JOIN_(a, b, c)

#if RK_BITS == 32
typedef float real;
typedef uint32_t real_bits;
enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };
#define X86_TYPE _ps
#else
typedef double real;
typedef uint64_t real_bits;
enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023 };
#define X86_TYPE _pd
#endif

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, VECTOR_REGISTERS = 32 };
#define X86(name) JOIN(_mm512_, name, X86_TYPE)
#elif defined(__AVX2__)
enum { VECTOR_BYTES = 32, VECTOR_REGISTERS = 16 };
#define X86(name) JOIN(_mm256_, name, X86_TYPE)
#elif defined(__SSE2__)
enum { VECTOR_BYTES = 16, VECTOR_REGISTERS = 16 };
#define X86(name) JOIN(_mm_, name, X86_TYPE)
#else
enum { VECTOR_BYTES = 16, VECTOR_REGISTERS = 32 };
#endif

enum { LANES = VECTOR_BYTES / sizeof(real) };
typedef real value __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits value_bits __attribute__((vector_size(VECTOR_BYTES)));

RK_INLINE value splat(real x) { return x - (value){0}; }

#define where(condition, x, y) blend((value_bits)(condition), x, y)
RK_INLINE value blend(value_bits mask, value x, value y) {
  return (value)((mask & (value_bits)x) | (~mask & (value_bits)y));
}

// Makes the compiler have x in a register here, and forget where it came from.
#ifdef X86
#define keep_in_register(x) __asm__("" : "+v"(x))
#else
#define keep_in_register(x) __asm__("" : "+w"(x))
#endif

#ifdef X86  // these instructions return their second operand if either is NaN
RK_INLINE value at_least(value x, value low) { return X86(max)(low, x); }
RK_INLINE value at_most(value x, value high) { return X86(min)(high, x); }
#else
RK_INLINE value at_least(value x, value low) { return where(x < low, low, x); }
RK_INLINE value at_most(value x, value high) { return where(x > high, high, x); }
#endif

// Loads the first `count` lanes, or all of them, from an address of any alignment. The rest are 0.
RK_INLINE value load_lanes(const real* source, int count) {
  value x = {0};
  if (__builtin_expect(count >= LANES, 1)) {
    memcpy(&x, source, sizeof x);
    return x;
  }
#if defined(__AVX512F__)
  x = X86(maskz_loadu)((1u << count) - 1, source);
#else
  for (int lane = 0; lane < count; lane++) x[lane] = source[lane];
#endif
  return x;
}

// Stores what will not be read for a long time: past the caches, where one vector fills a cache line.
RK_INLINE void store_far(value* target, value x) {
#if defined(__AVX512F__)
  X86(stream)((real*)target, x);
#else
  *target = x;
#endif
}

// Stores the first `count` lanes, or all of them, at an address of any alignment.
RK_INLINE void store_lanes(real* target, value x, int count) {
  if (__builtin_expect(count >= LANES, 1)) {
    memcpy(target, &x, sizeof x);
    return;
  }
#if defined(__AVX512F__)
  X86(mask_storeu)(target, (1u << count) - 1, x);
#else
  for (int lane = 0; lane < count; lane++) target[lane] = x[lane];
#endif
}
