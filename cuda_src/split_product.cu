// The large float32 products of the backward pass, on tensor cores (rnnkit/cuda/training/split_products.py).
//
// Operands are split on their way into shared memory. Each row of the left one, and each column of the right one, has
// a scale of its own for every CHUNK of the depth, and each chunk's product is added in plain float32. So no range of
// magnitudes costs accuracy, and nor does the tensor cores' truncation.
//
// Macros: MOST_JOBS; LEFT_TRANSPOSED, whether the left operand lies as [depth, rows].
#include "split.cuh"

struct Job {
  const float* left;      // if not transposed, its rows are aligned to 16 bytes and padded to 8 elements
  const float* right[2];  // [depth, width], for each segment
  float* target;          // [rows, width]
  int rows, width, right_pitch;
  int end_tile;  // the tiles of this job and all before it
};

struct Arguments {
  int64 part_stride;  // blockIdx.y has a part of the depth, and writes its own sums this much further on
  int part_chunks;
  int left_pitch, depth;
  int segments, segment_stride;  // the product is a sum over segments, whose left operands lie this far apart
  Job jobs[MOST_JOBS];
};

constexpr int TILE = 128, CHUNK = 32, THREADS = 2 * TILE;

struct alignas(16) Line {  // a chunk of a row or of a column. Its size keeps neighbours in different banks
  uint4 high[CHUNK / 8], low[CHUNK / 8];
  float inverse;

  RK_INLINE void put(int index, const float* eight, Scale scale) {
    const Parts a({eight[0], eight[1], eight[2], eight[3]}, scale, 1),
        b({eight[4], eight[5], eight[6], eight[7]}, scale, 1);
    high[index] = {a.high.x, a.high.y, b.high.x, b.high.y};
    low[index] = {a.low.x, a.low.y, b.low.x, b.low.y};
  }
};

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

  // lines is [the left operand's TILE, then the right one's].
  RK_INLINE void store(Line* lines) const {
    if (!LEFT_TRANSPOSED && serves_left()) {
#pragma unroll
      for (int i = 0; i < CHUNK / 8; i++) {
        float largest = largest_of<8>(x + 8 * i);
        for (int other = 1; other < 4; other *= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, other));
        const Scale scale(largest);
        lines[shared_row(i)].put(threadIdx.x % 4, x + 8 * i, scale);
        if (threadIdx.x % 4 == 0) lines[shared_row(i)].inverse = scale.inverse;
      }
      return;
    }
    const Scale scale(largest_of<CHUNK>(x));
#pragma unroll
    for (int i = 0; i < CHUNK / 8; i++) lines[threadIdx.x].put(i, x + 8 * i, scale);
    lines[threadIdx.x].inverse = scale.inverse;
  }
};

// A warp's 32 rows and 64 columns of the tile.
class Sums {
  float sums[2][8][4] = {};

  static RK_INLINE int own_row() { return threadIdx.x / 32 % 4 * 32; }
  static RK_INLINE int own_column() { return threadIdx.x / 32 / 4 * 64; }

 public:
  RK_INLINE void add(const Line* lines, int width) {
    const int lane = threadIdx.x % 32;
    const Line *left = lines + own_row(), *right = lines + TILE + own_column();
    uint4 high[2][2], low[2][2];
    float row_inverses[2][2];
#pragma unroll
    for (int m = 0; m < 2; m++)
#pragma unroll
      for (int k = 0; k < 2; k++) {
        const Line& line = left[16 * m + lane % 16];
        high[m][k] = load_matrices(line.high + 2 * k + lane / 16),
        low[m][k] = load_matrices(line.low + 2 * k + lane / 16);
        row_inverses[m][k] = left[16 * m + 8 * k + lane / 4].inverse;
      }
#pragma unroll
    for (int n = 0; n < 8; n++) {
      if (n % 4 == 0 && own_column() + 8 * n >= width) return;
      const Line& line = right[8 * n + lane % 8];
      const uint4 h = load_matrices(line.high + lane / 8), l = load_matrices(line.low + lane / 8);
      const uint2 right_high[2] = {{h.x, h.y}, {h.z, h.w}}, right_low[2] = {{l.x, l.y}, {l.z, l.w}};
      const Line* columns = right + 8 * n + lane % 4 * 2;
#pragma unroll
      for (int m = 0; m < 2; m++) {
        float sum[4] = {};  // the small products come first, while there is little to truncate
        for (int k = 0; k < 2; k++)
          mma(sum, low[m][k], right_high[k], float16()), mma(sum, high[m][k], right_low[k], float16());
        for (int k = 0; k < 2; k++) mma(sum, high[m][k], right_high[k], float16());
        for (int i = 0; i < 4; i++) sums[m][n][i] += sum[i] * row_inverses[m][i / 2] * columns[i % 2].inverse;
      }
    }
  }

  // `target` is the tile's corner, from which the matrix has so many rows and columns.
  RK_INLINE void write(float* target, int pitch, int rows, int width) const {
#pragma unroll
    for (int m = 0; m < 2; m++)
#pragma unroll
      for (int n = 0; n < 8; n++)
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const int row = own_row() + 16 * m + i / 2 * 8 + threadIdx.x % 32 / 4;
          const int column = own_column() + 8 * n + threadIdx.x % 4 * 2 + i % 2;
          if (row < rows && column < width) target[(int64)row * pitch + column] = sums[m][n][i];
        }
  }
};

// Shared memory holds two chunks, each of THREADS lines.
extern "C" __global__ void __launch_bounds__(THREADS, 1) split_product(const __grid_constant__ Arguments a) {
  int index = 0;
  while (blockIdx.x >= a.jobs[index].end_tile) index++;
  const Job& job = a.jobs[index];
  const int tile = blockIdx.x - (index ? a.jobs[index - 1].end_tile : 0), across = (job.width + TILE - 1) / TILE;
  const int first_row = tile / across * TILE, first_column = tile % across * TILE;
  const int segment_chunks = (a.depth - 1) / CHUNK + 1;
  const int first = blockIdx.y * a.part_chunks, end = min(first + a.part_chunks, a.segments * segment_chunks);

  Carrier carrier(a, job, first_row, first_column);
  Sums sums;
  carrier.load(first, segment_chunks);
  // Half the warps store a chunk ahead. So while one warp of a scheduler splits numbers, its other one multiplies.
  const bool ahead = threadIdx.x < TILE;
  const auto lines = [](int chunk) { return (Line*)dynamic_shared_memory() + chunk % 2 * THREADS; };
#pragma unroll 1
  for (int chunk = first; chunk < end + ahead; chunk++) {
    if (chunk < end) carrier.store(lines(chunk));
    if (chunk + 1 < end) carrier.load(chunk + 1, segment_chunks);
    if (!ahead) meet(THREADS);
    if (chunk - ahead >= first) sums.add(lines(chunk - ahead), job.width - first_column);
    if (ahead && chunk < end) meet(THREADS);
  }
  float* corner = job.target + blockIdx.y * a.part_stride + (int64)first_row * job.width + first_column;
  sums.write(corner, job.width, job.rows - first_row, job.width - first_column);
}
