// A network's weights in the layouts of the products.
#pragma once
#include "arithmetic.h"

typedef enum { INPUT, RECURRENT, ROLES } Role;

typedef struct {
  const Equation* equation;
  Matrix matrices[ROLES];  // of the same columns; the input's has depth 0 if the stage takes none
  char *bias, *constants;
} Stage;

typedef struct {
  Stage stages[RK_MAX_STAGES];
  int stage_count;
  bool reverse;
  RkVariant variant;
} Pass;

struct RkNetwork {
  int element_size, layers, directions;
  const Product* products[RK_PRODUCT_KINDS];
  char* packed[ROLES][RK_PRODUCT_KINDS];  // the blocks that the matrices point into
  Pass passes[];                          // [layers][directions]
};

static inline const Matrix* first_matrix(const Pass* pass) { return &pass->stages[0].matrices[RECURRENT]; }
static inline int h_width(const Pass* pass) { return first_matrix(pass)->depth; }
static inline int c_width(const Pass* pass) { return first_matrix(pass)->units; }
static inline int input_width(const Pass* pass) { return pass->stages[0].matrices[INPUT].depth; }
