// The vector product's layout of weights: [panel][k][vector], which is read in one stream. The last panel has only
// its used vectors.
#pragma once
#include "cpu/arithmetic.h"
#include "squares.h"

static size_t packed_size(const Matrix* matrix) {
  return (size_t)matrix->panels * matrix->panel_vectors * matrix->depth * sizeof(value);
}

// Where the weights of a vector's first column start; the other columns' follow. NULL for the last, short units.
RK_INLINE const real* whole_columns(const Matrix* matrix, int vector) {
  const ptrdiff_t gate = vector % matrix->gates, unit = vector / matrix->gates * LANES;
  return unit + LANES <= matrix->units ? (const real*)matrix->source + (gate * matrix->units + unit) * matrix->depth
                                       : NULL;
}

// The same for each column of any used vector. Filling repeats the first column, as nothing reads its products.
RK_INLINE void list_columns(const Matrix* matrix, int vector, const real* columns[LANES]) {
  const real* whole = whole_columns(matrix, vector);
  if (whole) {
    FOR_UNROLLED (lane, LANES) columns[lane] = whole + (ptrdiff_t)lane * matrix->depth;
    return;
  }
  const int first = matrix->units / LANES * LANES, width = matrix->units - first;
  const int start = vector * LANES - first * matrix->gates;
  for (int lane = 0, gate = start / width, unit = start % width; lane < LANES; lane++) {
    const ptrdiff_t row = gate < matrix->gates ? gate * matrix->units + first + unit : 0;
    columns[lane] = (const real*)matrix->source + row * matrix->depth;
    if (++unit == width) unit = 0, gate++;
  }
}

RK_INLINE void pack_square(value* target, ptrdiff_t vectors, const real* const* columns, ptrdiff_t k, int terms) {
  value square[LANES];
  FOR_UNROLLED (i, LANES) square[i] = load_lanes(columns[i] + k, terms);
  transpose_square(square);
  FOR_UNROLLED (i, LANES)
    if (i < terms) target[i * vectors] = square[i];
}

// Packs the terms [first, last) of one panel.
static void pack_terms(const Matrix* matrix, int panel, int first, int last, value* packed) {
  const ptrdiff_t vectors = used_vectors(matrix, panel);
  for (int v = 0, vector = panel * matrix->panel_vectors; v < vectors; v++, vector++) {
    const real* columns[LANES];
    list_columns(matrix, vector, columns);
    const char* ahead = last - first == matrix->depth ? (const char*)whole_columns(matrix, vector + 1) : NULL;
    value* target = packed + v;
    ptrdiff_t k = first;
    for (; k + LANES <= last; k += LANES, target += LANES * vectors) {
      FOR_UNROLLED (line, LANES * VECTOR_BYTES / CACHE_LINE)  // the next columns, in the order in which they lie
        if (ahead) __builtin_prefetch(ahead + k * VECTOR_BYTES + line * CACHE_LINE, 0, 2);
      pack_square(target, vectors, columns, k, LANES);
    }
    if (k < last) pack_square(target, vectors, columns, k, last - k);
  }
}

static void pack(const Matrix* matrix, int first, int last, char* packed) {
  for (ptrdiff_t panel = first; panel < last; panel++)
    pack_terms(matrix, panel, 0, matrix->depth, (value*)packed + panel * matrix->depth * matrix->panel_vectors);
}

static void pack_transposed(const Matrix* matrix, int first, int last, char* packed) {
  const ptrdiff_t depth = matrix->depth, stride = matrix->transposed_stride,
                  last_vectors = used_vectors(matrix, last - 1);
  for (ptrdiff_t start = 0; start < depth; start += 8)  // a few rows at a time: each is read as one stream
    for (ptrdiff_t panel = first; panel < last; panel++) {
      const ptrdiff_t vectors = panel == last - 1 ? last_vectors : matrix->panel_vectors;
      value* target = (value*)packed + panel * depth * matrix->panel_vectors + start * vectors;
      for (ptrdiff_t k = start; k < smaller(start + 8, depth); k++)
        for (ptrdiff_t v = 0, unit = panel * matrix->panel_vectors * LANES; v < vectors; v++, unit += LANES) {
          const char* source = matrix->source + k * stride + unit * sizeof(real);
          __builtin_prefetch(source + 8 * stride, 0, 2);  // the streams are too short for the processor to notice
          *target++ = load_lanes((const real*)source, matrix->units - unit);
        }
    }
}
