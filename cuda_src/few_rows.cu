// A product with so few rows that reading the weights is all of its cost (rnnkit/cuda/few_rows.py).
// Macros: STORED, float or double; ROWS, at most; COLUMNS and WARPS, of a block; PERIOD, as below.
#include "numbers.cuh"

typedef STORED real;

struct Arguments {
  const real* operands;  // [directions, size, depth], of which the first `rows` count
  const real* weights;   // [directions, width, depth]
  real* results;         // [directions, size, pitch]
  int rows, size, width, depth, pitch;
  // Weights beyond L2's size would push each other out before the next step. So of every PERIOD blocks only this many
  // leave theirs in it, and the others' are the first to go.
  int cached_blocks;
};

constexpr int THREADS = 32 * WARPS, ROUND = 4;

// blockIdx.y is the direction. The threads share out the depth, and a round's weights are all loaded before any is used.
extern "C" __global__ void __launch_bounds__(THREADS) few_rows(const Arguments a) {
  const int first_column = blockIdx.x * COLUMNS, columns = min(a.width - first_column, COLUMNS);
  const real* const operands = a.operands + (int64)blockIdx.y * a.size * a.depth;
  const real* const weights = a.weights + ((int64)blockIdx.y * a.width + first_column) * a.depth;
  const bool cached = blockIdx.x % PERIOD < a.cached_blocks;
  real sums[ROWS][COLUMNS] = {};
#pragma unroll 1
  for (int first = threadIdx.x; first < a.depth; first += ROUND * THREADS) {
    real loaded[ROUND][COLUMNS];
#pragma unroll
    for (int i = 0; i < ROUND; i++)
#pragma unroll
      for (int column = 0; column < COLUMNS; column++) {
        const real* const at = weights + min(column, columns - 1) * a.depth + first + i * THREADS;
        loaded[i][column] = first + i * THREADS >= a.depth ? 0 : cached ? __ldg(at) : __ldcs(at);
      }
#pragma unroll
    for (int row = 0; row < ROWS; row++)
      if (row < a.rows)
#pragma unroll
        for (int i = 0; i < ROUND; i++) {
          const real x = first + i * THREADS < a.depth ? __ldg(operands + row * a.depth + first + i * THREADS) : 0;
          for (int column = 0; column < COLUMNS; column++) sums[row][column] += x * loaded[i][column];
        }
  }

  __shared__ real shares[WARPS][ROWS][COLUMNS];
#pragma unroll
  for (int row = 0; row < ROWS; row++)
    if (row < a.rows)
#pragma unroll
      for (int column = 0; column < COLUMNS; column++) {
        real sum = sums[row][column];
        for (int other = 1; other < 32; other *= 2) sum += __shfl_xor_sync(~0u, sum, other);
        if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32][row][column] = sum;
      }
  __syncthreads();
  const int row = threadIdx.x / COLUMNS, column = threadIdx.x % COLUMNS;
  if (row >= a.rows || column >= columns) return;
  real total = 0;
  for (int warp = 0; warp < WARPS; warp++) total += shares[warp][row][column];
  a.results[((int64)blockIdx.y * a.size + row) * a.pitch + first_column + column] = total;
}
