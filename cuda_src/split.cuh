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

// What weights of this magnitude are divided by. It is 0 if they all are, so that what they multiply sets no scale.
RK_INLINE float divisor_of_weights(float largest) { return largest ? Scale(largest).inverse : 0; }

// Among the block's threads that are a multiple of STRIDE apart. It takes STRIDE floats of shared memory for each warp.
template <int STRIDE>
RK_INLINE float largest_in_block(float x) {
  float* of_warps = (float*)dynamic_shared_memory() + threadIdx.x % STRIDE;
  for (int other = STRIDE; other < 32; other *= 2) x = fmaxf(x, __shfl_xor_sync(~0u, x, other));
  if (threadIdx.x % 32 < STRIDE) of_warps[threadIdx.x / 32 * STRIDE] = x;
  __syncthreads();
  for (int warp = 0; warp < blockDim.x / 32; warp++) x = fmaxf(x, of_warps[warp * STRIDE]);
  __syncthreads();
  return x;
}
