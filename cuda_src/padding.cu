// pad and unpad, in words of WORD bytes.
//
//   PAD           1 to pad, 0 to unpad
//   TIME_MAJOR    whether the padded array is [steps, sequences, width] or [sequences, steps, width]
//   INDEX         an unsigned type that can count the words of the padded array
//   NORMED        if defined, the type of the elements, each of which is divided by its sequence's length
//   THREADS       of a block
// and either UNROLL, the words of a thread, for `direct`, or WIDTH, TILE_SEQUENCES and TILE_STEPS for `tiled`.
#include "numbers.cuh"

typedef Words<WORD>::Type Word;
typedef INDEX Index;

struct Padding {
  Word* ragged;  // [offsets[sequences], width]
  Word* padded;
  const Index* offsets;  // [sequences + 1]
  const Word* fill;      // [width], or null if `scalar` fills every word
  unsigned long long scalar[2];
  unsigned long long sequences, steps, width;
  unsigned long long inner_inverse, width_inverse;  // the largest Index over the padded array's second axis, and width
};

__device__ inline Word normed(Word word, Index length) {
#ifdef NORMED
  typedef Arithmetic<NORMED>::Type Real;
  NORMED elements[WORD / sizeof(NORMED)];
  memcpy(elements, &word, WORD);
  for (NORMED& element : elements) element = NORMED((Real)element / (Real)length);
  memcpy(&word, elements, WORD);
#endif
  return word;
}

__device__ inline Word fill_word(const Padding& p, Index column) {
  Word scalar;
  memcpy(&scalar, p.scalar, WORD);
  return p.fill ? p.fill[column] : scalar;
}

#ifdef UNROLL

struct Division { Index quotient, remainder; };

// With narrow words there is no time for a real division. The product is short of the quotient by at most one.
__device__ inline Division divide(Index n, Index divisor, Index inverse) {
  const Index quotient = sizeof(Index) == 4 ? __umulhi(n, inverse) : __umul64hi(n, inverse);
  const Index remainder = n - quotient * divisor;
  return remainder < divisor ? Division{quotient, remainder} : Division{quotient + 1, remainder - divisor};
}

// Where a word of the padded array belongs. Time-major steps are counted UNROLL at a time.
struct Place {
  Index ragged, column, sequence, step, length;
  bool inside;
  __device__ bool real() const { return inside && step < length; }
};

__device__ inline Place place_of(const Padding& p, Index index) {
  const Division row = divide(index, p.width, p.width_inverse);
  const Division cell = divide(row.quotient, TIME_MAJOR ? p.sequences : p.steps, p.inner_inverse);
  const Index step = TIME_MAJOR ? cell.quotient * UNROLL : cell.remainder;
  const Index sequence = TIME_MAJOR ? cell.remainder : min(cell.quotient, (Index)p.sequences - 1);
  const Index start = __ldg(p.offsets + sequence), length = __ldg(p.offsets + sequence + 1) - start;
  const bool inside = TIME_MAJOR ? step < (Index)p.steps : cell.quotient < (Index)p.sequences;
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

#if TIME_MAJOR

// A thread takes one column of one sequence through UNROLL steps.
extern "C" __global__ void __launch_bounds__(THREADS) direct(const Padding p) {
  const Place at = place_of(p, (Index)blockIdx.x * THREADS + threadIdx.x);
  if (!at.inside) return;
  const Index width = p.width, step_words = p.sequences * p.width;
  const auto steps_before = [&](Index end) { return (int)min(end - min(end, at.step), (Index)UNROLL); };
  const Index first = at.step * step_words + at.sequence * width + at.column;
  move_run(p, at, first, width, step_words, steps_before(at.length), steps_before(p.steps));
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
#else

// Narrow time-major rows are a transposition, so a tile passes through shared memory and both sides move in runs.
constexpr int RUN = TILE_STEPS * WIDTH, ACROSS = TILE_SEQUENCES * WIDTH, WORDS = TILE_SEQUENCES * RUN;
constexpr int PITCH = RUN + (WORD < 4 ? (WIDTH * WORD + 3) / 4 * 4 / WORD : WIDTH);  // spreads a step over the banks
constexpr int EACH = (WORDS + THREADS - 1) / THREADS;

struct Slot { unsigned sequence, step, column; };

// The i-th word of this thread, when the tile is walked in the order of one side.
template <bool RAGGED> __device__ inline Slot slot_of(int i) {
  const unsigned index = threadIdx.x + i * THREADS;
  if (RAGGED) return {index / RUN, index % RUN / WIDTH, index % WIDTH};
  return {index % ACROSS / WIDTH, index / ACROSS, index % WIDTH};
}

extern "C" __global__ void __launch_bounds__(THREADS) tiled(const Padding p) {
  __shared__ Word tile[TILE_SEQUENCES * PITCH];
  __shared__ Index places[TILE_SEQUENCES], lengths[TILE_SEQUENCES];
  __shared__ unsigned real_steps[TILE_SEQUENCES];  // within this tile
  const unsigned tiles_in_time = (p.steps + TILE_STEPS - 1) / TILE_STEPS;
  const Index first_sequence = (Index)(blockIdx.x / tiles_in_time) * TILE_SEQUENCES;
  const Index first_step = (Index)(blockIdx.x % tiles_in_time) * TILE_STEPS;
  const unsigned sequences = min((Index)p.sequences - first_sequence, (Index)TILE_SEQUENCES);
  const unsigned steps = min((Index)p.steps - first_step, (Index)TILE_STEPS);
  for (unsigned s = threadIdx.x; s < TILE_SEQUENCES; s += THREADS) {
    const Index start = s < sequences ? p.offsets[first_sequence + s] : 0;
    lengths[s] = s < sequences ? p.offsets[first_sequence + s + 1] - start : 0;
    places[s] = (start + first_step) * WIDTH;
    real_steps[s] = min(lengths[s] - min(lengths[s], first_step), (Index)TILE_STEPS);
  }
  __syncthreads();

  Word* const padded = p.padded + (first_step * (Index)p.sequences + first_sequence) * WIDTH;
  const auto inside = [](int i) { return WORDS % THREADS == 0 || threadIdx.x + i * THREADS < WORDS; };
  const auto real = [&](Slot at) { return at.step < real_steps[at.sequence]; };
  const auto in_tile = [&](Slot at) { return tile + at.sequence * PITCH + at.step * WIDTH + at.column; };
  const auto in_ragged = [&](Slot at) { return p.ragged + (places[at.sequence] + at.step * WIDTH + at.column); };
  const auto in_padded = [&](Slot at) { return padded + ((at.step * (Index)p.sequences + at.sequence) * WIDTH + at.column); };

  Word words[EACH];
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    const Slot at = slot_of<PAD>(i);
    words[i] = PAD ? fill_word(p, at.column) : Word();
    if (inside(i) && real(at)) words[i] = *(PAD ? in_ragged(at) : in_padded(at));
  }
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    const Slot at = slot_of<PAD>(i);
    if (inside(i)) *in_tile(at) = real(at) ? normed(words[i], lengths[at.sequence]) : words[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    const Slot at = slot_of<!PAD>(i);
    if (PAD && at.sequence < sequences && at.step < steps) *in_padded(at) = *in_tile(at);
    if (!PAD && inside(i) && real(at)) *in_ragged(at) = *in_tile(at);
  }
}

#endif
