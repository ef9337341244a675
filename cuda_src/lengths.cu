// Orders and checks lengths that are on the device, where the host can do neither. Macro: THREADS.
#include "batch.cuh"

struct Arguments {
  Batch batch;            // whose table is to be written
  const double* lengths;  // [batch.size]
};

// Each block sorts its own sequences, which is enough to put like lengths together.
extern "C" __global__ void __launch_bounds__(THREADS) sort_sequences(const Arguments a) {
  int* lengths = (int*)dynamic_shared_memory();  // [THREADS]
  const int first = blockIdx.x * THREADS, count = min(a.batch.size - first, THREADS), own = threadIdx.x;
  const double given = own < count ? a.lengths[first + own] : 0;
  const int length = lengths[own] =
      given >= 0 && given <= a.batch.steps && given == (int)given ? (int)given : BAD_LENGTH;
  __syncthreads();
  if (own >= count) return;
  int rank = 0;
  for (int other = 0; other < count; other++) rank += lengths[other] + (other < own) > length;
  a.batch.table[first + rank] = {(first + own) * a.batch.sequence_stride, length, first + own};
}
