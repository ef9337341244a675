// What the equations of cells.h work on: one unit of one sequence, and its gates under the layer's options.
#pragma once
#include "activations.h"

enum { MAX_GATES = 4, MAX_CONSTANTS = 3 };

typedef struct {
  Activation gate, candidate, cell;
  bool clipped, peepholes, coupled_gates, origin_mode;
  real clip;
} CellOptions;

typedef struct {
  value input[MAX_GATES];          // x times the input weights, plus the bias
  value recurrent[MAX_GATES];      // the previous stage's output times the recurrent weights
  value constants[MAX_CONSTANTS];  // the unit's own parameters
  value h;                         // the previous step's output
  value carry;                     // kept between stages and steps: an LSTM's c, a GRU's update gate
} Unit;

RK_INLINE value clip_argument(const CellOptions* options, value x) {
  return options->clipped ? at_most(at_least(x, splat(-options->clip)), splat(options->clip)) : x;
}
RK_INLINE value gate(const CellOptions* options, value x) { return activate(options->gate, clip_argument(options, x)); }
RK_INLINE value candidate(const CellOptions* options, value x) {
  return activate(options->candidate, clip_argument(options, x));
}
RK_INLINE value both_products(const Unit* unit, int index) { return unit->input[index] + unit->recurrent[index]; }

typedef struct {
  value y, slope;
} Activated;

RK_INLINE Activated activate_clipped(const CellOptions* options, Activation f, value x) {
  const value y = activate(f, clip_argument(options, x)), inside = slope(f, x, y);
  const Activated result = {
      y, options->clipped ? where(at_least(x, -x) > splat(options->clip), splat(0), inside) : inside};
  return result;
}

RK_INLINE Activated gate_at(const CellOptions* options, const Unit* unit, int index) {
  return activate_clipped(options, options->gate, both_products(unit, index));
}
RK_INLINE Activated candidate_at(const CellOptions* options, value x) {
  return activate_clipped(options, options->candidate, x);
}
RK_INLINE void set_both_products(Unit* d, int index, value gradient) {
  d->input[index] = d->recurrent[index] = gradient;
}
