// One layer's whole time loop backwards, in one launch. The macros are team.cuh's and tape.cuh's.
//
// A block has the same weights as going forwards, and the cell warps go first, one for each column. They turn the
// gradients of their units' outputs into deltas. The product warps multiply those, and mail the partial sums, which
// are the next gradients. One step more than a sequence has brings the last of them.
#include "cell_thread.cuh"
#include "partial_sums.cuh"
#include "stage_gradients.cuh"
#include "transposed_product.cuh"

static_assert(LANES == 32, "a warp scales each column");

// A tile's place in shared memory. A stage's mail is the gradient of its output.
struct Slot {
  template <typename Tiling>
  using Room = typename PartialSums<Tiling::UNITS>::Room;

  ByStage<Room> mail;
  ByStage<Deltas> deltas;
};

struct Tile : TileIn<Slot> {
  static constexpr bool BACKWARDS = true;

  // Each slot of each team has its own words.
  template <int STAGE>
  RK_INLINE PartialSums<TilingOf<STAGE>::UNITS> mailbox(const Arguments& a, int step) const {
    const int team = a.direction() * (gridDim.x / BLOCKS) + blockIdx.x / BLOCKS;
    unsigned* words = a.mail + (int64)(team * SLOTS + slot) * BLOCKS * MAIL_WORDS;
    return {room->mail.of<STAGE>(), words + STAGE * BLOCKS * MAIL_WORDS_PER_UNIT * FirstTiling::UNITS,
            earlier_steps + step};
  }
};

// Takes a stage's products to the blocks whose units they belong to.
template <int STAGE>
struct Sender {
  static constexpr int UNITS = TilingOf<STAGES - 1 - STAGE>::UNITS;
  static constexpr int ROWS = TilingOf<STAGE>::ROW_TILES * 16 * PRODUCT_THREADS / 32;

  PartialSums<UNITS> mailbox;
  int columns;

  // The two parts of the row are divided apart, so that most often each address is the first one plus a constant.
  template <int COUNT>
  RK_INLINE void operator()(int column, unsigned row, int further, const float (&sums)[COUNT]) const {
    const int unit = (int)(row % UNITS) + further % UNITS, wraps = further % UNITS && unit >= UNITS;
    const int block = row / UNITS + wraps;
    const bool wanted = column < columns && (ROWS == BLOCKS * UNITS || block + further / UNITS < BLOCKS);
    mailbox.send(wanted, block, further / UNITS, column, unit - wraps * UNITS, sums);
  }
};

class ProductThread {
  const Arguments& a;
  HeldWeights<TransposedProduct, Slot> weights;

 public:
  static constexpr bool GOES_FIRST = false;

  RK_INLINE explicit ProductThread(const Arguments& a) : a(a), weights(a) {}
  RK_INLINE void begin(const Tile&) {}
  RK_INLINE void finish(const Tile&) {}

  template <int STAGE>
  RK_INLINE void advance(const Tile& tile, int step) {
    constexpr int BEFORE = STAGES - 1 - STAGE;
    const auto mailbox = tile.mailbox<BEFORE>(a, step);
    if (step < tile.steps) mailbox.expect(a.tile_width);
    meet(THREADS);
    if (step < tile.steps)
      weights.of<STAGE>().multiply(tile.room->deltas.of<STAGE>(), Sender<STAGE>{mailbox, a.tile_width});
    __syncwarp();
    if (SLOTS == 1) meet(THREADS);
  }
};

// A cell thread's part in one stage. Its Column holds the gradients of h and the carry.
template <int INDEX>
class CellStage {
  typedef ::Stage<INDEX> Stage;
  typedef StageGradients<INDEX> Gradients;
  typedef OwnUnits<INDEX> Units;
  static constexpr int COUNT = Units::COUNT;

  const UnitParameters<INDEX> own;
  typename Gradients::Row rows[SLOTS] = {};  // of each tile's next step
  typename Gradients::Loaded loaded[SLOTS][COUNT] = {};

  static RK_INLINE void receive(const Arguments& a, const Tile& tile, int step, Column& column,
                                float (&products)[COUNT]) {
    const int sent = step - Stage::LAST;
    if (sent < 0 || sent >= tile.steps || cell_column() >= a.tile_width) return;
    if (SLOTS == 1 && THROUGH_L2) pause(CYCLES_TO_L2);
    tile.mailbox<INDEX>(a, sent).receive(cell_column(), products);
    if (Stage::LAST && sent < column.sequence.length)
      for (int i = 0; i < COUNT; i++) column.h[i] += products[i];
  }

 public:
  RK_INLINE explicit CellStage(const Arguments& a) : own(a) {}

  // Starts loading what a step needs, and brings that of a later one into L2.
  RK_INLINE void fetch(const Arguments& a, const Tile& tile, const Sequence& sequence, int step) {
    if (step >= sequence.length) return;
    rows[tile.slot] = Gradients::row(a.layer, a.direction(), sequence, step);
    const int later =
        Gradients::row_index(a.layer, a.direction(), sequence, min(step + PREFETCHED_STEPS, sequence.length - 1));
#pragma unroll
    for (int i = 0; i < COUNT; i++)
      loaded[tile.slot][i] = Gradients::load(a.layer, a.direction(), rows[tile.slot].index, Units::unit(i));
#pragma unroll
    for (int i = 0; i < COUNT; i++) Gradients::prefetch_unit(a.layer, a.direction(), later, Units::unit(i));
  }

  RK_INLINE void advance(const Arguments& a, const Tile& tile, int step, Column& column) {
    float products[COUNT] = {};
    if (step >= column.warp_steps) {
      meet(THREADS);
      receive(a, tile, step, column, products);
      if (SLOTS == 1) meet(THREADS);
      return;
    }

    // As going forwards, the loads are used up before the next ones start.
    const int row = rows[tile.slot].index;
    unsigned reset = rows[tile.slot].reset != 0;
    if (Stage::FIRST) compute_now(reset);
    typename Gradients::Slopes slopes[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      slopes[i] = Gradients::prepare(a.direction(), own.parameters[i], loaded[tile.slot][i]);
      Gradients::finish_computing(slopes[i]);
    }
    fetch(a, tile, column.sequence, step + 1);
    __syncwarp();
    meet(THREADS);

    receive(a, tile, step, column, products);
    typename Gradients::Outcome outcomes[COUNT];
    float operands[COUNT][Stage::GATES];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      outcomes[i] = Gradients::backward(slopes[i], reset, products[i], column.h[i], column.carry[i]);
      for (int gate = 0; gate < Stage::GATES; gate++)
        operands[i][gate] = Units::counts(i) && !reset ? outcomes[i].of_product(gate) * own.weight_scales[i] : 0;
    }
    tile.room->deltas.of<INDEX>().put(cell_column(), operands);
    __syncwarp();
    if (SLOTS == 1) meet(THREADS);

#pragma unroll
    for (int i = 0; i < COUNT; i++)
      if (Units::counts(i)) Gradients::write(a.layer, a.direction(), row, Units::unit(i), outcomes[i]);
    __syncwarp();
  }
};

struct CellThread : CellThreadOf<CellStage> {
  static constexpr bool GOES_FIRST = true;

  using CellThreadOf::CellThreadOf;
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) recurrence(const __grid_constant__ Arguments a) {
  for (int slot = 0; slot < SLOTS; slot++)
    for (int word = threadIdx.x; word < sizeof(Slot::deltas) / 4; word += THREADS)
      ((unsigned*)&slots<Slot>()[slot].deltas)[word] = 0;
  __syncthreads();
  run_team<ProductThread, CellThread, Tile>(a);
}
