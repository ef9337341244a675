// The element-wise kernels between cuBLAS's products (rnnkit/cuda/blas.py). The macros are layer.cuh's.
//
// A thread serves one unit of one sequence, and blockIdx.y is the direction. Sequences are in the table's order.
#include "layer.cuh"

struct Arguments {
  Layer layer;
  const real* products;  // [DIRECTIONS, batch, gates, units]: the stage's recurrent products
  Stored* operands;      // [DIRECTIONS, batch, units]: what the next product multiplies
  real *h, *carry;       // [DIRECTIONS, batch, HIDDEN]
  int step;
};

template <int UNITS>
struct Place {
  int direction, unit;
  Sequence sequence;
  int64 line, state;  // its index in [DIRECTIONS, batch], and in h and carry

  RK_INLINE explicit Place(const Batch& batch) {
    const int64 thread = (int64)blockIdx.x * blockDim.x + threadIdx.x;
    const int rank = thread / UNITS;
    direction = blockIdx.y, unit = thread % UNITS, sequence = batch.sequence(rank);
    line = (int64)direction * batch.size + rank, state = line * HIDDEN + unit;
  }
};

extern "C" __global__ void begin(const Arguments a) {
  const Place<HIDDEN> at(a.layer.batch);
  if (at.sequence.index < 0) return;
  a.carry[at.state] = a.layer.initial<HIDDEN>(a.layer.c0, at.direction, at.sequence, at.unit);
  const real h = a.h[at.state] = a.layer.initial<OUTPUT>(a.layer.h0, at.direction, at.sequence, at.unit);
  if (at.unit < OUTPUT) a.operands[at.line * OUTPUT + at.unit] = Stored(h);
}

template <typename Stage>
RK_INLINE void advance(const Arguments& a) {
  const Place<Stage::UNITS> at(a.layer.batch);
  if (a.step >= at.sequence.length) return;
  const auto row = Stage::row(a.layer, at.direction, at.sequence, a.step);
  typename Stage::Input input = {};
  if (Stage::INPUTS) input = Stage::inputs(a.layer, at.direction, row.index)[at.unit];
  real recurrent[Stage::GATES];
  for (int i = 0; i < Stage::GATES; i++)
    recurrent[i] = a.products[(at.line * Stage::GATES + i) * Stage::UNITS + at.unit];
  real h = a.h[at.state], carry = a.carry[at.state];
  const Unit unit = Stage::prepare(Stage::parameters(a.layer, at.direction, at.unit), row, input);
  const real output = Stage::forward(at.direction, unit, row.reset, recurrent, h, carry);
  if (Stage::WRITES_H) a.h[at.state] = h;
  if (Stage::USES_CARRY) a.carry[at.state] = carry;
  a.operands[at.line * Stage::UNITS + at.unit] = Stored(output);
  Stage::write_results(a.layer, at.direction, row.index, at.unit, output, carry);
}

extern "C" __global__ void first_stage(const Arguments a) { advance<Stage<0>>(a); }
extern "C" __global__ void last_stage(const Arguments a) { advance<Stage<STAGES - 1>>(a); }

extern "C" __global__ void finish(const Arguments a) {
  const Place<HIDDEN> at(a.layer.batch);
  if (at.sequence.index < 0) return;
  a.layer.finish<OUTPUT>(a.layer.h, at.direction, at.sequence, at.unit, a.h[at.state]);
  a.layer.finish<HIDDEN>(a.layer.c, at.direction, at.sequence, at.unit, a.carry[at.state]);
}
