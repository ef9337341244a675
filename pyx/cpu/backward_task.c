#include "backward_task.h"

#include <string.h>

#include "memory.h"

typedef struct {  // a member's own. Each d_ is [sequences][units], of which it uses its slice
  char *d_out, *d_h, *d_carry, *operand;
  ptrdiff_t stride;
  size_t size;
} Scratch;

typedef struct {
  const BackwardTask* backward;
  const Task* task;
  Member* member;
  Scratch scratch;
  Matrix weights[RK_MAX_STAGES];
  Slice slices[RK_MAX_STAGES];
  int last_stage;
  ptrdiff_t element_size;
} Loop;

static Scratch scratch_in(const RkNetwork* network, const RkDivision* division, const BackwardPass* buffers,
                          int sequences, char* start) {
  Scratch scratch = {0};
  size_t operand = 0;
  for (const Matrix* matrix = buffers->transposed; matrix < buffers->transposed + network->passes->stage_count;
       matrix++) {
    scratch.stride = larger(scratch.stride, row_stride(panels_size(matrix, matrix->panels)));
    operand = larger(operand, operand_row_size(network->products[division->recurrent_product], matrix));
  }
  const size_t rows = round_up(sequences, ROW_TILE);
  char* next = start;
  scratch.d_out = take(&next, rows * scratch.stride), scratch.d_h = take(&next, rows * scratch.stride);
  scratch.d_carry = take(&next, rows * scratch.stride), scratch.operand = take(&next, rows * operand);
  scratch.size = next - start;
  return scratch;
}

size_t backward_scratch_size(const RkNetwork* network, const RkDivision* division, const BackwardPass* buffers,
                             int sequences) {
  return scratch_in(network, division, buffers, sequences, NULL).size;
}

typedef struct {  // the member's units of the gradient of h (part 0) or c (part 1)
  ptrdiff_t offset, row_size;
  int count;
  size_t size;
} Share;

static Share share_of(const Loop* loop, int part) {
  const Slice* slice = &loop->slices[part ? 0 : loop->last_stage];
  const int count = slice->last_unit - slice->first_unit;
  const int width = part ? c_width(loop->task->pass) : h_width(loop->task->pass);
  return (Share){slice->first_unit * loop->element_size, width * loop->element_size, count, count * loop->element_size};
}

static char* own_row(const Loop* loop, char* array, int slot, Share share) {
  return array + slot * loop->scratch.stride + share.offset;
}

static void add(const Loop* loop, char* target, const char* source, Share share) {
  loop->task->network->arithmetic->add_rows(target, source, 0, 1, share.count);
}

// d_out = the deltas of the stage that read this one's output, at `step`, times that stage's weights.
static void multiply_deltas(const Loop* loop, int stage, int64_t step, int rows) {
  const Task* task = loop->task;
  const BackwardPass* buffers = loop->backward->buffers;
  const Slice* slice = &loop->slices[stage];
  wait_for_team(loop->member);
  if (!rows || slice->first == slice->last) return;
  const Product* product = task->network->products[task->division->recurrent_product];
  Multiplication job = {.matrix = &loop->weights[stage],
                        .first = slice->first,
                        .last = slice->last,
                        .backwards = step & 1,
                        .streams = task->division->streams,
                        .from_memory = task->division->from_memory,
                        .rows = rows,
                        .operand = buffers->deltas + tape_row(task, step) * buffers->delta_stride +
                                   buffers->columns[reader_of(task->pass, stage)].recurrent,
                        .operand_stride = buffers->delta_stride,
                        .out = loop->scratch.d_out + slice->first_unit * loop->element_size,
                        .out_stride = loop->scratch.stride};
  if (loop->member->size > 1 && !product->convert) prefetch_operand(&job);
  convert_operand(product, &job, loop->scratch.operand);
  product->multiply(&job);
}

// Leaves in d_out and d_carry the gradient of the state that `rows` sequences had on entering `step`.
static void carry_back(const Loop* loop, int64_t step, int rows) {
  const Task* task = loop->task;
  const Scratch* scratch = &loop->scratch;
  const Share h = share_of(loop, 0), c = share_of(loop, 1);
  multiply_deltas(loop, loop->last_stage, step, rows);
  for (int slot = 0; slot < rows; slot++) {
    if (task->pass->stages->equation->reads_h) {
      add(loop, own_row(loop, scratch->d_out, slot, h), own_row(loop, scratch->d_h, slot, h), h);
      memset(own_row(loop, scratch->d_h, slot, h), 0, h.size);
    }
    if (starts_afresh(task, &task->sequences[slot], step)) {
      memset(own_row(loop, scratch->d_out, slot, h), 0, h.size);
      memset(own_row(loop, scratch->d_carry, slot, c), 0, c.size);
    }
  }
}

