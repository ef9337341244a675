// The equations of every cell, forward and backward, written once for the CPU's vectors and the GPU's scalars.
//
// A step is one or two stages (StageLayout in rnnkit/network.py). A stage multiplies the previous stage's output by its
// weights, and hands each unit's products to NAME_forward, which returns the unit's output.
// Gates are in PyTorch's order: (i, f, z, o) for the LSTM, (r, u, n) for the GRU.
//
// NAME_backward takes the unit as NAME_forward was given it, and works the activations out again, so that nothing
// is ever recovered by dividing. `d` has the gradient of each field of the unit. On entry, d->carry is that of the
// carry which the equation left, and d->h is what the step's later stage found for h.
#pragma once
#include "unit.h"

// name, gates, whether it takes the layer's input, constants, whether it reads h, whether it uses the carry, and
// whether it reads its last gate's two products apart: of all others, only the sum is kept for the gradients. The
// product that is read apart may have a constant added, and the stage then has no other.
#define FOR_EACH_EQUATION(X)                      \
  X(lstm, 4, true, 3, false, true, false)         \
  X(projection, 1, false, 0, false, false, false) \
  X(gru, 3, true, 1, true, false, true)           \
  X(gru_gates, 2, true, 0, true, true, false)     \
  X(gru_candidate, 1, true, 0, true, true, false) \
  X(rnn, 1, true, 0, false, false, false)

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

RK_INLINE Activated lstm_gate_at(const CellOptions* options, const Unit* unit, int index, int peephole, value cell) {
  const value x = both_products(unit, index);
  return activate_clipped(options, options->gate, options->peepholes ? x + unit->constants[peephole] * cell : x);
}

// d_gate is the gradient of the gate's argument. Its peephole, if it has one, read `cell`.
RK_INLINE void lstm_gate_backward(const CellOptions* options, const Unit* unit, int index, int peephole, value cell,
                                  value d_gate, Unit* d) {
  set_both_products(d, index, d_gate);
  d->constants[peephole] = d_gate * cell;
  if (options->peepholes) d->carry += d_gate * unit->constants[peephole];
}

RK_INLINE void lstm_backward(const CellOptions* options, const Unit* unit, value d_out, Unit* d) {
  const Activated input = lstm_gate_at(options, unit, 0, 0, unit->carry), coupled = {splat(1) - input.y, splat(0)};
  const Activated forget = options->coupled_gates ? coupled : lstm_gate_at(options, unit, 1, 1, unit->carry);
  const Activated proposed = candidate_at(options, both_products(unit, 2));
  const value cell = forget.y * unit->carry + input.y * proposed.y, squashed = activate(options->cell, cell);
  const Activated output = lstm_gate_at(options, unit, 3, 2, cell);

  lstm_gate_backward(options, unit, 3, 2, cell, d_out * output.slope * squashed, d);
  const value d_cell = d->carry + d_out * output.y * slope(options->cell, cell, squashed);
  const value gained = options->coupled_gates ? proposed.y - unit->carry : proposed.y;
  d->carry = d_cell * forget.y;
  set_both_products(d, 2, d_cell * proposed.slope * input.y);
  lstm_gate_backward(options, unit, 1, 1, unit->carry, d_cell * forget.slope * unit->carry, d);
  lstm_gate_backward(options, unit, 0, 0, unit->carry, d_cell * input.slope * gained, d);
}

RK_INLINE value projection_forward(const CellOptions* options, Unit* unit) { return unit->recurrent[0]; }

RK_INLINE void projection_backward(const CellOptions* options, const Unit* unit, value d_out, Unit* d) {
  d->recurrent[0] = d_out;
}

RK_INLINE value gru_mix(const CellOptions* options, value update, value h, value proposed) {
  const value rest = splat(1) - update;
  return options->origin_mode ? update * h + rest * proposed : rest * h + update * proposed;
}

// Adds to d->h, and gives the gradients of the update gate, in d->carry, and of the candidate's argument.
RK_INLINE value gru_mix_backward(const CellOptions* options, value update, value h, Activated proposed, value d_out,
                                 Unit* d) {
  const value rest = splat(1) - update;
  d->h += d_out * (options->origin_mode ? update : rest);
  d->carry = d_out * (options->origin_mode ? h - proposed.y : proposed.y - h);
  return d_out * proposed.slope * (options->origin_mode ? rest : update);
}

// The reset acts after the product, on it and on the candidate's recurrent bias.
RK_INLINE value gru_forward(const CellOptions* options, Unit* unit) {
  const value reset = gate(options, both_products(unit, 0)), update = gate(options, both_products(unit, 1));
  const value proposed = candidate(options, unit->input[2] + reset * (unit->recurrent[2] + unit->constants[0]));
  return gru_mix(options, update, unit->h, proposed);
}

RK_INLINE void gru_backward(const CellOptions* options, const Unit* unit, value d_out, Unit* d) {
  const Activated reset = gate_at(options, unit, 0), update = gate_at(options, unit, 1);
  const value remembered = unit->recurrent[2] + unit->constants[0];
  const Activated proposed = candidate_at(options, unit->input[2] + reset.y * remembered);
  d->input[2] = gru_mix_backward(options, update.y, unit->h, proposed, d_out, d);
  d->recurrent[2] = d->constants[0] = d->input[2] * reset.y;
  set_both_products(d, 1, d->carry * update.slope);
  set_both_products(d, 0, d->input[2] * reset.slope * remembered);
}

// The reset acts before the product, which therefore takes a second stage.
RK_INLINE value gru_gates_forward(const CellOptions* options, Unit* unit) {
  unit->carry = gate(options, both_products(unit, 1));
  return gate(options, both_products(unit, 0)) * unit->h;
}
RK_INLINE value gru_candidate_forward(const CellOptions* options, Unit* unit) {
  return gru_mix(options, unit->carry, unit->h, candidate(options, both_products(unit, 0)));
}

RK_INLINE void gru_gates_backward(const CellOptions* options, const Unit* unit, value d_out, Unit* d) {
  const Activated reset = gate_at(options, unit, 0);
  set_both_products(d, 1, d->carry * gate_at(options, unit, 1).slope);
  set_both_products(d, 0, d_out * reset.slope * unit->h);
  d->h += d_out * reset.y;
}

RK_INLINE void gru_candidate_backward(const CellOptions* options, const Unit* unit, value d_out, Unit* d) {
  const Activated proposed = candidate_at(options, both_products(unit, 0));
  set_both_products(d, 0, gru_mix_backward(options, unit->carry, unit->h, proposed, d_out, d));
}

RK_INLINE value rnn_forward(const CellOptions* options, Unit* unit) {
  return candidate(options, both_products(unit, 0));
}

RK_INLINE void rnn_backward(const CellOptions* options, const Unit* unit, value d_out, Unit* d) {
  set_both_products(d, 0, d_out * candidate_at(options, both_products(unit, 0)).slope);
}
