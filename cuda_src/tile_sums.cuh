// A square tile of a matrix product on tensor cores, in any dtype, from operands that lie at any address and pitch.
// Nothing has to be prepared for it, which suits products that are over within microseconds.
//
// Each warp has 32 x 32 sums. Where that is the whole tile, or a quarter of it, the warps share out the depth.
// Macros (Tile in rnnkit/cuda/products.py): STORED; TILE, 32 or 64; CHUNK, the depth that is loaded at a time.
#pragma once
#include "ptx.cuh"

typedef STORED Stored;
typedef Arithmetic<Stored>::Type real;

constexpr int TILE_THREADS = 256;

namespace tile {

typedef Select<sizeof(Stored) == 8, double, unsigned>::Type Word;
typedef Select<sizeof(Stored) == 2, unsigned short, Word>::Type Element;
constexpr int PER_WORD = sizeof(Word) / sizeof(Element);

// A line is a row of the left operand, or a column of the right one. A panel is 32 words of 32 lines.
constexpr int SIDE = TILE / 32, PANEL_DEPTH = 32 * PER_WORD, DEEP = CHUNK / PANEL_DEPTH;
constexpr int DEPTH_WARPS = TILE_THREADS / 32 / (SIDE * SIDE);
typedef Word Lines[TILE][32 * DEEP + 4];  // the 4 spreads them over the banks

union alignas(16) Room {
  Lines operands[2];
  real sums[DEPTH_WARPS][TILE][TILE + 8];
};
RK_INLINE Room& room() { return *(Room*)dynamic_shared_memory(); }

// Brings chunks to shared memory, through registers. A thread has four words of each panel, and a warp reads along
// whichever axis is dense.
template <bool TRANSPOSED>
class Operand {
  const Element* const source;
  const unsigned pitch_bytes;
  int lines[SIDE][4];
  Element held[DEEP][SIDE][4][PER_WORD];

  static RK_INLINE int line(int i) { return TRANSPOSED ? threadIdx.x % 32 : threadIdx.x / 32 * 4 + i; }
  static RK_INLINE int word(int i) { return TRANSPOSED ? threadIdx.x / 32 * 4 + i : threadIdx.x % 32; }

  RK_INLINE Word joined(int panel, int side, int i) const {
    const Element* own = held[panel][side][i];
    return PER_WORD == 2 ? (unsigned)own[0] | (unsigned)own[PER_WORD - 1] << 16 : own[0];
  }

 public:
  // `source` is [lines, depth], or transposed [depth, lines]. line_of(i) says which of them is the tile's line i.
  template <typename LineOf>
  RK_INLINE Operand(const Stored* source, int pitch, LineOf line_of)
      : source((const Element*)source), pitch_bytes(pitch * sizeof(Element)) {
#pragma unroll
    for (int i = 0; i < 4 * SIDE; i++) lines[i / 4][i % 4] = line_of(i / 4 * 32 + line(i % 4));
  }

  RK_INLINE void load(int start, int count) {
    const int own_depth = word(0) * PER_WORD;
    const Element* const first =
        TRANSPOSED ? row_at(source, start + own_depth, pitch_bytes) : source + start + own_depth;
    const Element* at;
#pragma unroll
    for (int panel = 0; panel < DEEP; panel++)
      if (panel == 0 || panel * PANEL_DEPTH < count)
#pragma unroll
        for (int i = 0; i < 4 * SIDE * PER_WORD; i++) {
          const int half = i % PER_WORD, own = i / PER_WORD % 4, side = i / PER_WORD / 4;
          const int depth = panel * PANEL_DEPTH + TRANSPOSED * own * PER_WORD + half, line = lines[side][own];
          if (TRANSPOSED || half == 0)
            at = TRANSPOSED ? row_at(first + line, depth, pitch_bytes) : row_at(first, line, pitch_bytes);
          held[panel][side][own][half] = depth < count - own_depth ? __ldg(at + !TRANSPOSED * depth) : 0;
        }
  }

  RK_INLINE void store(Lines& target, int count) const {
    struct alignas(16) Four {
      Word of[4];
    };
#pragma unroll
    for (int panel = 0; panel < DEEP; panel++)
      if (panel == 0 || panel * PANEL_DEPTH < count)
#pragma unroll
        for (int side = 0; side < SIDE; side++) {
          Four words;
          for (int i = 0; i < 4; i++) words.of[i] = joined(panel, side, i);
          if (TRANSPOSED) *(Four*)&target[32 * side + line(0)][32 * panel + word(0)] = words;
          else
            for (int i = 0; i < 4; i++) target[32 * side + line(i)][32 * panel + word(i)] = words.of[i];
        }
  }
};

// float32 as two parts of 11 digits each. Only one operand's high part is rounded: that keeps the error from having a
// sign, and the other's largest numbers from becoming infinite.
template <bool ROUNDS>
struct Parts {
  static constexpr unsigned HALF = 0x1000, KEPT = 0xffffe000;
  uint4 high, low;

