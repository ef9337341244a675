// pad and unpad of time-major rows of only WIDTH words. That is a transposition, so a tile of TILE_SEQUENCES by
// TILE_STEPS passes through shared memory, and both sides move in runs.
#include "padding.cuh"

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
  const auto in_padded = [&](Slot at) {
    return padded + ((at.step * (Index)p.sequences + at.sequence) * WIDTH + at.column);
  };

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
