#include "network.h"

#include <stdlib.h>
#include <string.h>

#include "isa.h"
#include "memory.h"

static const Equation* equation_named(const Arithmetic* arithmetic, const char* name) {
  const Equation* equation = arithmetic->equations;
  while (equation->name && strcmp(equation->name, name)) equation++;
  return equation;
}

RkTraits rk_equation_traits(const char* name) {
  const Equation* equation = equation_named(arithmetic_for(RK_BASELINE, sizeof(float)), name);
  return (RkTraits){equation->gates, equation->uses_carry, equation->reads_apart};
}

static void describe_stage(Stage* stage, const RkStage* layout, const RkNetwork* network, void* const* parameters) {
  const Equation* equation = equation_named(network->arithmetic, layout->equation);
  Matrix matrix = {.element_size = network->element_size,
                   .lanes = network->arithmetic->lanes,
                   .gates = equation->gates,
                   .units = layout->units,
                   .panel_vectors = 4 - 4 % equation->gates};
  matrix.panels = divide_up(layout->units, panel_units(&matrix));
  stage->layout = *layout, stage->equation = equation;
  matrix.source = address_of(layout->recurrent, parameters), matrix.depth = layout->recurrent_depth;
  stage->matrices[RECURRENT] = matrix;
  matrix.source = address_of(layout->input, parameters), matrix.depth = layout->input_depth;
  stage->matrices[INPUT] = matrix;
}

// The bytes of `count` numbers for each unit, up to a whole number of panels.
static size_t vectors_size(const Stage* stage, int count) {
  const Matrix* matrix = &stage->matrices[RECURRENT];
  return round_up(panels_size(matrix, matrix->panels) / matrix->gates * count, CACHE_LINE);
}

static bool interleave_vectors(RkNetwork* network, void* const* parameters) {
  size_t size = 0;
  FOR_EACH_STAGE (network, stage)
    size += vectors_size(stage, stage->equation->gates) + vectors_size(stage, stage->equation->constants);
  char* next = network->vectors = allocate(size);
  if (!next) return false;
  memset(next, 0, size);
  FOR_EACH_STAGE (network, stage) {
    const RkStage* layout = &stage->layout;
    const int gates = stage->equation->gates, constants = stage->equation->constants;
    char* bias = take(&next, vectors_size(stage, gates));
    stage->matrices[INPUT].bias = bias, stage->constants = take(&next, vectors_size(stage, constants));
    for (const RkPlace* place = layout->biases; place < layout->biases + RK_MAX_BIASES; place++)
      network->arithmetic->interleave(bias, gates, address_of(*place, parameters), place->gates, layout->units);
    network->arithmetic->interleave(stage->constants, constants, address_of(layout->constants, parameters),
                                    layout->constants.gates, layout->units);
  }
  return true;
}

RkNetwork* rk_network_create(RkIsa isa, int element_size, int layers, int directions, const RkPass* passes,
                             const void* const* parameters) {
  RkNetwork* network = calloc(1, sizeof(RkNetwork) + sizeof(Pass) * layers * directions);
  if (!network) return NULL;
  const Arithmetic* arithmetic = arithmetic_for(isa, element_size);
  network->element_size = element_size, network->layers = layers, network->directions = directions;
  network->arithmetic = arithmetic;
  network->products[RK_BLAS_PRODUCT] = &blas_product;
  network->products[RK_VECTOR_PRODUCT] = arithmetic->vector_product;
  network->products[RK_IN_PLACE_PRODUCT] = arithmetic->in_place_product;
  network->products[RK_TILE_PRODUCT] = tile_product_for(isa);
  for (int i = 0; i < layers * directions; i++) {
    Pass* pass = &network->passes[i];
    pass->stage_count = passes[i].stage_count, pass->reverse = passes[i].reverse, pass->variant = passes[i].variant;
    for (int stage = 0; stage < pass->stage_count; stage++)
      describe_stage(&pass->stages[stage], &passes[i].stages[stage], network, (void* const*)parameters);
  }
  if (interleave_vectors(network, (void* const*)parameters)) return network;
  rk_network_destroy(network);
  return NULL;
}

void rk_network_destroy(RkNetwork* network) {
  if (!network) return;
  free(network->vectors);
  for (Role role = 0; role < ROLES; role++)
    for (int kind = 0; kind < RK_PRODUCT_KINDS; kind++) free(network->packed[role][kind]);
  free(network);
}

static bool pack_all(RkNetwork* network, Role role, RkProductKind kind) {
  if (!needs_packing(network, role, kind)) return true;
  const Product* product = network->products[kind];
  size_t size = 0;
  FOR_EACH_STAGE (network, stage) size += round_up(product->packed_size(&stage->matrices[role]), CACHE_LINE);
  char* next = network->packed[role][kind] = allocate(size);
  if (!next) return false;
  FOR_EACH_STAGE (network, stage) {
    Matrix* matrix = &stage->matrices[role];
    if (matrix->depth) product->pack(matrix, 0, matrix->panels, next);
    matrix->packed[kind] = next;
    next += round_up(product->packed_size(matrix), CACHE_LINE);
  }
  return true;
}

RkStatus rk_network_prepare(RkNetwork* network, const RkDivision* division) {
  const bool stands_in = division->recurrent_product == RK_TILE_PRODUCT && division->tile_rows > 1;
  const bool packed = pack_all(network, INPUT, division->input_product) &&
                      pack_all(network, RECURRENT, division->recurrent_product) &&
                      (!stands_in || pack_all(network, RECURRENT, RK_VECTOR_PRODUCT));
  return packed ? RK_OK : RK_OUT_OF_MEMORY;
}
