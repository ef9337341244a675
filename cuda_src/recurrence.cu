// One layer's whole time loop in one launch (rnnkit/cuda/fused/).
//
// A team of BLOCKS blocks holds one direction's recurrent weights on chip, each block those of its own units. A tile
// is up to 8 sequences of like length, the columns of one product. A team takes SLOTS tiles at a time, one or two.
//
// A block's product warps hold the weights, and do nothing but multiply. Its cell warps hold the state, apply the
// equations to the products, and mail the outputs to the whole team; they load inputs and store results during the
// next product. So with one tile little else lies between two steps, and with two, one is multiplied while the other
// is in the cell or in the mail.
//
// The block meets between the turns, in which its two kinds of warp work on:
//                 one slot               two slots
//   product       A0  -   A1  -  ...     A0  B0  A1  B1  -
//   cell          -   A0  -   A1 ...     -   A0  B0  A1  B1
//
// Macros: those of layer.cuh and mailboxes.cuh; CELL_THREADS; SLOTS; FIRST_TILING and LAST_TILING; SHARED_BYTES;
// PRODUCT_REGISTERS and CELL_REGISTERS, or zeros to leave all threads the same.
#include "layer.cuh"
#include "mailboxes.cuh"

struct Arguments {
  Layer layer;
  const uint4* weights;        // [DIRECTIONS, BLOCKS, the stages' fragments, PRODUCT_THREADS]
  const float* weight_scales;  // [DIRECTIONS, STAGES, HIDDEN]: what each unit's split weights were divided by
  unsigned* mail;              // [DIRECTIONS, tiles, MAIL_WORDS] zeros, if THROUGH_L2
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

// A tile's place in shared memory. The last stage's mail for step t is the h that this step starts from.
struct Slot {
  Mailbox<FirstTiling::UNITS>::Room first_mail;
#if STAGES == 2
  Mailbox<LastTiling::UNITS>::Room last_mail;
#endif
  alignas(16) float sums[FirstTiling::SUMS > LastTiling::SUMS ? FirstTiling::SUMS : LastTiling::SUMS];

  template <int STAGE>
  RK_INLINE auto& mail() {
#if STAGES == 2
    if constexpr (STAGE == 1) return last_mail;
    else
#endif
      return first_mail;
  }
};

// Shared memory holds the slots, and then the spilled fragments, [SPILLED, PRODUCT_THREADS].
RK_INLINE Slot* slots() { return (Slot*)dynamic_shared_memory(); }
constexpr int SPILLED = FirstTiling::SPILLED + TWO_STAGES * LastTiling::SPILLED;
static_assert(SLOTS * sizeof(Slot) + SPILLED * PRODUCT_THREADS * sizeof(uint4) <= SHARED_BYTES, "too little asked for");

// What every thread knows of the tile in a slot.
struct Tile {
  int slot, number, steps;
  Slot* room;
  unsigned earlier_steps;  // of the tiles that had this slot before

  RK_INLINE Sequence sequence(const Arguments& a, int column) const {
    return a.layer.batch.sequence(number < a.tiles && column < a.tile_width ? number * a.tile_width + column
                                                                            : a.layer.batch.size);
  }

  template <int STAGE>
  RK_INLINE Mailbox<TilingOf<STAGE>::UNITS> mailbox(const Arguments& a, int step) const {
    unsigned* words = a.mail + ((int64)a.direction() * a.tiles + number) * MAIL_WORDS;
    return {room->mail<STAGE>(), words + STAGE * MAIL_WORDS_PER_UNIT * FirstTiling::UNITS, earlier_steps, step};
  }
};

class ProductThread {
  const Arguments& a;
  Product<FirstTiling> first;
  Product<LastTiling> last;
  int lengths[SLOTS];  // of this thread's column

  template <int STAGE>
  RK_INLINE const auto& product() const {
    if constexpr (STAGE == 0) return first;
    else return last;
  }

 public:
  static constexpr bool GOES_FIRST = true;

