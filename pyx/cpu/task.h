// The time loop: one group of sequences through one direction of one layer, on one team.
#pragma once
#include "groups.h"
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
} Task;

void run_task(const Task* task, Member* member, Workspace* workspace);
