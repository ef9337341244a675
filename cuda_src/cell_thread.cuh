// What a team's cell threads hold, forwards and backwards.
#pragma once
#include "team.cuh"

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

template <int STAGE>
struct UnitParameters {
  typedef OwnUnits<STAGE> Units;
  typename Stage<STAGE>::Parameters parameters[Units::COUNT];
  float weight_scales[Units::COUNT];

  RK_INLINE explicit UnitParameters(const Arguments& a) {
#pragma unroll
    for (int i = 0; i < Units::COUNT; i++) {
      parameters[i] = Stage<STAGE>::parameters(a.layer, a.direction(), Units::unit(i));
      weight_scales[i] = SPLIT ? a.weight_scales[(a.direction() * STAGES + STAGE) * HIDDEN + Units::unit(i)] : 1;
    }
  }
};

// Takes a tile's state in and out, and leaves each step to CellStage.
template <template <int> class CellStage>
class CellThreadOf {
 protected:
  typedef OwnUnits<0> FirstUnits;          // those of c
  typedef OwnUnits<STAGES - 1> LastUnits;  // those of h

  const Arguments& a;
  CellStage<0> first;
  CellStage<STAGES - 1> last;
  Column columns[SLOTS] = {};

 public:
  RK_INLINE explicit CellThreadOf(const Arguments& a) : a(a), first(a), last(a) {}

  template <typename Tile>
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
  }

  template <int STAGE, typename Tile>
  RK_INLINE void advance(const Tile& tile, int step) {
    if constexpr (STAGE == 0) first.advance(a, tile, step, columns[tile.slot]);
    else last.advance(a, tile, step, columns[tile.slot]);
  }

  template <typename Tile>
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
