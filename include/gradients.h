// The gradients of cells.h and activations.h, over the same value type.
//
// NAME_backward takes the unit as NAME_forward was given it, and works the activations out again, so that nothing
// is ever recovered by dividing. `d` has the gradient of each field of the unit. On entry, d->carry is that of the
// carry which the equation left, and d->h is what the step's later stage found for h.
#pragma once
#include "cells.h"

// The derivative at x, where the activation is y. At a corner it is the one that PyTorch takes.
RK_INLINE value slope(Activation f, value x, value y) {
  const value zero = splat(0), one = splat(1);
  switch (f.kind) {
    case SIGMOID: return y * (one - y);
    case TANH: return one - y * y;
    case RELU: return where(x <= zero, zero, one);
    case IDENTITY: return one;
    case AFFINE: return splat(f.alpha);
    case LEAKY_RELU: return where(x <= zero, splat(f.alpha), one);
    case THRESHOLDED_RELU: return where(x <= splat(f.alpha), zero, one);
    case SCALED_TANH: return f.alpha == 0 ? zero : f.beta * (f.alpha - y * (y / f.alpha));
    case HARD_SIGMOID: return where(y <= zero, zero, where(y >= one, zero, splat(f.alpha)));
    case ELU: return where(x <= zero, y + f.alpha, one);
    case SOFTSIGN: x = one / (one + at_least(x, -x)); return x * x;
    case SOFTPLUS: return -expm1_of(-y);
  }
  return one;
}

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

RK_INLINE void projection_backward(const CellOptions* options, const Unit* unit, value d_out, Unit* d) {
  d->recurrent[0] = d_out;
}

// Adds to d->h, and gives the gradients of the update gate, in d->carry, and of the candidate's argument.
RK_INLINE value gru_mix_backward(const CellOptions* options, value update, value h, Activated proposed, value d_out,
                                 Unit* d) {
  const value rest = splat(1) - update;
  d->h += d_out * (options->origin_mode ? update : rest);
  d->carry = d_out * (options->origin_mode ? h - proposed.y : proposed.y - h);
  return d_out * proposed.slope * (options->origin_mode ? rest : update);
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

RK_INLINE void rnn_backward(const CellOptions* options, const Unit* unit, value d_out, Unit* d) {
  set_both_products(d, 0, d_out * candidate_at(options, both_products(unit, 0)).slope);
}

// Whether an equation reads its last gate's two products apart. Of all others, only the sum need be kept.
enum {
  lstm_reads_apart = false,
  projection_reads_apart = false,
  gru_reads_apart = true,
  gru_gates_reads_apart = false,
  gru_candidate_reads_apart = false,
  rnn_reads_apart = false,
};
