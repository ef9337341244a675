// The product on vector registers, a tile of rows and one panel at a time.
#pragma once
#include "dot_products.h"

enum {
  // Sums run over this many terms before joining the total. That keeps a block of weights in the L1 cache for all
  // rows, and rounding errors from growing with the depth.
  BLOCK_DEPTH = 128,
// Three quarters of the registers accumulate. Without fused multiply-adds the products need registers too.
#if defined(__SSE2__) && !defined(__FMA__)
  ACCUMULATORS = 9,
#else
  ACCUMULATORS = VECTOR_REGISTERS * 3 / 4,
#endif
  MAX_TILE_ROWS = 8,
};

typedef struct {  // out = base + operand * weights, for one panel and at most BLOCK_DEPTH terms
  int depth;
  const value* weights;
  const char *operand, *base;  // base may be NULL, or out
  char* out;
  ptrdiff_t operand_stride, base_stride, out_stride;
  const char* ahead;  // the next block of weights, of which each tile prefetches its share
  ptrdiff_t ahead_step;
  bool from_memory;
} Block;

// One term's share of the next block, from as many places as it has vectors: a core fetches more from memory that way.
RK_INLINE void prefetch_apart(int vectors, const char* ahead, ptrdiff_t depth, ptrdiff_t k) {
  FOR_UNROLLED (v, vectors) __builtin_prefetch(ahead + (v * depth + k) * sizeof(value), 0, 2);
}

RK_INLINE void add_term(int rows, int vectors, value sums[][4], const real* const* operand, const value* weights,
                        int k) {
  if (rows >= vectors) {  // hold the shorter side of the outer product in registers
    FOR_UNROLLED (row, rows)
      FOR_UNROLLED (v, vectors) sums[row][v] += operand[row][k] * weights[v];
  } else {
    FOR_UNROLLED (v, vectors) {
      value weight = weights[v];
      if (rows > 1) keep_in_register(weight);  // or GCC loads it again for each row
      FOR_UNROLLED (row, rows) sums[row][v] += operand[row][k] * weight;
    }
  }
}

RK_INLINE void multiply_tile(int rows, int vectors, const Block* block, int first_row, const char* ahead) {
  const real* operand[MAX_TILE_ROWS];
  value sums[MAX_TILE_ROWS][4];
  FOR_UNROLLED (row, MAX_TILE_ROWS) {
    if (row < rows) operand[row] = (const real*)(block->operand + (first_row + row) * block->operand_stride);
    FOR_UNROLLED (v, vectors) sums[row][v] = splat(0);
  }
  const value* weights = block->weights;
  const ptrdiff_t depth = block->depth, step = block->ahead_step;
  const char* const next = ahead;
  const bool from_memory = block->from_memory;
  ptrdiff_t k = 0;
  if (rows == 1) {  // two chains of sums, as one alone would wait on its own latency
    for (; k + 1 < depth; k += 2, weights += 2 * vectors) {
      if (from_memory) prefetch_apart(vectors, next, depth, k), prefetch_apart(vectors, next, depth, k + 1);
      add_term(1, vectors, sums, operand, weights, k);
      add_term(1, vectors, sums + 1, operand, weights + vectors, k + 1);
    }
    FOR_UNROLLED (v, vectors) sums[0][v] += sums[1][v];
  }
#pragma GCC unroll 2
  for (; k < depth; k++, weights += vectors, ahead += 2 * step) {
    if (rows * vectors * 2 > ACCUMULATORS) {  // smaller tiles have no load slots to spare, unless they wait for memory
      __builtin_prefetch(ahead, 0, 2);
      if (VECTOR_BYTES == 64) __builtin_prefetch(ahead + step, 0, 2);
    } else if (from_memory) {
      prefetch_apart(vectors, next, depth, k);
    }
    add_term(rows, vectors, sums, operand, weights, k);
  }
  char* out = block->out + first_row * block->out_stride;
  const ptrdiff_t out_stride = block->out_stride, base_stride = block->base_stride;
  if (block->base) {
    const char* base = block->base + first_row * base_stride;
    FOR_UNROLLED (row, rows)
      FOR_UNROLLED (v, vectors) sums[row][v] += ((const value*)(base + row * base_stride))[v];
  }
  FOR_UNROLLED (row, rows)
    FOR_UNROLLED (v, vectors) ((value*)(out + row * out_stride))[v] = sums[row][v];
}

