// Adds up the rows of several matrices, always in the same order (rnnkit/cuda/training/sums.py).
// Macros: SOURCE and TARGET, the types; MOST_JOBS.
#include "numbers.cuh"

struct Job {
  const SOURCE* source;  // [rows, pitch]
  TARGET* target;        // [gridDim.y, width]: each of those has an equal share of the rows
  int64 pitch;
  int rows, width;
  int64 end_block;  // the blocks of this job and all before it
};

struct Arguments {
  Job jobs[MOST_JOBS];
};

constexpr int AT_ONCE = 16;

// A thread for each column.
extern "C" __global__ void sum_rows(const __grid_constant__ Arguments a) {
  typedef Arithmetic<SOURCE>::Type real;
  int index = 0;
  while (blockIdx.x >= a.jobs[index].end_block) index++;
  const Job& job = a.jobs[index];
  const int64 column = (blockIdx.x - (index ? a.jobs[index - 1].end_block : 0)) * blockDim.x + threadIdx.x;
  if (column >= job.width) return;
  const int64 first = (int64)job.rows * blockIdx.y / gridDim.y, end = (int64)job.rows * (blockIdx.y + 1) / gridDim.y;
  double total = 0;
  for (int64 row = first; row < end; row += AT_ONCE) {
    real loaded[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) loaded[i] = row + i < end ? (real)job.source[(row + i) * job.pitch + column] : 0;
#pragma unroll
    for (int half = AT_ONCE / 2; half; half /= 2)
#pragma unroll
      for (int i = 0; i < half; i++) loaded[i] += loaded[i + half];
    total += loaded[0];
  }
  job.target[(int64)blockIdx.y * job.width + column] = convert<TARGET>(total);
}