  RK_INLINE explicit ProductThread(const Arguments& a) : a(a) {
    constexpr int FRAGMENTS = FirstTiling::FRAGMENTS + TWO_STAGES * LastTiling::FRAGMENTS;
    const uint4* weights = a.weights + (a.direction() * BLOCKS + rank_in_team()) * FRAGMENTS * PRODUCT_THREADS;
    uint4* room = (uint4*)(slots() + SLOTS);
    first.load(weights, room);
    if (TWO_STAGES)
      last.load(weights + FirstTiling::FRAGMENTS * PRODUCT_THREADS, room + FirstTiling::SPILLED * PRODUCT_THREADS);
  }

  RK_INLINE void begin(const Tile& tile) { lengths[tile.slot] = tile.sequence(a, first.column()).length; }
  RK_INLINE void finish(const Tile&) {}

  template <int STAGE>
  RK_INLINE void advance(const Tile& tile, int step) {
    const auto& own = product<STAGE>();
    const auto mailbox = tile.mailbox<STAGES - 1 - STAGE>(a, step);
    const bool running = step < lengths[tile.slot];
    const unsigned running_lanes = __ballot_sync(~0u, running);
    if (running_lanes) mailbox.expect(__popc(running_lanes) / 4);
    meet(THREADS);
    if (SLOTS == 1 || running_lanes) {
      if (SLOTS == 1 && THROUGH_L2) pause(CYCLES_TO_L2);
      Quad quads[TilingOf<STAGE>::DEPTH_TILES];
      mailbox.template receive<TilingOf<STAGE>::DEPTH>(own.column(), own.first_depth(), running, quads);
      own.multiply(quads, running_lanes, tile.room->sums);
    }
    if (SLOTS == 1) meet(THREADS);
  }
};

// A cell thread has one column, and in each stage every LANES-th of the block's units.
constexpr int LANES = CELL_THREADS / COLUMNS;
RK_INLINE unsigned cell_column() { return (threadIdx.x - PRODUCT_THREADS) / LANES % COLUMNS; }

// The block's units, and the team's, are rounded up. Threads beyond them compute the last one again, and drop it.
template <int STAGE>
struct OwnUnits {
  static constexpr int OF_BLOCK = TilingOf<STAGE>::UNITS, OF_LAYER = Stage<STAGE>::UNITS;
  static constexpr int COUNT = (OF_BLOCK + LANES - 1) / LANES;

  static RK_INLINE bool in_block(int i) {
    return (i + 1) * LANES <= OF_BLOCK || threadIdx.x % LANES + i * LANES < OF_BLOCK;
  }
  static RK_INLINE unsigned block_unit(int i) { return in_block(i) ? threadIdx.x % LANES + i * LANES : OF_BLOCK - 1; }
  static RK_INLINE unsigned team_unit(int i) { return rank_in_team() * OF_BLOCK + block_unit(i); }
  static RK_INLINE bool in_layer(int i) { return BLOCKS * OF_BLOCK == OF_LAYER || team_unit(i) < OF_LAYER; }
  static RK_INLINE unsigned unit(int i) { return in_layer(i) ? team_unit(i) : OF_LAYER - 1; }
  static RK_INLINE bool counts(int i) { return in_block(i) && in_layer(i); }
};

// A cell thread's sequence in one tile.
struct Column {
  Sequence sequence;
  int warp_steps;                                          // the most that any column of the warp has
  float h[OwnUnits<0>::COUNT], carry[OwnUnits<0>::COUNT];  // no stage has more units than the first
};

// A cell thread's part in one stage.
template <int INDEX>
class CellStage {
  typedef ::Stage<INDEX> Stage;
  typedef OwnUnits<INDEX> Units;
  static constexpr int COUNT = Units::COUNT;

  typename Stage::Parameters parameters[COUNT];
  float weight_scales[COUNT];
  typename Stage::Row rows[SLOTS] = {};  // of each tile's next step
  typename Stage::Input inputs[SLOTS][COUNT] = {};

