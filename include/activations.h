// The activations and their slopes, written once for the CPU's vectors and the GPU's scalars.
//
// The file that includes this one first defines:
//   real, value     a floating-point type, and that type or a vector of it
//   RK_INLINE       the qualifiers of a function that is always inlined
//   splat(real)     a value with that number in every lane
//   where(a < b, x, y)
//   at_least(x, low), at_most(x, high)    which return x where it is NaN
//   sigmoid_of, tanh_of, expm1_of, log1p_exp_of    accurate relative to their result; the last two for x <= 0
#pragma once

typedef enum {
  SIGMOID,
  TANH,
  RELU,
  IDENTITY,
  AFFINE,
  LEAKY_RELU,
  THRESHOLDED_RELU,
  SCALED_TANH,
  HARD_SIGMOID,
  ELU,
  SOFTSIGN,
  SOFTPLUS,
} ActivationKind;

typedef struct {
  ActivationKind kind;
  real alpha, beta;
} Activation;

// Each comparison is false for NaN and then picks the branch that keeps it.
RK_INLINE value activate(Activation f, value x) {
  const value zero = splat(0);
  switch (f.kind) {
    case SIGMOID: return sigmoid_of(x);
    case TANH: return tanh_of(x);
    case RELU: return at_least(x, zero);
    case IDENTITY: return x;
    case AFFINE: return f.alpha * x + f.beta;
    case LEAKY_RELU: return where(x < zero, f.alpha * x, x);
    case THRESHOLDED_RELU: return where(x <= splat(f.alpha), zero, x);
    case SCALED_TANH: return f.alpha * tanh_of(f.beta * x);
    case HARD_SIGMOID: return at_most(at_least(f.alpha * x + f.beta, zero), splat(1));
    case ELU: return where(x < zero, f.alpha * expm1_of(at_most(x, zero)), x);
    case SOFTSIGN:
      x = at_most(at_least(x, splat((real)-1e30)), splat((real)1e30));  // infinity over infinity is no number
      return x / (splat(1) + at_least(x, -x));
    case SOFTPLUS: return at_least(x, zero) + log1p_exp_of(at_most(x, -x));
  }
  return x;
}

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
