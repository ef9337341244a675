// What the time loop's kernels share, forwards and backwards (rnnkit/cuda/fused/).
//
// A team of BLOCKS blocks holds one direction's recurrent weights on chip, each block those of its own units. A tile
// is up to 8 sequences of like length, the columns of one product. A team takes SLOTS tiles at a time, one or two.
//
// A block's product warps hold the weights, and do nothing but multiply. Its cell warps hold the state and apply the
// equations; they load and store during the next product. So with one tile little else lies between two steps, and
// with two, one is multiplied while the other is in the cell or in the mail.
//
// The block meets between the turns, in which its two kinds of warp work on:
//                     one slot               two slots
//   one kind          A0  -   A1  -  ...     A0  B0  A1  B1  -
//   the other         -   A0  -   A1 ...     -   A0  B0  A1  B1
//
// Macros: those of layer.cuh and mailboxes.cuh; CELL_THREADS; SLOTS; FIRST_TILING and LAST_TILING; SHARED_BYTES;
// PRODUCT_REGISTERS and CELL_REGISTERS, or zeros to leave all threads the same.
#pragma once
#include "layer.cuh"
#include "mailboxes.cuh"

struct Arguments {
  Layer layer;
  const uint4* weights;        // [DIRECTIONS, BLOCKS, the stages' fragments, PRODUCT_THREADS]
  const float* weight_scales;  // [DIRECTIONS, STAGES, HIDDEN]: what each unit's split weights were divided by
  unsigned* mail;              // zeros, if THROUGH_L2
  int tile_width, tiles;       // tile i has the sequences from i * tile_width on
  int first_direction;         // that of blockIdx.y == 0

  RK_INLINE int direction() const { return DIRECTIONS == 2 ? first_direction + blockIdx.y : 0; }
};

typedef Tiling<FIRST_TILING> FirstTiling;
typedef Tiling<LAST_TILING> LastTiling;
template <int STAGE>
using TilingOf = typename Select<STAGE == 0, FirstTiling, LastTiling>::Type;

constexpr int THREADS = PRODUCT_THREADS + CELL_THREADS;
constexpr bool TWO_STAGES = STAGES == 2;
constexpr int MAIL_WORDS_PER_UNIT = 2 * COLUMNS * BLOCKS;
constexpr int MAIL_WORDS = MAIL_WORDS_PER_UNIT * (FirstTiling::UNITS + TWO_STAGES * LastTiling::UNITS);
constexpr int PREFETCHED_STEPS = 4;
constexpr int CYCLES_TO_L2 = 200;  // a poll that comes sooner after the mail was put only delays the next one

// A Part<Tiling> for each stage.
template <template <typename> class Part>
struct ByStage {
  Part<FirstTiling> first;
#if STAGES == 2
  Part<LastTiling> last;
#endif

  template <int STAGE>
  RK_INLINE Part<TilingOf<STAGE>>& of() {
#if STAGES == 2
    if constexpr (STAGE == 1) return last;
    else
#endif
      return first;
  }
};

// Shared memory holds the slots, each with its `mail`, and then the spilled fragments, [SPILLED, PRODUCT_THREADS].
template <typename Slot>
RK_INLINE Slot* slots() {
  constexpr int SPILLED = FirstTiling::SPILLED + TWO_STAGES * LastTiling::SPILLED;
  static_assert(SLOTS * sizeof(Slot) + SPILLED * PRODUCT_THREADS * sizeof(uint4) <= SHARED_BYTES,
                "too little asked for");
  return (Slot*)dynamic_shared_memory();
}

// What every thread knows of the tile in a slot.
template <typename Slot_>
struct TileIn {
  typedef Slot_ Slot;
  int slot, number, steps;
  Slot* room;
  unsigned earlier_steps;  // of the tiles that had this slot before

  RK_INLINE Sequence sequence(const Arguments& a, int column) const {
    return a.layer.batch.sequence(number < a.tiles && column < a.tile_width ? number * a.tile_width + column
                                                                            : a.layer.batch.size);
  }
};

// A product thread's share of the weights.
template <template <typename> class Product, typename Slot>
struct HeldWeights : ByStage<Product> {
  RK_INLINE explicit HeldWeights(const Arguments& a) {
    constexpr int FRAGMENTS = FirstTiling::FRAGMENTS + TWO_STAGES * LastTiling::FRAGMENTS;
    const uint4* weights = a.weights + (a.direction() * BLOCKS + rank_in_team()) * FRAGMENTS * PRODUCT_THREADS;
    uint4* room = (uint4*)(slots<Slot>() + SLOTS);
    this->first.load(weights, room);
    if (TWO_STAGES)
      this->template of<STAGES - 1>().load(weights + FirstTiling::FRAGMENTS * PRODUCT_THREADS,
                                           room + FirstTiling::SPILLED * PRODUCT_THREADS);
  }
};

template <int STAGE, typename Thread, typename Tile>
RK_INLINE void advance_tiles(Thread& thread, const Tile (&tiles)[SLOTS], int step) {
#pragma unroll
  for (int slot = 0; slot < SLOTS; slot++) thread.template advance<STAGE>(tiles[slot], step);
}

// Both kinds of thread go through the same tiles, steps and stages. Tiles are dealt to the teams in turn.
template <typename Thread, typename Tile>
RK_INLINE void run(const Arguments& a) {
  Thread thread(a);
  Tile tiles[SLOTS] = {};
  const int teams = gridDim.x / BLOCKS;
  for (int first_tile = blockIdx.x / BLOCKS; first_tile < a.tiles; first_tile += SLOTS * teams) {
    int steps = 0;
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      Tile& tile = tiles[slot];
      tile = {{slot, first_tile + slot * teams, 0, kept_in_register(slots<typename Tile::Slot>()) + slot,
               tile.earlier_steps + tile.steps}};
      tile.steps = warp_maximum(max(tile.sequence(a, threadIdx.x % COLUMNS).length, 0));
      steps = max(steps, tile.steps);
      thread.begin(tile);
    }
    if (!Thread::GOES_FIRST) meet(THREADS);
#pragma unroll 1
    for (int step = 0; step < steps + Tile::BACKWARDS; step++) {
      advance_tiles<Tile::BACKWARDS ? STAGES - 1 : 0>(thread, tiles, step);
      if constexpr (TWO_STAGES) advance_tiles<Tile::BACKWARDS ? 0 : 1>(thread, tiles, step);
    }
    if (Thread::GOES_FIRST) meet(THREADS);
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) thread.finish(tiles[slot]);
  }
  if constexpr (IN_CLUSTER) cluster_sync();  // no block leaves while its mail is under way
}

template <typename ProductThread, typename CellThread, typename Tile>
RK_INLINE void run_team(const Arguments& a) {
  if constexpr (IN_CLUSTER) {
    if (threadIdx.x < SLOTS) {
      auto& mail = slots<typename Tile::Slot>()[threadIdx.x].mail;
      mail.first.open();
      if (TWO_STAGES) mail.template of<STAGES - 1>().open();
    }
    cluster_sync();
  }
  if (warp_maximum(threadIdx.x) < PRODUCT_THREADS) {
    if constexpr (PRODUCT_REGISTERS > 0) raise_registers_to<PRODUCT_REGISTERS>();
    run<ProductThread, Tile>(a);
  } else {
    if constexpr (CELL_REGISTERS > 0) lower_registers_to<CELL_REGISTERS>();
    run<CellThread, Tile>(a);
  }
}
