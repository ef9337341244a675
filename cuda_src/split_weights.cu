// The weights that go with the rows of split_rows.cu (rnnkit/cuda/split.py). Macro: THREADS.
#include "split.cuh"

struct Arguments {
  const float* weights;  // [rows, width]
  float* column_scales;  // [4 * quads]
  uint2* parts;          // [rows, 3, 4 * quads] of float16: high, low and high again, padded with zeros
  int rows, width, quads;
};

constexpr int QUADS = 2;  // of a block: one sector of each row

extern "C" __global__ void __launch_bounds__(THREADS) split_weights(const Arguments a) {
  const int quad = blockIdx.x * QUADS + threadIdx.x % QUADS;
  const auto element = [&](int64 row, int i) {
    return 4 * quad + i < a.width ? a.weights[row * a.width + 4 * quad + i] : 0;
  };

  float largest[4] = {}, factors[4];
#pragma unroll 4
  for (int row = threadIdx.x / QUADS; row < a.rows; row += THREADS / QUADS)
    for (int i = 0; i < 4; i++) largest[i] = fmaxf(largest[i], fabsf(element(row, i)));
  for (int i = 0; i < 4; i++) {
    largest[i] = largest_in_block<QUADS>(largest[i]);
    factors[i] = Scale(largest[i]).forward;
    if (threadIdx.x < QUADS) a.column_scales[4 * quad + i] = divisor_of_weights(largest[i]);
  }

#pragma unroll 4
  for (int row = threadIdx.x / QUADS; row < a.rows; row += THREADS / QUADS) {
    uint2 high, low;
    Parts::split_pair(element(row, 0) * factors[0], element(row, 1) * factors[1], 1, high.x, low.x);
    Parts::split_pair(element(row, 2) * factors[2], element(row, 3) * factors[3], 1, high.y, low.y);
    uint2* target = a.parts + (int64)row * 3 * a.quads + quad;
    target[0] = target[2 * a.quads] = high;
    target[a.quads] = low;
  }
}
