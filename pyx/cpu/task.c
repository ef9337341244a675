#include "task.h"

#include <string.h>

// A stage's products are made and used a block of panels at a time, small enough to stay in the L1 cache.
enum { BLOCK_BYTES = 8 << 10 };

typedef struct {  // what one member works with during a task
  const Task* task;
  Member* member;
  Workspace* workspace;
  Slice slices[RK_MAX_STAGES];
  ptrdiff_t element_size, x_stride, y_stride, cells_stride;
} Loop;

typedef struct {
  int64_t index;
  int rows;           // the sequences still running, which are the group's first
  int chunk_row;      // where they start in the chunk
  bool inputs_ready;  // otherwise the input is multiplied block by block too
} Step;

static int running_at(const Task* task, int running_before, int64_t step) {
  while (running_before && task->sequences[running_before - 1].length <= step) running_before--;
  return running_before;
}

typedef enum { LOAD, STORE, CLEAR } Transfer;

// Moves the member's units of h and c from the initial state, or to the final state, or zeros them, for some slots.
static void transfer_states(const Loop* loop, int first, int last, Transfer transfer) {
  const Task* task = loop->task;
  const Workspace* workspace = loop->workspace;
  for (int part = 0; first < last && part < 2 && task->final[part]; part++) {
    const Slice* slice = &loop->slices[part ? 0 : task->pass->stage_count - 1];
    const ptrdiff_t offset = slice->first_unit * loop->element_size, stride = workspace->state_stride;
    const size_t size = slice->last_unit * loop->element_size - offset, row_size = state_size(task->network, part);
    char* own = (part ? workspace->carry : workspace->h[workspace->current]) + first * stride + offset;
    char* given = transfer == LOAD ? (char*)task->initial[part] : task->final[part];
    for (const Sequence *sequence = task->sequences + first, *end = task->sequences + last; sequence < end;
         sequence++, own += stride)
      if (transfer == LOAD) memcpy(own, given + sequence->index * row_size + offset, size);
      else if (transfer == STORE) memcpy(given + sequence->index * row_size + offset, own, size);
      else memset(own, 0, size);
  }
}

static void clear_at_resets(const Loop* loop, int64_t step, int running) {
  for (int slot = 0; loop->task->call->resets && slot < running; slot++)
    if (starts_afresh(loop->task, &loop->task->sequences[slot], step)) transfer_states(loop, slot, slot + 1, CLEAR);
}

static void multiply_input(const Loop* loop, int stage, int first, int last, bool backwards, int rows,
                           ptrdiff_t out_stride) {
  const Task* task = loop->task;
  const Multiplication job = {&task->pass->stages[stage].matrices[INPUT],
                              first,
                              last,
                              backwards,
                              task->division->streams,
                              task->division->from_memory,
                              rows,
                              loop->workspace->x,
                              row_stride(loop->x_stride),
                              loop->workspace->inputs[stage],
                              out_stride};
  if (job.matrix->depth && first < last) task->network->products[task->division->input_product]->multiply(&job);
}

static ptrdiff_t chunk_stride(const Loop* loop, int stage) {
  const Slice* slice = &loop->slices[stage];
  return row_stride(panels_size(&loop->task->pass->stages[stage].matrices[INPUT], slice->last - slice->first));
}

// Lists the rows of as many steps from `first` as fit in a chunk. Returns the step after them.
static int64_t list_chunk(const Loop* loop, int64_t first, int running, int* rows) {
  const Task* task = loop->task;
  int64_t step = first;
  for (*rows = 0; running && *rows + running <= loop->workspace->chunk_rows;
       running = running_at(task, running, ++step))
    for (int slot = 0; slot < running; slot++)
      loop->workspace->rows[(*rows)++] = row_at(task, &task->sequences[slot], step);
  return step;
}

static void gather_chunk(const Loop* loop, int rows) {
  const Task* task = loop->task;
  const Workspace* workspace = loop->workspace;
  const Product* product = task->network->products[task->division->input_product];
  for (int i = 0; i < rows; i++) {
    const char* row = task->x + workspace->rows[i] * loop->x_stride;
    const char* ahead = task->x + workspace->rows[smaller(i + 4, rows - 1)] * loop->x_stride;
    for (ptrdiff_t at = 0; at < smaller(loop->x_stride, 8 * CACHE_LINE); at += CACHE_LINE)
      __builtin_prefetch(ahead + at);
    if (product->convert) product->convert(workspace->x, i, row, input_width(task->pass));
    else memcpy(workspace->x + i * row_stride(loop->x_stride), row, loop->x_stride);
  }
}

