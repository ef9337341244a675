// Each equation of cells.h applied to a span of rows and units.
#pragma once
#include "cpu/arithmetic.h"
#include "vector_math.h"

#include "cells.h"

enum { MAX_WAYS = 2 };

typedef struct {
  value (*forward)(const CellOptions*, Unit*);
  int gates, constants;
  bool takes_input, reads_h, uses_carry, reads_apart;
} Signature;

// One of `slots` gates or constants, for a vector of `width` units. The lanes past those are of no use.
RK_INLINE value load_slot(const char* columns, ptrdiff_t vector, int slots, int slot, ptrdiff_t width) {
  return load_lanes((const real*)columns + vector * slots * LANES + slot * width, LANES);
}

RK_INLINE Unit load_unit(Signature equation, const Span* span, ptrdiff_t row, ptrdiff_t vector) {
  const ptrdiff_t own = vector - span->first_unit / LANES, width = smaller(span->last_unit - vector * LANES, LANES);
  Unit unit;
  FOR_UNROLLED (gate, equation.gates) {
    if (equation.takes_input)
      unit.input[gate] = load_slot(span->input + row * span->input_stride, own, equation.gates, gate, width);
    unit.recurrent[gate] = load_slot(span->recurrent + row * span->recurrent_stride, own, equation.gates, gate, width);
  }
  FOR_UNROLLED (i, equation.constants)
    unit.constants[i] = load_slot(span->constants, vector, equation.constants, i, width);
  if (equation.reads_h) unit.h = ((const value*)(span->h + row * span->state_stride))[vector];
  if (equation.uses_carry) unit.carry = ((const value*)(span->carry + row * span->state_stride))[vector];
  return unit;
}

RK_INLINE void store_unit(Signature equation, const Span* span, ptrdiff_t row, ptrdiff_t vector, value out,
                          const Unit* unit) {
  const int count = span->last_unit - vector * LANES;
  if (span->y) store_lanes((real*)(span->y + span->y_rows[row] * span->y_stride) + vector * LANES, out, count);
  if (!equation.uses_carry) return;
  ((value*)(span->carry + row * span->state_stride))[vector] = unit->carry;
  if (span->cells)
    store_lanes((real*)(span->cells + span->y_rows[row] * span->cells_stride) + vector * LANES, unit->carry, count);
}

typedef struct {
  ptrdiff_t row, vector;
} Position;

// An equation is one long chain of dependent instructions, more than a core can look past. So `ways` vectors are
// taken at once, for the compiler to interleave. The last may be taken twice: all loads must come before the stores.
RK_INLINE void take_positions(Position taken[], int ways, Position* next, int rows, int first_unit, int last_unit) {
  FOR_UNROLLED (i, ways) {
    const bool repeats = i && next->row >= rows, ends_row = next->vector == (last_unit - 1) / LANES;
    taken[i].row = repeats ? taken[0].row : next->row, taken[i].vector = repeats ? taken[0].vector : next->vector;
    next->row += ends_row, next->vector = ends_row ? first_unit / LANES : next->vector + 1;
  }
}

RK_INLINE void apply_with(Signature equation, const CellOptions* options, const Span* shared, int ways) {
  const Span span = *shared;  // a copy, which the stores below cannot alias
  for (Position next = {0, span.first_unit / LANES}, at[MAX_WAYS]; next.row < span.rows;) {
    Unit units[MAX_WAYS];
    value outs[MAX_WAYS];
    take_positions(at, ways, &next, span.rows, span.first_unit, span.last_unit);
    FOR_UNROLLED (i, ways) units[i] = load_unit(equation, &span, at[i].row, at[i].vector);
    FOR_UNROLLED (i, ways) outs[i] = equation.forward(options, &units[i]);
    FOR_UNROLLED (i, ways) ((value*)(span.out + at[i].row * span.state_stride))[at[i].vector] = outs[i];
    FOR_UNROLLED (i, ways) store_unit(equation, &span, at[i].row, at[i].vector, outs[i], &units[i]);
  }
}

RK_INLINE Activation activation_of(RkActivation f) { return (Activation){f.kind, f.alpha, f.beta}; }

// The usual activations get loops of their own, with every choice of function made at compile time.
RK_INLINE bool is_usual(const RkVariant* variant) {
  return variant->gate.kind == SIGMOID && variant->candidate.kind == TANH && variant->cell.kind == TANH &&
         !variant->clip;
}

RK_INLINE CellOptions usual_options(const RkVariant* variant) {
  return (CellOptions){.gate.kind = SIGMOID,
                       .candidate.kind = TANH,
                       .cell.kind = TANH,
                       .peepholes = variant->peepholes,
                       .coupled_gates = variant->coupled_gates,
                       .origin_mode = variant->origin_mode};
}

RK_INLINE CellOptions any_options(const RkVariant* variant) {
  CellOptions options = usual_options(variant);
  options.gate = activation_of(variant->gate), options.candidate = activation_of(variant->candidate);
  options.cell = activation_of(variant->cell), options.clipped = variant->clip, options.clip = variant->clip;
  return options;
}

RK_INLINE void apply(Signature equation, const Span* span) {
  if (is_usual(span->variant)) {
    CellOptions options = usual_options(span->variant);
    if (options.peepholes || options.coupled_gates) {
      apply_with(equation, &options, span, MAX_WAYS);
    } else {
      options.peepholes = options.coupled_gates = false;
      apply_with(equation, &options, span, MAX_WAYS);
    }
    return;
  }
  const CellOptions options = any_options(span->variant);
  apply_with(equation, &options, span, 1);
}

#define SIGNATURE(name, gates, takes_input, constants, reads_h, uses_carry, reads_apart) \
  (Signature) { name##_forward, gates, constants, takes_input, reads_h, uses_carry, reads_apart }

#define DEFINE(name, ...) \
  static void apply_##name(const Span* span) { apply(SIGNATURE(name, __VA_ARGS__), span); }
FOR_EACH_EQUATION(DEFINE)
