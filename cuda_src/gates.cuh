// What the kernels between cuBLAS's products share, forwards and backwards (rnnkit/cuda/blas.py).
//
// A thread serves one unit of one sequence, and blockIdx.y is the direction. Sequences are in the table's order.
#pragma once
#include "layer.cuh"

struct Arguments {
  Layer layer;
  // [DIRECTIONS, batch, product_pitch]: the stage's recurrent products, as [gates, units]; backwards, without gates.
  // Forwards, null means zeros.
  const real* products;
  // [DIRECTIONS, batch, operand_pitch]: what the next product multiplies, as [units]; backwards, with gates
  Stored* operands;
  real *h, *carry;      // [DIRECTIONS, batch, HIDDEN]
  const float* scales;  // [DIRECTIONS, batch], by which the products are still to be multiplied, or null
  int step;
};

// One of the WIDTH in a line. cuBLAS multiplies the line's padding too, so the last one brings its zeros.
template <int WIDTH>
RK_INLINE void write_operand(const Arguments& a, int64 line, int column, real value) {
  Stored* const operands = a.operands + line * operand_pitch(WIDTH);
  operands[column] = Stored(value);
  if (column == WIDTH - 1)
    for (int i = WIDTH; i < operand_pitch(WIDTH); i++) operands[i] = Stored(real(0));
}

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
  if (at.unit < OUTPUT) write_operand<OUTPUT>(a, at.line, at.unit, h);
}

extern "C" __global__ void finish(const Arguments a) {
  const Place<HIDDEN> at(a.layer.batch);
  if (at.sequence.index < 0) return;
  a.layer.finish<OUTPUT>(a.layer.h, at.direction, at.sequence, at.unit, a.h[at.state]);
  a.layer.finish<HIDDEN>(a.layer.c, at.direction, at.sequence, at.unit, a.carry[at.state]);
}
