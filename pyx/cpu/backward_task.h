// The time loop run backwards. It leaves each row's deltas: the gradients of every stage's products and constants.
#pragma once
#include "task.h"

typedef struct {  // byte offsets in a row of deltas, of [gates][units] twice and of [constants][units]
  ptrdiff_t recurrent, input, constants;  // the first two are the same unless the equation reads its products apart
} DeltaColumns;

typedef struct {                     // one pass's buffers
  Matrix transposed[RK_MAX_STAGES];  // see weights_back_to; without a source, which differs between layers
  char* deltas;                      // rows as on the tape
  ptrdiff_t delta_stride;
  DeltaColumns columns[RK_MAX_STAGES];
  int64_t* rows;  // which row of x each of those is
} BackwardPass;

// The stage that reads this one's output: the next, or the first of the next step.
static inline int reader_of(const Pass* pass, int stage) { return stage + 1 < pass->stage_count ? stage + 1 : 0; }

// That stage's recurrent weights, transposed.
static inline Matrix weights_back_to(const BackwardPass* buffers, const Pass* pass, int stage) {
  Matrix matrix = buffers->transposed[stage];
  matrix.source = pass->stages[reader_of(pass, stage)].matrices[RECURRENT].source;
  return matrix;
}

typedef struct {
  Task task;  // without its arrays
  const BackwardPass* buffers;
  char* dy;  // this direction's columns, or NULL; written only to apply dropout
  const char* dcells;
  char* dstate[2];  // this pass's, of the final state on entry, and of the initial state afterwards
} BackwardTask;

size_t backward_scratch_size(const RkNetwork* network, const RkDivision* division, const BackwardPass* buffers,
                             int sequences);  // for one member
void run_backward_task(const BackwardTask* task, Member* member, char* scratch);
