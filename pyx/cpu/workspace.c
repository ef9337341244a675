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
    sizes.products =
        larger(sizes.products, chunk_rows * round_up(matrix->panels * panel + team_size * uneven_share, CACHE_LINE));
    sizes.operand =
        larger(sizes.operand, group_rows * operand_row_size(network->products[division->recurrent_product], matrix));
  }
  const Product* input = network->products[division->input_product];
  sizes.x = chunk_rows * larger(operand_row_size(input, &network->passes->stages->matrices[INPUT]),
                                operand_row_size(input, &network->passes[last_pass].stages->matrices[INPUT]));
  sizes.state = sequences * sizes.state_stride;
  sizes.rows = chunk_rows * sizeof(int64_t);
  sizes.team = 4 * sizes.state + (RK_MAX_STAGES + 1) * sizes.products +
               team_size * (sizes.x + sizes.operand + sizes.zeros + sizes.rows);
  return sizes;
}

Workspace member_workspace(const ScratchSizes* sizes, const Member* member, char* next) {
  Workspace workspace = {.chunk_rows = sizes->chunk_rows, .state_stride = sizes->state_stride};
  workspace.h[0] = take(&next, sizes->state), workspace.h[1] = take(&next, sizes->state);
  workspace.between = take(&next, sizes->state), workspace.carry = take(&next, sizes->state);
  const size_t products = sizes->products / member->size / CACHE_LINE * CACHE_LINE;
  next += member->rank * ((RK_MAX_STAGES + 1) * products + sizes->x + sizes->operand + sizes->zeros + sizes->rows);
  workspace.rows = take(&next, sizes->rows), workspace.zeros = take(&next, sizes->zeros);
  workspace.x = take(&next, sizes->x), workspace.operand = take(&next, sizes->operand);
  workspace.recurrents = take(&next, products);
  for (int stage = 0; stage < RK_MAX_STAGES; stage++) workspace.inputs[stage] = take(&next, products);
  return workspace;
}
