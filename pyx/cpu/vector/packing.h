// The vector product's layout of weights: [panel][k][vector], which is read in one stream.
#pragma once
#include "cpu/arithmetic.h"
#include "squares.h"

static size_t packed_size(const Matrix* matrix) {
  return (size_t)matrix->panels * matrix->panel_vectors * matrix->depth * sizeof(value);
}

// The weights of a vector of columns, which lie `depth` apart, and how many of those columns are not filling.
typedef struct {
  const real* first;
  ptrdiff_t count;
} Columns;

RK_INLINE Columns columns_of(const Matrix* matrix, int vector) {
  const ptrdiff_t gate = vector % matrix->gates, unit = vector / matrix->gates * LANES;
  if (unit >= matrix->units) return (Columns){(const real*)matrix->source, 0};
  return (Columns){(const real*)matrix->source + (gate * matrix->units + unit) * matrix->depth,
                   smaller(matrix->units - unit, LANES)};
}

RK_INLINE void pack_square(value* target, ptrdiff_t vectors, const real* source, ptrdiff_t depth, int columns,
                           int terms) {
  value square[LANES];
  FOR_UNROLLED (i, LANES) square[i] = i < columns ? load_lanes(source + i * depth, terms) : splat(0);
  transpose_square(square);
  FOR_UNROLLED (i, LANES)
    if (i < terms) target[i * vectors] = square[i];
}

// Packs the terms [first, last) of one panel.
static void pack_terms(const Matrix* matrix, int panel, int first, int last, value* packed) {
  const ptrdiff_t vectors = matrix->panel_vectors, depth = matrix->depth;
  for (int v = 0; v < vectors; v++) {
    const Columns columns = columns_of(matrix, panel * vectors + v);
    value* target = packed + v;
    int k = first;
    const char* ahead = (const char*)columns_of(matrix, panel * vectors + v + 1).first;
    for (; columns.count == LANES && k + LANES <= last; k += LANES, target += LANES * vectors) {
      FOR_UNROLLED (line, LANES * VECTOR_BYTES / CACHE_LINE)  // the next columns, in the order in which they lie
        if (last - first == depth) __builtin_prefetch(ahead + k * VECTOR_BYTES + line * CACHE_LINE, 0, 2);
      pack_square(target, vectors, columns.first + k, depth, LANES, LANES);
    }
    for (; k < last; k += LANES, target += LANES * vectors)
      pack_square(target, vectors, columns.first + k, depth, columns.count, smaller(last - k, LANES));
  }
}

static void pack(const Matrix* matrix, int first, int last, char* packed) {
  for (ptrdiff_t panel = first; panel < last; panel++)
    pack_terms(matrix, panel, 0, matrix->depth, (value*)packed + panel * matrix->depth * matrix->panel_vectors);
}

static void pack_transposed(const Matrix* matrix, int first, int last, char* packed) {
  const ptrdiff_t vectors = matrix->panel_vectors, depth = matrix->depth, stride = matrix->transposed_stride;
  for (ptrdiff_t start = 0; start < depth; start += 8)  // a few rows at a time: each is read as one stream
    for (ptrdiff_t panel = first; panel < last; panel++)
      for (ptrdiff_t k = start; k < smaller(start + 8, depth); k++)
        for (ptrdiff_t v = 0, unit = panel * vectors * LANES; v < vectors; v++, unit += LANES)
          ((value*)packed)[(panel * depth + k) * vectors + v] =
              load_lanes((const real*)(matrix->source + k * stride) + unit, larger(matrix->units - unit, 0));
}
