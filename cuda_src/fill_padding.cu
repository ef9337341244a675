// Writes the rows of padded results that no step writes: zeros, or NaN throughout a sequence whose length is bad.
// Macro: STORED, the results' type.
#include "batch.cuh"

struct Arguments {
  Batch batch;
  STORED *y, *cells;  // [rows, width]; cells may be null
  int y_width, cells_width;
};

RK_INLINE void fill_row(STORED* array, int64 row, int width, float filler) {
  if (!array) return;
  for (int column = threadIdx.x % 32; column < width; column += 32) array[row * width + column] = STORED(filler);
}

// A warp for each row.
extern "C" __global__ void fill_padding(const Arguments a) {
  const int64 warp = (int64)blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  const int step = warp / a.batch.size;
  const Sequence sequence = a.batch.sequence(warp % a.batch.size);
  if (step < sequence.length || step >= a.batch.steps) return;
  const float filler = sequence.length == BAD_LENGTH ? NOT_A_NUMBER : 0;
  fill_row(a.y, a.batch.row(sequence, step, false), a.y_width, filler);
  fill_row(a.cells, a.batch.row(sequence, step, false), a.cells_width, filler);
}
