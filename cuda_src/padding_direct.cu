// pad and unpad straight from one array to the other, UNROLL words a thread.
#include "padding.cuh"

struct Division { Index quotient, remainder; };

// With narrow words there is no time for a real division. The product is short of the quotient by at most one.
__device__ inline Division divide(Index n, Index divisor, Index inverse) {
  const Index quotient = sizeof(Index) == 4 ? __umulhi(n, inverse) : __umul64hi(n, inverse);
  const Index remainder = n - quotient * divisor;
  return remainder < divisor ? Division{quotient, remainder} : Division{quotient + 1, remainder - divisor};
}

// Only pad walks a time-major array in its own order, with UNROLL steps counted as one. Stores want to be
// contiguous, while scattered loads meet in the cache.
constexpr bool BY_STEP = TIME_MAJOR && PAD;

struct Place {
  Index ragged, column, sequence, step, length;
  bool inside;
  __device__ bool real() const { return inside && step < length; }
};

__device__ inline Place place_of(const Padding& p, Index index) {
  const Division row = divide(index, p.width, p.width_inverse);
  const Division cell = divide(row.quotient, BY_STEP ? p.sequences : p.steps, p.inner_inverse);
  const Index step = BY_STEP ? cell.quotient * UNROLL : cell.remainder;
  const Index sequence = BY_STEP ? cell.remainder : min(cell.quotient, (Index)p.sequences - 1);
  const Index start = __ldg(p.offsets + sequence), length = __ldg(p.offsets + sequence + 1) - start;
  const bool inside = BY_STEP ? step < (Index)p.steps : cell.quotient < (Index)p.sequences;
  return {(start + step) * (Index)p.width + row.remainder, row.remainder, sequence, step, length, inside};
}

// Evenly spaced words of one sequence: `count` of them, of which the first `real` are not padding.
// All loads come before the stores, so that they are in flight together.
__device__ inline void move_run(const Padding& p, const Place& at, Index first, Index ragged_gap, Index padded_gap,
                                int real, int count) {
  Word *const ragged = p.ragged + at.ragged, *const padded = p.padded + first;
  const Word fill = PAD ? fill_word(p, at.column) : Word();
  Word words[UNROLL];
#pragma unroll
  for (int i = 0; i < UNROLL; i++) words[i] = i >= real ? fill : PAD ? ragged[i * ragged_gap] : padded[i * padded_gap];
#pragma unroll
  for (int i = 0; i < UNROLL; i++) {
    if (i < real) words[i] = normed(words[i], at.length);
    if (PAD && i < count) padded[i * padded_gap] = words[i];
    if (!PAD && i < real) ragged[i * ragged_gap] = words[i];
  }
}

#if TIME_MAJOR && PAD

// A thread takes one column of one sequence through UNROLL steps.
extern "C" __global__ void __launch_bounds__(THREADS) direct(const Padding p) {
  const Place at = place_of(p, (Index)blockIdx.x * THREADS + threadIdx.x);
  if (!at.inside) return;
  const Index width = p.width, step_words = p.sequences * p.width;
  const auto steps_before = [&](Index end) { return (int)min(end - min(end, at.step), (Index)UNROLL); };
  const Index first = at.step * step_words + at.sequence * width + at.column;
  move_run(p, at, first, width, step_words, steps_before(at.length), steps_before(p.steps));
}

#elif TIME_MAJOR

// A thread takes one column of one step through UNROLL sequences.
extern "C" __global__ void __launch_bounds__(THREADS) direct(const Padding p) {
  const Index width = p.width, sequences = p.sequences;
  const Division row = divide((Index)blockIdx.x * THREADS + threadIdx.x, width, p.width_inverse);
  const Division cell = divide(row.quotient, p.steps, p.inner_inverse);
  const Index first = cell.quotient * UNROLL, step = cell.remainder;
  const Word* const padded = p.padded + ((step * sequences + first) * width + row.remainder);
  Index offsets[UNROLL + 1];
  Word words[UNROLL];
#pragma unroll
  for (int i = 0; i <= UNROLL; i++) offsets[i] = __ldg(p.offsets + min(first + i, sequences));
#pragma unroll
  for (int i = 0; i < UNROLL; i++) words[i] = step < offsets[i + 1] - offsets[i] ? padded[i * width] : Word();
#pragma unroll
  for (int i = 0; i < UNROLL; i++) {
    const Index length = offsets[i + 1] - offsets[i];
    if (step < length) p.ragged[(offsets[i] + step) * width + row.remainder] = normed(words[i], length);
  }
}

#else

template <int COUNT> __device__ inline void move_scattered(const Padding& p, Index first) {
  Place at[COUNT];
  Word words[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; i++) at[i] = place_of(p, first + i * THREADS);
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    if (PAD) words[i] = fill_word(p, at[i].column);
    if (at[i].real()) words[i] = PAD ? p.ragged[at[i].ragged] : p.padded[first + i * THREADS];
  }
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    if (at[i].real()) words[i] = normed(words[i], at[i].length);
    if (PAD && at[i].inside) p.padded[first + i * THREADS] = words[i];
    if (!PAD && at[i].real()) p.ragged[at[i].ragged] = words[i];
  }
}

// A thread's words lie THREADS apart. If they are all alike, in one sequence, they need no places of their own.
extern "C" __global__ void __launch_bounds__(THREADS) direct(const Padding p) {
  const Index first = (Index)blockIdx.x * (THREADS * UNROLL) + threadIdx.x;
  if (WORD < 4) {
    const Place at = place_of(p, first), last = place_of(p, first + (UNROLL - 1) * THREADS);
    if (last.inside && last.sequence == at.sequence) {
      if (last.real()) return move_run(p, at, first, THREADS, THREADS, UNROLL, UNROLL);
      if (!at.real() && !p.fill) return move_run(p, at, first, THREADS, THREADS, 0, UNROLL);
    }
  }
  constexpr int AT_ONCE = UNROLL < 8 ? UNROLL : 8;
#pragma unroll 1
  for (int done = 0; done < UNROLL; done += AT_ONCE) move_scattered<AT_ONCE>(p, first + done * THREADS);
}

#endif
