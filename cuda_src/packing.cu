// Rows between the caller's order and cuDNN's packed one (RowMap in rnnkit/cuda/cudnn/packing.py), a word a thread.
#include "numbers.cuh"

typedef Words<WORD>::Type Word;

struct Packing {
  Word* packed;    // [rows, width]
  Word* unpacked;  // [any, pitch]
  int64 width, pitch;
  int64 rows, steps;
  const int64* step_starts;  // [steps], or null if all steps have the same number of slots
  const int64* firsts;       // [slots]
  int64 stride;
};

__device__ inline Word* unpacked_word(const Packing& p, int64 index) {
  const int64 row = index / p.width;
  int64 step = 0, slot;
  if (p.step_starts) {
    for (int64 end = p.steps; end - step > 1;) {
      const int64 middle = (step + end) / 2;
      (p.step_starts[middle] <= row ? step : end) = middle;
    }
    slot = row - p.step_starts[step];
  } else {
    const int64 slots = p.rows / p.steps;
    step = row / slots, slot = row % slots;
  }
  return p.unpacked + (p.firsts[slot] + step * p.stride) * p.pitch + index % p.width;
}

extern "C" __global__ void gather(const Packing p) {
  const int64 index = (int64)blockIdx.x * blockDim.x + threadIdx.x;
  if (index < p.rows * p.width) p.packed[index] = *unpacked_word(p, index);
}

extern "C" __global__ void scatter(const Packing p) {
  const int64 index = (int64)blockIdx.x * blockDim.x + threadIdx.x;
  if (index < p.rows * p.width) *unpacked_word(p, index) = p.packed[index];
}
