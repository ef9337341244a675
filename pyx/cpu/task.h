// The time loop: one group of sequences through one direction of one layer, on one team.
#pragma once
#include "groups.h"
#include "tape.h"
#include "workspace.h"

typedef struct {
  const RkNetwork* network;
  const RkCall* call;
  const RkDivision* division;
  const Pass* pass;
  const Sequence* sequences;  // longest first, none empty
  int count;
  const char* x;           // the layer's input
  char *y, *cells;         // this direction's columns; cells may be NULL
  const char* initial[2];  // this pass's h and c, or NULL
  char* final[2];
  _Atomic int64_t* progress;     // steps finished, summed over the team
  const _Atomic int64_t* below;  // [directions]: the progress of the layer below, or NULL
  const Track* track;            // where the pass is recorded, or NULL
  int64_t position;              // of the group's first sequence among all, longest first
  int leg, legs;                 // this team's place in the relay
} Task;

static inline int64_t row_at(const Task* task, const Sequence* sequence, int64_t step) {
  const int64_t time = task->pass->reverse ? sequence->length - 1 - step : step;
  return sequence->start + (task->call->step_offsets ? task->call->step_offsets[time] : time * task->call->step_stride);
}

// A reset at time t cuts between t - 1 and t, whichever way the pass runs.
static inline bool starts_afresh(const Task* task, const Sequence* sequence, int64_t step) {
  if (!task->call->resets || (task->pass->reverse && step == 0)) return false;
  return task->call->resets[row_at(task, sequence, task->pass->reverse ? step - 1 : step)];
}

// The first of the group's rows on the tape at one step.
static inline int64_t tape_row(const Task* task, int64_t step) { return task->track->starts[step] + task->position; }

void run_task(const Task* task, Member* member, Workspace* workspace);
