// A stage of a forward layer's single step (rnnkit/cuda/fused/step.py). The weights are read where they lie, and both
// products and the cell are one launch. Macros: layer.cuh's; STAGE; tile_sums.cuh's and RESIDENT, or else TILE
// as 0 and the WARPS and ROWS of a block. With no WARPS either, cuBLAS has made the products.
#include "weights.cuh"
#if TILE
#include "tile_sums.cuh"
#endif

typedef Stage<STAGE> Own;
constexpr int GATES = Own::GATES, UNITS = Own::UNITS;

struct Arguments {
  Layer layer;                     // without inputs and parameters
  const Stored* x;                 // [batch, input_size]
  Stored* output;                  // [batch, HIDDEN]: what the first of two stages leaves for the second
  real *h, *carry;                 // likewise
  const Stored* input_products;    // [batch, product_pitch]: cuBLAS's
  const real* recurrent_products;  // likewise
  const float* scales[2];          // [batch], by which each of those is still to be multiplied, or null
  LayerWeights weights;
  int input_size;
  int unit_warps;  // 1 or WARPS

  RK_INLINE const StageWeights& own() const { return weights[0][STAGE]; }
  RK_INLINE const Stored* operand() const { return Own::FIRST ? layer.h0 : output; }  // null means zeros
};

// One unit of one sequence.
class Cell {
  const Arguments& a;
  const Sequence sequence;
  const int unit;
  const int64 between;
  Own::Parameters parameters;
  Own::Row row;
  real h, carry;

 public:
  RK_INLINE Cell(const Arguments& a, int index, int unit)
      : a(a), sequence{index, 1, index}, unit(unit), between((int64)index * HIDDEN + unit) {
    parameters = a.own().parameters<Own>(unit), row = Own::row(a.layer, 0, sequence, 0);
    h = Own::FIRST ? a.layer.initial<OUTPUT>(a.layer.h0, 0, sequence, unit) : a.h[between];
    carry = Own::FIRST ? a.layer.initial<HIDDEN>(a.layer.c0, 0, sequence, unit) : a.carry[between];
  }

  RK_INLINE void apply(const real (&input)[GATES], const real (&recurrent)[GATES]) {
    Unit prepared = Own::prepare(parameters, row, {});
    for (int gate = 0; gate < GATES; gate++) prepared.input[gate] += input[gate];
    const real output = Own::forward(0, prepared, row.reset, recurrent, h, carry);
    Own::write_results(a.layer, 0, row.index, unit, output, carry);
    if (Own::FIRST) a.layer.finish<HIDDEN>(a.layer.c, 0, sequence, unit, carry);
    if (Own::LAST) a.layer.finish<OUTPUT>(a.layer.h, 0, sequence, unit, h);
    else a.output[between] = Stored(output), a.h[between] = h, a.carry[between] = carry;
  }
};

#if TILE

constexpr int TILE_UNITS = TILE / GATES, ACROSS = (UNITS + TILE_UNITS - 1) / TILE_UNITS;
constexpr int CELLS = (TILE * TILE_UNITS + TILE_THREADS - 1) / TILE_THREADS;  // of a thread

// A block has all gates of some units, for some sequences.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT) step(const __grid_constant__ Arguments a) {
  const int first_row = blockIdx.x / ACROSS * TILE, rows = min(a.layer.batch.size - first_row, TILE);
  const int first_unit = blockIdx.x % ACROSS * TILE_UNITS, units = min(UNITS - first_unit, TILE_UNITS);
  const auto row_of = [&](int line) { return first_row + min(line, rows - 1); };
  const auto weights_of = [&](int line) { return line % GATES * UNITS + first_unit + min(line / GATES, units - 1); };
  const auto multiply = [&](const Stored* x, const Stored* weights, int depth) {
    TileSums<> sums;
    if (x) sums.add(tile::Operand<false>(x, depth, row_of), tile::Operand<false>(weights, depth, weights_of), 0, depth);
    sums.publish();
  };
  const auto read = [&](int cell, real(&totals)[GATES]) {
    for (int gate = 0; gate < GATES; gate++)
      totals[gate] = TileSums<>::total(min(cell / TILE_UNITS, TILE - 1), cell % TILE_UNITS * GATES + gate);
  };

  real inputs[CELLS][GATES] = {};
  if (Own::INPUTS) {
    multiply(a.x, a.own().input, a.input_size);
#pragma unroll
    for (int i = 0; i < CELLS; i++) read(threadIdx.x + i * TILE_THREADS, inputs[i]);
  }
  multiply(a.operand(), a.own().recurrent, Own::DEPTH);
#pragma unroll
  for (int i = 0; i < CELLS; i++) {
    const int cell = threadIdx.x + i * TILE_THREADS, row = cell / TILE_UNITS, unit = cell % TILE_UNITS;
    real recurrent[GATES];
    read(cell, recurrent);
    if (row < rows && unit < units) Cell(a, first_row + row, first_unit + unit).apply(inputs[i], recurrent);
  }
}

#elif WARPS

// Some threads' work on one unit of up to ROWS sequences.
struct Share {
  int unit, first_row, rows, threads;

