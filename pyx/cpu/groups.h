// A call's sequences, sorted by length and cut into groups.
#pragma once
#include "kernels.h"

typedef struct {
  int64_t length, start;  // start is the row of its first step
  int64_t index;          // in the caller's order
} Sequence;

typedef struct {
  Sequence* sequences;  // longest first; the empty ones follow the last group
  int64_t* bounds;      // group g is sequences [bounds[g], bounds[g + 1])
  int64_t count;
  int largest;  // the most sequences in a group
} Groups;

bool make_groups(Groups* groups, const RkCall* call, const RkDivision* division);  // false if memory runs out
void free_groups(Groups* groups);
