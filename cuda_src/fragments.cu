// Recurrent weights in the order in which the threads of product.cuh load them (rnnkit/cuda/fused/fragments.py).
// The macros are layer.cuh's.
#include "fragments.cuh"
#include "weights.cuh"

struct Part {  // a stage's Tiling, and its place among a thread's fragments
  int units, depth_warps, row_tiles, depth_tiles, first_fragment;
};

struct Arguments {
  LayerWeights weights;
  const float* unit_scales;  // as arrange.cu left them
  uint4* packed;             // [DIRECTIONS, blocks, fragments, the threads of a block]
  Part parts[STAGES];
  int blocks, fragments;
  int transposed;  // whether the block's own units lie along the depth, as in the backward pass
};

template <int INDEX>
RK_INLINE void pack(const Arguments& a, int direction, int block, int tile) {
  typedef ::Stage<INDEX> Stage;
  const Part part = a.parts[INDEX];
  if (tile >= part.row_tiles * part.depth_tiles) return;

  const auto weight = [&](int row, int depth) -> float {
    const int own = a.transposed ? depth : row, other = a.transposed ? row : depth;
    const int unit = block * part.units + own / Stage::GATES, gate = own % Stage::GATES;
    if (own >= part.units * Stage::GATES || unit >= Stage::UNITS || other >= Stage::DEPTH) return 0;
    const float x = (float)a.weights[direction][INDEX].recurrent[(gate * Stage::UNITS + unit) * Stage::DEPTH + other];
    const float divisor = SPLIT ? a.unit_scales[(direction * STAGES + INDEX) * HIDDEN + unit] : 0;
    return divisor ? x * inverse_of_power_of_two(divisor) : x;
  };

  // Lane 4g + q has rows 2g + p and depths 4q + 2h + j of a tile, in the order h, p, j. One word holds both j.
  // Transposed, it has rows 4g + p and 4g + 2 + p of a pair of tiles.
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, m = tile % part.row_tiles;
  const bool paired = a.transposed && (m | 1) < part.row_tiles;
  const int first_row = warp / part.depth_warps * part.row_tiles * 16 +
                        (paired ? m / 2 * 32 + lane / 4 * 4 + m % 2 * 2 : m * 16 + lane / 4 * 2);
  const int first_depth = (warp % part.depth_warps * part.depth_tiles + tile / part.row_tiles) * 16 + lane % 4 * 4;
  unsigned high[4], low[4];
#pragma unroll
  for (int word = 0; word < 4; word++) {
    const int row = first_row + word % 2, depth = first_depth + word / 2 * 2;
    encode_pair(weight(row, depth), weight(row, depth + 1), high[word], low[word]);
  }
  const int fragment = (direction * a.blocks + block) * a.fragments + part.first_fragment + tile * PARTS;
  uint4* target = a.packed + fragment * blockDim.x + threadIdx.x;
  target[0] = {high[0], high[1], high[2], high[3]};
  if (SPLIT) target[blockDim.x] = {low[0], low[1], low[2], low[3]};
}

// A block has as many threads as will load its fragments. The grid is [tiles of a warp, blocks, DIRECTIONS * STAGES].
extern "C" __global__ void fragments(const __grid_constant__ Arguments a) {
  if (blockIdx.z % STAGES == 0) pack<0>(a, blockIdx.z / STAGES, blockIdx.y, blockIdx.x);
  else pack<STAGES - 1>(a, blockIdx.z / STAGES, blockIdx.y, blockIdx.x);
}
