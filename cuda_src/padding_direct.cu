// pad and unpad straight from one array to the other, UNROLL words a thread.
#include "padding.cuh"

struct Division {
  Index quotient, remainder;
};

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

constexpr int WARP = 32, SPAN = WARP * UNROLL;  // the words that a warp moves

template <int COUNT>
__device__ inline void move_scattered(const Padding& p, Index first) {
  Place at[COUNT];
  Word words[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; i++) at[i] = place_of(p, first + i * WARP);
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    if (PAD) words[i] = fill_word(p, at[i].column);
    if (at[i].real()) words[i] = PAD ? p.ragged[at[i].ragged] : p.padded[first + i * WARP];
  }
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    if (at[i].real()) words[i] = normed(words[i], at[i].length);
    if (PAD && at[i].inside) p.padded[first + i * WARP] = words[i];
    if (!PAD && at[i].real()) p.ragged[at[i].ragged] = words[i];
  }
}

// The chunk at any word. It may read up to 4 bytes on either side.
__device__ inline Chunk load_unaligned(const Word* words) {
  const int past = words_past(words, QUAD);
  unsigned quads[5];
#pragma unroll
  for (int i = 0; i < 4 + (WORD < 4); i++) quads[i] = __ldg((const unsigned*)(words - past) + i);
#pragma unroll
  for (int i = 0; i < 4 && WORD < 4; i++) quads[i] = __funnelshift_r(quads[i], quads[i + 1], 8 * WORD * past);
  return as<Chunk>(quads);
}

// A warp's words, if all are real or all take the scalar: the target's aligned chunks, and single words at the ends.
template <bool REAL>
__device__ inline void move_span(const Padding& p, Word* target, const Word* source, Index length, int lane) {
  constexpr int CHUNKS = SPAN / CHUNK - 3, EACH = parts(CHUNKS, WARP), ENDS = parts(3 * CHUNK, WARP);
  const int head = CHUNK + (CHUNK - words_past(target, CHUNK)) % CHUNK;  // each end has a chunk to spare
  const auto chunk_at = [&](int i) { return head + (lane + i * WARP) * CHUNK; };
  const auto word_at = [&](int i) { return lane + i * WARP + (lane + i * WARP < head ? 0 : CHUNKS * CHUNK); };
  Chunk chunks[EACH];
  Word words[ENDS];
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    if (REAL && lane + i * WARP < CHUNKS) chunks[i] = load_unaligned(source + chunk_at(i));
  }
#pragma unroll
  for (int i = 0; i < ENDS; i++) {
    if (REAL && word_at(i) < SPAN) words[i] = source[word_at(i)];
  }
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    if (lane + i * WARP < CHUNKS) store(target + chunk_at(i), REAL ? normed(chunks[i], length) : scalar_chunk(p));
  }
#pragma unroll
  for (int i = 0; i < ENDS; i++) {
    if (word_at(i) < SPAN) target[word_at(i)] = REAL ? normed(words[i], length) : as<Word>(p.scalar);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) direct(const Padding p) {
  const int lane = threadIdx.x % WARP;
  const Index first = ((Index)blockIdx.x * THREADS + threadIdx.x - lane) * UNROLL;
  if (WORD < 8) {
    const Place at = place_of(p, first), last = place_of(p, first + SPAN - 1);
    Word *const ragged = p.ragged + at.ragged, *const padded = p.padded + first;
    if (last.inside && last.sequence == at.sequence) {
      if (last.real()) return move_span<true>(p, PAD ? padded : ragged, PAD ? ragged : padded, at.length, lane);
      if (!at.real() && !PAD) return;
      if (!at.real() && !p.fill) return move_span<false>(p, padded, nullptr, 0, lane);
    }
  }
  constexpr int AT_ONCE = UNROLL < 8 ? UNROLL : 8;
#pragma unroll 1
  for (int done = 0; done < UNROLL; done += AT_ONCE) move_scattered<AT_ONCE>(p, first + lane + done * WARP);
}

#endif
