// The input's product when there is next to nothing to multiply, as in a single step. Macro: STORED.
#include "numbers.cuh"

struct Arguments {
  const STORED* x;        // [rows, depth]
  const STORED* weights;  // [width, depth]
  STORED* results;        // [rows, width]
  int width, depth;
};

// A warp for each result, and blockIdx.y is the row.
extern "C" __global__ void dot_products(const Arguments a) {
  typedef Arithmetic<STORED>::Type real;
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  const STORED *x = a.x + blockIdx.y * a.depth, *weights = a.weights + column * a.depth;
  real sum = 0;
#pragma unroll 4
  for (int i = lane; i < a.depth; i += 32) sum += (real)x[i] * (real)weights[i];
  for (int other = 1; other < 32; other *= 2) sum += __shfl_xor_sync(~0u, sum, other);
  if (lane == 0) a.results[blockIdx.y * a.width + column] = STORED(sum);
}
