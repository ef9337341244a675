// Moves weights, or their gradients, between PyTorch's layout and cuDNN's (rnnkit/cuda/cudnn/weights.py).
// Macros: STORED; MOST_JOBS.
#include "numbers.cuh"

struct Job {
  STORED* target;
  const STORED *added, *subtracted;  // null means zeros
  int64 count;
};

struct Arguments {
  Job jobs[MOST_JOBS];
};

// blockIdx.y is the job.
extern "C" __global__ void differences(const __grid_constant__ Arguments a) {
  typedef Arithmetic<STORED>::Type real;
  const Job& job = a.jobs[blockIdx.y];
  for (int64 i = (int64)blockIdx.x * blockDim.x + threadIdx.x; i < job.count; i += (int64)gridDim.x * blockDim.x)
    job.target[i] = STORED((job.added ? (real)job.added[i] : 0) - (job.subtracted ? (real)job.subtracted[i] : 0));
}
