// Prepares float32 rows for one float16 product that has float32's accuracy (rnnkit/cuda/split.py).
#include "split.cuh"

struct Arguments {
  const float* x;              // [rows, width]
  const float* column_scales;  // [width]: what each column of the weights was divided by
  uint2* parts;                // [rows, 3, 4 * quads] of float16: low, high and high again, padded with zeros
  float* row_scales;           // [rows]: what each row of the product must be multiplied by
  int rows, width, quads;
  int lanes;  // for each row: a power of two, up to 32
};

// Infinity has no parts. The largest number saturates the gates just as well.
RK_INLINE float scaled_element(const Arguments& a, const float* row, int column) {
  const float x = column < a.width ? row[column] * a.column_scales[column] : 0;
  return fabsf(x) > 3e38f ? copysignf(3e38f, x) : x;
}

RK_INLINE float4 scaled_quad(const Arguments& a, const float* row, int quad) {
  return {scaled_element(a, row, 4 * quad), scaled_element(a, row, 4 * quad + 1), scaled_element(a, row, 4 * quad + 2),
          scaled_element(a, row, 4 * quad + 3)};
}

extern "C" __global__ void split_rows(const Arguments a) {
  const int lane = threadIdx.x & (a.lanes - 1);
  const int64 row = (int64)blockIdx.x * (blockDim.x / a.lanes) + threadIdx.x / a.lanes;
  const int quads = row < a.rows ? a.quads : 0;
  const float* x = a.x + row * a.width;

  float largest = 0;
  for (int quad = lane; quad < quads; quad += a.lanes)
    largest = fmaxf(largest, largest_magnitude(scaled_quad(a, x, quad)));
  for (int other = 1; other < a.lanes; other *= 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, other));
  const Scale scale(largest);

  uint2* target = a.parts + row * 3 * quads;
  for (int quad = lane; quad < quads; quad += a.lanes) {
    const Parts parts(scaled_quad(a, x, quad), scale, 1);
    target[quad] = parts.low;
    target[quads + quad] = target[2 * quads + quad] = parts.high;
  }
  if (lane == 0 && quads) a.row_scales[row] = scale.inverse;
}
