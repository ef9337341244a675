// float32 on tensor cores. A number is scaled into float16's range and split into a high and a low float16 part;
// of the four products of parts, the three largest give float32's accuracy.
#pragma once
#include "ptx.cuh"

// The power of two that brings a magnitude into [2^14, 2^15), and its inverse.
struct Scale {
  float forward, inverse;

  RK_INLINE explicit Scale(float largest) {
    const unsigned exponent = max(__float_as_uint(largest) & 0x7f800000u, 15u << 23);  // both stay normal numbers
    forward = __uint_as_float((268u << 23) - exponent);
    inverse = __uint_as_float(exponent - (14u << 23));
  }
};

// Four numbers, each high + low / low_scale.
struct Parts {
  uint2 high, low;

  RK_INLINE Parts(float4 x, Scale scale, float low_scale) {
    split_pair(x.x * scale.forward, x.y * scale.forward, low_scale, high.x, low.x);
    split_pair(x.z * scale.forward, x.w * scale.forward, low_scale, high.y, low.y);
  }

  static RK_INLINE void split_pair(float a, float b, float low_scale, unsigned& high, unsigned& low) {
    high = pack_float16(a, b);
    const float2 rounded = unpack_float16(high);
    low = pack_float16((a - rounded.x) * low_scale, (b - rounded.y) * low_scale);
  }
};

// NaN does not count: it passes through the parts.
RK_INLINE float largest_magnitude(float4 x) {
  return fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
}
