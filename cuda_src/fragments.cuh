// The numbers that the time loop's tensor cores take: the layer's own 16-bit ones, or float32 in two parts.
#pragma once
#include "equations.cuh"
#include "split.cuh"

constexpr bool SPLIT = sizeof(Stored) == 4;
constexpr int PARTS = SPLIT ? 2 : 1;
constexpr float LOW_SCALE = 2048;  // lifts low parts to the size of high ones, clear of float16's subnormals

RK_INLINE unsigned bits_of(float x) { return __float_as_uint(x); }
RK_INLINE unsigned bits_of(float16 x) { return x.bits; }
RK_INLINE unsigned bits_of(bfloat16 x) { return x.bits; }

// Two numbers that are within float16's range.
RK_INLINE void encode_pair(float a, float b, unsigned& high, unsigned& low) {
  if constexpr (SPLIT) Parts::split_pair(a, b, LOW_SCALE, high, low);
  else high = bits_of(Stored(a)) | bits_of(Stored(b)) << 16, low = 0;
}

RK_INLINE float inverse_of_power_of_two(float x) { return __uint_as_float((254u << 23) - __float_as_uint(x)); }
