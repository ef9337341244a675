// As many float32 multiply-adds as one core can do, in the widest vectors that the compiler is allowed.
#if defined(__AVX512F__)
enum { BYTES = 64, CHAINS = 24 };
#elif defined(__AVX__)
enum { BYTES = 32, CHAINS = 12 };
#elif defined(__aarch64__)
enum { BYTES = 16, CHAINS = 24 };
#else
enum { BYTES = 16, CHAINS = 12 };
#endif

typedef float Vector __attribute__((vector_size(BYTES)));

static volatile Vector opaque;  // keeps the compiler from knowing the values, or dropping the results

// Returns the number of floating-point operations done. The chains are independent, to hide each one's latency.
double multiply_add(long rounds) {
  const Vector a = (Vector){0} + 0.5f, b = (Vector){0} + 1;
  Vector chains[CHAINS];
#pragma GCC unroll 24
  for (int i = 0; i < CHAINS; i++) chains[i] = opaque;
  for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * a + b;
  }
#pragma GCC unroll 24
  for (int i = 0; i < CHAINS; i++) opaque = chains[i];
  return 2.0 * (BYTES / sizeof(float)) * CHAINS * rounds;
}
