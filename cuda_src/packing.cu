// Rows between the caller's order and cuDNN's packed one, a word a thread. A launch moves x or y, and the states.
#include "numbers.cuh"

typedef Words<WORD>::Type Word;

struct Array {
  Word* packed;    // [rows, width] for x and y; [states, size, width] for a state
  Word* unpacked;  // [any, pitch]
  int64 width, pitch;  // a width of 0 leaves the array out
};

struct Packing {
  const int64* uploaded_table;  // null if the table fits in small_table
  int64 size, steps, rows;
  int64 stride;  // from one of a sequence's rows to the next
  int64 states, batch_size;
  Array data, h, c;
  int64 small_table[SMALL_TABLE / sizeof(int64)];

  // Each slot's sequence [size], then its first row [size]; then each step's first packed row [steps].
  __device__ const int64* table() const { return uploaded_table ? uploaded_table : small_table; }
};

__device__ inline int64 data_row(const Packing& p, int64 row) {
  const int64 *first_rows = p.table() + p.size, *step_starts = first_rows + p.size;
  int64 step = 0;
  for (int64 end = p.steps; end - step > 1;) {
    const int64 middle = (step + end) / 2;
    (step_starts[middle] <= row ? step : end) = middle;
  }
  return first_rows[row - step_starts[step]] + step * p.stride;
}

__device__ inline int64 state_row(const Packing& p, int64 row) {
  return row / p.size * p.batch_size + p.table()[row % p.size];
}

template <bool GATHER> __device__ inline void move(const Packing& p) {
  int64 index = (int64)blockIdx.x * blockDim.x + threadIdx.x;
  // Moves this thread's word if it is in the array, and otherwise counts past the array.
  const auto moved = [&](const Array& array, int64 rows, int64 (*row_of)(const Packing&, int64)) {
    if (index >= rows * array.width) {
      index -= rows * array.width;
      return false;
    }
    Word& packed = array.packed[index];
    Word& unpacked = array.unpacked[row_of(p, index / array.width) * array.pitch + index % array.width];
    (GATHER ? packed : unpacked) = GATHER ? unpacked : packed;
    return true;
  };
  if (moved(p.data, p.rows, data_row) || moved(p.h, p.states * p.size, state_row)) return;
  moved(p.c, p.states * p.size, state_row);
}

extern "C" __global__ void gather(const __grid_constant__ Packing p) { move<true>(p); }
extern "C" __global__ void scatter(const __grid_constant__ Packing p) { move<false>(p); }
