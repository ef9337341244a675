// What the time loops of narrow layers share, forwards and backwards (rnnkit/cuda/fused/lanes.py).
//
// A group of threads takes one sequence at a time. SHARES neighbouring lanes have one unit: each holds a share of its
// recurrent weights in registers, multiplies without tensor cores, and applies the cell. So all that lies between two
// steps is one trip through shared memory, and the weights need no preparation.
//
// Macros: layer.cuh's; SHARES; GROUP, a divisor of 32 or else all THREADS; AHEAD, the steps that are loaded together.
#pragma once
#include "weights.cuh"

struct Arguments {
  Layer layer;  // without parameters
  LayerWeights weights;
};

constexpr int GROUPS = THREADS / GROUP;
static_assert(AHEAD % 2 == 0, "even and odd steps have separate room");

struct alignas(16) Vector {
  static constexpr int SIZE = 16 / sizeof(real);
  real of[SIZE];
};

RK_INLINE int own_direction() { return DIRECTIONS == 2 ? blockIdx.y : 0; }
RK_INLINE int own_group() { return GROUPS > 1 ? threadIdx.x / GROUP : 0; }
RK_INLINE int own_unit() { return threadIdx.x % GROUP / SHARES; }
RK_INLINE int own_share() { return threadIdx.x % SHARES; }

// Whether this lane is the one that writes a unit among so many.
RK_INLINE bool writes(int units) { return own_unit() < units && own_share() == 0; }

RK_INLINE void group_sync() { GROUP <= 32 ? __syncwarp() : __syncthreads(); }

// COUNT numbers for each unit of a stage, in shared memory. Beyond the units they are zero.
template <int UNITS, int COUNT>
struct Operands {
  static constexpr int VECTORS = (UNITS - 1) / (Vector::SIZE * SHARES) + 1;  // of a share
  Vector vectors[2][COUNT][GROUPS][VECTORS * SHARES];

  RK_INLINE void put(int step, int index, real x) {
    if (writes(UNITS)) ((real*)vectors[step % 2][index][own_group()])[own_unit()] = x;
  }
  RK_INLINE Vector get(int step, int index, int vector) const {
    return vectors[step % 2][COUNT > 1 ? index : 0][own_group()][vector * SHARES + own_share()];
  }
};

// This lane's share of one row of each gate's weights, or of one column.
template <int INDEX, bool TRANSPOSED>
class LaneWeights {
  typedef ::Stage<INDEX> Stage;
  static constexpr int GATES = Stage::GATES, ELEMENTS = Stage::UNITS * Stage::DEPTH;  // of a gate
  static constexpr int LINES = TRANSPOSED ? Stage::DEPTH : Stage::UNITS, DEPTH = ELEMENTS / LINES;
  static constexpr int COUNT = SHARES == 1 ? DEPTH : Operands<DEPTH, 1>::VECTORS * Vector::SIZE;
  real held[GATES][COUNT];

