// What a stage does backwards for one unit of one sequence, whoever computes the products. Macros: tape.cuh's.
//
// Each sequence counts its steps from its own last one. A Layer then holds gradients, in the direction of travel:
// h0 and c0 are those of the final state, h and c get those of the initial one, and y and cells are read, if not null.
#pragma once
#include "tape.cuh"

template <int INDEX>
struct StageGradients {
  typedef ::Stage<INDEX> Stage;
  typedef ::Kept<INDEX> Kept;
  static constexpr int GATES = Stage::GATES, DELTAS = Kept::columns().deltas_of_unit;
  static constexpr bool HAS_CELLS = Stage::FIRST && Stage::USES_CARRY;

  struct Row {
    int index;
    unsigned reset;
  };
  struct Loaded {  // kept as it is loaded, so that nothing waits for it until `prepare`
    Kept kept;
    Stored dy, dcell;
  };
  struct Outcome {
    real deltas[DELTAS];  // of the gates' sums, and then of the product that is read apart, or else of the constants
    real h, carry;

    RK_INLINE real of_product(int gate) const { return deltas[gate + (Kept::APART && gate == Kept::LAST_GATE)]; }
  };
  // The outcome is linear in the gradients of the output and of the carry, so all else is done before those are known.
  struct Slopes {
    Outcome by_output, by_carry;
    real dy, dcell;
  };

  static RK_INLINE int row_index(const Layer& layer, int direction, const Sequence& sequence, int step) {
    return layer.batch.row(sequence, step, !is_reversed(direction));
  }
  static RK_INLINE Row row(const Layer& layer, int direction, const Sequence& sequence, int step) {
    const int index = row_index(layer, direction, sequence, step);
    return {index,
            Stage::FIRST ? layer.batch.reset(sequence, sequence.length - 1 - step, index, is_reversed(direction)) : 0};
  }

  static RK_INLINE Loaded load(const Layer& layer, int direction, int row, int unit) {
    Loaded loaded = {Kept::read(layer, direction, row, unit)};
    if (Stage::LAST && layer.y) loaded.dy = layer.y[Stage::result_at(direction, row, unit)];
    if (HAS_CELLS && layer.cells) loaded.dcell = layer.cells[Stage::result_at(direction, row, unit)];
    return loaded;
  }
  static RK_INLINE void prefetch_unit(const Layer& layer, int direction, int row, int unit) {
    Kept::prefetch_unit(layer, direction, row, unit);
    if (Stage::LAST && layer.y) prefetch(layer.y + Stage::result_at(direction, row, unit));
  }

  static RK_INLINE Slopes prepare(int direction, const typename Stage::Parameters& parameters, const Loaded& loaded) {
    const Unit unit = loaded.kept.unit(parameters);
    const auto with = [&](const CellOptions& options) -> Slopes {
      return {outcome(options, unit, 1, 0), outcome(options, unit, 0, 1), (real)loaded.dy, (real)loaded.dcell};
    };
    return SAME_OPTIONS || direction == 0 ? with(FIRST_OPTIONS) : with(LAST_OPTIONS);
  }

  // Keeps the compiler from putting that work off until the slopes are used.
  static RK_INLINE void finish_computing(Slopes& slopes) {
    finish_computing(slopes.by_output);
    if (Stage::USES_CARRY) finish_computing(slopes.by_carry);
    if (Stage::LAST) compute_now(slopes.dy);
    if (HAS_CELLS) compute_now(slopes.dcell);
  }

  // `product` is the next stage's deltas times its weights. For the last stage, that has been added to d_h instead.
  static RK_INLINE Outcome backward(const Slopes& slopes, bool reset, real product, real& d_h, real& d_carry) {
    const real d_output = Stage::LAST ? d_h + slopes.dy : product,
               d_kept = HAS_CELLS ? d_carry + slopes.dcell : d_carry;
    const auto combined = [&](real by_output, real by_carry) {
      return Stage::USES_CARRY ? by_output * d_output + by_carry * d_kept : by_output * d_output;
    };
    Outcome d;
    for (int i = 0; i < DELTAS; i++) d.deltas[i] = combined(slopes.by_output.deltas[i], slopes.by_carry.deltas[i]);
    if (Stage::LAST) d_h = 0;
    if (Stage::READS_H) d_h = reset ? 0 : d_h + combined(slopes.by_output.h, slopes.by_carry.h);
    if (Stage::USES_CARRY) d_carry = reset ? 0 : combined(slopes.by_output.carry, slopes.by_carry.carry);
    return d;
  }

  static RK_INLINE void write(const Layer& layer, int direction, int row, int unit, const Outcome& d) {
    Stored* own = layer.deltas + ((int64)row * DIRECTIONS + direction) * DELTA_WIDTH + Kept::columns().deltas + unit;
    for (int i = 0; i < DELTAS; i++) own[i * Stage::UNITS] = Stored(d.deltas[i]);
  }

 private:
  static RK_INLINE void finish_computing(Outcome& slopes) {
    for (real& each : slopes.deltas) compute_now(each);
    if (Stage::READS_H) compute_now(slopes.h);
    if (Stage::USES_CARRY) compute_now(slopes.carry);
  }

  static RK_INLINE Outcome outcome(const CellOptions& options, const Unit& unit, real d_output, real d_carry) {
    Unit d = {};
    d.carry = d_carry;
    Stage::Equation::backward(options, unit, d_output, d);
    Outcome found;
    for (int i = 0; i < GATES; i++) found.deltas[i] = Stage::INPUTS ? d.input[i] : d.recurrent[i];
    for (int i = GATES; i < DELTAS; i++)
      found.deltas[i] = Kept::APART ? d.recurrent[Kept::LAST_GATE] : d.constants[i - GATES];
    found.h = d.h, found.carry = d.carry;
    return found;
  }
};
