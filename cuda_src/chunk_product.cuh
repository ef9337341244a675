// One chunk of a tile of split_product.cu: in shared memory, and multiplied. Macro: GROUP_MMA, on Hopper.
#pragma once
#include "group_mma.cuh"
#include "split.cuh"

constexpr int TILE = 128, CHUNK = 32, THREADS = 2 * TILE;

// A line is a row of the left operand or, from TILE on, a column of the right one: 4 pieces of high parts, 4 of low.
struct alignas(SWIZZLE_BYTES) Chunk {
  uint4 lines[2 * TILE][8];
  float inverses[2 * TILE];  // of the lines' scales

  static RK_INLINE Chunk* in_shared_memory() {
    return (Chunk*)(dynamic_shared_memory() + -shared_address(dynamic_shared_memory()) % SWIZZLE_BYTES);
  }

  RK_INLINE uint4& piece(unsigned line, unsigned index) { return lines[line][index ^ line % 8]; }

  RK_INLINE void put(int line, int index, const float* eight, Scale scale) {
    const Parts a({eight[0], eight[1], eight[2], eight[3]}, scale, 1),
        b({eight[4], eight[5], eight[6], eight[7]}, scale, 1);
    piece(line, index) = {a.high.x, a.high.y, b.high.x, b.high.y};
    piece(line, 4 + index) = {a.low.x, a.low.y, b.low.x, b.low.y};
  }

  // Between a thread's puts and the block's barrier.
  static RK_INLINE void publish() {
#if GROUP_MMA
    show_stores_to_group_mma();
#endif
  }
};

// A warp's 16 rows of the tile. The small products come first, while there is little to truncate.
class Sums {
  static constexpr int COLUMN_TILES = TILE / 8;
  float totals[COLUMN_TILES][4] = {}, of_chunk[COLUMN_TILES][4] = {};

  static RK_INLINE int first_row() { return threadIdx.x / 32 * 16; }

 public:
  RK_INLINE void start(Chunk& chunk) {
#if GROUP_MMA
    const Lines left(chunk.lines[threadIdx.x / 128 * 64]), right(chunk.lines[TILE]);
    begin_group_mmas();
    for (int k = 0; k < 2; k++)
      group_mma(of_chunk, left + 2 + k, right + k, k > 0), group_mma(of_chunk, left + k, right + 2 + k, true);
    for (int k = 0; k < 2; k++) group_mma(of_chunk, left + k, right + k, true);
    end_group_mmas();
#else
    const int lane = threadIdx.x % 32;
    uint4 left[4];
    for (int k = 0; k < 4; k++) left[k] = load_matrices(&chunk.piece(first_row() + lane % 16, 2 * k + lane / 16));
#pragma unroll
    for (int n = 0; n < COLUMN_TILES; n++) {
      const int line = TILE + 8 * n + lane % 8;
      const uint4 high = load_matrices(&chunk.piece(line, lane / 8)),
                  low = load_matrices(&chunk.piece(line, 4 + lane / 8));
      const uint2 right[4] = {{high.x, high.y}, {high.z, high.w}, {low.x, low.y}, {low.z, low.w}};
      for (float& sum : of_chunk[n]) sum = 0;
      for (int k = 0; k < 2; k++)
        mma(of_chunk[n], left[2 + k], right[k], float16()), mma(of_chunk[n], left[k], right[2 + k], float16());
      for (int k = 0; k < 2; k++) mma(of_chunk[n], left[k], right[k], float16());
      add(chunk, n);
    }
#endif
  }

  RK_INLINE void finish(const Chunk& chunk) {
#if GROUP_MMA
    wait_for_group_mmas(of_chunk);
#pragma unroll
    for (int n = 0; n < COLUMN_TILES; n++) add(chunk, n);
#endif
  }

  // `target` is the tile's corner, from which the matrix has so many rows and columns.
  RK_INLINE void write(float* target, int pitch, int rows, int width, bool adds) const {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int row = first_row() + 8 * half + threadIdx.x % 32 / 4, first = threadIdx.x % 4 * 2,
                count = row < rows ? width - first : 0;
      float *own = target + (int64)row * pitch + first, before[COLUMN_TILES][2];
#pragma unroll
      for (int n = 0; n < COLUMN_TILES; n++)
        for (int i = 0; i < 2; i++) before[n][i] = adds && 8 * n + i < count ? own[8 * n + i] : 0;
#pragma unroll
      for (int n = 0; n < COLUMN_TILES; n++)
        for (int i = 0; i < 2; i++)
          if (8 * n + i < count) own[8 * n + i] = before[n][i] + totals[n][2 * half + i];
    }
  }

 private:
  RK_INLINE void add(const Chunk& chunk, int n) {
    const float* rows = chunk.inverses + first_row() + threadIdx.x % 32 / 4;
    const float2 columns = ((const float2*)(chunk.inverses + TILE))[4 * n + threadIdx.x % 4];
    for (int i = 0; i < 4; i++) totals[n][i] += of_chunk[n][i] * rows[i / 2 * 8] * (i % 2 ? columns.y : columns.x);
  }
};