 public:
  RK_INLINE explicit CellStage(const Arguments& a) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      parameters[i] = Stage::parameters(a.layer, a.direction(), Units::unit(i));
      weight_scales[i] = SPLIT ? a.weight_scales[(a.direction() * STAGES + INDEX) * HIDDEN + Units::unit(i)] : 1;
    }
  }

  // Starts loading a step's inputs, and brings those of a later one into L2.
  RK_INLINE void fetch(const Arguments& a, const Tile& tile, const Sequence& sequence, int step) {
    if (step >= sequence.length) return;
    rows[tile.slot] = Stage::row(a.layer, a.direction(), sequence, step);
    if (!Stage::INPUTS) return;
    const int later =
        a.layer.batch.row(sequence, min(step + PREFETCHED_STEPS, sequence.length - 1), is_reversed(a.direction()));
#pragma unroll
    for (int i = 0; i < COUNT; i++)
      inputs[tile.slot][i] = Stage::inputs(a.layer, a.direction(), rows[tile.slot].index)[Units::unit(i)];
#pragma unroll
    for (int i = 0; i < COUNT; i++) prefetch(Stage::inputs(a.layer, a.direction(), later) + Units::unit(i));
  }

  // Whole warps call it.
  static RK_INLINE void mail(const Arguments& a, const Tile& tile, int step, bool wanted, const float* outputs) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
      tile.mailbox<INDEX>(a, step).put(cell_column(), Units::block_unit(i), Stored(Units::in_layer(i) ? outputs[i] : 0),
                                       wanted && Units::in_block(i));
  }

  RK_INLINE void advance(const Arguments& a, const Tile& tile, int step, Column& column) {
    if (step >= column.warp_steps) {
      meet(THREADS);
      if (SLOTS == 1) meet(THREADS);
      return;
    }
    const int direction = a.direction(), next_step = step + Stage::LAST, row = rows[tile.slot].index;
    const bool running = LANES == 32 || step < column.sequence.length;

    // A wait for one load is a wait for all that are under way. So these are used up before the next ones start.
    unsigned reset = rows[tile.slot].reset != 0;
    compute_now(reset);
    Unit units[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      units[i] = Stage::prepare(parameters[i], rows[tile.slot], inputs[tile.slot][i]);
      for (int gate = 0; gate < Stage::INPUTS; gate++) compute_now(units[i].input[gate]);
    }
    fetch(a, tile, column.sequence, step + 1);
    __syncwarp();
    meet(THREADS);

    float outputs[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      float recurrent[Stage::GATES], h = column.h[i], carry = column.carry[i];
      Product<TilingOf<INDEX>>::add_up(tile.room->sums, cell_column(), Units::block_unit(i), recurrent);
      for (float& sum : recurrent) sum *= weight_scales[i];
      outputs[i] = Stage::forward(direction, units[i], reset, recurrent, h, carry);
      if (Stage::WRITES_H && running) column.h[i] = h;
      if (Stage::USES_CARRY && running) column.carry[i] = carry;
    }
    mail(a, tile, next_step, next_step < column.sequence.length, outputs);
    __syncwarp();
    if (SLOTS == 1) meet(THREADS);

#pragma unroll
    for (int i = 0; i < COUNT; i++)
      if (running && Units::counts(i))
        Stage::write_results(a.layer, direction, row, Units::unit(i), outputs[i], column.carry[i]);
    __syncwarp();
  }
};

class CellThread {
  typedef OwnUnits<0> FirstUnits;          // those of c
  typedef OwnUnits<STAGES - 1> LastUnits;  // those of h

  const Arguments& a;
  CellStage<0> first;
  CellStage<STAGES - 1> last;
  Column columns[SLOTS] = {};

 public:
  static constexpr bool GOES_FIRST = false;

  RK_INLINE explicit CellThread(const Arguments& a) : a(a), first(a), last(a) {}

