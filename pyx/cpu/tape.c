#include "tape.h"

#include <stdlib.h>

#include "memory.h"

#define RK_INLINE static inline
typedef unsigned words;
#include "dropout.h"

void drop_units(const RkNetwork* network, const Track* track, const Sequence* sequence, int64_t step, char* row,
                int first, int last) {
  network->arithmetic->drop(row, first, last, key_of_step(track->key, sequence->index, step), track->dropout);
}

static int64_t length_of(const RkCall* call, int64_t sequence) {
  return call->lengths ? call->lengths[sequence] : call->steps;
}

static bool count_rows(RkTape* tape, const RkCall* call) {
  int64_t longest = 0;
  for (int64_t i = 0; i < call->sequences; i++) longest = larger(longest, length_of(call, i));
  int64_t* starts = tape->starts = calloc(longest + 1, sizeof(int64_t));
  if (!starts) return false;
  for (int64_t i = 0; i < call->sequences; i++) starts[length_of(call, i)]++;  // for now, how many end there
  for (int64_t step = 0, running = call->sequences; step <= longest; step++) {
    running -= starts[step];
    starts[step] = tape->rows;
    tape->rows += running;
  }
  return true;
}

// Sets the track's strides, and returns the size of its rows.
static size_t measure(Track* track, const Pass* pass) {
  int64_t operands = input_width(pass);
  size_t size = 0;
  for (int i = 0; i < pass->stage_count; i++) {
    const Matrix* matrix = &pass->stages[i].matrices[RECURRENT];
    const int64_t kept = round_up(matrix->units, matrix->lanes) * pass->stages[i].equation->kept;
    size += track->kept_stride[i] = round_up(kept * matrix->element_size, CACHE_LINE);
    operands += matrix->depth;
  }
  return size + (track->operand_stride = round_up(operands * first_matrix(pass)->element_size, CACHE_LINE));
}

RkTape* rk_tape_create(const RkNetwork* network, const RkCall* call, double dropout, uint64_t seed) {
  const int passes = network->layers * network->directions;
  RkTape* tape = calloc(1, sizeof(RkTape) + passes * sizeof(Track));
  if (!tape) return NULL;
  tape->call = *call;
  size_t row_size = 0;
  for (int i = 0; i < passes; i++) row_size += measure(&tape->tracks[i], &network->passes[i]);
  if (!count_rows(tape, call) || !(tape->memory = borrow(tape->rows * row_size))) {
    rk_tape_destroy(tape);
    return NULL;
  }
  char* next = tape->memory;
  for (int i = 0; i < passes; i++) {
    Track* track = &tape->tracks[i];
    track->starts = tape->starts, track->key = key_of_pass(seed, i);
    track->dropout = i < passes - network->directions ? dropout : 0;
    track->operands = take(&next, tape->rows * track->operand_stride);
    for (int stage = 0; stage < RK_MAX_STAGES; stage++)
      track->kept[stage] = take(&next, tape->rows * track->kept_stride[stage]);
  }
  return tape;
}

void rk_tape_destroy(RkTape* tape) {
  if (!tape) return;
  if (tape->memory) give_back(tape->memory);
  free(tape->starts);
  free(tape);
}