  template <typename Read>
  RK_INLINE void take(int gate, Read read) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const int depth = (i / Vector::SIZE * SHARES + own_share()) * Vector::SIZE + i % Vector::SIZE;
      held[gate][i] = own_unit() < LINES && depth < DEPTH ? (real)read(depth) : 0;
    }
  }

 public:
  // Rows come through shared memory, a gate at a time, so that warps read neighbouring elements.
  RK_INLINE explicit LaneWeights(const Stored* weights) {
    if constexpr (TRANSPOSED) {
#pragma unroll
      for (int gate = 0; gate < GATES; gate++)
        take(gate, [&](int depth) { return weights[gate * ELEMENTS + depth * LINES + own_unit()]; });
    } else {
      constexpr int ROUNDS = (ELEMENTS - 1) / THREADS + 1, PITCH = DEPTH | 1;
      real* const rows = (real*)dynamic_shared_memory();  // [LINES, PITCH]
      const auto element = [](int round) { return min(threadIdx.x + round * THREADS, ELEMENTS - 1u); };
      Stored loaded[GATES][ROUNDS];
#pragma unroll
      for (int i = 0; i < GATES * ROUNDS; i++)
        loaded[i / ROUNDS][i % ROUNDS] = weights[i / ROUNDS * ELEMENTS + element(i % ROUNDS)];
#pragma unroll
      for (int gate = 0; gate < GATES; gate++) {
#pragma unroll
        for (int i = 0; i < ROUNDS; i++)
          if (threadIdx.x + i * THREADS < ELEMENTS)
            rows[element(i) + element(i) / DEPTH * (PITCH - DEPTH)] = (real)loaded[gate][i];
        __syncthreads();
        take(gate, [&](int depth) { return rows[own_unit() * PITCH + depth]; });
        __syncthreads();
      }
    }
  }

  // Each gate has a sum of its own, or all have one.
  template <typename Operands, int SUMS>
  RK_INLINE void multiply(const Operands& operands, int step, real (&sums)[SUMS]) const {
    constexpr int WANTED = GATES == 1 ? 4 : GATES == 2 ? 2 : 1, CHAINS = COUNT < 8 ? 1 : WANTED;  // that overlap
    real chains[GATES][CHAINS];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
#pragma unroll
      for (int gate = 0; gate < GATES; gate++) {
        const real product = held[gate][i] * operands.get(step, gate, i / Vector::SIZE).of[i % Vector::SIZE];
        chains[gate][i % CHAINS] = i < CHAINS ? product : chains[gate][i % CHAINS] + product;
      }
#pragma unroll
    for (int gate = 0; gate < GATES; gate++) {
      for (int half = CHAINS / 2; half; half /= 2)
        for (int i = 0; i < half; i++) chains[gate][i] += chains[gate][i + half];
      sums[gate % SUMS] = gate < SUMS ? chains[gate][0] : sums[0] + chains[gate][0];
    }
#pragma unroll
    for (int other = 1; other < SHARES; other *= 2)
      for (real& sum : sums) sum += __shfl_xor_sync(~0u, sum, other);
  }
};

// A lane's unit of its sequence, or the gradients of that.
struct Track {
  Sequence sequence;
  real h, carry;
  real product;  // backwards, from the last stage for the first
};

template <typename Room>
RK_INLINE Room& shared_room() {
  __shared__ Room room;
  return room;
}

// A LaneStage has a Room in shared memory. It can `fetch` the loads of AHEAD steps, `prepare` all that follows from
// those alone, and `advance` by one step. Beyond a sequence's end, its lanes go on without effect.
template <template <int> class LaneStage, bool BACKWARDS>
RK_INLINE void run_groups(const Arguments& a) {
  const Layer& layer = a.layer;
  LaneStage<0> first(a);
#if STAGES == 2
  LaneStage<1> last(a);
  const auto each_stage = [&](auto act) { BACKWARDS ? (act(last), act(first)) : (act(first), act(last)); };
#else
  const auto each_stage = [&](auto act) { act(first); };
#endif
  each_stage([](auto& stage) {
    for (int i = threadIdx.x; i < sizeof(stage.room()) / sizeof(Vector); i += THREADS) ((Vector*)&stage.room())[i] = {};
  });
  __syncthreads();

  for (int64 rank = blockIdx.x * GROUPS; rank < layer.batch.size; rank += gridDim.x * GROUPS) {
    const Sequence sequence = layer.batch.sequence(min(rank + own_group(), (int64)layer.batch.size));
    const int steps = warp_maximum(sequence.length);
    Track track = {sequence, layer.initial<OUTPUT>(layer.h0, own_direction(), sequence, own_unit()),
                   layer.initial<HIDDEN>(layer.c0, own_direction(), sequence, own_unit())};
    each_stage([&](auto& stage) { stage.fetch(sequence, 0), stage.begin(track); });
#pragma unroll 1
    for (int step = 0; step < steps; step += AHEAD) {
      // A wait for one load is a wait for all that are under way. So these are used up before the next ones start.
      each_stage([&](auto& stage) { stage.prepare(); });
      each_stage([&](auto& stage) { stage.fetch(sequence, step + AHEAD); });
#pragma unroll
      for (int i = 0; i < AHEAD; i++)
        each_stage([&](auto& stage) { stage.advance(i, step + i < sequence.length, track); });
    }
    if (writes(OUTPUT)) layer.finish<OUTPUT>(layer.h, own_direction(), sequence, own_unit(), track.h);
    if (writes(HIDDEN)) layer.finish<HIDDEN>(layer.c, own_direction(), sequence, own_unit(), track.carry);
    group_sync();
  }
}