// Where the weights that follow a panel's block lie, from `offset` bytes into them on.
RK_INLINE const char* ahead_of(int vectors, const Multiplication* job, bool in_place, int panel, ptrdiff_t k,
                               ptrdiff_t offset) {
  const Matrix* matrix = job->matrix;
  const ptrdiff_t width = vectors * sizeof(value), vector_size = matrix->depth * sizeof(value);
  const int next = job->backwards ? larger(panel - 1, 0) : panel + 1;
  if (in_place) {  // the next panel, of which each vector is in one piece
    const ptrdiff_t at = k * width + offset;
    const char* columns = (const char*)whole_columns(matrix, next * matrix->panel_vectors + at / vector_size);
    return (columns ?: matrix->source) + at % vector_size;
  }
  const bool ends = k + BLOCK_DEPTH >= matrix->depth;
  return matrix->packed[RK_VECTOR_PRODUCT] + (ends ? next : panel) * matrix->panel_vectors * vector_size +
         (ends ? 0 : (k + BLOCK_DEPTH) * width) + offset;
}

// Panels [first, last) of the job, each of `vectors` used vectors. With `buffer`, weights are packed into that a block
// at a time, just before their use.
RK_INLINE void multiply_panels(int vectors, const Multiplication* job, int first, int last, value* buffer) {
  const Matrix* matrix = job->matrix;
  const ptrdiff_t width = vectors * sizeof(value), pitch = matrix->panel_vectors * sizeof(value);
  const int tiles = divide_up(job->rows, smaller(ACCUMULATORS / vectors, MAX_TILE_ROWS));
  const int height = job->rows / tiles, taller = job->rows % tiles;  // even heights: a lone row is far slower
  Block block = {.operand_stride = job->operand_stride, .out_stride = job->out_stride};
  block.from_memory = job->from_memory && tiles == 1 && !buffer;
  block.ahead_step = smaller(divide_up(width, 2 * tiles), CACHE_LINE);
  for (int visited = 0; visited < last - first; visited++) {
    const int panel = job->backwards ? last - 1 - visited : first + visited;
    block.out = job->out + (panel - job->first) * pitch;
    block.base = matrix->bias ? matrix->bias + panel * pitch : NULL, block.base_stride = 0;
    for (int k = 0; k < matrix->depth; k += BLOCK_DEPTH, block.base = block.out, block.base_stride = block.out_stride) {
      block.depth = smaller(BLOCK_DEPTH, matrix->depth - k);
      block.operand = job->operand + k * sizeof(real);
      if (buffer) pack_terms(matrix, panel, k, k + block.depth, buffer);
      block.weights =
          buffer ?: (const value*)(matrix->packed[RK_VECTOR_PRODUCT] + panel * pitch * matrix->depth + k * width);
      for (int tile = 0, row = 0; tile < tiles; tile++) {
        const int rows = height + (tile < taller);
        const char* ahead = ahead_of(vectors, job, buffer, panel, k, tile * 2 * block.ahead_step * block.depth);
        switch (rows) {
#define CASE(n)                                                                     \
  case n:                                                                           \
    if (n * vectors <= ACCUMULATORS) multiply_tile(n, vectors, &block, row, ahead); \
    break
          CASE(1);
          CASE(2);
          CASE(3);
          CASE(4);
          CASE(5);
          CASE(6);
          CASE(7);
          CASE(8);
#undef CASE
        }
        row += rows;
      }
    }
  }
}

// Scheduling before registers are allocated, which the equations want, would spill the sums where there are only 16.
static __attribute__((noinline, optimize("no-schedule-insns"))) void multiply_run(int vectors,
                                                                                  const Multiplication* job, int first,
                                                                                  int last, value* buffer) {
  if (vectors == 4) multiply_panels(4, job, first, last, buffer);
  else if (vectors == 3) multiply_panels(3, job, first, last, buffer);
  else if (vectors == 2) multiply_panels(2, job, first, last, buffer);
  else multiply_panels(1, job, first, last, buffer);
}

static void multiply_with(const Multiplication* job, value* buffer) {
  const int whole = job->matrix->panel_vectors, narrow = used_vectors(job->matrix, job->last - 1);
  const int last = job->last - (narrow < whole);
  if (last < job->last) multiply_run(narrow, job, last, job->last, buffer);
  if (job->first < last) multiply_run(whole, job, job->first, last, buffer);
}

static void multiply(const Multiplication* job) { multiply_with(job, NULL); }

static void multiply_in_place(const Multiplication* job) {
  value block[4 * BLOCK_DEPTH];
  // Dot products pay to add up their lanes for each row, which weighs the more the shorter they are.
  if (job->rows <= smaller(16, 4 + 2 * job->matrix->depth / LANES)) multiply_by_dots(job);
  else multiply_with(job, block);
}

static const Product vector_product = {
    .packed_size = packed_size, .pack = pack, .pack_transposed = pack_transposed, .multiply = multiply};
static const Product in_place_product = {.multiply = multiply_in_place};
