// One call: its memory, its one parallel region, and which team takes which task.
#include <string.h>

#include "memory.h"
#include "task.h"
#include "threads.h"

typedef struct {
  const RkNetwork* network;
  const RkCall* call;
  const RkDivision* division;
  Groups groups;
  int team_size;
  ScratchSizes sizes;
  int64_t tasks;  // numbered by layer, then group, then direction: each depends only on earlier ones
  Counter *arrivals, *next_task;
  _Atomic int64_t* progress;     // [tasks]
  char *team_scratch, *other_y;  // layers write to y and other_y in turn, ending on y
  atomic_bool cancelled;
} Forward;

static void zero_padding(const Forward* forward, int64_t first, int64_t last, int every) {
  const RkCall* call = forward->call;
  char* const outputs[] = {call->y, call->cells};
  for (int part = 0; !call->offsets && !call->step_offsets && part < 2 && outputs[part]; part++) {
    const size_t size = forward->network->directions * state_size(forward->network, part);
    for (int64_t i = first; i < last; i += every) {
      const Sequence* sequence = &forward->groups.sequences[i];
      for (int64_t step = sequence->length; step < call->steps; step++)
        memset(outputs[part] + (sequence->start + step * call->step_stride) * size, 0, size);
    }
  }
}

static void finish_empty_sequences(const Forward* forward) {
  const RkCall* call = forward->call;
  const int64_t first = forward->groups.bounds[forward->groups.count];
  zero_padding(forward, first, call->sequences, 1);
  for (int64_t i = first; i < call->sequences; i++)
    for (int part = 0; part < 2 && call->final[part]; part++)
      for (int64_t pass = 0; pass < forward->network->layers * forward->network->directions; pass++) {
        const size_t size = state_size(forward->network, part),
                     at = (pass * call->sequences + forward->groups.sequences[i].index) * size;
        if (call->initial[part]) memcpy((char*)call->final[part] + at, (const char*)call->initial[part] + at, size);
        else memset((char*)call->final[part] + at, 0, size);
      }
}

static void run_numbered_task(const Forward* forward, int64_t number, int leg, int legs, Member* member,
                              Workspace* workspace) {
  const RkNetwork* network = forward->network;
  const RkCall* call = forward->call;
  const int64_t per_layer = forward->groups.count * network->directions, layer = number / per_layer;
  const int64_t direction = number % network->directions, pass = layer * network->directions + direction;
  const int64_t* bounds = &forward->groups.bounds[number % per_layer / network->directions];
  char* const outputs[] = {call->y, forward->other_y};
  const int above = network->layers - 1 - layer;
  const Pass packed = packed_for_member(network, &network->passes[pass], forward->division, member, workspace);
  Task task = {
      .network = network,
      .call = call,
      .division = forward->division,
      .pass = &packed,
      .sequences = forward->groups.sequences + bounds[0],
      .count = bounds[1] - bounds[0],
      .x = layer ? outputs[(above + 1) % 2] : call->x,
      .y = outputs[above % 2] + direction * state_size(network, 0),
      .cells = call->cells && !above ? (char*)call->cells + direction * state_size(network, 1) : NULL,
      .progress = &forward->progress[number],
      .below = layer ? &forward->progress[number - direction - per_layer] : NULL,
      .track = call->tape ? &call->tape->tracks[pass] : NULL,
      .position = bounds[0],
      .leg = leg,
      .legs = legs,
  };
  for (int part = 0; part < 2 && call->final[part]; part++) {
    const size_t at = pass * call->sequences * state_size(network, part);
    task.initial[part] = call->initial[part] ? (const char*)call->initial[part] + at : NULL;
    task.final[part] = (char*)call->final[part] + at;
  }
  run_task(&task, member, workspace);
  if (!above && leg == legs - 1)
    zero_padding(forward, bounds[0] + direction * member->size + member->rank, bounds[1],
                 network->directions * member->size);
}

// OpenMP may grant fewer threads than were asked for, so teams are formed here.
static void work(void* context, int thread, int threads) {
  Forward* forward = context;
  const RkDivision* division = forward->division;
  const int size = smaller(forward->team_size, threads), team = thread / size;
  const int legs = smaller(division->relay, threads / size), relay = team / legs, relays = threads / size / legs;
  if (relay >= relays) return;
  Member member = {
      .rank = thread % size,
      .size = size,
      .arrivals = forward->arrivals + team * size,
      .cancelled = &forward->cancelled,
      .product = product_to_set_up(forward->network, division),
      .interrupted = thread ? NULL : forward->call->interrupted,
  };
  Workspace workspace = member_workspace(&forward->sizes, &member, forward->team_scratch + team * forward->sizes.team,
                                         forward->team_scratch + relay * legs * forward->sizes.team);
  member_enter(&member);
  // A team's first task is always the same, so that a repeated call finds its weights in that core's cache. After
  // it, lone threads take what is next, which evens out cores of unequal speed; larger teams take turns.
  for (int64_t number = relay; number < forward->tasks && member_continues(&member);
       number = relays + (size * legs > 1 ? number : atomic_fetch_add(&forward->next_task->value, 1)))
    run_numbered_task(forward, number, team % legs, legs, &member, &workspace);
  // OpenMP's own wait, at the end of the region, would not notice an interrupt.
  const int64_t per_layer = forward->groups.count * forward->network->directions;
  for (int64_t i = 0; member.interrupted && relays > 1 && i < per_layer; i++) {
    const int64_t steps = forward->groups.sequences[forward->groups.bounds[i / forward->network->directions]].length;
    wait_until(&member, &forward->progress[forward->tasks - per_layer + i], steps * size);
  }
  member_leave(&member);
}

static RkStatus run_tasks(Forward* forward, int threads) {
  const RkNetwork* network = forward->network;
  forward->team_size = smaller(forward->division->team_size, threads);
  forward->sizes =
      scratch_sizes(network, forward->call, forward->division, forward->groups.largest, forward->team_size);
  const size_t counters = (threads + 1) * sizeof(Counter) + round_up(forward->tasks * sizeof(int64_t), sizeof(Counter));
  const size_t teams = threads / forward->team_size * forward->sizes.team;
  const size_t other_y = network->layers > 1 ? forward->call->rows * network->directions * state_size(network, 0) : 0;
  char* scratch = borrow(counters + teams + other_y);
  if (!scratch) return RK_OUT_OF_MEMORY;
  memset(scratch, 0, counters);
  forward->arrivals = (Counter*)scratch, forward->next_task = forward->arrivals + threads;
  forward->progress = &forward->next_task[1].value;
  forward->team_scratch = scratch + counters, forward->other_y = scratch + counters + teams;
  run_on_threads(work, forward, threads, forward->division->seconds);
  give_back(scratch);
  return forward->cancelled ? RK_INTERRUPTED : RK_OK;
}

RkStatus rk_forward(const RkNetwork* network, const RkCall* call, const RkDivision* division, int thread_limit) {
  Forward forward = {.network = network, .call = call, .division = division};
  if (!make_groups(&forward.groups, call, division)) return RK_OUT_OF_MEMORY;
  finish_empty_sequences(&forward);
  forward.tasks = forward.groups.count * network->layers * network->directions;
  RkStatus status = RK_OK;
  if (forward.tasks) {
    const int wanted = smaller(division->teams, forward.tasks) * division->relay * division->team_size;
    const int threads = reserve_threads(wanted, thread_limit, division->seconds);
    status = run_tasks(&forward, threads);
    release_threads(threads);
  }
  free_groups(&forward.groups);
  return status;
}
