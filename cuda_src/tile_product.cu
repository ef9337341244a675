// Small matrix products in any dtype. Macros: those of product_jobs.cuh and tile_sums.cuh; RIGHT_TRANSPOSED, whether
// the right operands lie as [depth, width]; RESIDENT, the blocks that a multiprocessor should hold.
#include "product_jobs.cuh"
#include "tile_sums.cuh"

template <typename Target>
RK_INLINE void write(const Assignment<TILE, CHUNK>& own, bool adds) {
  constexpr int ROWS = TILE_THREADS / TILE;  // at a time
  const int column = threadIdx.x % TILE, rows = column < own.width ? min(own.rows, TILE) : 0;
  Target* const target = (Target*)own.job.target + own.corner + column;
#pragma unroll 4
  for (int row = threadIdx.x / TILE; row < rows; row += ROWS) {
    Target& result = target[(int64)row * own.job.target_pitch];
    result = Target(TileSums<>::total(row, column) + (adds ? (real)result : 0));
  }
}

// Lines beyond a matrix repeat its last one, and their results are dropped.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT) tile_product(const __grid_constant__ Arguments a) {
  const Assignment<TILE, CHUNK> own(a);
  const Job& job = own.job;
  const auto row_of = [&](int line) { return own.first_row + min(line, own.rows - 1); };
  const auto column_of = [&](int line) {
    const unsigned column = own.first_column + min(line, own.width - 1);
    return RIGHT_TRANSPOSED ? column : column % job.gates * (job.width / job.gates) + column / job.gates;
  };
  TileSums<> sums;
#pragma unroll 1
  for (int segment = own.first >= own.segment_chunks; segment * own.segment_chunks < own.end; segment++) {
    const int before = segment * own.segment_chunks;
    sums.add(tile::Operand<LEFT_TRANSPOSED>(job.left + segment * a.segment_stride, a.left_pitch, row_of),
             tile::Operand<RIGHT_TRANSPOSED>(job.right[segment], job.right_pitch, column_of),
             max(own.first - before, 0) * CHUNK, min((int64)(own.end - before) * CHUNK, (int64)a.depth));
  }
  sums.publish();
  if (sizeof(Stored) == 2 && a.rounds) write<Stored>(own, a.adds);
  else write<real>(own, a.adds);
}
