// A few rows times weights that lie as their owner keeps them, [column][k]: too little work to repay packing.
#pragma once
#include "packing.h"

enum { DOT_COLUMNS = LANES < 4 ? LANES : 4, DOT_ROWS = VECTOR_REGISTERS / 8 };  // a tile of sums

RK_INLINE void add_dot_terms(int rows, value sums[][DOT_COLUMNS], const Multiplication* job, int first_row,
                             const real* const* weights, ptrdiff_t k, int terms) {
  FOR_UNROLLED (column, DOT_COLUMNS) {
    const value weight = load_lanes(weights[column] + k, terms);
    FOR_UNROLLED (row, rows) {
      const real* operand = (const real*)(job->operand + (first_row + row) * job->operand_stride);
      sums[row][column] += load_lanes(operand + k, terms) * weight;
    }
  }
}

RK_INLINE void dot_rows(int rows, const Multiplication* job, int first_row, const real* const* columns, value bias,
                        char* out) {
  const ptrdiff_t depth = job->matrix->depth;
  value squares[DOT_ROWS][LANES];
  for (int first = 0; first < LANES; first += DOT_COLUMNS) {
    const real* const* weights = columns + first;
    value sums[DOT_ROWS][DOT_COLUMNS];
    FOR_UNROLLED (row, rows)
      FOR_UNROLLED (column, DOT_COLUMNS) sums[row][column] = splat(0);
    ptrdiff_t k = 0;
    for (; k + LANES <= depth; k += LANES) add_dot_terms(rows, sums, job, first_row, weights, k, LANES);
    if (k < depth) add_dot_terms(rows, sums, job, first_row, weights, k, depth - k);
    FOR_UNROLLED (row, rows)
      FOR_UNROLLED (column, DOT_COLUMNS) squares[row][first + column] = sums[row][column];
  }
  for (int row = 0; row < rows; row++)
    *(value*)(out + (first_row + row) * job->out_stride) = bias + sum_each(squares[row]);
}

static void multiply_by_dots(const Multiplication* job) {
  const Matrix* matrix = job->matrix;
  const int first = job->first * matrix->panel_vectors;
  const int count = (job->last - 1) * matrix->panel_vectors + used_vectors(matrix, job->last - 1) - first;
  for (int visited = 0; visited < count; visited++) {
    const int index = job->backwards ? count - 1 - visited : visited;
    const real* columns[LANES];
    list_columns(matrix, first + index, columns);
    const value bias = matrix->bias ? ((const value*)matrix->bias)[first + index] : splat(0);
    char* out = job->out + index * sizeof(value);
    for (int row = 0; row < job->rows;) {
      const int left = job->rows - row;
      if (left >= DOT_ROWS) dot_rows(DOT_ROWS, job, row, columns, bias, out), row += DOT_ROWS;
      else if (left >= 2) dot_rows(2, job, row, columns, bias, out), row += 2;
      else dot_rows(1, job, row++, columns, bias, out);
    }
  }
}
