// What training keeps of each equation's units, and each gradient of cells.h applied to a span of them.
//
// A row of the tape is [vector of units][kept][lane]: the gates' sums, the last gate's recurrent product if it is
// read apart, and the carry.
#pragma once
#include "equations.h"

#define KEPT(gates, reads_apart, uses_carry) ((gates) + (reads_apart) + (uses_carry))

RK_INLINE void record(Signature equation, const Span* shared, char* tape, ptrdiff_t stride) {
  const Span span = *shared;
  const int count = KEPT(equation.gates, equation.reads_apart, equation.uses_carry), last = equation.gates - 1;
  if (!equation.takes_input) return;  // a plain product's gradient needs only its operand
  for (ptrdiff_t row = 0; row < span.rows; row++)
    for (ptrdiff_t vector = span.first_unit / LANES; vector * LANES < span.last_unit; vector++) {
      const Unit unit = load_unit(equation, &span, row, vector);
      value* kept = (value*)(tape + row * stride) + vector * count;
      FOR_UNROLLED (gate, equation.gates)
        store_far(kept + gate, equation.reads_apart && gate == last ? unit.input[gate] : both_products(&unit, gate));
      if (equation.reads_apart) store_far(kept + equation.gates, unit.recurrent[last]);
      if (equation.uses_carry) store_far(kept + count - 1, unit.carry);
    }
}

typedef void Backward(const CellOptions*, const Unit*, value, Unit*);

RK_INLINE Unit recall_unit(Signature equation, const BackwardSpan* span, ptrdiff_t row, ptrdiff_t vector) {
  const int count = KEPT(equation.gates, equation.reads_apart, equation.uses_carry);
  const value* kept = (const value*)(span->kept + row * span->kept_stride) + vector * count;
  Unit unit;
  if (!equation.takes_input) return unit;
  FOR_UNROLLED (i, count) __builtin_prefetch((const char*)(kept + i) + span->rows_ahead * span->kept_stride, 0, 2);
  FOR_UNROLLED (gate, equation.gates) unit.input[gate] = kept[gate], unit.recurrent[gate] = -splat(0);
  if (equation.reads_apart) unit.recurrent[equation.gates - 1] = kept[equation.gates];
  if (equation.uses_carry) unit.carry = kept[count - 1];
  if (equation.reads_h) unit.h = ((const value*)(span->h + row * span->h_stride))[vector];
  FOR_UNROLLED (i, equation.constants)
    unit.constants[i] =
        load_slot(span->constants, vector, equation.constants, i, smaller(span->last_unit - vector * LANES, LANES));
  return unit;
}

RK_INLINE value* state_gradient(char* array, const BackwardSpan* span, Position at) {
  return (value*)(array + at.row * span->state_stride) + at.vector;
}

RK_INLINE void store_gradients(Signature equation, const BackwardSpan* span, Position at, const Unit* d) {
  if (equation.reads_h) *state_gradient(span->d_h, span, at) = d->h;
  if (equation.uses_carry) *state_gradient(span->d_carry, span, at) = d->carry;
  const int count = span->last_unit - at.vector * LANES;
  real* delta = (real*)(span->deltas + at.row * span->delta_stride) + at.vector * LANES;
  FOR_UNROLLED (gate, equation.gates) {
    __builtin_prefetch((char*)delta + span->rows_ahead * span->delta_stride, 1, 2);
    store_lanes(delta, d->recurrent[gate], count), delta += span->units;
  }
  FOR_UNROLLED (gate, equation.reads_apart * equation.gates)
    store_lanes(delta, d->input[gate], count), delta += span->units;
  if (span->has_constants)
    FOR_UNROLLED (i, equation.constants) store_lanes(delta, d->constants[i], count), delta += span->units;
}

RK_INLINE void differentiate_with(Signature equation, Backward* backward, const CellOptions* options,
                                  const BackwardSpan* shared, int ways) {
  const BackwardSpan span = *shared;  // a copy, which the stores below cannot alias
  for (Position next = {0, span.first_unit / LANES}, at[MAX_WAYS]; next.row < span.rows;) {
    Unit d[MAX_WAYS];
    take_positions(at, ways, &next, span.rows, span.first_unit, span.last_unit);
    FOR_UNROLLED (i, ways) {
      const Unit unit = recall_unit(equation, &span, at[i].row, at[i].vector);
      if (equation.reads_h) d[i].h = *state_gradient(span.d_h, &span, at[i]);
      if (equation.uses_carry) d[i].carry = *state_gradient(span.d_carry, &span, at[i]);
      backward(options, &unit, *state_gradient(span.d_out, &span, at[i]), &d[i]);
    }
    FOR_UNROLLED (i, ways) store_gradients(equation, &span, at[i], &d[i]);
  }
}

RK_INLINE void differentiate(Signature equation, Backward* backward, const BackwardSpan* span) {
  CellOptions options = usual_options(span->variant);
  if (is_usual(span->variant) && !options.peepholes && !options.coupled_gates) {
    options.peepholes = options.coupled_gates = false;
    differentiate_with(equation, backward, &options, span, MAX_WAYS);
  } else if (is_usual(span->variant)) {
    differentiate_with(equation, backward, &options, span, 1);
  } else {
    options = any_options(span->variant);
    differentiate_with(equation, backward, &options, span, 1);
  }
}

#define DEFINE_GRADIENT(name, ...)                                            \
  static void record_##name(const Span* span, char* tape, ptrdiff_t stride) { \
    record(SIGNATURE(name, __VA_ARGS__), span, tape, stride);                 \
  }                                                                           \
  static void differentiate_##name(const BackwardSpan* span) {                \
    differentiate(SIGNATURE(name, __VA_ARGS__), name##_backward, span);       \
  }
FOR_EACH_EQUATION(DEFINE_GRADIENT)
