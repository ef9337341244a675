// The large float32 products of the backward pass, on tensor cores (rnnkit/cuda/training/multipliers.py).
//
// Operands are split on their way into shared memory. Each row of the left one, and each column of the right one, has
// a scale of its own for every CHUNK of the depth, and each chunk's product is added in plain float32. So no range of
// magnitudes costs accuracy, and nor does the tensor cores' truncation.
//
// The right operand lies as [depth, width], with one gate. A left one that is not transposed has rows that are aligned
// to 16 bytes and padded to 8 elements. Macros: those of chunk_product.cuh and product_jobs.cuh.
#include "chunk_product.cuh"
#include "product_jobs.cuh"

template <int COUNT>
RK_INLINE float largest_of(const float* x) {
  float largest = fabsf(x[0]);
#pragma unroll
  for (int i = 1; i < COUNT; i++) largest = fmaxf(largest, fabsf(x[i]));
  return largest;
}

// Brings one chunk after another to shared memory, through registers. Half the threads serve each operand. Beyond the
// matrix they take its last row or column again, whose results are dropped.
class Carrier {
  const Arguments& a;
  const Job& job;
  const int first_row, first_column;
  float x[CHUNK];

  static RK_INLINE bool serves_left() { return threadIdx.x < TILE; }
  // Where rows are not transposed, four lanes share a row, and do so for four rows.
  static RK_INLINE int shared_row(int i) {
    return threadIdx.x / 32 * 32 + i * 8 + threadIdx.x / 4 % 2 * 4 + threadIdx.x / 8 % 4;
  }

 public:
  RK_INLINE Carrier(const Arguments& a, const Job& job, int first_row, int first_column)
      : a(a), job(job), first_row(first_row), first_column(first_column) {}

  RK_INLINE void load(int chunk, int segment_chunks) {
    const int segment = chunk >= segment_chunks, depth = (chunk - segment * segment_chunks) * CHUNK,
              count = a.depth - depth;
    const float* left = job.left + segment * a.segment_stride;
    if (!LEFT_TRANSPOSED && serves_left()) {
      const int own = threadIdx.x % 4 * 8;
#pragma unroll
      for (int i = 0; i < CHUNK; i += 4) {
        const int64 row = first_row + min(shared_row(i / 8), job.rows - 1 - first_row);
        const float4 loaded =
            own < count ? __ldg((const float4*)(left + row * a.left_pitch + depth + own + i % 8)) : float4{};
        x[i] = loaded.x, x[i + 1] = loaded.y, x[i + 2] = loaded.z, x[i + 3] = loaded.w;
      }
      if (count < CHUNK)
#pragma unroll
        for (int i = 0; i < CHUNK; i++) x[i] = own + i % 8 < count ? x[i] : 0;
      return;
    }
    const int own = threadIdx.x % TILE, pitch = serves_left() ? a.left_pitch : job.right_pitch;
    const float* source = serves_left() ? left + min(first_row + own, job.rows - 1)
                                        : job.right[segment] + min(first_column + own, job.width - 1);
    source += (int64)depth * pitch;
    if (count >= CHUNK) {
#pragma unroll
      for (int i = 0; i < CHUNK; i++, source += pitch) x[i] = __ldg(source);
    } else {
#pragma unroll
      for (int i = 0; i < CHUNK; i++, source += pitch) x[i] = i < count ? __ldg(source) : 0;
    }
  }

  RK_INLINE void store(Chunk& chunk) const {
    if (!LEFT_TRANSPOSED && serves_left()) {
#pragma unroll
      for (int i = 0; i < CHUNK / 8; i++) {
        float largest = largest_of<8>(x + 8 * i);
        for (int other = 1; other < 4; other *= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, other));
        const Scale scale(largest);
        chunk.put(shared_row(i), threadIdx.x % 4, x + 8 * i, scale);
        if (threadIdx.x % 4 == 0) chunk.inverses[shared_row(i)] = scale.inverse;
      }
      return;
    }
    const Scale scale(largest_of<CHUNK>(x));
#pragma unroll
    for (int i = 0; i < CHUNK / 8; i++) chunk.put(threadIdx.x, i, x + 8 * i, scale);
    chunk.inverses[threadIdx.x] = scale.inverse;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) split_product(const __grid_constant__ Arguments a) {
  const Assignment<TILE, CHUNK> own(a);

  Carrier carrier(a, own.job, own.first_row, own.first_column);
  Chunk* const chunks = Chunk::in_shared_memory();
  const auto carry = [&](int chunk, int side) {
    if (chunk < own.end) carrier.store(chunks[side]);
    Chunk::publish();
    if (chunk + 1 < own.end) carrier.load(chunk + 1, own.segment_chunks);
  };
  Sums sums;
  carrier.load(own.first, own.segment_chunks);
  carry(own.first, 0);
#pragma unroll 1
  for (int chunk = own.first; chunk < own.end; chunk += 2)
#pragma unroll
    for (int side = 0; side < 2; side++) {
      if (chunk + side == own.end) break;
      __syncthreads();
      sums.start(chunks[side]);
      carry(chunk + side + 1, 1 - side);
      sums.finish(chunks[side]);
    }
  sums.write((float*)own.job.target + own.corner, own.job.target_pitch, own.rows, own.width, a.adds);
}
