// Copies rows of 16-bit numbers to a pitch at which cuBLAS has its quick kernels (rnnkit/cuda/copies.py).
#include "numbers.cuh"

struct Arguments {
  const unsigned short* x;  // [rows, width]
  uint4* padded;            // [rows, 8 * vectors], filled up with zeros
  int rows, width, vectors;
};

extern "C" __global__ void pad_rows(const Arguments a) {
  const int64 vector = (int64)blockIdx.x * blockDim.x + threadIdx.x, row = vector / a.vectors;
  if (row >= a.rows) return;
  const int first = (vector - row * a.vectors) * 8;
  const auto element = [&](int i) { return first + i < a.width ? (unsigned)a.x[row * a.width + first + i] : 0; };
  const auto pair = [&](int i) { return element(i) | element(i + 1) << 16; };
  a.padded[vector] = {pair(0), pair(2), pair(4), pair(6)};
}
