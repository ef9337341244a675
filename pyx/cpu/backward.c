// The gradients of one call, in one parallel region. Layers are taken from the top. For each, the teams run the time
// loop backwards, and then all threads share the large products of the deltas that it left.
#include <string.h>

#include "backward_task.h"
#include "bulk.h"
#include "memory.h"
#include "threads.h"

typedef struct {
  const RkTape* tape;
  const RkNetwork* network;
  const RkGradients* gradients;
  const RkDivision* division;
  Groups groups;
  BackwardPass buffers[2];  // [directions], used by each layer in turn
  char* between;            // the gradient of a lower layer's output
  Counter* arrivals;        // [threads] for the barrier of all, and as many for those of the teams
  char* scratch;
  size_t scratch_size;  // of each thread
  atomic_bool cancelled;
} Backward;

// Lays one direction's buffers out from `next`.
static void place_buffers(const Backward* backward, BackwardPass* buffers, char** next) {
  const RkNetwork* network = backward->network;
  const RkProductKind kind = backward->division->recurrent_product;
  const Pass* pass = network->passes;
  ptrdiff_t at = 0;
  for (int i = 0; i < pass->stage_count; i++) {
    const Stage* stage = &pass->stages[i];
    const Matrix* reader = &pass->stages[reader_of(pass, i)].matrices[RECURRENT];
    Matrix* matrix = &buffers->transposed[i];
    *matrix = transposed_matrix(network, kind, NULL, (ptrdiff_t)reader->depth * network->element_size,
                                reader->gates * reader->units, reader->depth);
    matrix->packed[kind] = take(next, round_up(network->products[kind]->packed_size(matrix), CACHE_LINE));
    const ptrdiff_t block = (ptrdiff_t)stage->matrices[RECURRENT].units * network->element_size;
    const ptrdiff_t gates = stage->equation->gates * block, input = at + stage->equation->reads_apart * gates;
    buffers->columns[i] = (DeltaColumns){at, input, input + gates};
    at = round_up(input + gates + stage->layout.constants.gates * block, CACHE_LINE);
  }
  buffers->delta_stride = row_stride(at);
  buffers->deltas = take(next, backward->tape->rows * buffers->delta_stride + CACHE_LINE);
  buffers->rows = take(next, round_up(backward->tape->rows * sizeof(int64_t), CACHE_LINE));
}

// Returns the size of it all, which a `start` of NULL serves to find.
static size_t place_memory(Backward* backward, int threads, char* start) {
  const RkNetwork* network = backward->network;
  char* next = start;
  backward->arrivals = take(&next, 2 * threads * sizeof(Counter));
  for (int direction = 0; direction < network->directions; direction++)
    place_buffers(backward, &backward->buffers[direction], &next);
  backward->scratch_size =
      larger(backward_scratch_size(network, backward->division, backward->buffers, backward->groups.largest),
             bulk_scratch_size(network, backward->division->input_product));
  backward->scratch = take(&next, threads * backward->scratch_size);
  const size_t row = network->directions * state_size(network, 0);
  backward->between = take(&next, network->layers > 1 ? backward->tape->call.rows * row : 0);
  return next - start;
}

// Weights change between one training step and the next, so their transposes are not worth keeping.
static void pack_weights(const Backward* backward, int layer, const Member* all) {
  const RkNetwork* network = backward->network;
  const RkProductKind kind = backward->division->recurrent_product;
  for (int direction = 0; direction < network->directions; direction++) {
    const Pass* pass = &network->passes[layer * network->directions + direction];
    for (int stage = 0; stage < pass->stage_count; stage++) {
      const Matrix matrix = weights_back_to(&backward->buffers[direction], pass, stage);
      const Slice slice = member_slice(&matrix, all);
      network->products[kind]->pack_transposed(&matrix, slice.first, slice.last, (char*)matrix.packed[kind]);
    }
  }
}

