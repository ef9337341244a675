// A stage of a forward layer's single step (rnnkit/cuda/fused/step.py). The weights are read where they lie, and both
// products and the cell are one launch. Macros: layer.cuh's; STAGE; tile_sums.cuh's and RESIDENT, or else TILE
// as 0 and the WARPS of a block. With no WARPS either, cuBLAS has made the products.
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

// This thread's share of each gate's product. All of a round's loads are under way before the first is used.
RK_INLINE void multiply(const Stored* x, const Stored* weights, int depth, int unit, int threads, real (&sums)[GATES]) {
  constexpr int ROUND = 4;
  x += (int64)blockIdx.y * depth, weights += (int64)unit * depth;
#pragma unroll 1
  for (int first = threadIdx.x & (threads - 1); first < depth; first += ROUND * threads) {
    Stored operands[ROUND], loaded[ROUND][GATES];
#pragma unroll
    for (int i = 0; i < ROUND; i++) {
      const int at = min(first + i * threads, depth - 1);
      operands[i] = x[at];
      for (int gate = 0; gate < GATES; gate++) loaded[i][gate] = weights[(int64)gate * UNITS * depth + at];
    }
#pragma unroll
    for (int i = 0; i < ROUND; i++)
      for (int gate = 0; gate < GATES; gate++)
        sums[gate] += first + i * threads < depth ? (real)operands[i] * (real)loaded[i][gate] : 0;
  }
}

// For so few sequences that each weight is used about once: a warp or a block for each unit. blockIdx.y is the
// sequence.
extern "C" __global__ void __launch_bounds__(32 * WARPS) step(const __grid_constant__ Arguments a) {
  const int warp = threadIdx.x / 32, threads = 32 * a.unit_warps;
  const int unit = a.unit_warps == 1 ? blockIdx.x * WARPS + warp : blockIdx.x;
  if (unit >= UNITS) return;
  Cell cell(a, blockIdx.y, unit);
  real sums[2][GATES] = {};  // of the input, and recurrent
  if (Own::INPUTS) multiply(a.x, a.own().input, a.input_size, unit, threads, sums[0]);
  if (a.operand()) multiply(a.operand(), a.own().recurrent, Own::DEPTH, unit, threads, sums[1]);
  const auto each_sum = [&](auto act) {
#pragma unroll
    for (int i = 0; i < 2 * GATES; i++) act(i, sums[i / GATES][i % GATES]);
  };
  for (int other = 1; other < 32; other *= 2)
    each_sum([&](int, real& sum) { sum += __shfl_xor_sync(~0u, sum, other); });
  if (a.unit_warps > 1) {
    __shared__ real shares[WARPS][2 * GATES];
    if (threadIdx.x % 32 == 0) each_sum([&](int i, real& sum) { shares[warp][i] = sum; });
    __syncthreads();
    for (int other = 1; other < WARPS; other++) each_sum([&](int i, real& sum) { sum += shares[other][i]; });
  }
  if ((threadIdx.x & (threads - 1)) == 0) cell.apply(sums[0], sums[1]);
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
