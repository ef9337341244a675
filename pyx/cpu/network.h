// A network's weights in the layouts of the products.
#pragma once
#include "arithmetic.h"

typedef enum { INPUT, RECURRENT, ROLES } Role;

typedef struct {
  RkStage layout;
  const Equation* equation;
  Matrix matrices[ROLES];  // of the same columns; the input's has depth 0 if the stage takes none
  char* constants;         // zeros if it has none
} Stage;

static inline char* address_of(RkPlace place, void* const* parameters) {
  return place.gates ? (char*)parameters[place.parameter] + place.offset : NULL;
}

typedef struct {
  Stage stages[RK_MAX_STAGES];
  int stage_count;
  bool reverse;
  RkVariant variant;
} Pass;

struct RkNetwork {
  int element_size, layers, directions;
  const Arithmetic* arithmetic;
  const Product* products[RK_PRODUCT_KINDS];
  char* vectors;                          // the block of all biases and constants
  char* packed[ROLES][RK_PRODUCT_KINDS];  // the blocks that the matrices point into
  Pass passes[];                          // [layers][directions]
};

#define FOR_EACH_STAGE(network, stage)                                                                             \
  for (__auto_type pass = network->passes; pass < network->passes + network->layers * network->directions; pass++) \
    for (__auto_type stage = pass->stages; stage < pass->stages + pass->stage_count; stage++)

static inline const Matrix* first_matrix(const Pass* pass) { return &pass->stages[0].matrices[RECURRENT]; }
static inline int h_width(const Pass* pass) { return first_matrix(pass)->depth; }
static inline int c_width(const Pass* pass) { return first_matrix(pass)->units; }
static inline int input_width(const Pass* pass) { return pass->stages[0].matrices[INPUT].depth; }

// The bytes of one sequence's h (part 0) or c (part 1) in one pass.
static inline size_t state_size(const RkNetwork* network, int part) {
  return (size_t)(part ? c_width(network->passes) : h_width(network->passes)) * network->element_size;
}

static inline bool needs_packing(const RkNetwork* network, Role role, RkProductKind kind) {
  return network->products[kind]->pack && !network->packed[role][kind];
}

static inline RkProductKind product_for(const RkDivision* division, Role role) {
  return role == INPUT ? division->input_product : division->recurrent_product;
}

// The product that a division needs its threads set up for, or NULL.
static inline const Product* product_to_set_up(const RkNetwork* network, const RkDivision* division) {
  const bool uses_tiles = division->input_product == RK_TILE_PRODUCT || division->recurrent_product == RK_TILE_PRODUCT;
  return uses_tiles ? network->products[RK_TILE_PRODUCT] : NULL;
}
