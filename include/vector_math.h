// The transcendental functions that activations.h needs, on vectors. Each is accurate to a few units in the last
// place of its result, reaches its limits exactly, and keeps a NaN.
#pragma once
#include "vector.h"

#define LOG2_E 1.4426950408889634
#define LN_2 0.6931471805599453

// Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the low bits.
#define SHIFTER ((real)((real_bits)3 << (MANTISSA_BITS - 1)) + EXPONENT_BIAS)
RK_INLINE value power_of_two(value shifted) { return (value)((value_bits)shifted << MANTISSA_BITS); }

// Coefficients of (2^f - 1) / f for |f| <= 1/2. The shorter list is fitted to the relative error of 2^f alone.
#if RK_BITS == 32
static const double EXP2_TERMS[] = {0.6931469776, 0.2402224209, 5.550733737e-2, 9.67151264e-3, 1.32647291e-3};
static const double EXP2M1_TERMS[] = {0.693147188,    0.2402265076,   5.550357114e-2,
                                      9.618082557e-3, 1.339086336e-3, 1.545316295e-4};
#else
static const double EXP2_TERMS[] = {0.693147180559945309,   0.240226506959100982,   5.55041086648215943e-2,
                                    9.61812910760688853e-3, 1.33335581464169353e-3, 1.54035304417360502e-4,
                                    1.52527338298361184e-5, 1.32154425879216897e-6, 1.01780624458457735e-7,
                                    7.0725859492692237e-9,  4.45496059818651839e-10};
#define EXP2M1_TERMS EXP2_TERMS
#endif

// (2^(scale * x) - 1) / x. The scale folds into the constants.
#define exp2_slope(terms, scale, x) scaled_polynomial(terms, sizeof terms / sizeof *terms, scale, x)
RK_INLINE value scaled_polynomial(const double* terms, int count, double scale, value x) {
  value sum = splat(terms[count - 1] * __builtin_powi(scale, count));
  FOR_UNROLLED (i, count - 1) sum = sum * x + (real)(terms[count - 2 - i] * __builtin_powi(scale, count - 1 - i));
  return sum;
}

// e^-x, but at most 2^EXPONENT_BIAS, whose reciprocal is a denormal and so 0.
RK_INLINE value exp_of_negated(value x) {
  x = at_most(at_least(x, splat(-EXPONENT_BIAS * LN_2)), splat(EXPONENT_BIAS * LN_2));
  const value shifted = SHIFTER - x * (real)LOG2_E, whole = shifted - SHIFTER;
  const value rest =
      x + whole * (real)0.693359375 - whole * (real)2.12194440054690583e-4;  // ln 2, its first part exact
  return power_of_two(shifted) * (exp2_slope(EXP2_TERMS, -LOG2_E, rest) * rest + 1);
}

// 2^x - 1, for x up to 64. Near 0 the power is 1, so nothing cancels.
RK_INLINE value exp2m1_of(value x) {
#if defined(__AVX512F__)
  const value fraction = X86(reduce)(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  const value power = X86(scalef)(splat(1), x - fraction);
#else
  x = at_least(x, splat(-64));
  const value shifted = x + SHIFTER, fraction = x - (shifted - SHIFTER), power = power_of_two(shifted);
#endif
  return power * fraction * exp2_slope(EXP2M1_TERMS, 1, fraction) + (power - 1);
}

RK_INLINE value expm1_of(value x) { return exp2m1_of(x * (real)LOG2_E); }

RK_INLINE value sigmoid_of(value x) {
  const value divisor = exp_of_negated(x) + 1;
#if defined(__AVX512F__) && RK_BITS == 32  // the divider has enough to do with tanh
  const value estimate = _mm512_rcp14_ps(divisor);
  return estimate + estimate * (1 - divisor * estimate);
#else
  return 1 / divisor;
#endif
}

RK_INLINE value tanh_of(value x) {
  const value e = exp2m1_of(at_most(x * (real)(2 * LOG2_E), splat(64)));
  return e / (e + 2);
}

// log(1 + u) = 2 atanh(u / (2 + u)), whose series gains a factor of 9 a term for u <= 1.
RK_INLINE value log1p_exp_of(value x) {
  const value u = exp_of_negated(-x), s = u / (u + 2);
  value sum = splat(0);
  const int terms = RK_BITS / 4 + 2;
  FOR_UNROLLED (i, terms) sum = sum * (s * s) + (real)2 / (2 * (terms - i) - 1);
  return s * sum;
}
