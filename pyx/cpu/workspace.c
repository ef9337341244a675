#include "workspace.h"

#include "memory.h"

// Members never write to the same cache line of the state.
static int panels_per_line(const Matrix* matrix) {
  return divide_up(CACHE_LINE, panel_units(matrix) * matrix->element_size);
}

Slice member_slice(const Matrix* matrix, const Member* member) {
  const int64_t grain = panels_per_line(matrix), grains = divide_up(matrix->panels, grain), units = panel_units(matrix);
  const int first = smaller(divide_up(grains * member->rank, member->size) * grain, matrix->panels);
  const int last = smaller(divide_up(grains * (member->rank + 1), member->size) * grain, matrix->panels);
  return (Slice){first, last, smaller(first * units, matrix->units), smaller(last * units, matrix->units)};
}

// The bytes of each panel that a call has to pack itself.
static size_t unpacked_panel_size(const RkNetwork* network, const RkDivision* division, const Stage* stage, Role role) {
  const RkProductKind kind = product_for(division, role);
  const Matrix* matrix = &stage->matrices[role];
  return needs_packing(network, role, kind) ? network->products[kind]->packed_size(matrix) / matrix->panels : 0;
}

// Room for the members' shares of one pass, however it is split among up to `team_size` of them.
static size_t weights_size(const RkNetwork* network, const RkDivision* division, const Pass* pass, int team_size) {
  size_t size = 0;
  for (const Stage* stage = pass->stages; stage < pass->stages + pass->stage_count; stage++)
    for (Role role = 0; role < ROLES; role++) {
      const size_t panel = unpacked_panel_size(network, division, stage, role);
      if (panel)
        size += (stage->matrices->panels + team_size * panels_per_line(stage->matrices)) * panel +
                2 * team_size * CACHE_LINE;
    }
  return round_up(size, CACHE_LINE);
}

Pass packed_for_member(const RkNetwork* network, const Pass* pass, const RkDivision* division, const Member* member,
                       Workspace* workspace) {
  Pass own = *pass;
  char* next = workspace->weights;
  for (Stage* stage = own.stages; stage < own.stages + own.stage_count; stage++)
    for (Role role = 0; role < ROLES; role++) {
      const size_t panel = unpacked_panel_size(network, division, stage, role);
      if (!panel) continue;
      const RkProductKind kind = product_for(division, role);
      Matrix* matrix = &stage->matrices[role];
      const Slice slice = member_slice(matrix, member);
      char* packed = (char*)take(&next, round_up((slice.last - slice.first) * panel, CACHE_LINE)) - slice.first * panel;
      if (workspace->packed_pass != pass) network->products[kind]->pack(matrix, slice.first, slice.last, packed);
      matrix->packed[kind] = packed;
    }
  workspace->packed_pass = pass;
  return own;
}

ScratchSizes scratch_sizes(const RkNetwork* network, const RkCall* call, const RkDivision* division, int sequences,
                           int team_size) {
  ScratchSizes sizes = {.chunk_rows = larger(sequences, smaller(division->chunk_rows, sequences * call->steps))};
  const int64_t group_rows = round_up(sequences, ROW_TILE), chunk_rows = round_up(sizes.chunk_rows, ROW_TILE);
  const int last_pass = network->layers * network->directions - 1;  // all layers but the first have its widths
  for (int stage = 0; stage < network->passes->stage_count; stage++) {
    const Matrix* matrix = &network->passes->stages[stage].matrices[RECURRENT];
    const int64_t panel = panel_columns(matrix) * matrix->element_size;
    const int64_t uneven_share = panels_per_line(matrix) * panel + 3 * CACHE_LINE;
    sizes.state_stride = larger(sizes.state_stride, row_stride(matrix->panels * panel / matrix->gates));
    sizes.zeros = larger(sizes.zeros, round_up(matrix->panels * panel, CACHE_LINE));
    const size_t products = round_up(matrix->panels * panel + team_size * uneven_share, CACHE_LINE);  // of a row
    sizes.inputs[stage] = chunk_rows * products;
    sizes.recurrents = larger(sizes.recurrents, group_rows * products);
    sizes.team += sizes.inputs[stage];
    sizes.operand =
        larger(sizes.operand, group_rows * operand_row_size(network->products[division->recurrent_product], matrix));
  }
  const Product* input = network->products[division->input_product];
  sizes.x = chunk_rows * larger(operand_row_size(input, &network->passes->stages->matrices[INPUT]),
                                operand_row_size(input, &network->passes[last_pass].stages->matrices[INPUT]));
  sizes.state = sequences * sizes.state_stride;
  sizes.rows = chunk_rows * sizeof(int64_t);
  sizes.weights = larger(weights_size(network, division, network->passes, team_size),
                         weights_size(network, division, &network->passes[last_pass], team_size));
  sizes.team += 4 * sizes.state + sizes.weights + sizes.recurrents +
                team_size * (sizes.x + sizes.operand + sizes.zeros + sizes.rows);
  return sizes;
}

// Takes `size` bytes for the team, and returns the member's equal share of them.
static void* own_part(char** next, size_t size, const Member* member) {
  return (char*)take(next, size) + member->rank * (size / member->size / CACHE_LINE * CACHE_LINE);
}

Workspace member_workspace(const ScratchSizes* sizes, const Member* member, char* next, char* state) {
  Workspace workspace = {.chunk_rows = sizes->chunk_rows, .state_stride = sizes->state_stride};
  workspace.h[0] = take(&state, sizes->state), workspace.h[1] = take(&state, sizes->state);
  workspace.between = take(&state, sizes->state), workspace.carry = take(&state, sizes->state);
  next += 4 * sizes->state;
  workspace.rows = own_part(&next, member->size * sizes->rows, member);
  workspace.zeros = own_part(&next, member->size * sizes->zeros, member);
  workspace.x = own_part(&next, member->size * sizes->x, member);
  workspace.operand = own_part(&next, member->size * sizes->operand, member);
  workspace.recurrents = own_part(&next, sizes->recurrents, member);
  for (int stage = 0; stage < RK_MAX_STAGES; stage++)
    workspace.inputs[stage] = own_part(&next, sizes->inputs[stage], member);
  workspace.weights = own_part(&next, sizes->weights, member);
  return workspace;
}