static void run_numbered_task(const Backward* backward, int layer, int64_t number, Member* member, char* scratch) {
  const RkNetwork* network = backward->network;
  const RkGradients* gradients = backward->gradients;
  const int direction = number % network->directions, pass = layer * network->directions + direction;
  const int64_t* bounds = &backward->groups.bounds[number / network->directions];
  const bool is_top = layer == network->layers - 1;
  char* dy = is_top ? (char*)gradients->y : backward->between;
  BackwardTask task = {
      .task = {.network = network,
               .call = &backward->tape->call,
               .division = backward->division,
               .pass = &network->passes[pass],
               .sequences = backward->groups.sequences + bounds[0],
               .count = bounds[1] - bounds[0],
               .track = &backward->tape->tracks[pass],
               .position = bounds[0]},
      .buffers = &backward->buffers[direction],
      .dy = dy ? dy + direction * state_size(network, 0) : NULL,
      .dcells = is_top && gradients->cells ? (const char*)gradients->cells + direction * state_size(network, 1) : NULL,
  };
  for (int part = 0; part < 2 && gradients->state[part]; part++)
    task.dstate[part] = (char*)gradients->state[part] + pass * task.task.call->sequences * state_size(network, part);
  run_backward_task(&task, member, scratch);
}

static void find_input_gradient(const Backward* backward, int layer, int direction, Member* all, char* scratch) {
  const RkNetwork* network = backward->network;
  const Pass* pass = &network->passes[layer * network->directions + direction];
  const BackwardPass* buffers = &backward->buffers[direction];
  char* dx = layer ? backward->between : backward->gradients->x;
  for (int stage = 0; dx && stage < pass->stage_count; stage++) {
    const Matrix* weights = &pass->stages[stage].matrices[INPUT];
    const Bulk bulk = {.rows = backward->tape->rows,
                       .depth = weights->gates * weights->units,
                       .columns = weights->depth,
                       .left = buffers->deltas + buffers->columns[stage].input,
                       .left_stride = buffers->delta_stride,
                       .right = weights->source,
                       .right_stride = (ptrdiff_t)weights->depth * network->element_size,
                       .targets = {{dx, 0, weights->depth}},
                       .target_rows = buffers->rows,
                       .adds = direction || stage};
    if (weights->depth)
      multiply_bulk(network, backward->division->input_product, &bulk, all->rank, all->size, all, scratch);
  }
}

// The transposed deltas [rows] at `offset`, times those of the tape's operands that the targets cover.
static Bulk weight_product(const Backward* backward, int pass, ptrdiff_t offset, int64_t rows, Target left,
                           Target right, void* sums) {
  const BackwardPass* buffers = &backward->buffers[pass % backward->network->directions];
  const Track* track = &backward->tape->tracks[pass];
  const int64_t first = left.count ? left.first : right.first;
  left.first -= first, right.first -= first;
  return (Bulk){.rows = rows,
                .depth = backward->tape->rows,
                .columns = left.count + right.count,
                .left = buffers->deltas + offset,
                .left_stride = buffers->delta_stride,
                .transposed = true,
                .right = track->operands + first * backward->network->element_size,
                .right_stride = track->operand_stride,
                .targets = {left, right},
                .sums = sums};
}

static void find_weight_gradients(const Backward* backward, int index, int rank, int size, Member* all, char* scratch) {
  const Pass* pass = &backward->network->passes[index];
  for (int i = 0; i < pass->stage_count; i++) {
    const Stage* stage = &pass->stages[i];
    void* const* wanted = backward->gradients->parameters;
    char *bias = address_of(stage->layout.biases[0], wanted), *constants = address_of(stage->layout.constants, wanted);
    const DeltaColumns columns = backward->buffers[index % backward->network->directions].columns[i];
    const int64_t units = stage->matrices[RECURRENT].units, gates = stage->equation->gates * units;
    const Target recurrent = {address_of(stage->layout.recurrent, wanted), operand_column(pass, i),
                              stage->matrices[RECURRENT].depth};
    const Target input = {address_of(stage->layout.input, wanted), h_width(pass), stage->matrices[INPUT].depth},
                 none = {0};
    Bulk products[3];
    int count = 0;
    if (stage->equation->reads_apart) {
      products[count++] = weight_product(backward, index, columns.recurrent, gates, recurrent, none, NULL);
      products[count++] = weight_product(backward, index, columns.input, gates, input, none, bias);
    } else {
      products[count++] =
          weight_product(backward, index, columns.input, gates, i ? input : recurrent, i ? recurrent : input, bias);
    }
    if (constants)
      products[count++] =
          weight_product(backward, index, columns.constants, stage->equation->constants * units, none, none, constants);
    for (const Bulk* bulk = products; bulk < products + count; bulk++)
      multiply_bulk(backward->network, backward->division->input_product, bulk, rank, size, all, scratch);
  }
}