  RK_INLINE void begin(const Tile& tile) {
    Column& column = columns[tile.slot];
    const Sequence& sequence = column.sequence = tile.sequence(a, cell_column());
    column.warp_steps = warp_maximum(sequence.length);
    first.fetch(a, tile, sequence, 0);
    if (TWO_STAGES) last.fetch(a, tile, sequence, 0);
#pragma unroll
    for (int i = 0; i < FirstUnits::COUNT; i++)
      column.carry[i] = a.layer.initial<HIDDEN>(a.layer.c0, a.direction(), sequence, FirstUnits::unit(i));
#pragma unroll
    for (int i = 0; i < LastUnits::COUNT; i++)
      column.h[i] = a.layer.initial<OUTPUT>(a.layer.h0, a.direction(), sequence, LastUnits::unit(i));
    last.mail(a, tile, 0, sequence.length > 0, column.h);
    __syncwarp();
  }

  template <int STAGE>
  RK_INLINE void advance(const Tile& tile, int step) {
    if constexpr (STAGE == 0) first.advance(a, tile, step, columns[tile.slot]);
    else last.advance(a, tile, step, columns[tile.slot]);
  }

  RK_INLINE void finish(const Tile& tile) {
    const Column& column = columns[tile.slot];
#pragma unroll
    for (int i = 0; i < FirstUnits::COUNT; i++)
      if (FirstUnits::counts(i))
        a.layer.finish<HIDDEN>(a.layer.c, a.direction(), column.sequence, FirstUnits::unit(i), column.carry[i]);
#pragma unroll
    for (int i = 0; i < LastUnits::COUNT; i++)
      if (LastUnits::counts(i))
        a.layer.finish<OUTPUT>(a.layer.h, a.direction(), column.sequence, LastUnits::unit(i), column.h[i]);
    __syncwarp();
  }
};

template <int STAGE, typename Thread>
RK_INLINE void advance_tiles(Thread& thread, const Tile (&tiles)[SLOTS], int step) {
#pragma unroll
  for (int slot = 0; slot < SLOTS; slot++) thread.template advance<STAGE>(tiles[slot], step);
}

// Both kinds of thread go through the same tiles, steps and stages. Tiles are dealt to the teams in turn.
template <typename Thread>
RK_INLINE void run(const Arguments& a) {
  Thread thread(a);
  Tile tiles[SLOTS] = {};
  const int teams = gridDim.x / BLOCKS;
  for (int first_tile = blockIdx.x / BLOCKS; first_tile < a.tiles; first_tile += SLOTS * teams) {
    int steps = 0;
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      Tile& tile = tiles[slot];
      tile = {slot, first_tile + slot * teams, 0, kept_in_register(slots()) + slot, tile.earlier_steps + tile.steps};
      tile.steps = warp_maximum(max(tile.sequence(a, threadIdx.x % COLUMNS).length, 0));
      steps = max(steps, tile.steps);
      thread.begin(tile);
    }
    if (!Thread::GOES_FIRST) meet(THREADS);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
      advance_tiles<0>(thread, tiles, step);
      if constexpr (TWO_STAGES) advance_tiles<1>(thread, tiles, step);
    }
    if (Thread::GOES_FIRST) meet(THREADS);
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) thread.finish(tiles[slot]);
  }
  if constexpr (IN_CLUSTER) cluster_sync();  // no block leaves while its mail is under way
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) recurrence(const __grid_constant__ Arguments a) {
  if constexpr (IN_CLUSTER) {
    if (threadIdx.x < SLOTS) {
      slots()[threadIdx.x].mail<0>().open();
      if (TWO_STAGES) slots()[threadIdx.x].mail<STAGES - 1>().open();
    }
    cluster_sync();
  }
  if (warp_maximum(threadIdx.x) < PRODUCT_THREADS) {
    if constexpr (PRODUCT_REGISTERS > 0) raise_registers_to<PRODUCT_REGISTERS>();
    run<ProductThread>(a);
  } else {
    if constexpr (CELL_REGISTERS > 0) lower_registers_to<CELL_REGISTERS>();
    run<CellThread>(a);
  }
}
