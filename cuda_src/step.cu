// A stage of a forward layer's single step (rnnkit/cuda/fused/step.py). The weights are read where they lie, and both
// products and the cell are one launch. Macros: layer.cuh's; STAGE; tile_sums.cuh's and RESIDENT, or TILE as 0.
#include "weights.cuh"
#if TILE
#include "tile_sums.cuh"
#endif

typedef Stage<STAGE> Own;
constexpr int GATES = Own::GATES, UNITS = Own::UNITS;

struct Arguments {
  Layer layer;      // without inputs and parameters
  const Stored* x;  // [batch, input_size]
  Stored* output;   // [batch, HIDDEN]: what the first of two stages leaves for the second
  real *h, *carry;  // likewise
  LayerWeights weights;
  int input_size;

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

#else

// This lane's share of each gate's product.
RK_INLINE void multiply(const Stored* x, const Stored* weights, int depth, int unit, real (&sums)[GATES]) {
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < depth; i += 32)
    for (int gate = 0; gate < GATES; gate++)
      sums[gate] += (real)x[(int64)blockIdx.y * depth + i] * (real)weights[(int64)(gate * UNITS + unit) * depth + i];
}

// For so few sequences that each weight is used about once: a warp for each unit, and blockIdx.y is the sequence.
extern "C" __global__ void step(const __grid_constant__ Arguments a) {
  const int unit = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (unit >= UNITS) return;
  Cell cell(a, blockIdx.y, unit);
  real input[GATES] = {}, recurrent[GATES] = {};
  if (Own::INPUTS) multiply(a.x, a.own().input, a.input_size, unit, input);
  if (a.operand()) multiply(a.operand(), a.own().recurrent, Own::DEPTH, unit, recurrent);
  for (int other = 1; other < 32; other *= 2)
    for (int gate = 0; gate < GATES; gate++) {
      input[gate] += __shfl_xor_sync(~0u, input[gate], other);
      recurrent[gate] += __shfl_xor_sync(~0u, recurrent[gate], other);
    }
  if (threadIdx.x % 32 == 0) cell.apply(input, recurrent);
}

#endif
