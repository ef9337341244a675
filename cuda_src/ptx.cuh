// The instructions that CUDA C++ has no header-free name for. The last section needs sm_90.
#pragma once
#include "numbers.cuh"

#define RK_INLINE __device__ __forceinline__

RK_INLINE float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
RK_INLINE float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
RK_INLINE float approximate_tanh(float x) {  // to 11 bits
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

RK_INLINE unsigned pack_float16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  return float16(low).bits | (unsigned)float16(high).bits << 16;
#endif
}
RK_INLINE float2 unpack_float16(unsigned pair) {
  float2 x;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(x.x), "=f"(x.y)
      : "r"(pair));
  return x;
}

// sum [16, 8] += a [16, 8 words] times b [8 words, 8], spread over a warp. The last argument only names the operands'
// type. Of a float, only the first 11 digits count.
#define DEFINE_MMA(Type, shape, name)                                  \
  RK_INLINE void mma(float (&sum)[4], uint4 a, uint2 b, Type) {        \
    asm("mma.sync.aligned." shape ".row.col.f32." name "." name        \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "                 \
        "{%0,%1,%2,%3};"                                               \
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])       \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y)); \
  }
DEFINE_MMA(float16, "m16n8k16", "f16")
DEFINE_MMA(bfloat16, "m16n8k16", "bf16")
DEFINE_MMA(float, "m16n8k8", "tf32")

// Likewise [8, 8] += [8, 4] times [4, 8].
RK_INLINE void mma(double& even, double& odd, double a, double b) {
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
      : "+d"(even), "+d"(odd)
      : "d"(a), "d"(b));
}

// Four matrices [8, 8] of 16 bits, as mma takes them. Lane 8i + r names row r of matrix i, in shared memory.
RK_INLINE uint4 load_matrices(const uint4* row) {
  uint4 x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "r"((unsigned)__cvta_generic_to_shared(row))
               : "memory");
  return x;
}

// Keeps the compiler from putting off the computation of x until it is used.
RK_INLINE void compute_now(float& x) { asm volatile("" : "+f"(x)); }
RK_INLINE void compute_now(double& x) { asm volatile("" : "+d"(x)); }
RK_INLINE void compute_now(unsigned& x) { asm volatile("" : "+r"(x)); }
RK_INLINE void compute_now(unsigned*& x) { asm volatile("" : "+l"(x)); }

// A row's address in one instruction. The compiler's own way takes several, or two registers throughout a loop.
template <typename Element>
RK_INLINE const Element* row_at(const Element* first, unsigned row, unsigned pitch_bytes) {
  asm volatile("mad.wide.u32 %0, %1, %2, %0;" : "+l"(first) : "r"(row), "r"(pitch_bytes));
  return first;
}

RK_INLINE void prefetch(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// Words that pass between running blocks, through L2. Each word is atomic; nothing else is ordered.
RK_INLINE uint4 load_relaxed(const unsigned* global) {
  uint4 x;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "l"(global)
               : "memory");
  return x;
}
RK_INLINE unsigned load_word_relaxed(const unsigned* global) {
  unsigned word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(global) : "memory");
  return word;
}
RK_INLINE void store_relaxed(unsigned* global, unsigned word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(global), "r"(word) : "memory");
}

// These take their condition with them: around a branch, the compiler overlaps nothing.
RK_INLINE void store_relaxed_if(bool wanted, unsigned* global, const unsigned (&w)[2]) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.relaxed.gpu.global.v2.u32 [%1], {%2,%3};}"
               :
               : "r"((int)wanted), "l"(global), "r"(w[0]), "r"(w[1]));
}
RK_INLINE void store_relaxed_if(bool wanted, unsigned* global, const unsigned (&w)[4]) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.relaxed.gpu.global.v4.u32 [%1], {%2,%3,%4,%5};}"
               :
               : "r"((int)wanted), "l"(global), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
}

RK_INLINE unsigned char* dynamic_shared_memory() {
  extern __shared__ uint4 dynamic_words[];
  return (unsigned char*)dynamic_words;
}

// Unlike __syncthreads, warps may meet here from different places in the code.
RK_INLINE void meet(int threads) { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); }

RK_INLINE void pause(unsigned cycles) {  // nanosleep is too coarse
  for (const unsigned start = clock(); (unsigned)clock() - start < cycles;) {
  }
}

// The compiler knows that the result is the same in every lane, and that it cannot cheaply be had again.
RK_INLINE int warp_maximum(int x) {
  asm volatile("redux.sync.max.s32 %0, %0, -1;" : "+r"(x));
  return x;
}

RK_INLINE unsigned shared_address(const void* own) { return (unsigned)__cvta_generic_to_shared(own); }

// The same value, which now stays in a register: otherwise each step works it out again, while the others wait.
RK_INLINE unsigned kept_in_register(unsigned x) { return __shfl_sync(~0u, x, threadIdx.x % 32); }
template <typename T>
RK_INLINE T* kept_in_register(T* shared) {
  return (T*)__cvta_shared_to_generic(warp_maximum(shared_address(shared)));
}

// ---- Hopper

// Every four warps must do the same. The registers that some give up are those that others take.
template <int COUNT>
RK_INLINE void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
RK_INLINE void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

RK_INLINE void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Each phase of this barrier ends when one thread has said how many bytes to expect, and they have all come.
struct ByteBarrier {
  unsigned long long state;

  RK_INLINE void open() { asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(this)) : "memory"); }
  RK_INLINE void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  RK_INLINE void wait(int phase_parity) {
    asm volatile("{.reg .pred ended; AGAIN: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1; @!ended bra AGAIN;}"
                 :
                 : "r"(shared_address(this)), "r"(phase_parity)
                 : "memory");
  }
};

RK_INLINE unsigned cluster_address(const void* own, int rank) {  // the same place in another block
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(own)), "r"(rank));
  return address;
}

// Stores a word at the same place in block `rank`, and counts its bytes on that block's barrier.
RK_INLINE void store_to_block(int rank, const void* own, unsigned word, ByteBarrier* barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
               :
               : "r"(cluster_address(own, rank)), "r"(word), "r"(cluster_address(barrier, rank))
               : "memory");
}
RK_INLINE void store_to_block_if(bool wanted, int rank, const void* own, const unsigned (&w)[2], ByteBarrier* barrier) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0;"
      "@p st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.u32 [%1], {%3,%4}, [%2];}"
      :
      : "r"((int)wanted), "r"(cluster_address(own, rank)), "r"(cluster_address(barrier, rank)), "r"(w[0]), "r"(w[1]));
}
RK_INLINE void store_to_block_if(bool wanted, int rank, const void* own, const unsigned (&w)[4], ByteBarrier* barrier) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0;"
      "@p st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.u32 [%1], {%3,%4,%5,%6}, [%2];}"
      :
      : "r"((int)wanted), "r"(cluster_address(own, rank)), "r"(cluster_address(barrier, rank)), "r"(w[0]), "r"(w[1]),
        "r"(w[2]), "r"(w[3]));
}
