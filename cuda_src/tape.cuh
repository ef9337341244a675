// What a stage keeps of each unit for its gradients. The gates' sums take the place of the input's products, and the
// rest goes to Layer's `kept`.
//
// Macros (rnnkit/cuda/columns.py): KEPT_WIDTH and DELTA_WIDTH, of one direction's part of a row; FIRST_COLUMNS and
// LAST_COLUMNS.
#pragma once
#include "layer.cuh"

struct Columns {
  int operand;  // among the kept: what the stage's weights multiplied
  int extra;    // among the kept: the carry, or the recurrent product that is read apart
  int deltas, deltas_of_unit;
};

template <int INDEX>
struct Kept {
  typedef ::Stage<INDEX> Stage;
  static constexpr bool APART = Stage::Equation::READS_APART, HAS_EXTRA = APART || Stage::USES_CARRY;
  static constexpr int LAST_GATE = Stage::GATES - 1;
  static RK_INLINE constexpr Columns columns(int stage = INDEX) {
    return stage == 0 ? Columns{FIRST_COLUMNS} : Columns{LAST_COLUMNS};
  }
  static_assert(!(APART && Stage::USES_CARRY), "the tape has room for the carry or a product, not for both");

  typename Stage::Input sums;
  Stored extra, h;

  static RK_INLINE Stored* row_at(const Layer& layer, int direction, int row) {
    return layer.kept + ((int64)row * DIRECTIONS + direction) * KEPT_WIDTH;
  }

  // Takes what Stage::forward is about to.
  static RK_INLINE Kept of(const Unit& prepared, bool reset, const real (&recurrent)[Stage::GATES], real h,
                           real carry) {
    const Unit unit = Stage::complete(prepared, reset, recurrent, h, carry);
    Kept kept = {{}, Stored(APART ? unit.recurrent[LAST_GATE] : unit.carry), Stored(reset ? 0 : h)};
    for (int i = 0; i < Stage::INPUTS; i++)
      kept.sums.set(i, APART && i == LAST_GATE ? unit.input[i] : both_products(&unit, i));
    return kept;
  }

  // The last stage has the units of h, which the first one multiplied. The first one's output is what the last does.
  RK_INLINE void write(const Layer& layer, int direction, int row, int unit, real output) const {
    Stored* own = row_at(layer, direction, row) + unit;
    if (Stage::INPUTS) Stage::inputs(layer, direction, row)[unit] = sums;
    if (HAS_EXTRA) own[columns().extra] = extra;
    if (Stage::LAST) own[columns(0).operand] = h;
    else own[columns(1).operand] = Stored(output);
  }

  static RK_INLINE Kept read(const Layer& layer, int direction, int row, int unit) {
    const Stored* own = row_at(layer, direction, row) + unit;
    Kept kept = {};
    if (Stage::INPUTS) kept.sums = Stage::inputs(layer, direction, row)[unit];
    if (HAS_EXTRA) kept.extra = own[columns().extra];
    if (Stage::READS_H) kept.h = own[columns(0).operand];
    return kept;
  }

  static RK_INLINE void prefetch_unit(const Layer& layer, int direction, int row, int unit) {
    const Stored* own = row_at(layer, direction, row) + unit;
    if (Stage::INPUTS) prefetch(Stage::inputs(layer, direction, row) + unit);
    if (HAS_EXTRA) prefetch(own + columns().extra);
    if (Stage::READS_H) prefetch(own + columns(0).operand);
  }

  // A unit to which the equation gives the same answer.
  RK_INLINE Unit unit(const typename Stage::Parameters& parameters) const {
    Unit unit = {};
    for (int i = 0; i < Stage::INPUTS; i++) unit.input[i] = sums.product(i), unit.recurrent[i] = -0.f;
    for (int i = 0; i < Stage::Equation::CONSTANTS; i++) unit.constants[i] = parameters.constants[i];
    (APART ? unit.recurrent[LAST_GATE] : unit.carry) = (real)extra;
    unit.h = (real)h;
    return unit;
  }
};