// The recurrent product of a stage, with its operand in `job`; NULL if the state is known to be zero.
static const Product* recurrent_product(const Loop* loop, const Step* step, int stage, Multiplication* job) {
  const Task* task = loop->task;
  const Workspace* workspace = loop->workspace;
  if (stage == 0 && step->index == 0 && !task->initial[0]) return NULL;
  RkProductKind kind = task->division->recurrent_product;
  if (kind == RK_TILE_PRODUCT && step->rows < task->division->tile_rows) kind = RK_VECTOR_PRODUCT;
  const Product* product = task->network->products[kind];
  job->operand = stage ? workspace->between : workspace->h[workspace->current];
  job->operand_stride = workspace->state_stride;
  if (loop->member->size > 1 && !product->convert) prefetch_operand(job);
  convert_operand(product, job, workspace->operand);
  return product;
}

static void run_stage(const Loop* loop, const Step* step, int index) {
  const Task* task = loop->task;
  const Workspace* workspace = loop->workspace;
  const Stage* stage = &task->pass->stages[index];
  const Matrix* matrix = &stage->matrices[RECURRENT];
  const Slice* slice = &loop->slices[index];
  const int panels = slice->last - slice->first;
  if (!panels) return;
  const bool is_last = index == task->pass->stage_count - 1;
  const int block = task->division->recurrent_product == RK_BLAS_PRODUCT
                        ? panels
                        : smaller(panels, larger(2, BLOCK_BYTES / panels_size(matrix, step->rows) & ~1));
  // Panels are walked back and forth, so that weights a little larger than the cache are still mostly found there.
  Multiplication job = {.matrix = matrix,
                        .backwards = step->index & 1,
                        .streams = task->division->streams,
                        .from_memory = task->division->from_memory,
                        .rows = step->rows,
                        .out = workspace->recurrents,
                        .out_stride = row_stride(panels_size(matrix, block))};
  const Product* product = recurrent_product(loop, step, index, &job);
  if (!product) memset(workspace->zeros, 0, panels_size(matrix, block));
  Span span = {
      .variant = &task->pass->variant,
      .rows = step->rows,
      .input = workspace->inputs[index],
      .input_stride = step->inputs_ready ? chunk_stride(loop, index) : job.out_stride,
      .recurrent = product ? job.out : workspace->zeros,
      .recurrent_stride = product ? job.out_stride : 0,
      .constants = stage->constants,
      .h = workspace->h[workspace->current],
      .carry = workspace->carry,
      .out = is_last ? workspace->h[!workspace->current] : workspace->between,
      .state_stride = workspace->state_stride,
      .y = is_last ? task->y : NULL,
      .cells = task->cells,
      .y_rows = workspace->rows + step->chunk_row,
      .y_stride = loop->y_stride,
      .cells_stride = loop->cells_stride,
  };
  for (int done = 0; done < panels; done += block) {
    job.first = job.backwards ? larger(slice->first, slice->last - done - block) : slice->first + done;
    job.last = job.backwards ? slice->last - done : smaller(slice->last, job.first + block);
    span.first_unit = job.first * panel_units(matrix),
    span.last_unit = smaller(job.last * panel_units(matrix), matrix->units);
    if (step->inputs_ready)
      span.input = workspace->inputs[index] + step->chunk_row * span.input_stride +
                   panels_size(matrix, job.first - slice->first);
    else multiply_input(loop, index, job.first, job.last, job.backwards, step->rows, span.input_stride);
    if (product) product->multiply(&job);
    if (task->track) {
      const ptrdiff_t stride = task->track->kept_stride[index];
      stage->equation->record(&span, task->track->kept[index] + tape_row(task, step->index) * stride, stride);
    }
    stage->equation->apply(&span);
  }
}

// Copies a stage's operands to the tape: each member some of the rows.
static void record_operands(const Loop* loop, const Step* step, int stage) {
  const Task* task = loop->task;
  const Workspace* workspace = loop->workspace;
  const char* operand = stage ? workspace->between : workspace->h[workspace->current];
  const size_t size = task->pass->stages[stage].matrices[RECURRENT].depth * loop->element_size;
  for (int slot = loop->member->rank; slot < step->rows; slot += loop->member->size) {
    char* row = task->track->operands + (tape_row(task, step->index) + slot) * task->track->operand_stride;
    memcpy(row + operand_column(task->pass, stage) * loop->element_size, operand + slot * workspace->state_stride,
           size);
    if (!stage) memcpy(row + size, task->x + workspace->rows[step->chunk_row + slot] * loop->x_stride, loop->x_stride);
  }
}

