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

template <typename Tiling>
class TransposedProduct : public Product<Tiling> {
  static constexpr int ROW_TILES = Tiling::ROW_TILES, DEPTH_TILES = Tiling::DEPTH_TILES;
  static constexpr int AT_ONCE = 2;  // row tiles
  static_assert(Tiling::DEPTH_WARPS == 1, "more would multiply the mail");

  RK_INLINE void accumulate(const Deltas<Tiling>& deltas, int first, float (&sums)[AT_ONCE][3][4]) const {
#pragma unroll
    for (int k = 0; k < DEPTH_TILES; k++) {
      const auto quad = [&](int part) {
        return *(const uint2*)&deltas.parts[part][this->column()][16 * k + threadIdx.x % 4 * 4];
      };
      const uint2 high = quad(0), low = quad(PARTS - 1);
#pragma unroll
      for (int m = 0; m < AT_ONCE && first + m < ROW_TILES; m++) {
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

 public:
  // Calls send(column, row, the sums of that row and the next).
  template <typename Send>
  RK_INLINE void multiply(const Deltas<Tiling>& deltas, Send send) const {
    const unsigned first_column = threadIdx.x % 4 * 2,
                   first_row = threadIdx.x / 32 * ROW_TILES * 16 + threadIdx.x % 32 / 4 * 2;
    const float2 inverses = *(const float2*)&deltas.inverses[first_column];
#pragma unroll
    for (int first = 0; first < ROW_TILES; first += AT_ONCE) {
      float sums[AT_ONCE][3][4] = {};
      accumulate(deltas, first, sums);
#pragma unroll
      for (int m = 0; m < AT_ONCE && first + m < ROW_TILES; m++) {
        float total[4];
        for (int i = 0; i < 4; i++)
          total[i] = (sums[m][0][i] + (SPLIT ? (sums[m][1][i] + sums[m][2][i]) * (1 / LOW_SCALE) : sums[m][1][i])) *
                     (i % 2 ? inverses.y : inverses.x);
        for (int side = 0; side < 2; side++)
          send(first_column + side, first_row + 16 * (first + m), float2{total[side], total[side + 2]});
      }
      __syncwarp();
    }
  }
};
