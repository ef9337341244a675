#include "groups.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"

// A stable radix sort, which takes one pass for lengths below 256.
static void sort_longest_first(Sequence* sequences, Sequence* spare, int64_t count, int64_t longest) {
  for (int shift = 0; shift < 64 && longest >> shift; shift += 8) {
    int64_t next[256] = {0};
    for (int64_t i = 0; i < count; i++) next[sequences[i].length >> shift & 255]++;
    for (int64_t digit = 0, below = count; digit < 256; digit++) next[digit] = below -= next[digit];
    for (int64_t i = 0; i < count; i++) spare[next[sequences[i].length >> shift & 255]++] = sequences[i];
    memcpy(sequences, spare, count * sizeof(Sequence));
  }
}

// Fills each group until it is full or would cost more than `cost_limit`. Returns the cost of them all.
static double cut(Groups* groups, int64_t filled, const RkDivision* division, double cost_limit) {
  double total = 0;
  groups->count = groups->largest = 0;
  for (int64_t first = 0, last; first < filled; first = last) {
    const int64_t longest = groups->sequences[first].length, end = smaller(filled, first + division->group_limit);
    const double steps_cost = longest * division->step_cost;
    const int64_t most_rows = cost_limit - steps_cost < 0x1p62 ? cost_limit - steps_cost : 0x1p62;
    // Sequences of one length, as all are in a step, need not be counted one by one.
    last = first +
           (groups->sequences[end - 1].length == longest ? larger(smaller(most_rows / longest, end - first), 1) : 1);
    int64_t rows = (last - first) * longest;
    while (last < end && rows + groups->sequences[last].length <= most_rows) rows += groups->sequences[last++].length;
    groups->bounds[++groups->count] = last;
    groups->largest = larger(groups->largest, last - first);
    total += steps_cost + rows;
  }
  return total;
}

// Neighbours in length share a group, since a group takes as many steps as its longest sequence.
static void balance(Groups* groups, int64_t filled, const RkDivision* division) {
  double low = 0, high = cut(groups, filled, division, INFINITY);
  const int64_t wanted = larger(groups->count, division->groups);
  if (wanted == 1 || groups->count == filled) return;
  while (high - low > high / 128) {
    const double middle = (low + high) / 2;
    cut(groups, filled, division, middle);
    if (groups->count <= wanted && middle >= 1) high = middle;
    else low = middle;
  }
  cut(groups, filled, division, high);
}

bool make_groups(Groups* groups, const RkCall* call, const RkDivision* division) {
  const int64_t count = call->sequences;
  // The second half serves the sort, and then holds the bounds.
  Sequence* sequences = groups->sequences = malloc((2 * count + 1) * sizeof(Sequence));
  if (!sequences) return false;
  int64_t filled = 0;
  for (int64_t i = 0; i < count; i++) {
    const int64_t length = call->lengths ? call->lengths[i] : call->steps;
    sequences[i] = (Sequence){length, call->offsets ? call->offsets[i] : i * call->sequence_stride, i};
    filled += length > 0;
  }
  if (call->lengths && count > 1) sort_longest_first(sequences, sequences + count, count, call->steps);
  groups->bounds = (int64_t*)(sequences + count);
  groups->bounds[0] = 0;
  balance(groups, filled, division);
  return true;
}

void free_groups(Groups* groups) { free(groups->sequences); }
