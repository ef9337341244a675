// A narrow layer's whole time loop in one launch. The macros are lanes.cuh's and tape.cuh's.
#include "lanes.cuh"
#include "tape.cuh"

template <int INDEX>
class LaneStage {
  typedef ::Stage<INDEX> Stage;
  struct Room : Operands<Stage::UNITS, 1> {};  // its outputs; the last stage's for step t are the h that t starts from

  const Layer& layer;
  const int unit;
  const LaneWeights<INDEX, false> weights;
  const typename Stage::Parameters parameters;
  typename Stage::Row fetched_rows[AHEAD] = {}, rows[AHEAD];
  typename Stage::Input inputs[AHEAD] = {};
  Unit units[AHEAD];

 public:
  RK_INLINE explicit LaneStage(const Arguments& a)
      : layer(a.layer),
        unit(min(own_unit(), Stage::UNITS - 1)),
        weights(a.weights[own_direction()][INDEX].recurrent),
        parameters(a.weights[own_direction()][INDEX].template parameters<Stage>(unit)) {}

  static RK_INLINE Room& room() { return shared_room<Room>(); }

  RK_INLINE void begin(const Track& track) {
    if (Stage::LAST) room().put(0, 0, track.h);
  }

  RK_INLINE void fetch(const Sequence& sequence, int step) {
    if (step >= sequence.length) return;
#pragma unroll
    for (int i = 0; i < AHEAD; i++)
      fetched_rows[i] = Stage::row(layer, own_direction(), sequence, min(step + i, sequence.length - 1));
#pragma unroll
    for (int i = 0; i < AHEAD; i++)
      if (Stage::INPUTS) inputs[i] = Stage::inputs(layer, own_direction(), fetched_rows[i].index)[unit];
  }

  RK_INLINE void prepare() {
#pragma unroll
    for (int i = 0; i < AHEAD; i++) {
      rows[i] = {fetched_rows[i].index, 1, fetched_rows[i].reset != 0};
      compute_now(rows[i].reset);
      units[i] = Stage::prepare(parameters, fetched_rows[i], inputs[i]);
      for (int gate = 0; gate < Stage::INPUTS; gate++) compute_now(units[i].input[gate]);
    }
  }

  RK_INLINE void advance(int i, bool running, Track& track) {
    real recurrent[Stage::GATES], h = track.h, carry = track.carry;
    group_sync();
    weights.multiply(LaneStage<STAGES - 1 - INDEX>::room(), i, recurrent);
    const auto kept = Kept<INDEX>::of(units[i], rows[i].reset, recurrent, h, carry);
    const real output = Stage::forward(own_direction(), units[i], rows[i].reset, recurrent, h, carry);
    room().put(i + Stage::LAST, 0, output);
    if (Stage::WRITES_H && running) track.h = h;
    if (Stage::USES_CARRY && running) track.carry = carry;
    if (running && writes(Stage::UNITS)) {
      Stage::write_results(layer, own_direction(), rows[i].index, unit, output, carry);
      if (RECORDS) kept.write(layer, own_direction(), rows[i].index, unit, output);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) lane_recurrence(const __grid_constant__ Arguments a) {
  run_groups<LaneStage, false>(a);
}
