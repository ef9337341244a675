// Writes out bytes that came with the launch. A captured graph keeps those, but not the host memory behind a memcpy.

struct Literal {
  char* target;
  int size;
  char bytes[CAPACITY];
};

extern "C" __global__ void literal(const __grid_constant__ Literal p) {
  for (int i = threadIdx.x; i < p.size; i += blockDim.x) p.target[i] = p.bytes[i];
}
