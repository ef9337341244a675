// Hopper's matrix product for four warps, which runs while they do other work. Macro: GROUP_MMA, whether it is there.
#pragma once
#include "ptx.cuh"

constexpr unsigned SWIZZLE_BYTES = 1024;

// An operand in shared memory: lines of 128 bytes, from an address that is a multiple of SWIZZLE_BYTES. Piece i, of 16
// bytes, of line l lies in place i ^ l % 8.
struct Lines {
  unsigned long long descriptor;

  RK_INLINE explicit Lines(const void* first)
      : descriptor(1ull << 62 | (unsigned long long)SWIZZLE_BYTES / 16 << 32 | 1 << 16 |
                   shared_address(first) % (1 << 18) / 16) {}

  // The same lines, from so many times 16 numbers further on.
  RK_INLINE Lines operator+(int depths) const {
    Lines further = *this;
    further.descriptor += 2 * depths;
    return further;
  }
};

#if GROUP_MMA
RK_INLINE void show_stores_to_group_mma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
RK_INLINE void begin_group_mmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
RK_INLINE void end_group_mmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

RK_INLINE void wait_for_group_mmas(float (&sums)[16][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int i = 0; i < 64; i++) compute_now(sums[i / 4][i % 4]);  // so that none is read sooner
}

// sums [64, 128] = or += 64 lines of `left` times 128 of `right`, over 16 float16. Each warp has 16 rows, as in mma.
RK_INLINE void group_mma(float (&sums)[16][4], Lines left, Lines right, bool adds) {
#define TWO_TILES(n)                                                                                                  \
  "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3]), "+f"(sums[n + 1][0]), "+f"(sums[n + 1][1]), \
      "+f"(sums[n + 1][2]), "+f"(sums[n + 1][3])
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
      "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
      "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,"
      "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
      "}, %64, %65, p, 1, 1, 0, 0;}"
      : TWO_TILES(0), TWO_TILES(2), TWO_TILES(4), TWO_TILES(6), TWO_TILES(8), TWO_TILES(10), TWO_TILES(12),
        TWO_TILES(14)
      : "l"(left.descriptor), "l"(right.descriptor), "r"((int)adds));
#undef TWO_TILES
}
#endif
