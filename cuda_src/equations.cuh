// The equations of include/cells.h, over the GPU's scalars. Macro: STORED, the layer's dtype.
#pragma once
#include "ptx.cuh"

typedef STORED Stored;
typedef Arithmetic<Stored>::Type real;
typedef real value;

RK_INLINE value splat(real x) { return x; }
RK_INLINE value where(bool condition, value x, value y) { return condition ? x : y; }
RK_INLINE value at_least(value x, value low) { return x < low ? low : x; }
RK_INLINE value at_most(value x, value high) { return x > high ? high : x; }

constexpr float LOG2_E = 1.44269504f;

RK_INLINE float sigmoid_of(float x) { return approximate_reciprocal(1 + approximate_exp2(-LOG2_E * x)); }
RK_INLINE float tanh_of(float x) { return sizeof(Stored) == 2 ? approximate_tanh(x) : tanhf(x); }
RK_INLINE float expm1_of(float x) { return expm1f(x); }
RK_INLINE float log1p_exp_of(float x) { return log1pf(expf(x)); }

RK_INLINE double sigmoid_of(double x) { return 1 / (1 + exp(-x)); }
RK_INLINE double tanh_of(double x) { return tanh(x); }
RK_INLINE double expm1_of(double x) { return expm1(x); }
RK_INLINE double log1p_exp_of(double x) { return log1p(exp(x)); }

#include "cells.h"

namespace equations {
#define DEFINE_EQUATION(name, gates, takes_input, constants, reads_h, uses_carry, reads_apart)                         \
  struct name {                                                                                                        \
    static constexpr int GATES = gates, INPUTS = takes_input ? gates : 0, CONSTANTS = constants;                       \
    static constexpr bool READS_H = reads_h, USES_CARRY = uses_carry, READS_APART = reads_apart;                       \
    static RK_INLINE value forward(const CellOptions& options, Unit& unit) { return name##_forward(&options, &unit); } \
    static RK_INLINE void backward(const CellOptions& options, const Unit& unit, value d_output, Unit& d) {            \
      name##_backward(&options, &unit, d_output, &d);                                                                  \
    }                                                                                                                  \
  };
FOR_EACH_EQUATION(DEFINE_EQUATION)
}  // namespace equations
