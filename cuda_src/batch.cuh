// Which row each sequence reads and writes at each step (rnnkit/cuda/sequences.py).
// Macro: MAY_BE_PACKED, which the time loop leaves off where it can, as it would cost every step some instructions.
#pragma once
#include "ptx.cuh"

constexpr int BAD_LENGTH = -1;  // stands for a length on the device that is out of range; it has no steps
#define NOT_A_NUMBER __uint_as_float(0x7fffffff)

struct alignas(16) Sequence {
  int start;   // its first row
  int length;  // its steps
  int index;   // in the caller's order
  int unused;
};

struct Batch {
  Sequence* table;              // [size], longest first; null if every sequence has `steps` steps
  const unsigned char* resets;  // [rows], or null
  const int* step_offsets;      // [steps], for packed rows: they stand in for multiples of step_stride
  int size, steps;
  int sequence_stride, step_stride;  // in rows

  RK_INLINE Sequence sequence(int rank) const {
    if (rank >= size) return {0, 0, -1};
    return table ? table[rank] : Sequence{rank * sequence_stride, steps, rank};
  }

  // The row of a direction's step: a reversed one starts at the sequence's own end.
  RK_INLINE int row(const Sequence& sequence, int step, bool reversed) const {
    const int time = reversed ? sequence.length - 1 - step : step;
    return sequence.start + (MAY_BE_PACKED && step_offsets ? step_offsets[time] : time * step_stride);
  }

  // Non-zero if a direction's step starts from zero state. A flag parts its row from the row before it.
  RK_INLINE unsigned reset(const Sequence& sequence, int step, int own_row, bool reversed) const {
    if (!resets || (reversed && step == 0)) return 0;
    return resets[!reversed ? own_row : MAY_BE_PACKED ? row(sequence, step - 1, true) : own_row + step_stride];
  }
};