  // This thread's part of each gate's product, for the sequence threadIdx.x % ROWS. All of a round's loads are under
  // way before the first is used.
  RK_INLINE void multiply(const Stored* x, const Stored* weights, int depth, real (&results)[GATES]) const {
    constexpr int ROUND = 4;
    x += (int64)first_row * depth, weights += (int64)unit * depth;
    real sums[ROWS][GATES] = {};
#pragma unroll 1
    for (int first = (threadIdx.x & (threads - 1)) / 32 * 32 * ROUND + threadIdx.x % 32; first < depth;
         first += ROUND * threads) {
      Stored operands[ROUND][ROWS], loaded[ROUND][GATES];
#pragma unroll
      for (int i = 0; i < ROUND; i++) {
        const auto load = [&](const Stored* line) {
          return first + 32 * i < depth ? (line + first)[32 * i] : Stored{};
        };
        for (int gate = 0; gate < GATES; gate++) loaded[i][gate] = load(weights + (int64)gate * UNITS * depth);
        for (int row = 0; row < ROWS; row++) operands[i][row] = load(x + (int64)min(row, rows - 1) * depth);
      }
#pragma unroll
      for (int i = 0; i < ROUND; i++)
        for (int row = 0; row < ROWS; row++)
          for (int gate = 0; gate < GATES; gate++) sums[row][gate] += (real)operands[i][row] * (real)loaded[i][gate];
    }
    // Two threads swap halves of their sequences, until each has one left.
#pragma unroll
    for (int half = ROWS / 2; half; half /= 2)
#pragma unroll
      for (int row = 0; row < half; row++)
        for (int gate = 0; gate < GATES; gate++) {
          const real low = sums[row][gate], high = sums[row + half][gate];
          const bool keeps_high = threadIdx.x & half;
          sums[row][gate] = (keeps_high ? high : low) + __shfl_xor_sync(~0u, keeps_high ? low : high, half);
        }
    for (int gate = 0; gate < GATES; gate++) results[gate] = sums[0][gate];
  }
};

// For so few sequences that reading the weights is most of the cost: a warp or a block for each unit of ROWS sequences.
// Blocks that read the same weights are neighbours, so that only the first goes beyond L2. Without the
// second launch bound, the compiler saves registers by waiting for each few loads.
extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) step(const __grid_constant__ Arguments a) {
  const unsigned groups = (a.layer.batch.size + ROWS - 1) / ROWS;
  const int warp = threadIdx.x / 32, row = threadIdx.x % ROWS, block = blockIdx.x / groups;
  const int unit = a.unit_warps == 1 ? block * WARPS + warp : block, first_row = blockIdx.x % groups * ROWS;
  if (unit >= UNITS) return;
  const Share share{unit, first_row, min(a.layer.batch.size - first_row, ROWS), 32 * a.unit_warps};
  Cell cell(a, first_row + min(row, share.rows - 1), unit);
  real sums[2][GATES] = {};  // of the input, and recurrent
  if (Own::INPUTS) share.multiply(a.x, a.own().input, a.input_size, sums[0]);
  if (a.operand()) share.multiply(a.operand(), a.own().recurrent, Own::DEPTH, sums[1]);
  const auto each_sum = [&](auto act) {
#pragma unroll
    for (int i = 0; i < 2 * GATES; i++) act(i, sums[i / GATES][i % GATES]);
  };
  for (int other = ROWS; other < 32; other *= 2)
    each_sum([&](int, real& sum) { sum += __shfl_xor_sync(~0u, sum, other); });
  if (a.unit_warps > 1) {
    __shared__ real parts[WARPS][2 * GATES][ROWS];
    if (threadIdx.x % 32 < ROWS) each_sum([&](int i, real& sum) { parts[warp][i][row] = sum; });
    __syncthreads();
    for (int other = 1; other < WARPS; other++) each_sum([&](int i, real& sum) { sum += parts[other][i][row]; });
  }
  if ((threadIdx.x & (share.threads - 1)) < share.rows) cell.apply(sums[0], sums[1]);
}

#else

// A thread for each unit of each sequence.
extern "C" __global__ void step(const __grid_constant__ Arguments a) {
  const int64 thread = (int64)blockIdx.x * blockDim.x + threadIdx.x, sequence = thread / UNITS;
  if (sequence >= a.layer.batch.size) return;
  const int unit = thread % UNITS;
  const int64 first = sequence * product_pitch(GATES * UNITS) + unit;
  const Stored* const inputs = a.input_products + first;
  Cell cell(a, sequence, unit);
  real input[GATES] = {}, recurrent[GATES], scales[2];
  for (int i = 0; i < 2; i++) scales[i] = sizeof(Stored) == 4 && a.scales[i] ? a.scales[i][sequence] : 1;
  for (int gate = 0; gate < GATES; gate++)
    recurrent[gate] = a.operand() ? a.recurrent_products[first + gate * UNITS] : 0;
  for (int gate = 0; gate < Own::INPUTS; gate++) input[gate] = (real)inputs[gate * UNITS];
  for (int gate = 0; gate < GATES; gate++) input[gate] *= scales[0], recurrent[gate] *= scales[1];
  cell.apply(input, recurrent);
}

#endif
