// setup.py compiles this file once for each instruction set and precision, and names the result in RK_ARITHMETIC.
#include "backward.h"
#include "equations.h"
#include "product.h"
#include "rows.h"

#define LIST(id, gate_count, takes_input, constant_count, h, carry, apart) \
  {.name = #id,                                                            \
   .gates = gate_count,                                                    \
   .constants = constant_count,                                            \
   .apply = apply_##id,                                                    \
   .kept = takes_input * KEPT(gate_count, apart, carry),                   \
   .reads_h = h,                                                           \
   .uses_carry = carry,                                                    \
   .reads_apart = apart,                                                   \
   .record = record_##id,                                                  \
   .differentiate = differentiate_##id},
static const Equation equations[] = {FOR_EACH_EQUATION(LIST){0}};

const Arithmetic RK_ARITHMETIC = {.lanes = LANES,
                                  .equations = equations,
                                  .vector_product = &vector_product,
                                  .in_place_product = &in_place_product,
                                  .add_rows = add_rows,
                                  .interleave = interleave,
                                  .transpose = transpose,
                                  .drop = drop};