  static RK_INLINE void split(unsigned x, unsigned& high, unsigned& low) {
    high = (x + ROUNDS * HALF) & KEPT;
    low = __float_as_uint(__uint_as_float(x) - __uint_as_float(high));
    if (!ROUNDS) low += HALF;
  }
  RK_INLINE explicit Parts(uint4 x) {
    split(x.x, high.x, low.x), split(x.y, high.y, low.y), split(x.z, high.z, low.z), split(x.w, high.w, low.w);
  }
};

// Of 16 columns, as load_matrices gives them.
RK_INLINE uint2 eight_columns(uint4 x, int half) { return half ? uint2{x.y, x.w} : uint2{x.x, x.z}; }

}  // namespace tile

// All of the block's threads make each call.
template <typename Sum = real>
class TileSums {
  static constexpr bool SPLIT = sizeof(Stored) == 4;
  Sum sums[2][4][4] = {};
  float corrections[2][4][4] = {};  // from float32's low parts

  static RK_INLINE int depth_warp() { return threadIdx.x / 32 % tile::DEPTH_WARPS; }
  static RK_INLINE int first_row() { return threadIdx.x / 32 / tile::DEPTH_WARPS / tile::SIDE * 32; }
  static RK_INLINE int first_column() { return threadIdx.x / 32 / tile::DEPTH_WARPS % tile::SIDE * 32; }

  RK_INLINE void multiply_eight_words(int first_word) {
    const int lane = threadIdx.x % 32;
    const auto *left = tile::room().operands[0] + first_row(), *right = tile::room().operands[1] + first_column();
    if constexpr (sizeof(Sum) == 8) {
#pragma unroll
      for (int i = 0; i < 32; i++) {
        const int word = first_word + i / 16 * 4 + lane % 4, m = i / 4 % 4, n = i % 4;
        Sum* pair = sums[m / 2][n] + m % 2 * 2;
        mma(pair[0], pair[1], left[8 * m + lane / 4][word], right[8 * n + lane / 4][word]);
      }
    } else {
      uint4 rows[2], columns[2];
      for (int i = 0; i < 2; i++) {
        rows[i] = load_matrices((const uint4*)&left[16 * i + lane % 16][first_word] + lane / 16);
        columns[i] = load_matrices((const uint4*)&right[16 * i + lane % 16][first_word] + lane / 16);
      }
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int m = i % 2, n = i / 2;
        if constexpr (SPLIT) {
          const tile::Parts<false> x(rows[m]);
          const tile::Parts<true> weights(columns[n / 2]);
          float large[4] = {};  // added here, as tensor cores truncate each sum
          mma(corrections[m][n], x.low, tile::eight_columns(weights.high, n % 2), Sum());
          mma(large, x.high, tile::eight_columns(weights.high, n % 2), Sum());
          mma(corrections[m][n], x.high, tile::eight_columns(weights.low, n % 2), Sum());
          for (int j = 0; j < 4; j++) sums[m][n][j] += large[j];
        } else {
          mma(sums[m][n], rows[m], tile::eight_columns(columns[n / 2], n % 2), Stored());
        }
      }
    }
  }

  // An infinite operand has no low part, and leaves NaN among the corrections.
  RK_INLINE Sum corrected(int m, int n, int i) const {
    const float correction = corrections[m][n][i];
    return SPLIT && !(fabsf(sums[m][n][i]) > 3.4e38f) ? sums[m][n][i] + correction : sums[m][n][i];
  }

 public:
  // Adds the product over the depths from `start` to before `end`.
  template <typename Left, typename Right>
  RK_INLINE void add(Left left, Right right, int start, int end) {
    left.load(start, end - start), right.load(start, end - start);
#pragma unroll 1
    for (int count = end - start; count > 0; count -= CHUNK) {
      __syncthreads();
      left.store(tile::room().operands[0], count), right.store(tile::room().operands[1], count);
      __syncthreads();
      if (count > CHUNK) left.load(end - count + CHUNK, count - CHUNK), right.load(end - count + CHUNK, count - CHUNK);
#pragma unroll
      for (int i = 0; i < 4 * tile::DEEP; i += tile::DEPTH_WARPS)
        if (8 * (i + depth_warp()) * tile::PER_WORD < count) multiply_eight_words(8 * (i + depth_warp()));
    }
  }

  // After this any thread may read any `total`, until the next `add`.
  RK_INLINE void publish() const {
    struct alignas(2 * sizeof(Sum)) Pair {
      Sum even, odd;
    };
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const int m = i / 8, half = i / 4 % 2, n = i % 4, row = first_row() + 16 * m + 8 * half + threadIdx.x % 32 / 4;
      *(Pair*)&tile::room().sums[depth_warp()][row][first_column() + 8 * n + threadIdx.x % 4 * 2] = {
          corrected(m, n, 2 * half), corrected(m, n, 2 * half + 1)};
    }
    __syncthreads();
  }

  static RK_INLINE Sum total(int row, int column) {
    Sum total = tile::room().sums[0][row][column];
#pragma unroll
    for (int warp = 1; warp < tile::DEPTH_WARPS; warp++) total += tile::room().sums[warp][row][column];
    return total;
  }
};
