// The equations of every cell, written once for the CPU's vectors and the GPU's scalars.
//
// A step is one or two stages (StageLayout in rnnkit/network.py). A stage multiplies the previous stage's output by its
// weights, and hands each unit's products to one of these functions, which returns the unit's output.
// Gates are in PyTorch's order: (i, f, z, o) for the LSTM, (r, u, n) for the GRU.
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

RK_INLINE value lstm_gate(const CellOptions* options, const Unit* unit, int index, int peephole) {
  const value x = both_products(unit, index);
  return gate(options, options->peepholes ? x + unit->constants[peephole] * unit->carry : x);
}

RK_INLINE value lstm_forward(const CellOptions* options, Unit* unit) {
  const value input = lstm_gate(options, unit, 0, 0);
  const value forget = options->coupled_gates ? splat(1) - input : lstm_gate(options, unit, 1, 1);
  unit->carry = forget * unit->carry + input * candidate(options, both_products(unit, 2));
  return lstm_gate(options, unit, 3, 2) * activate(options->cell, unit->carry);  // this gate reads the new cell
}

RK_INLINE value projection_forward(const CellOptions* options, Unit* unit) { return unit->recurrent[0]; }

RK_INLINE value gru_mix(const CellOptions* options, value update, value h, value proposed) {
  const value rest = splat(1) - update;
  return options->origin_mode ? update * h + rest * proposed : rest * h + update * proposed;
}

// The reset acts after the product, on it and on the candidate's recurrent bias.
RK_INLINE value gru_forward(const CellOptions* options, Unit* unit) {
  const value reset = gate(options, both_products(unit, 0)), update = gate(options, both_products(unit, 1));
  const value proposed = candidate(options, unit->input[2] + reset * (unit->recurrent[2] + unit->constants[0]));
  return gru_mix(options, update, unit->h, proposed);
}

// The reset acts before the product, which therefore takes a second stage.
RK_INLINE value gru_gates_forward(const CellOptions* options, Unit* unit) {
  unit->carry = gate(options, both_products(unit, 1));
  return gate(options, both_products(unit, 0)) * unit->h;
}
RK_INLINE value gru_candidate_forward(const CellOptions* options, Unit* unit) {
  return gru_mix(options, unit->carry, unit->h, candidate(options, both_products(unit, 0)));
}

RK_INLINE value rnn_forward(const CellOptions* options, Unit* unit) {
  return candidate(options, both_products(unit, 0));
}

// name, gates, whether it takes the layer's input, constants, whether it reads h, whether it uses the carry
#define FOR_EACH_EQUATION(X)               \
  X(lstm, 4, true, 3, false, true)         \
  X(projection, 1, false, 0, false, false) \
  X(gru, 3, true, 1, true, false)          \
  X(gru_gates, 2, true, 0, true, true)     \
  X(gru_candidate, 1, true, 0, true, true) \
  X(rnn, 1, true, 0, false, false)
