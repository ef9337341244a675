// A block's slice of a weight matrix, kept on chip, times a tile of 8 columns, on tensor cores. Macro: PRODUCT_THREADS.
//
// The warps form a grid. Each has some tiles of 16 rows and a stretch of the depth, reads only that stretch of the
// columns, and leaves its partial sums in shared memory, for the threads that apply the cell to add up.
#pragma once
#include "fragments.cuh"

constexpr int COLUMNS = 8;

typedef Words<4 * sizeof(Stored)>::Type Quad;  // four neighbouring elements of a column

// How a block holds its slice (Tiling in rnnkit/cuda/fused/layout.py, in whose order fragments.cu packs).
template <int UNITS_, int DEPTH_WARPS_, int ROW_TILES_, int DEPTH_TILES_, int SPILLED_>
struct Tiling {
  static constexpr int UNITS = UNITS_;  // of the block; row = unit * gates + gate
  static constexpr int DEPTH_WARPS = DEPTH_WARPS_, ROW_WARPS = PRODUCT_THREADS / 32 / DEPTH_WARPS;
  static constexpr int ROW_TILES = ROW_TILES_, DEPTH_TILES = DEPTH_TILES_;  // of one warp
  static constexpr int DEPTH = DEPTH_WARPS * DEPTH_TILES * 16;
  static constexpr int FRAGMENTS = ROW_TILES * DEPTH_TILES * PARTS;  // of one thread, 16 bytes each
  static constexpr int SPILLED = SPILLED_;                           // of those, in shared memory
  static constexpr int PITCH =
      ROW_WARPS * ROW_TILES * 16 + 4;  // between columns of sums; the 4 spreads them over banks
  static constexpr int SUMS = DEPTH_WARPS * COLUMNS * PITCH;
};

template <typename Tiling>
class Product {
  static constexpr int ROW_TILES = Tiling::ROW_TILES, DEPTH_TILES = Tiling::DEPTH_TILES;
  static constexpr int FRAGMENTS = Tiling::FRAGMENTS, SPILLED = Tiling::SPILLED;

  uint4 held[FRAGMENTS];  // a spilled fragment's place here is never used, and takes no registers
  uint4* spilled;
  unsigned first_sum;  // of this thread, among the partial sums

  // Spilled fragments are spread evenly, so that loading them overlaps the arithmetic on the others.
  static RK_INLINE constexpr int spilled_before(int index) { return index * SPILLED / FRAGMENTS; }
  static RK_INLINE constexpr bool is_spilled(int index) { return spilled_before(index + 1) > spilled_before(index); }

  static RK_INLINE unsigned row_warp() { return threadIdx.x / 32 / Tiling::DEPTH_WARPS; }
  static RK_INLINE unsigned depth_warp() { return threadIdx.x / 32 % Tiling::DEPTH_WARPS; }

  RK_INLINE void accumulate(const uint2 (&quads)[DEPTH_TILES], float (&sums)[ROW_TILES][4]) const {
#pragma unroll
    for (int k = 0; k < DEPTH_TILES; k++)
#pragma unroll
      for (int m = 0; m < ROW_TILES; m++) mma(sums[m], fragment(k * ROW_TILES + m), quads[k], Stored());
  }