static void transfer_state(const Loop* loop, int slot, bool loads) {
  for (int part = 0; part < 2 && loop->backward->dstate[part]; part++) {
    const Share share = share_of(loop, part);
    char* given = loop->backward->dstate[part] + loop->task->sequences[slot].index * share.row_size + share.offset;
    char* own = own_row(loop, part ? loop->scratch.d_carry : loop->scratch.d_out, slot, share);
    memcpy(loads ? own : given, loads ? given : own, share.size);
  }
}

static void add_output_gradients(const Loop* loop, int64_t step, int rows) {
  const Task* task = loop->task;
  const BackwardTask* backward = loop->backward;
  const Share h = share_of(loop, 0), c = share_of(loop, 1);
  const Slice* slice = &loop->slices[loop->last_stage];
  const int directions = task->network->directions;
  for (int slot = 0; slot < rows; slot++) {
    const Sequence* sequence = &task->sequences[slot];
    const int64_t row = row_at(task, sequence, step);
    if (!loop->member->rank) backward->buffers->rows[tape_row(task, step) + slot] = row;
    if (backward->dcells)
      add(loop, own_row(loop, loop->scratch.d_carry, slot, c),
          backward->dcells + row * directions * c.row_size + c.offset, c);
    if (!backward->dy) continue;
    char* dy = backward->dy + row * directions * h.row_size;
    const char* ahead = backward->dy + row_at(task, sequence, larger(step - 1, 0)) * directions * h.row_size + h.offset;
    for (size_t at = 0; at < h.size; at += CACHE_LINE) __builtin_prefetch(ahead + at, 0, 2);
    if (task->track->dropout)
      drop_units(task->network, task->track, sequence, step, dy, slice->first_unit, slice->last_unit);
    add(loop, own_row(loop, loop->scratch.d_out, slot, h), dy + h.offset, h);
  }
}

static void differentiate_stage(const Loop* loop, int index, int64_t step, int rows) {
  const Task* task = loop->task;
  const Track* track = task->track;
  const BackwardPass* buffers = loop->backward->buffers;
  const Stage* stage = &task->pass->stages[index];
  const int64_t row = tape_row(task, step);
  const BackwardSpan span = {
      .variant = &task->pass->variant,
      .rows = rows,
      .first_unit = loop->slices[index].first_unit,
      .last_unit = loop->slices[index].last_unit,
      .units = stage->matrices[RECURRENT].units,
      .kept = track->kept[index] + row * track->kept_stride[index],
      .kept_stride = track->kept_stride[index],
      .h = track->operands + row * track->operand_stride,
      .h_stride = track->operand_stride,
      .constants = stage->constants,
      .has_constants = stage->layout.constants.gates,
      .d_out = loop->scratch.d_out,
      .d_h = loop->scratch.d_h,
      .d_carry = loop->scratch.d_carry,
      .state_stride = loop->scratch.stride,
      .deltas = buffers->deltas + row * buffers->delta_stride + buffers->columns[index].recurrent,
      .delta_stride = buffers->delta_stride,
      .rows_ahead = tape_row(task, larger(step - 1, 0)) - row,
  };
  if (span.first_unit < span.last_unit) stage->equation->differentiate(&span);
  arrive(loop->member);
}

void run_backward_task(const BackwardTask* backward, Member* member, char* scratch) {
  const Task* task = &backward->task;
  Loop loop = {.backward = backward,
               .task = task,
               .member = member,
               .scratch = scratch_in(task->network, task->division, backward->buffers, task->count, scratch),
               .last_stage = task->pass->stage_count - 1,
               .element_size = task->network->element_size};
  for (int stage = 0; stage <= loop.last_stage; stage++) {
    loop.weights[stage] = weights_back_to(backward->buffers, task->pass, stage);
    loop.slices[stage] = member_slice(&loop.weights[stage], member);
  }
  memset(loop.scratch.d_h, 0, task->count * loop.scratch.stride);

  int rows = 0;
  for (int64_t step = task->sequences->length - 1; step >= 0; step--) {
    if (!member_continues(member)) return;
    for (; rows < task->count && task->sequences[rows].length > step; rows++) transfer_state(&loop, rows, true);
    add_output_gradients(&loop, step, rows);
    for (int stage = loop.last_stage; stage >= 0; stage--) {
      if (stage < loop.last_stage) multiply_deltas(&loop, stage, step, rows);
      differentiate_stage(&loop, stage, step, rows);
    }
    carry_back(&loop, step, rows);
  }
  for (int slot = 0; slot < rows; slot++) transfer_state(&loop, slot, false);
}
