// gates.cu backwards. The macros are tape.cuh's.
#include "gates.cuh"
#include "stage_gradients.cuh"

template <int INDEX>
RK_INLINE void go_back(const Arguments& a) {
  typedef ::Stage<INDEX> Stage;
  typedef StageGradients<INDEX> Gradients;
  const Place<Stage::UNITS> at(a.layer.batch);
  // The last product is added one step after the end.
  if (at.sequence.index < 0 || a.step >= at.sequence.length + Stage::LAST) return;
  const real product = Stage::LAST && a.step == 0 ? 0 : a.products[at.line * product_pitch(Stage::UNITS) + at.unit];
  real d_h = a.h[at.state] + (Stage::LAST ? product : 0), d_carry = a.carry[at.state];
  if (a.step < at.sequence.length) {
    const auto row = Gradients::row(a.layer, at.direction, at.sequence, a.step);
    const auto loaded = Gradients::load(a.layer, at.direction, row.index, at.unit);
    const auto slopes = Gradients::prepare(at.direction, Stage::parameters(a.layer, at.direction, at.unit), loaded);
    const auto d = Gradients::backward(slopes, row.reset, product, d_h, d_carry);
    Gradients::write(a.layer, at.direction, row.index, at.unit, d);
    constexpr int WIDTH = Stage::GATES * Stage::UNITS;
    for (int i = 0; i < Stage::GATES; i++)
      write_operand<WIDTH>(a, at.line, i * Stage::UNITS + at.unit, row.reset ? 0 : d.of_product(i));
  }
  if (Stage::WRITES_H) a.h[at.state] = d_h;
  if (Stage::USES_CARRY) a.carry[at.state] = d_carry;
}

extern "C" __global__ void first_stage(const Arguments a) { go_back<0>(a); }
extern "C" __global__ void last_stage(const Arguments a) { go_back<STAGES - 1>(a); }
