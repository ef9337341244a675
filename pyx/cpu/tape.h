// What a forward call keeps for its gradients.
//
// Rows are in the order of the steps, and within a step longest sequence first. However the sequences are grouped,
// a group's rows at one step then lie together, and there is no padding.
#pragma once
#include "groups.h"
#include "network.h"

typedef struct {          // one pass's part of the tape
  const int64_t* starts;  // each step's first row
  // A row is the first stage's operand (h), then x, then the second stage's: so a stage's two operands adjoin.
  char* operands;
  char* kept[RK_MAX_STAGES];  // what Equation.record wrote
  ptrdiff_t operand_stride, kept_stride[RK_MAX_STAGES];
  double dropout;  // of the pass's output
  uint64_t key;
} Track;

struct RkTape {
  RkCall call;  // only its description of the batch, and its resets, still hold
  int64_t rows;
  int64_t* starts;
  char* memory;
  Track tracks[];  // [layers][directions]
};

// Where a stage's recurrent operand starts in a row of operands, in elements. x starts at h_width(pass).
static inline int64_t operand_column(const Pass* pass, int stage) {
  return stage ? h_width(pass) + input_width(pass) : 0;
}

// Applies the dropout mask of one step to the units [first, last) of a row: of the output, or of its gradient.
void drop_units(const RkNetwork* network, const Track* track, const Sequence* sequence, int64_t step, char* row,
                int first, int last);
