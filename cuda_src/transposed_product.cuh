// The backward pass's product: a block's slice of the weights, transposed, times the deltas of its own units.
//
// Its rows are the team's units, and its depth is unit * gates + gate. Every warp takes the whole depth, so the cell
// threads scale and split the deltas for all of them.
#pragma once
#include "product.cuh"

template <typename Tiling>
struct alignas(16) Deltas {
  static constexpr int PITCH = Tiling::DEPTH / 32 * 32 + 16;  // as in SharedMailbox

  unsigned short parts[PARTS][COLUMNS][PITCH];  // zero beyond the block's units
  float inverses[COLUMNS];                      // of the columns' scales

  // A warp calls it for its column. Lane l has the units l, l + 32 and so on.
  template <int COUNT, int GATES>
  RK_INLINE void put(int column, const float (&x)[COUNT][GATES]) {
    float largest = 0;
    for (const auto& unit : x)
      for (const float each : unit) largest = fmaxf(largest, fabsf(each));
    const Scale scale(__uint_as_float(warp_maximum(bits_of(largest))));
    if (threadIdx.x % 32 == 0) inverses[column] = scale.inverse;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const int unit = threadIdx.x % 32 + 32 * i;
      unsigned words[2][2];  // [part][pair of gates]
      for (int gate = 0; gate < GATES; gate += 2)
        encode_pair(x[i][gate] * scale.forward, gate + 1 < GATES ? x[i][gate + 1] * scale.forward : 0,
                    words[0][gate / 2], words[1][gate / 2]);
      if (unit >= Tiling::UNITS) continue;
      for (int part = 0; part < PARTS; part++) {
        unsigned short* own = &parts[part][column][unit * GATES];
        if (GATES == 4) *(uint2*)own = {words[part][0], words[part][1]};
        else
          for (int gate = 0; gate < GATES; gate++) own[gate] = words[part][gate / 2] >> gate % 2 * 16;
      }
    }
  }
};

// Row tiles are taken in pairs, whose rows fragments.cu interleaves so that a lane has four neighbours to mail as one.
template <typename Tiling>
class TransposedProduct : public Product<Tiling> {
  static constexpr int ROW_TILES = Tiling::ROW_TILES, DEPTH_TILES = Tiling::DEPTH_TILES;
  static_assert(Tiling::DEPTH_WARPS == 1, "more would multiply the mail");

  unsigned thread;  // threadIdx.x, which is slow to read

  template <int TILES>
  RK_INLINE void accumulate(const Deltas<Tiling>& deltas, int first, float (&sums)[TILES][3][4]) const {
    const uint2* quads = (const uint2*)deltas.parts[0][thread % 32 / 4] + thread % 4;
#pragma unroll
    for (int k = 0; k < DEPTH_TILES; k++) {
      const uint2 high = quads[4 * k], low = quads[4 * k + (PARTS - 1) * sizeof(deltas.parts[0]) / sizeof(uint2)];
#pragma unroll
      for (int m = 0; m < TILES; m++) {
        const int index = (k * ROW_TILES + first + m) * PARTS;
        const uint4 weights = this->fragment(index);
        if constexpr (SPLIT) {
          mma(sums[m][0], weights, high, float16());
          mma(sums[m][1], this->fragment(index + 1), high, float16());
          mma(sums[m][2], weights, low, float16());
        } else {
          mma(sums[m][k % 2], weights, high, typename Select<SPLIT, float16, Stored>::Type());  // two short chains
        }
      }
    }
  }

  template <int TILES, typename Send>
  RK_INLINE void multiply_tiles(const Deltas<Tiling>& deltas, int first, Send send) const {
    float sums[TILES][3][4] = {};
    accumulate(deltas, first, sums);
    const float2 inverses = ((const float2*)deltas.inverses)[thread % 4];
#pragma unroll
    for (int side = 0; side < 2; side++) {
      float rows[2 * TILES];
      for (int row = 0; row < 2 * TILES; row++) {
        const auto chain = [&](int index) { return sums[row / 2][index][row % 2 * 2 + side]; };
        rows[row] = (chain(0) + (SPLIT ? (chain(1) + chain(2)) * (1 / LOW_SCALE) : chain(1))) *
                    (side ? inverses.y : inverses.x);
      }
      send(thread % 4 * 2 + side, thread / 32 * ROW_TILES * 16 + thread % 32 / 4 * 2 * TILES, 16 * first, rows);
    }
  }

 public:
  RK_INLINE void load(const uint4* packed, uint4* room) {
    Product<Tiling>::load(packed, room);
    thread = kept_in_register(threadIdx.x);
  }

  // Calls send(column, row, further, sums) with the sums of the rows from row + further on. `further` is a constant.
  template <typename Send>
  RK_INLINE void multiply(const Deltas<Tiling>& deltas, Send send) const {
#pragma unroll
    for (int first = 0; first + 1 < ROW_TILES; first += 2) {
      if (first && Tiling::SPILLED) __syncwarp();  // overlapping the pairs would take registers that there are not
      multiply_tiles<2>(deltas, first, send);
    }
    if (ROW_TILES % 2) multiply_tiles<1>(deltas, ROW_TILES - 1, send);
  }
};
