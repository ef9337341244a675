// A narrow layer's whole time loop backwards, in one launch. The macros are lanes.cuh's and tape.cuh's.
#include "lanes.cuh"
#include "stage_gradients.cuh"

template <int INDEX>
class LaneStage {
  typedef ::Stage<INDEX> Stage;
  typedef StageGradients<INDEX> Gradients;
  struct Room : Operands<Stage::UNITS, Stage::GATES> {};  // the gradients of its recurrent products

  const Layer& layer;
  const int unit;
  const LaneWeights<INDEX, true> weights;
  const typename Stage::Parameters parameters;
  typename Gradients::Row fetched_rows[AHEAD] = {}, rows[AHEAD];
  typename Gradients::Loaded loaded[AHEAD] = {};
  typename Gradients::Slopes slopes[AHEAD];

 public:
  RK_INLINE explicit LaneStage(const Arguments& a)
      : layer(a.layer),
        unit(min(own_unit(), Stage::UNITS - 1)),
        weights(a.weights[own_direction()][INDEX].recurrent),
        parameters(a.weights[own_direction()][INDEX].template parameters<Stage>(unit)) {}

  static RK_INLINE Room& room() { return shared_room<Room>(); }

  RK_INLINE void begin(const Track&) {}

  RK_INLINE void fetch(const Sequence& sequence, int step) {
    if (step >= sequence.length) return;
#pragma unroll
    for (int i = 0; i < AHEAD; i++)
      fetched_rows[i] = Gradients::row(layer, own_direction(), sequence, min(step + i, sequence.length - 1));
#pragma unroll
    for (int i = 0; i < AHEAD; i++) loaded[i] = Gradients::load(layer, own_direction(), fetched_rows[i].index, unit);
  }

  RK_INLINE void prepare() {
#pragma unroll
    for (int i = 0; i < AHEAD; i++) {
      rows[i] = {fetched_rows[i].index, fetched_rows[i].reset != 0};
      if (Stage::FIRST) compute_now(rows[i].reset);
      slopes[i] = Gradients::prepare(own_direction(), parameters, loaded[i]);
      Gradients::finish_computing(slopes[i]);
    }
  }

  RK_INLINE void advance(int i, bool running, Track& track) {
    real d_h = track.h, d_carry = track.carry, product[1];
    const auto d = Gradients::backward(slopes[i], rows[i].reset, track.product, d_h, d_carry);
    for (int gate = 0; gate < Stage::GATES; gate++) room().put(i, gate, rows[i].reset ? 0 : d.of_product(gate));
    if (running && writes(Stage::UNITS)) Gradients::write(layer, own_direction(), rows[i].index, unit, d);
    group_sync();
    weights.multiply(room(), i, product);
    track.product = product[0];
    if (running) track.h = Stage::FIRST ? d_h + product[0] : d_h, track.carry = d_carry;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) lane_recurrence(const __grid_constant__ Arguments a) {
  run_groups<LaneStage, true>(a);
}
