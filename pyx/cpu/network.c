#include "network.h"

#include <stdlib.h>
#include <string.h>

#include "isa.h"
#include "memory.h"

// source [count][units] as [vector of units][count][lane], with zeros up to a whole number of panels.
static char* interleaved(const Matrix* matrix, const void* source, int count) {
  Matrix row = *matrix;
  row.source = source, row.gates = count, row.depth = 1;
  const size_t size = matrix->element_size, columns = (size_t)matrix->panels * panel_units(matrix) * count;
  char* target = allocate(columns * size);
  if (!target) return NULL;
  memset(target, 0, columns * size);
  for (size_t column = 0; source && column < columns; column++)
    if (source_column(&row, column)) memcpy(target + column * size, source_column(&row, column), size);
  return target;
}

static bool build_stage(Stage* stage, const RkStage* given, const Arithmetic* arithmetic, int element_size) {
  const Equation* equation = arithmetic->equations;
  while (strcmp(equation->name, given->equation)) equation++;
  Matrix matrix = {
      .element_size = element_size, .lanes = arithmetic->lanes, .gates = equation->gates, .units = given->units};
  matrix.panel_vectors = 4 - 4 % equation->gates;
  matrix.panels = divide_up(given->units, panel_units(&matrix));
  stage->equation = equation, stage->has_constants = given->constants;
  stage->bias = interleaved(&matrix, given->bias, equation->gates);
  stage->constants = interleaved(&matrix, given->constants, equation->constants);
  matrix.source = given->recurrent, matrix.depth = given->recurrent_depth;
  stage->matrices[RECURRENT] = matrix;
  matrix.source = given->input, matrix.depth = given->input_depth, matrix.bias = stage->bias;
  stage->matrices[INPUT] = matrix;
  return stage->bias && stage->constants;
}

RkNetwork* rk_network_create(RkIsa isa, int element_size, int layers, int directions, const RkPass* passes) {
  RkNetwork* network = calloc(1, sizeof(RkNetwork) + sizeof(Pass) * layers * directions);
  if (!network) return NULL;
  const Arithmetic* arithmetic = arithmetic_for(isa, element_size);
  network->element_size = element_size, network->layers = layers, network->directions = directions;
  network->arithmetic = arithmetic;
  network->products[RK_BLAS_PRODUCT] = &blas_product;
  network->products[RK_VECTOR_PRODUCT] = arithmetic->vector_product;
  network->products[RK_TILE_PRODUCT] = tile_product_for(isa);
  for (int i = 0; i < layers * directions; i++) {
    Pass* pass = &network->passes[i];
    pass->stage_count = passes[i].stage_count, pass->reverse = passes[i].reverse, pass->variant = passes[i].variant;
    for (int stage = 0; stage < pass->stage_count; stage++)
      if (!build_stage(&pass->stages[stage], &passes[i].stages[stage], arithmetic, element_size)) {
        rk_network_destroy(network);
        return NULL;
      }
  }
  return network;
}

#define FOR_EACH_STAGE(network, stage)                                                                       \
  for (Pass* pass = network->passes; pass < network->passes + network->layers * network->directions; pass++) \
    for (Stage* stage = pass->stages; stage < pass->stages + pass->stage_count; stage++)

void rk_network_destroy(RkNetwork* network) {
  if (!network) return;
  FOR_EACH_STAGE (network, stage) free(stage->bias), free(stage->constants);
  for (Role role = 0; role < ROLES; role++)
    for (int kind = 0; kind < RK_PRODUCT_KINDS; kind++) free(network->packed[role][kind]);
  free(network);
}

static bool pack_all(RkNetwork* network, Role role, RkProductKind kind) {
  if (network->packed[role][kind]) return true;
  const Product* product = network->products[kind];
  size_t size = 0;
  FOR_EACH_STAGE (network, stage) size += round_up(product->packed_size(&stage->matrices[role]), CACHE_LINE);
  char* next = network->packed[role][kind] = allocate(size);
  if (!next) return false;
  FOR_EACH_STAGE (network, stage) {
    Matrix* matrix = &stage->matrices[role];
    if (matrix->depth) product->pack(matrix, next);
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
