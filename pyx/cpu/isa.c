#include "isa.h"

extern const Arithmetic baseline_32, baseline_64;

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

extern const Arithmetic avx2_32, avx2_64, avx512_32, avx512_64;
static const Arithmetic* const arithmetics[][2] = {
    [RK_BASELINE] = {&baseline_32, &baseline_64},
    [RK_AVX2] = {&avx2_32, &avx2_64},
    [RK_AVX512] = {&avx512_32, &avx512_64},
    [RK_AMX] = {&avx512_32, &avx512_64},
};

// Linux hands out the tile registers only to a process that asks.
static bool tiles_granted(void) {
  enum { AMX_BF16_AND_TILE = 1 << 22 | 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & AMX_BF16_AND_TILE) == AMX_BF16_AND_TILE &&
         syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

bool rk_isa_supported(RkIsa isa) {
  switch (isa) {
    case RK_BASELINE: return true;
    case RK_AVX2: return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    case RK_AVX512:
      return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    case RK_AMX: return rk_isa_supported(RK_AVX512) && tiles_granted();
  }
  return false;
}

const Product* tile_product_for(RkIsa isa) { return isa == RK_AMX ? &tile_product : NULL; }
#else
static const Arithmetic* const arithmetics[][2] = {[RK_BASELINE] = {&baseline_32, &baseline_64}};
bool rk_isa_supported(RkIsa isa) { return isa == RK_BASELINE; }
const Product* tile_product_for(RkIsa isa) { return NULL; }
#endif

const Arithmetic* arithmetic_for(RkIsa isa, int element_size) {
  return arithmetics[isa][element_size == sizeof(double)];
}
