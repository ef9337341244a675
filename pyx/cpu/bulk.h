// Large products of two plain matrices, packed a block at a time: the gradients of the weights and of the input.
#pragma once
#include "network.h"
#include "team.h"

typedef struct {  // the result's columns [first, first + count) are this dense array
  char* array;
  int64_t first, count;
} Target;

typedef struct {  // targets = left * right, [rows][depth] by [depth][columns]
  int64_t rows, depth, columns;
  const char *left, *right;
  ptrdiff_t left_stride, right_stride;
  bool transposed;  // left is stored as [depth][rows], and may be read up to a vector past the end of a row
  Target targets[2];
  const int64_t* target_rows;  // where each row of the result goes, or NULL if they stay in order
  bool adds;                   // to what the targets hold
  char* sums;                  // [rows]: the sum of each row of a transposed left, or NULL
} Bulk;

// A Matrix that Product.pack_transposed can fill from `source` [depth][units].
Matrix transposed_matrix(const RkNetwork* network, RkProductKind kind, const char* source, ptrdiff_t stride, int depth,
                         int units);

size_t bulk_scratch_size(const RkNetwork* network, RkProductKind kind);

// Does share `rank` of `size`. No element is shared, and each is summed in the same order however many shares
// there are. Products of the same rows and columns are shared out alike.
void multiply_bulk(const RkNetwork* network, RkProductKind kind, const Bulk* bulk, int rank, int size, Member* member,
                   char* scratch);