// Only the copy for the layer above is dropped, and never the state.
static void drop_outputs(const Loop* loop, const Step* step) {
  const Task* task = loop->task;
  const Slice* slice = &loop->slices[task->pass->stage_count - 1];
  for (int slot = 0; slot < step->rows; slot++)
    drop_units(task->network, task->track, &task->sequences[slot], step->index,
               task->y + loop->workspace->rows[step->chunk_row + slot] * loop->y_stride, slice->first_unit,
               slice->last_unit);
}

// Returns the number of sequences that go on.
static int run_step(const Loop* loop, const Step* step) {
  const Task* task = loop->task;
  for (int stage = 0; stage < task->pass->stage_count; stage++) {
    if (stage) arrive(loop->member);
    wait_for_team(loop->member);
    run_stage(loop, step, stage);
    if (task->track) record_operands(loop, step, stage);
  }
  if (task->track && task->track->dropout) drop_outputs(loop, step);
  loop->workspace->current ^= 1;
  const int running = running_at(task, step->rows, step->index + 1);
  clear_at_resets(loop, step->index + 1, running);
  arrive(loop->member);
  transfer_states(loop, running, step->rows, STORE);
  return running;
}

// A layer follows the one below a chunk behind, unless that one also runs the other way.
static void wait_for_input(const Loop* loop, int64_t steps) {
  const Task* task = loop->task;
  if (task->network->directions > 1) steps = task->sequences->length;
  for (int direction = 0; task->below && direction < task->network->directions; direction++)
    wait_until(loop->member, &task->below[direction], steps * loop->member->size);
}

// Multiplies the input of the steps up to `last`, and runs them. In a relay, the first part needs no other team.
static void run_chunk(const Loop* loop, Step step, int64_t last, int rows) {
  const Task* task = loop->task;
  Member* member = loop->member;
  const int64_t first = step.index;
  gather_chunk(loop, rows);
  step.inputs_ready = last - first > 1 || member->size * task->legs > 1;  // this product then hides a wait
  for (int stage = 0; step.inputs_ready && stage < task->pass->stage_count; stage++)
    multiply_input(loop, stage, loop->slices[stage].first, loop->slices[stage].last, false, rows,
                   chunk_stride(loop, stage));
  if (task->legs > 1) wait_until(member, task->progress, first * member->size);
  for (step.chunk_row = 0; step.index < last; step.index++) {
    const int running = run_step(loop, &step);
    step.chunk_row += step.rows, step.rows = running;
  }
  // No member gets ahead by more than a step, so a sum of size * n means that all have finished n.
  atomic_fetch_add_explicit(task->progress, last - first, memory_order_release);
}

void run_task(const Task* task, Member* member, Workspace* workspace) {
  const Pass* pass = task->pass;
  const ptrdiff_t size = task->network->element_size, both = task->network->directions * size;
  Loop loop = {
      task, member, workspace, {{0}}, size, input_width(pass) * size, h_width(pass) * both, c_width(pass) * both};
  for (int stage = 0; stage < pass->stage_count; stage++)
    loop.slices[stage] = member_slice(&pass->stages[stage].matrices[RECURRENT], member);
  if (!task->leg) {
    transfer_states(&loop, 0, task->count, task->initial[0] ? LOAD : CLEAR);
    clear_at_resets(&loop, 0, task->count);
  }
  arrive(member);

  Step step = {.rows = task->count};
  for (int64_t chunk = 0; step.rows; chunk++) {
    int rows;
    const int64_t last = list_chunk(&loop, step.index, step.rows, &rows);
    if (chunk % task->legs == task->leg) {
      wait_for_input(&loop, last);
      if (!member_continues(member)) return;
      run_chunk(&loop, step, last, rows);
    } else {
      workspace->current ^= (last - step.index) & 1;
    }
    step.index = last, step.rows = running_at(task, step.rows, last);
  }
  // The first team must not put the next task's state in place of one that is still in use.
  if (task->legs > 1 && !task->leg) wait_until(member, task->progress, step.index * member->size);
}
