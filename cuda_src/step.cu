// A single step of a forward layer with one stage, for a few sequences (rnnkit/cuda/fused/step.py). Each weight is
// used about once, so it is read where it lies, and both products and the cell are one launch. Macros: layer.cuh's.
#include "weights.cuh"

typedef Stage<0> Only;
constexpr int GATES = Only::GATES;

struct Arguments {
  Layer layer;      // without inputs and parameters
  const Stored* x;  // [batch, input_size]
  StageWeights weights;
  int input_size;
};

// This lane's share of each gate's product.
RK_INLINE void multiply(const Stored* x, const Stored* weights, int depth, real (&sums)[GATES]) {
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < depth; i += 32)
    for (int gate = 0; gate < GATES; gate++) sums[gate] += (real)x[i] * (real)weights[gate * HIDDEN * depth + i];
}

// A warp for each unit, and blockIdx.y is the sequence.
extern "C" __global__ void step(const Arguments a) {
  const Layer& layer = a.layer;
  const int unit = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (unit >= HIDDEN) return;
  const Sequence sequence = layer.batch.sequence(blockIdx.y);
  const Only::Row row = Only::row(layer, 0, sequence, 0);
  const Only::Parameters parameters = a.weights.parameters<Only>(unit);
  real h = layer.initial<HIDDEN>(layer.h0, 0, sequence, unit);
  real carry = layer.initial<HIDDEN>(layer.c0, 0, sequence, unit);

  real input[GATES] = {}, recurrent[GATES] = {};
  multiply(a.x + row.index * a.input_size, a.weights.input + unit * a.input_size, a.input_size, input);
  if (layer.h0) multiply(layer.h0 + row.index * HIDDEN, a.weights.recurrent + unit * HIDDEN, HIDDEN, recurrent);
  for (int other = 1; other < 32; other *= 2)
    for (int gate = 0; gate < GATES; gate++) {
      input[gate] += __shfl_xor_sync(~0u, input[gate], other);
      recurrent[gate] += __shfl_xor_sync(~0u, recurrent[gate], other);
    }
  if (threadIdx.x % 32) return;

  Unit prepared = Only::prepare(parameters, row, {});
  for (int gate = 0; gate < GATES; gate++) prepared.input[gate] += input[gate];
  const real output = Only::forward(0, prepared, row.reset, recurrent, h, carry);
  Only::write_results(layer, 0, row.index, unit, output, carry);
  layer.finish<HIDDEN>(layer.h, 0, sequence, unit, h);
  layer.finish<HIDDEN>(layer.c, 0, sequence, unit, carry);
}
