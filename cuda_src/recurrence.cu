// One layer's whole time loop in one launch. The macros are team.cuh's and tape.cuh's.
//
// The product warps go first. The cell warps apply the equations to the products, and mail the outputs to the whole
// team.
#include "cell_thread.cuh"
#include "tape.cuh"

// A tile's place in shared memory. The last stage's mail for step t is the h that this step starts from.
struct Slot {
  template <typename Tiling>
  using Room = typename Mailbox<Tiling::UNITS>::Room;

  ByStage<Room> mail;
  alignas(16) float sums[FirstTiling::SUMS > LastTiling::SUMS ? FirstTiling::SUMS : LastTiling::SUMS];
};

struct Tile : TileIn<Slot> {
  static constexpr bool BACKWARDS = false;

  // Each tile has its own words.
  template <int STAGE>
  RK_INLINE Mailbox<TilingOf<STAGE>::UNITS> mailbox(const Arguments& a, int step) const {
    unsigned* words = a.mail + ((int64)a.direction() * a.tiles + number) * MAIL_WORDS;
    return {room->mail.of<STAGE>(), words + STAGE * MAIL_WORDS_PER_UNIT * FirstTiling::UNITS, earlier_steps, step};
  }
};

class ProductThread {
  const Arguments& a;
  HeldWeights<Product, Slot> weights;
  int lengths[SLOTS];  // of this thread's column

 public:
  static constexpr bool GOES_FIRST = true;

  RK_INLINE explicit ProductThread(const Arguments& a) : a(a), weights(a) {}

  RK_INLINE void begin(const Tile& tile) { lengths[tile.slot] = tile.sequence(a, weights.first.column()).length; }
  RK_INLINE void finish(const Tile&) {}

  template <int STAGE>
  RK_INLINE void advance(const Tile& tile, int step) {
    const auto& own = weights.of<STAGE>();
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

// A cell thread's part in one stage.
template <int INDEX>
class CellStage {
  typedef ::Stage<INDEX> Stage;
  typedef OwnUnits<INDEX> Units;
  static constexpr int COUNT = Units::COUNT;

  const UnitParameters<INDEX> own;
  typename Stage::Row rows[SLOTS] = {};  // of each tile's next step
  typename Stage::Input inputs[SLOTS][COUNT] = {};

 public:
  RK_INLINE explicit CellStage(const Arguments& a) : own(a) {}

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
      units[i] = Stage::prepare(own.parameters[i], rows[tile.slot], inputs[tile.slot][i]);
      for (int gate = 0; gate < Stage::INPUTS; gate++) compute_now(units[i].input[gate]);
    }
    fetch(a, tile, column.sequence, step + 1);
    __syncwarp();
    meet(THREADS);

    float outputs[COUNT];
    Kept<INDEX> kept[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      float recurrent[Stage::GATES], h = column.h[i], carry = column.carry[i];
      Product<TilingOf<INDEX>>::add_up(tile.room->sums, cell_column(), Units::block_unit(i), recurrent);
      for (float& sum : recurrent) sum *= own.weight_scales[i];
      if (RECORDS) kept[i] = Kept<INDEX>::of(units[i], reset, recurrent, h, carry);
      outputs[i] = Stage::forward(direction, units[i], reset, recurrent, h, carry);
      if (Stage::WRITES_H && running) column.h[i] = h;
      if (Stage::USES_CARRY && running) column.carry[i] = carry;
    }
    mail(a, tile, next_step, next_step < column.sequence.length, outputs);
    __syncwarp();
    if (SLOTS == 1) meet(THREADS);

#pragma unroll
    for (int i = 0; i < COUNT; i++)
      if (running && Units::counts(i)) {
        Stage::write_results(a.layer, direction, row, Units::unit(i), outputs[i], column.carry[i]);
        if (RECORDS) kept[i].write(a.layer, direction, row, Units::unit(i), outputs[i]);
      }
    __syncwarp();
  }
};

struct CellThread : CellThreadOf<CellStage> {
  static constexpr bool GOES_FIRST = false;

  using CellThreadOf::CellThreadOf;

  RK_INLINE void begin(const Tile& tile) {
    CellThreadOf::begin(tile);
    last.mail(a, tile, 0, columns[tile.slot].sequence.length > 0, columns[tile.slot].h);
    __syncwarp();
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) recurrence(const __grid_constant__ Arguments a) {
  run_team<ProductThread, CellThread, Tile>(a);
}
