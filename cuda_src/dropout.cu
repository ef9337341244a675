// Drops units of a layer's output, or of its gradient, in place. The macros are layer.cuh's.
#include "layer.cuh"
typedef unsigned words;
#include "dropout.h"

struct Arguments {
  Batch batch;
  Stored* rows;  // [rows, DIRECTIONS, OUTPUT]
  double probability;
  unsigned long long seed;
  int layer, warps;  // of each sequence, which take its steps in turn
};

extern "C" __global__ void dropout(const Arguments a) {
  const int64 warp = (int64)blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  const Sequence sequence = a.batch.sequence(warp / a.warps);
  const int direction = blockIdx.y;
  const unsigned long long pass_key = key_of_pass(a.seed, a.layer * DIRECTIONS + direction);
  const float threshold = drop_threshold(a.probability);
  const real scale = scale_of_kept(a.probability);
  for (int step = warp % a.warps; step < sequence.length; step += a.warps) {
    const unsigned long long key = key_of_step(pass_key, sequence.index, step);
    Stored* row =
        a.rows + ((int64)a.batch.row(sequence, step, is_reversed(direction)) * DIRECTIONS + direction) * OUTPUT;
    for (int unit = threadIdx.x % 32; unit < OUTPUT; unit += 32)
      row[unit] = Stored(drawn_bits(key, unit) < threshold ? 0 : (real)row[unit] * scale);
  }
}