// Biases that are summed have the same gradient.
static void copy_bias_gradients(const RkNetwork* network, void* const* gradients) {
  FOR_EACH_STAGE (network, stage)
    for (const RkPlace *first = stage->layout.biases, *other = first + 1; other < first + RK_MAX_BIASES; other++)
      if (other->gates)
        memcpy(address_of(*other, gradients), address_of(*first, gradients),
               (size_t)other->gates * stage->layout.units * network->element_size);
}

static bool all_arrive(Member* all) {
  arrive(all);
  wait_for_team(all);
  return member_continues(all);
}

static void work(void* context, int thread, int threads) {
  Backward* backward = context;
  const RkNetwork* network = backward->network;
  const RkDivision* division = backward->division;
  const int size = smaller(division->team_size, threads), team = thread / size;
  const int teams = smaller(division->teams, threads / size), directions = network->directions;
  char* scratch = backward->scratch + thread * backward->scratch_size;
  Member all = {.rank = thread,
                .size = threads,
                .arrivals = backward->arrivals,
                .cancelled = &backward->cancelled,
                .product = product_to_set_up(network, division),
                .interrupted = thread ? NULL : backward->tape->call.interrupted};
  member_enter(&all);
  Member member = all;
  member.rank = thread % size, member.size = size, member.arrivals += threads + team * size;
  for (int layer = network->layers - 1; layer >= 0; layer--) {
    pack_weights(backward, layer, &all);
    if (!all_arrive(&all)) break;
    for (int64_t number = team; team < teams && number < backward->groups.count * directions; number += teams)
      run_numbered_task(backward, layer, number, &member, scratch);
    if (!all_arrive(&all)) break;
    find_input_gradient(backward, layer, 0, &all, scratch);
    arrive(&all);
    const int ways = threads % directions ? 1 : directions;  // directions to different threads, if that is even
    for (int direction = thread % ways; backward->gradients->parameters && direction < directions; direction += ways)
      find_weight_gradients(backward, layer * directions + direction, thread / ways, threads / ways, &all, scratch);
    wait_for_team(&all);  // the second direction adds to rows that other threads wrote
    if (directions > 1) find_input_gradient(backward, layer, 1, &all, scratch);
  }
  if (member_continues(&all)) all_arrive(&all);  // OpenMP's own wait would not notice an interrupt
  member_leave(&all);
}

RkStatus rk_backward(const RkNetwork* network, const RkTape* tape, const RkGradients* gradients,
                     const RkDivision* division, int wanted_threads, int thread_limit) {
  if (!tape->rows) return RK_OK;
  Backward backward = {.tape = tape, .network = network, .gradients = gradients, .division = division};
  if (!make_groups(&backward.groups, &tape->call, division)) return RK_OUT_OF_MEMORY;
  const int threads = reserve_threads(wanted_threads, thread_limit, division->seconds);
  char* memory = borrow(place_memory(&backward, threads, NULL));
  if (memory) {
    place_memory(&backward, threads, memory);
    memset(backward.arrivals, 0, 2 * threads * sizeof(Counter));
    run_on_threads(work, &backward, threads, division->seconds);
    give_back(memory);
    if (gradients->parameters) copy_bias_gradients(network, gradients->parameters);
  }
  release_threads(threads);
  free_groups(&backward.groups);
  return !memory ? RK_OUT_OF_MEMORY : backward.cancelled ? RK_INTERRUPTED : RK_OK;
}
