#include "bulk.h"

#include <string.h>

#include "memory.h"
#include "workspace.h"

// A packed block of the right matrix fills about half the L2 cache, and blocks of the left pass over it.
enum { BLOCK_DEPTH = 256, BLOCK_COLUMN_BYTES = 2304, BLOCK_ROWS = 48 };

typedef struct {
  char *packed, *transposed, *operand, *out;
  ptrdiff_t transposed_stride, out_stride;
  size_t size;
} Buffers;

Matrix transposed_matrix(const RkNetwork* network, RkProductKind kind, const char* source, ptrdiff_t stride, int depth,
                         int units) {
  Matrix matrix = {.element_size = network->element_size,
                   .lanes = network->arithmetic->lanes,
                   .gates = 1,
                   .units = units,
                   .depth = depth,
                   .source = source,
                   .transposed_stride = stride};
  const int vectors = divide_up(units, matrix.lanes);
  if (kind == RK_VECTOR_PRODUCT) matrix.panel_vectors = round_up(vectors, 3) < round_up(vectors, 4) ? 3 : 4;
  else matrix.panel_vectors = 2 - vectors % 2;
  matrix.panels = divide_up(vectors, matrix.panel_vectors);
  return matrix;
}

static Buffers buffers_in(const RkNetwork* network, RkProductKind kind, char* scratch) {
  const Product* product = network->products[kind];
  const Matrix block =
      transposed_matrix(network, kind, NULL, 0, BLOCK_DEPTH, BLOCK_COLUMN_BYTES / network->element_size);
  Buffers buffers = {.transposed_stride = row_stride(BLOCK_DEPTH * network->element_size),
                     .out_stride = row_stride(BLOCK_COLUMN_BYTES)};
  char* next = scratch;
  buffers.packed = take(&next, product->packed_size(&block));
  buffers.transposed = take(&next, BLOCK_ROWS * buffers.transposed_stride);
  buffers.operand = take(&next, BLOCK_ROWS * operand_row_size(product, &block));
  buffers.out = take(&next, BLOCK_ROWS * buffers.out_stride);
  buffers.size = next - scratch;
  return buffers;
}

size_t bulk_scratch_size(const RkNetwork* network, RkProductKind kind) { return buffers_in(network, kind, NULL).size; }

// The size of the pieces when `count` is cut into as few as `limit` allows, as equal as `grain` allows. Their number
// is first rounded up to a multiple of `shares`.
static int64_t even_piece(int64_t count, int64_t limit, int grain, int shares) {
  return count ? round_up(divide_up(count, round_up(divide_up(count, limit), shares)), grain) : 1;
}

typedef struct {  // a block's corner, and its rows
  int64_t row, term, column;
  int rows;
} Place;

static void deliver(const RkNetwork* network, const Bulk* bulk, const Multiplication* job, Place place) {
  const ptrdiff_t size = network->element_size;
  for (const Target* target = bulk->targets; target < bulk->targets + 2; target++) {
    const int64_t first = larger(place.column, target->first);
    const int64_t count = smaller(place.column + job->matrix->units, target->first + target->count) - first;
    for (int i = 0; count > 0 && i < place.rows; i++) {
      const int64_t row = bulk->target_rows ? bulk->target_rows[place.row + i] : place.row + i;
      char* to = target->array + (row * target->count + first - target->first) * size;
      const char* from = job->out + i * job->out_stride + (first - place.column) * size;
      if (bulk->adds || place.term) network->arithmetic->add_rows(to, from, 0, 1, count);
      else memcpy(to, from, count * size);
    }
  }
}

static void multiply_block(const RkNetwork* network, const Product* product, const Bulk* bulk, const Matrix* right,
                           Place place, const Buffers* buffers) {
  const ptrdiff_t size = network->element_size, stride = bulk->left_stride;
  Multiplication job = {.matrix = right,
                        .last = right->panels,
                        .rows = place.rows,
                        .out = buffers->out,
                        .out_stride = buffers->out_stride};
  if (bulk->transposed) {
    const char* left = bulk->left + place.term * stride + place.row * size;
    job.operand = buffers->transposed, job.operand_stride = buffers->transposed_stride;
    if (right->units)
      network->arithmetic->transpose(buffers->transposed, job.operand_stride, left, stride, right->depth, place.rows);
    if (bulk->sums && !place.column) {
      if (!place.term) memset(bulk->sums + place.row * size, 0, place.rows * size);
      network->arithmetic->add_rows(bulk->sums + place.row * size, left, stride, right->depth, place.rows);
    }
  } else {
    job.operand = bulk->left + place.row * stride + place.term * size, job.operand_stride = stride;
  }
  if (!right->units) return;
  convert_operand(product, &job, buffers->operand);
  product->multiply(&job);
  deliver(network, bulk, &job, place);
}

void multiply_bulk(const RkNetwork* network, RkProductKind kind, const Bulk* bulk, int rank, int size, Member* member,
                   char* scratch) {
  const Product* product = network->products[kind];
  const Buffers buffers = buffers_in(network, kind, scratch);
  // With a single block of rows, as for the weights of a narrow layer, only strips can be shared out.
  const int64_t width = even_piece(bulk->columns, BLOCK_COLUMN_BYTES / network->element_size,
                                   4 * network->arithmetic->lanes, bulk->rows > BLOCK_ROWS ? 1 : size);
  const int64_t depth = even_piece(bulk->depth, BLOCK_DEPTH, 32, 1);
  // Blocks of rows are numbered down one strip of columns after another, and each share is a run of them.
  const int64_t per_strip = divide_up(bulk->rows, BLOCK_ROWS);
  const int64_t blocks = per_strip * larger(1, divide_up(bulk->columns, width)), end = blocks * (rank + 1) / size;
  for (int64_t block = blocks * rank / size; block < end; block += per_strip - block % per_strip) {
    const int64_t first_row = block % per_strip * BLOCK_ROWS;
    const int64_t last_row = smaller(bulk->rows, first_row + (end - block) * BLOCK_ROWS);
    for (Place place = {.column = block / per_strip * width}; place.term < bulk->depth; place.term += depth) {
      const char* source = bulk->right + place.term * bulk->right_stride + place.column * network->element_size;
      Matrix right =
          transposed_matrix(network, kind, source, bulk->right_stride, smaller(depth, bulk->depth - place.term),
                            smaller(width, bulk->columns - place.column));
      product->pack_transposed(&right, 0, right.panels, buffers.packed);
      right.packed[kind] = buffers.packed;
      for (place.row = first_row; place.row < last_row; place.row += BLOCK_ROWS) {
        if (!member_continues(member)) return;
        place.rows = smaller(BLOCK_ROWS, last_row - place.row);
        multiply_block(network, product, bulk, &right, place, &buffers);
      }
    }
  }
}
