// setup.py compiles this file once for each instruction set and precision, and names the result in RK_ARITHMETIC.
#include "equations.h"
#include "product.h"

const Arithmetic RK_ARITHMETIC = {.lanes = LANES, .equations = equations, .vector_product = &vector_product};
