// A strided array of SOURCE, copied to a dense one of TARGET.
#include "numbers.cuh"

struct Copy {
  const SOURCE* source;
  TARGET* target;
  int64 count;
  int64 shape[RANK], strides[RANK];  // in elements
};

extern "C" __global__ void copy(const Copy p) {
  const int64 index = (int64)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= p.count) return;
  int64 rest = index, offset = 0;
#pragma unroll
  for (int axis = RANK - 1; axis > 0; axis--) {
    offset += rest % p.shape[axis] * p.strides[axis];
    rest /= p.shape[axis];
  }
  p.target[index] = convert<TARGET>(p.source[offset + rest * p.strides[0]]);
}
