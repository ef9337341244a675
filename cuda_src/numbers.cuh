// The types that kernels share. NVRTC comes with no headers, so the 16-bit floats are defined here.
#pragma once

typedef long long int64;

template <bool CONDITION, typename IfTrue, typename IfFalse>
struct Select {
  typedef IfTrue Type;
};
template <typename IfTrue, typename IfFalse>
struct Select<false, IfTrue, IfFalse> {
  typedef IfFalse Type;
};

struct float16 {
  unsigned short bits;
  float16() = default;
  __device__ explicit float16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ explicit operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  __device__ explicit bfloat16(float x) {
    const unsigned wide = __float_as_uint(x);  // rounded by hand, as cvt.rn.bf16 needs sm_80
    bits = x != x ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  __device__ explicit operator float() const { return __uint_as_float((unsigned)bits << 16); }
};

// The type in which arithmetic on a stored type is done.
template <typename Stored> struct Arithmetic { typedef Stored Type; };
template <> struct Arithmetic<float16> { typedef float Type; };
template <> struct Arithmetic<bfloat16> { typedef float Type; };

template <typename Target, typename Source> __device__ inline Target convert(Source x) {
  return Target((typename Arithmetic<Target>::Type)(typename Arithmetic<Source>::Type)x);
}

// Bytes that one instruction moves.
template <int BYTES> struct Words;
template <> struct Words<1> { typedef unsigned char Type; };
template <> struct Words<2> { typedef unsigned short Type; };
template <> struct Words<4> { typedef unsigned Type; };
template <> struct Words<8> { typedef uint2 Type; };
template <> struct Words<16> { typedef uint4 Type; };
