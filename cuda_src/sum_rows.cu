// Adds up the rows of several matrices, always in the same order (rnnkit/cuda/training/sums.py).
// Macros: SOURCE and TARGET, the types; MOST_JOBS.
#include "numbers.cuh"

struct Job {
  const SOURCE* source;  // [rows, pitch]
  TARGET* target;        // [gridDim.y, width]: each of those has an equal share of the rows
  int64 pitch;
  int rows, width;
  int adds;       // to what the target holds
  int end_block;  // the blocks of this job and all before it
};

struct Arguments {
  Job jobs[MOST_JOBS];
};

typedef Arithmetic<SOURCE>::Type real;

// Up to COUNT rows, all loaded before the first is needed.
template <int COUNT>
__device__ inline real sum_of(const SOURCE* source, int64 pitch, int rows) {
  real loaded[COUNT], sums[4] = {};
#pragma unroll
  for (int i = 0; i < COUNT; i++, source += pitch) loaded[i] = i < rows ? (real)*source : 0;
#pragma unroll
  for (int i = 0; i < COUNT; i++) sums[i % 4] += loaded[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// A thread for each column.
extern "C" __global__ void sum_rows(const __grid_constant__ Arguments a) {
  int index = 0;
  while (blockIdx.x >= a.jobs[index].end_block) index++;
  const Job job = a.jobs[index];
  const int64 column = (int64)(blockIdx.x - (index ? a.jobs[index - 1].end_block : 0)) * blockDim.x + threadIdx.x;
  if (column >= job.width) return;
  const int share = job.rows / gridDim.y, longer = job.rows % gridDim.y;
  const SOURCE* source = job.source + (blockIdx.y * share + min((int)blockIdx.y, longer)) * job.pitch + column;
  TARGET& target = job.target[(int64)blockIdx.y * job.width + column];
  double total = job.adds ? convert<double>(target) : 0;
  int rows = share + ((int)blockIdx.y < longer);
#pragma unroll 1
  for (; rows >= 32; rows -= 32, source += 32 * job.pitch) total += sum_of<32>(source, job.pitch, 32);
#pragma unroll 1
  for (; rows > 0; rows -= 8, source += 8 * job.pitch) total += sum_of<8>(source, job.pitch, rows);
  target = convert<TARGET>(total);
}
