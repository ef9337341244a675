// The element-wise kernels between cuBLAS's products. The macros are tape.cuh's.
#include "gates.cuh"
#include "tape.cuh"

template <int INDEX>
RK_INLINE void advance(const Arguments& a) {
  typedef ::Stage<INDEX> Stage;
  const Place<Stage::UNITS> at(a.layer.batch);
  if (a.step >= at.sequence.length) return;
  const auto row = Stage::row(a.layer, at.direction, at.sequence, a.step);
  typename Stage::Input input = {};
  if (Stage::INPUTS) input = Stage::inputs(a.layer, at.direction, row.index)[at.unit];
  real recurrent[Stage::GATES] = {};
  const real scale = a.scales ? a.scales[at.line] : 1;
  const int64 first = at.line * product_pitch(Stage::GATES * Stage::UNITS) + at.unit;
  if (a.products)
    for (int i = 0; i < Stage::GATES; i++) recurrent[i] = scale * a.products[first + i * Stage::UNITS];
  real h = a.h[at.state], carry = a.carry[at.state];
  const Unit unit = Stage::prepare(Stage::parameters(a.layer, at.direction, at.unit), row, input);
  const auto kept = Kept<INDEX>::of(unit, row.reset, recurrent, h, carry);
  const real output = Stage::forward(at.direction, unit, row.reset, recurrent, h, carry);
  if (Stage::WRITES_H) a.h[at.state] = h;
  if (Stage::USES_CARRY) a.carry[at.state] = carry;
  write_operand<Stage::UNITS>(a, at.line, at.unit, output);
  Stage::write_results(a.layer, at.direction, row.index, at.unit, output, carry);
  if (RECORDS) kept.write(a.layer, at.direction, row.index, at.unit, output);
}

extern "C" __global__ void first_stage(const Arguments a) { advance<0>(a); }
extern "C" __global__ void last_stage(const Arguments a) { advance<STAGES - 1>(a); }
