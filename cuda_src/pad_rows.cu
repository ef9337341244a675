// Copies rows of 16-bit numbers to a width at which cuBLAS has its quick kernels, and back (rnnkit/cuda/copies.py).
#include "numbers.cuh"

struct Arguments {
  unsigned short* x;  // [rows, pitch]
  uint4* padded;      // [at least rows, width rounded up to 8], filled up with zeros
  int64 vectors;      // in all of it
  int rows, width, pitch;
};

// A thread's vector, and its elements in x, of which there are `count` if that is below 8.
struct Place {
  int64 vector;
  unsigned short* elements;
  int count;

  __device__ explicit Place(const Arguments& a) : vector((int64)blockIdx.x * blockDim.x + threadIdx.x) {
    const int per_row = (a.width + 7) / 8;
    const int64 row = vector / per_row;
    const int first = (vector - row * per_row) * 8;
    elements = a.x + row * a.pitch + first, count = row < a.rows ? a.width - first : 0;
  }
};

extern "C" __global__ void pad_rows(const Arguments a) {
  const Place at(a);
  if (at.vector >= a.vectors) return;
  const auto element = [&](int i) { return i < at.count ? (unsigned)at.elements[i] : 0; };
  const auto pair = [&](int i) { return element(i) | element(i + 1) << 16; };
  a.padded[at.vector] = {pair(0), pair(2), pair(4), pair(6)};
}

extern "C" __global__ void unpad_rows(const Arguments a) {
  const Place at(a);
  if (at.vector >= a.vectors) return;
  const uint4 vector = a.padded[at.vector];
  const unsigned pairs[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < 8; i++)
    if (i < at.count) at.elements[i] = pairs[i / 2] >> i % 2 * 16;
}
