// pad and unpad, in words of WORD bytes.
//
//   PAD           1 to pad, 0 to unpad
//   TIME_MAJOR    whether the padded array is [steps, sequences, width] or [sequences, steps, width]
//   INDEX         an unsigned type that can count the words of the padded array
//   NORMED        if defined, the type of the elements, each of which is divided by its sequence's length
//   THREADS       of a block
// and either UNROLL, the words a thread moves in `direct`, or WIDTH, TILE_SEQUENCES and TILE_STEPS for `tiled`.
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

// Walks the padded array in order. All of a thread's loads come before its stores, so that they are in flight together.
extern "C" __global__ void __launch_bounds__(THREADS) direct(const Padding p) {
  const Index width = p.width, count = p.sequences * p.steps * p.width;
  const Index first = (Index)blockIdx.x * (THREADS * UNROLL) + threadIdx.x;
  Index place[UNROLL], column[UNROLL], length[UNROLL];  // place is in the ragged array; length is 0 for padding
  Word words[UNROLL];
#pragma unroll
  for (int i = 0; i < UNROLL; i++) {
    const Division row = divide(min(first + i * THREADS, count - 1), width, p.width_inverse);
    const Division cell = divide(row.quotient, TIME_MAJOR ? p.sequences : p.steps, p.inner_inverse);
    const Index step = TIME_MAJOR ? cell.quotient : cell.remainder, sequence = TIME_MAJOR ? cell.remainder : cell.quotient;
    const Index start = __ldg(p.offsets + sequence), steps = __ldg(p.offsets + sequence + 1) - start;
    place[i] = (start + step) * width + row.remainder;
    column[i] = row.remainder;
    length[i] = step < steps && first + i * THREADS < count ? steps : 0;
  }
#pragma unroll
  for (int i = 0; i < UNROLL; i++) {
    if (PAD) words[i] = fill_word(p, column[i]);
    if (length[i]) words[i] = PAD ? p.ragged[place[i]] : p.padded[first + i * THREADS];
  }
#pragma unroll
  for (int i = 0; i < UNROLL; i++) {
    if (length[i]) words[i] = normed(words[i], length[i]);
    if (PAD && first + i * THREADS < count) p.padded[first + i * THREADS] = words[i];
    if (!PAD && length[i]) p.ragged[place[i]] = words[i];
  }
}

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