  // Each warp scales its own stretch of each column, so no magnitude is out of range.
  RK_INLINE void accumulate(const uint4 (&quads)[DEPTH_TILES], float (&sums)[ROW_TILES][4]) const {
    float4 x[DEPTH_TILES];
    float largest = 0;
#pragma unroll
    for (int k = 0; k < DEPTH_TILES; k++) {
      x[k] = {__uint_as_float(quads[k].x), __uint_as_float(quads[k].y), __uint_as_float(quads[k].z),
              __uint_as_float(quads[k].w)};
      largest = k ? fmaxf(largest, largest_magnitude(x[k])) : largest_magnitude(x[k]);
    }
    largest = fmaxf(fmaxf(largest, __shfl_xor_sync(~0u, largest, 1)),
                    fmaxf(__shfl_xor_sync(~0u, largest, 2), __shfl_xor_sync(~0u, largest, 3)));
    const Scale scale(largest);

    // Tensor cores truncate each sum, so the small products are kept apart from the large ones.
    constexpr int CHAINS = ROW_TILES <= 2 ? 2 : 1;  // few tiles would leave each product waiting for the last
    float small[CHAINS][ROW_TILES][4] = {};
#pragma unroll
    for (int k = 0; k < DEPTH_TILES; k++) {
      const Parts parts(x[k], scale, LOW_SCALE);
#pragma unroll
      for (int m = 0; m < ROW_TILES; m++) {
        const uint4 high = fragment(2 * (k * ROW_TILES + m)), low = fragment(2 * (k * ROW_TILES + m) + 1);
        mma(small[0][m], low, parts.high, float16());
        mma(sums[m], high, parts.high, float16());
        mma(small[CHAINS - 1][m], high, parts.low, float16());
      }
    }
#pragma unroll
    for (int side = 0; side < 2; side++) {
      const float inverse = __shfl_sync(~0u, scale.inverse, 4 * (threadIdx.x % 4 * 2 + side));
#pragma unroll
      for (int m = 0; m < ROW_TILES; m++)
#pragma unroll
        for (int i = side; i < 4; i += 2) {
          const float rest = CHAINS == 1 ? small[0][m][i] : small[0][m][i] + small[CHAINS - 1][m][i];
          sums[m][i] = (sums[m][i] + rest * (1 / LOW_SCALE)) * inverse;
        }
    }
  }

 protected:
  RK_INLINE uint4 fragment(int index) const {
    return is_spilled(index) ? spilled[spilled_before(index) * PRODUCT_THREADS] : held[index];
  }

 public:
  // packed is [FRAGMENTS, PRODUCT_THREADS], and room, in shared memory, [SPILLED, PRODUCT_THREADS].
  RK_INLINE void load(const uint4* packed, uint4* room) {
    spilled = room + threadIdx.x;
    const int first_column = threadIdx.x % 4 * 2, first_row = row_warp() * ROW_TILES * 16 + threadIdx.x % 32 / 4 * 2;
    first_sum = kept_in_register((depth_warp() * COLUMNS + first_column) * Tiling::PITCH + first_row);
#pragma unroll
    for (int i = 0; i < FRAGMENTS; i++) {
      const uint4 loaded = __ldg(packed + i * PRODUCT_THREADS + threadIdx.x);
      if (is_spilled(i)) spilled[spilled_before(i) * PRODUCT_THREADS] = loaded;
      else held[i] = loaded;
    }
  }

  // This thread supplies, of one column, the quad at `first_depth() + 16 * k` for each depth tile k.
  static RK_INLINE unsigned column() { return threadIdx.x % 32 / 4; }
  static RK_INLINE unsigned first_depth() { return depth_warp() * DEPTH_TILES * 16 + threadIdx.x % 4 * 4; }

  // Writes the partial sums [DEPTH_WARPS, COLUMNS, PITCH], or at least those of the columns whose lanes want them.
  RK_INLINE void multiply(const Quad (&quads)[DEPTH_TILES], unsigned wanting_lanes, float* partial) const {
    float sums[ROW_TILES][4] = {};
    accumulate(quads, sums);
    if (wanting_lanes >> threadIdx.x % 4 * 8 & 0xff) {  // a lane has sums of two columns
#pragma unroll
      for (int m = 0; m < ROW_TILES; m++)
        for (int side = 0; side < 2; side++)
          *(float2*)(partial + first_sum + side * Tiling::PITCH + m * 16) = {sums[m][side], sums[m][side + 2]};
    }
    __syncwarp();
  }

  // One unit's products, from the partial sums of all warps.
  template <int GATES>
  static RK_INLINE void add_up(const float* partial, int column, int unit, float (&total)[GATES]) {
    struct alignas(4 * (GATES & -GATES)) Gates {
      float of[GATES];
    };
#pragma unroll
    for (int warp = 0; warp < Tiling::DEPTH_WARPS; warp++) {
      const Gates part = *(const Gates*)(partial + (warp * COLUMNS + column) * Tiling::PITCH + unit * GATES);
      for (int i = 0; i < GATES; i++) total[i] = warp ? total[i] + part.of[i] : part.of[i];
    }
  }
};
