// Copies rows of 16-bit numbers to a pitch at which cuBLAS has its quick kernels (rnnkit/cuda/copies.py).
#include "numbers.cuh"

struct Arguments {
  const unsigned short* x;  // [rows, width]
  uint4* padded;            // [at least rows, width rounded up to 8], filled up with zeros
  int64 vectors;            // in all of it
  int rows, width;
};

extern "C" __global__ void pad_rows(const Arguments a) {
  const int per_row = (a.width + 7) / 8;
  const int64 vector = (int64)blockIdx.x * blockDim.x + threadIdx.x, row = vector / per_row;
  if (vector >= a.vectors) return;
  const int first = (vector - row * per_row) * 8, count = row < a.rows ? a.width - first : 0;
  const auto element = [&](int i) { return i < count ? (unsigned)a.x[row * a.width + first + i] : 0; };
  const auto pair = [&](int i) { return element(i) | element(i + 1) << 16; };
  a.padded[vector] = {pair(0), pair(2), pair(4), pair(6)};
}
